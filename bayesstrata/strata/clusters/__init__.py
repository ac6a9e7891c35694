"""Strata in clusters: several effects in a study, or cells in an area."""
