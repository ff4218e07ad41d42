"""The documents to submit, their orderings, and the track's retrieval files."""
