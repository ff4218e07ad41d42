"""Lanes become scored passages."""
