"""Renders an analysed run. Nothing here computes a figure."""
