"""Turning clusters of spans into claims."""
