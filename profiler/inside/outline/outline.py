"""The shape of a job. It is stored as the fact `outline`."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Periodic:
    """Work behind a test such as `step % 100 == 0`, or behind a framework's setting."""

    every: float
    in_epochs: bool = False  # otherwise in iterations
    due: int | None = None  # the next iteration or epoch to bring it, counted from 1
    file: str = ""
    lines: tuple[int, int] = (0, 0)  # the first and last that the test guards
    function: str = ""  # in place of lines: the name of a framework's site
    phases: dict[str, int] = field(default_factory=dict)  # that its calls suggest, with the line


@dataclass
class Outline:
    """What is not known is None."""

    epochs: int | None = None
    epoch_iterations: int | None = None  # where something other than a loader decides it
    most_epoch_iterations: int | None = None  # a `break` may end an epoch before its loader does
    most_iterations: int | None = None
    periodic: list[Periodic] = field(default_factory=list)
