"""Runs a command with and without a change, until the verdict is known."""
