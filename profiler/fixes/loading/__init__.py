"""Fixes for a loop that waits for its batches."""
