"""Fixes for a slow forward, backward or update, on any device."""
