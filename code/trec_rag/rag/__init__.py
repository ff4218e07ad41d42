"""A handoff becomes a cited answer."""
