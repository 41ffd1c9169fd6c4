"""Whether two rehearsals with the same cuts did the same, and if not, what differs first."""
