"""Lists of stages, and the services that a config calls for."""
