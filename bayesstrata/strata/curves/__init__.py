"""Distributions held as their quantiles at normal scores, and interpolation."""
