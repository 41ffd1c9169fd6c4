"""Is it faster, and does it train the same? `compare`, `try`, and the search of `tune`."""
