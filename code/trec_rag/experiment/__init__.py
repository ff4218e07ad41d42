"""An experiment's folder: finding it, publishing to it, and reading it back."""
