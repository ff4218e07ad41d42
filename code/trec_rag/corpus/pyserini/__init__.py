"""Pyserini's indexes: behind its REST server, or as Lucene files."""
