"""Keeps a run that is cut short from changing anything outside itself: docs/safety.md."""
