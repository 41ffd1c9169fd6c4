"""Fixes for work that comes now and then: validation, plots, logs and checkpoints."""
