"""Says whether a change helped, and why."""
