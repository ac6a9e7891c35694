"""The analyses that need a model's exact answer."""
