"""The mathematics of ranking, which several stages share."""
