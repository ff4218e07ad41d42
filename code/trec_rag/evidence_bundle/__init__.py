"""Selecting spans from passages, and bundling all of a topic's results in one record."""
