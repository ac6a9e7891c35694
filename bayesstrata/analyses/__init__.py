"""The analyses of any model or fit."""
