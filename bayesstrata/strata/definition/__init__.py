"""What any model of strata is, before it is fitted: its parts, and the variables that it has."""
