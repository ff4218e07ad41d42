"""All contact with source files and search indexes."""
