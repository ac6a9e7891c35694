"""Strata given as counts, each kind with its exact likelihood."""
