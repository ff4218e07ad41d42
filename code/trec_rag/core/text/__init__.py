"""Words, sentences and the layout of text."""
