"""Errors, limits, printing and results: what every other folder uses."""
