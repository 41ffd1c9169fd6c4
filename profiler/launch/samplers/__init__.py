"""Takes a running process's stacks from outside it, with py-spy."""
