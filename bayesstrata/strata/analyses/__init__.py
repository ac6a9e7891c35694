"""The analyses that need the closed form of a normal strata model."""
