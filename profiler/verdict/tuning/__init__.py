"""Tests the advice on the user's own script, by timing trials of it."""
