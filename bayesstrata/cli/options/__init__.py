"""The options that several commands share, and how they become data and models."""
