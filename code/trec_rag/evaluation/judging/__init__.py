"""Judges, and the text that they are shown."""
