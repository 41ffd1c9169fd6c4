"""Fixes for work that is done again, or whose result is hardly used."""
