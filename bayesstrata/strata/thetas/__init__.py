"""What any draws of theta can answer, and the way in for those of a user's own model."""
