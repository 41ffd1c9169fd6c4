"""The user's code as a syntax tree: questions about it, edits to it, and patches."""
