"""A narrative becomes lanes."""
