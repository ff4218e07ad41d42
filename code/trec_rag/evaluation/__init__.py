"""Scores for runs and answers. It reads what is finished, and nothing reads it."""
