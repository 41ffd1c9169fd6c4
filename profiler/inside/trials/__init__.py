"""What a trial adds to a rehearsal, so that two of them can be compared."""
