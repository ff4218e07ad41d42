"""Retrieving each lane's documents and scoring their passages."""
