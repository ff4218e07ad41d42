"""Records, config, file formats, text spans, the cache and errors."""
