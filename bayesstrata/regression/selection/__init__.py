"""Reiter's procedures, for when data may not be pooled."""
