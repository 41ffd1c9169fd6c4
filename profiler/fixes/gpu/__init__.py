"""Fixes for a GPU that idles or runs slowly, and for ranks that wait for each other."""
