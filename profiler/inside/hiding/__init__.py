"""Keeps what is known to be harmless of a text that is to be stored, and hides the rest."""
