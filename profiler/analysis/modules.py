"""Time per module, taken outside the window."""

from .resources import ModuleTime
from .subject import Subject


def measure_modules(subject: Subject) -> list[ModuleTime] | None:
    return None
