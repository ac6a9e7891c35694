"""Saved fits, and the migration of older formats."""
