"""Rows in groups, checked and reduced to what a regression needs."""
