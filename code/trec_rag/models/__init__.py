"""All contact with neural models."""
