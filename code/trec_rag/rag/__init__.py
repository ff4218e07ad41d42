"""Writing a cited answer from a handoff."""
