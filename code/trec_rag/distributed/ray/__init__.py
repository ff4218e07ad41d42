"""Running topics on a Ray cluster."""
