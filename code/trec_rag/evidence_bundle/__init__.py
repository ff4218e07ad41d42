"""Passages become exact spans, and all of a topic's findings one record."""
