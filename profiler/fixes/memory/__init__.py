"""Fixes for memory that is held for nothing."""
