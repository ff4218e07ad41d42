"""Bundles, which carry a topic's results between machines."""
