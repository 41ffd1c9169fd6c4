"""Finds, reads and prepares the images and their targets."""
