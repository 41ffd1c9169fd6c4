"""Turns a run's records into figures. It needs no torch, and prints nothing."""
