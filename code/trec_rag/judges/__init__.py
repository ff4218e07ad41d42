"""The local judges of citations and nuggets, each with its features and weights."""
