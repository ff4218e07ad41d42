"""An experiment's settings, and reading them."""
