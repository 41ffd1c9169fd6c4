"""Starts the user's command, and does from outside it all that need not be done inside."""
