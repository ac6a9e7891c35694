"""Maximum likelihood and REML."""
