"""Measures the machine, and what a run uses of it."""
