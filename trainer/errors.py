"""The trainer's one error type."""


class TrainerError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""
