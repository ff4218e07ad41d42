"""Running topics on many machines."""
