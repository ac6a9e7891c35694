"""The table of strata, from the forms in which users have it."""
