"""What a fix is. Each module beside this one that defines `FIX` is one.

The finding's text, its patch, its trial in `tune` and its follow-up in `compare` all come from the
`Change` that the fix gives.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any

from ..analysis.samples.placement import Sample
from ..changes.edits import NO_EDIT, Edit
from ..changes.project import Frame
from .common.case import Case
from .common.effects import Effect


class Allowance(Enum):
    """A difference that the user is told of, and that a change's proof therefore lets through."""

    VALIDATION = "validation"  # These four: it comes less often.
    CHECKPOINT = "checkpoint"
    PLOTTING = "plotting"
    LOGGING = "logging"
    SCORES = "scores"  # Validation gives other scores, from less data.
    PRECISION = "precision"  # The numbers have fewer bits.
    PIXELS = "pixels"  # The images look the same, but are not. Their targets are.


@dataclass(frozen=True, kw_only=True, eq=False)
class Change:
    """A fix for one place, an experiment, a user's own patch, or several of these together.

    The fields that `Finding` has too mean the same there.
    """

    title: str
    edit: Edit = NO_EDIT
    trade_off: str | None = None
    allows: frozenset[Allowance] = frozenset()  # the same, as its proof checks it
    key: str = ""  # where the fix has several places: a name for this one that outlasts an edit
    params: dict[str, Any] = field(default_factory=dict)
    action: str = ""

    # What called for it. An experiment has none of these.
    place: Frame | None = None
    evidence: str = ""
    snippet: str = ""  # what to paste, shown where there is no edit
    effect: Effect | None = None  # on the run's costs; None where no sound prediction exists
    stake: float = 0.0  # with no effect, the share of the run that it concerns, to rank it by
    seconds_per_start: float | None = None
    saved_bytes: int | None = None
    excludes: tuple[str, ...] = ()  # fixes that save the same seconds in another way
    is_planned: bool = True  # False if it changes what the model learns from an iteration
    explains: Callable[[Sample], bool] | None = None  # by default, the samples under `place`

    # How it is tried.
    skip_reason: str | None = None  # why it does not apply to this run
    warm_up_seconds: float = 0.0  # how much later training may start with it
    expects: Callable[[Case], bool] = lambda _: (
        True
    )  # Of its trial: did the edit do what was meant?


class Order(IntEnum):
    """Fixes are detected, and a plan applies their effects, in this order."""

    REMOVES_WORK = 0
    HIDES_WORK = 1


@dataclass(frozen=True)
class Fix:
    id: str
    name: str  # of the change, in a few words
    phase: str | None  # the one that it shortens
    detect: Callable[[Case], Iterable[Change]] = lambda _: ()
    experiment: Callable[[Case], Change | None] = lambda _: None  # asked if nothing was detected
    alters_numbers: bool = False  # `tune` then tries it only on request
    is_harmless: bool = False  # By its nature it cannot change results, so it needs no proof.
    order: Order = Order.REMOVES_WORK
