"""The profiler's one error type."""


class ProfilerError(Exception):
    """Something the user can fix. The message is one line that names the cause and the remedy."""
