"""Clusters of spans become claims."""
