"""Planning: splitting a narrative into lanes."""
