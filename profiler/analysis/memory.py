"""How much memory the run took, what for, and when."""

from .resources import Memory
from .subject import Subject


def measure_memory(subject: Subject) -> Memory | None:
    return None
