"""What a fix is. Each module in the folders beside this file that defines `FIX` is one.

A finding's text, its patch, its trial in `tune` and its follow-up in `compare` all come from the
`Change` that the fix gives. The first line of the module's docstring describes it to users.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any

from ..analysis.samples.loading import is_in_loader
from ..analysis.samples.placement import Sample
from ..changes.edits import NO_EDIT, Edit
from ..changes.project import Frame
from .common.case import Case
from .common.effects import Effect


class Allowance(Enum):
    """A difference that the user is told of, and that a change's proof therefore lets through."""

    # The first four are named after a phase, whose work comes less often.
    VALIDATION = "validation"
    CHECKPOINT = "checkpoint"
    PLOTTING = "plotting"
    LOGGING = "logging"
    SCORES = "scores"  # Validation gives other scores, from less data.
    PRECISION = "precision"  # The numbers have fewer bits.
    PIXELS = "pixels"  # The images look the same, but are not. Their targets are.
    MASKS = "masks"  # Batches have another shape, so dropout draws other masks.


@dataclass(frozen=True, kw_only=True, eq=False)
class Change:
    """A fix for one place, an experiment, a user's own patch, or several of these together.

    The fields that `Finding` has too mean the same there.
    """

    title: str
    edit: Edit = NO_EDIT
    trade_off: str | None = None
    allows: frozenset[Allowance] = frozenset()  # the trade-off, in the form that the proof checks
    key: str = ""  # tells a fix's findings apart, and stays the same when lines move
    params: dict[str, Any] = field(default_factory=dict)  # only for the JSON: no code reads it
    action: str = ""
    every: int = 0  # the new interval in iterations, if it makes its phase's work rarer

    # The evidence and the gain of a finding. An experiment has none of these.
    place: Frame | None = None
    evidence: str = ""
    snippet: str = ""  # what to paste, shown where there is no edit
    effect: Effect | None = None  # on the run's costs; None where no sound prediction exists
    affected_share: float = 0.0  # of the run. It ranks a finding that has no effect.
    seconds_per_start: float | None = None
    saved_bytes: int | None = None
    excludes: tuple[str, ...] = ()  # fixes that save the same seconds in another way
    is_planned: bool = True  # False if it changes what the model learns from an iteration
    phase: str | None = None  # if it differs from the fix's phase
    explains: Callable[[Sample], bool] | None = None  # by default, the samples under `place`

    # How it is tried.
    skip_reason: str | None = None  # why it does not apply to this run
    warm_up_seconds: float = 0.0  # how much later training may start with it
    # Whether the trial's run shows that the edit took effect.
    expects: Callable[[Case], bool] = lambda _: True


class Order(IntEnum):
    """Fixes are detected, and a plan applies their effects, in this order."""

    REMOVES_WORK = 0
    SLOW_CODE = 1
    UNKNOWN = 2
    HIDES_WORK = 3


@dataclass(frozen=True)
class EarlierFindings:
    found: list[tuple["Fix", Change]]

    @property
    def ids(self) -> set[str]:
        return {fix.id for fix, _ in self.found}

    def explains(self, sample: Sample) -> bool:
        """Whether a finding names the cause of the sample's time. A workaround does not."""
        return any(_explains(fix, change, sample) for fix, change in self.found)


def _explains(fix: "Fix", change: Change, sample: Sample) -> bool:
    if sample.phase in fix.works_around:
        return False
    if change.explains is not None:
        return change.explains(sample)
    if fix.works_around:
        return False
    if fix.phase == "data" and (
        "data" in (sample.phase, sample.part) or is_in_loader(sample.stack)
    ):
        return True
    return change.place is not None and under_lines([change.place])(sample)


def is_compute(sample: Sample) -> bool:
    return sample.phase == "compute"


def under_lines(frames: Iterable[Frame]) -> Callable[[Sample], bool]:
    """For `Change.explains`: the samples whose stack passes through one of these lines."""
    lines = {frame[:2] for frame in frames}
    return lambda sample: any(frame[:2] in lines for frame in sample.stack)


@dataclass(frozen=True)
class Fix:
    id: str
    name: str  # of the change, in a few words
    phase: str | None  # the one that it shortens
    detect: Callable[[Case], Iterable[Change]] = lambda _: ()
    experiment: Callable[[Case], Change | None] = lambda _: None  # asked if nothing was detected
    # In place of `detect`, for a general search, which leaves alone what other fixes explain.
    detect_rest: Callable[[Case, EarlierFindings], Iterable[Change]] | None = None
    works_around: tuple[str, ...] = ()  # phases that it shortens without curing their cause
    alters_numbers: bool = False  # `tune` then tries it only on request
    is_harmless: bool = False  # By its nature it cannot change results, so it needs no proof.
    order: Order = Order.REMOVES_WORK
