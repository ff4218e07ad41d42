"""All contact with chat servers."""
