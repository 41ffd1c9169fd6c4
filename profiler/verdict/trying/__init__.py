"""`trainprof try`: the verdict on a change that the user made."""
