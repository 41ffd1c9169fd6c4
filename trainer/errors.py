"""The trainer's one error type."""


class TrainerError(Exception):
    """Something the user can fix. The message names the cause and the remedy."""
