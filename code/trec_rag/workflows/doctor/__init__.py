"""Whether this machine has what a config needs. Nothing is downloaded, and no text is sent."""
