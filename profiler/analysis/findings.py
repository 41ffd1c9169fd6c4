"""The report's records of advice."""

from typing import Any

from msgspec import Struct


class Ratio(Struct, frozen=True):
    """A speed-up with its range. Above 1 is faster."""

    value: float
    low: float
    high: float


class Finding(Struct, frozen=True):
    """`title`, `evidence`, `action` and `trade_off` are plain sentences. `fix` is to be pasted."""

    id: str
    title: str
    where: str | None  # the user's own file:line
    evidence: str
    fix: str  # lines of Python or of shell, with `#` comments
    params: dict[str, Any]
    speedup: Ratio | None  # of the training loop; None where no sound prediction exists
    action: str = ""  # the fix in one sentence
    trade_off: str | None = None
    seconds_per_start: float | None = None  # gained before the first iteration
    saved_bytes: int | None = None  # of memory, over the iterations recorded


class Plan(Struct, frozen=True):
    """The findings that can be followed together, with no second counted twice."""

    findings: list[str]
    speedup: Ratio
    seconds_per_start: float | None = None
