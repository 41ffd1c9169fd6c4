"""Loops with causes planted in them, each able to follow its own advice."""
