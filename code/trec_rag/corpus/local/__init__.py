"""A corpus of files on this machine, and its index."""
