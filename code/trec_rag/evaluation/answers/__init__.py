"""Coverage of a narrative, and preference between answers."""
