"""Runs, their measures, and grading their documents."""
