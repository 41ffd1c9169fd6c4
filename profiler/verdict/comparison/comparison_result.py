"""A comparison of two runs, field for field as `trainprof compare --json` prints it.

Milliseconds are per iteration. What was not measured is None, never 0.
"""

from typing import Literal

from msgspec import Struct

from ...analysis.schema import Finding, Ratio
from ...store.records import ReportWarning

FORMAT = 1

SpeedVerdict = Literal["faster", "slower", "same", "inconclusive"]


class SideSummary(Struct, frozen=True, kw_only=True):
    """The runs of one command. Each figure is the mean over them."""

    name: str  # the folder's
    runs: int
    iteration_ms: float  # the sum of the phases that were compared
    runs_ms: list[float]  # that of each run, in the order they ran
    samples_per_iteration: float | None  # over all ranks
    samples_per_second: float | None
    tokens_per_second: float | None = None  # without padding
    flops_per_iteration: float | None = None  # of one rank, as are the next three
    flops_per_second: float | None = None  # in the compute phase
    peak_flops_per_second: float | None = None
    share_of_peak: float | None = None
    device_busy_ms: float | None = None  # in the traced iterations
    setup_seconds: float | None
    peak_memory_bytes: int | None  # of the process and its workers
    peak_device_bytes: int | None


class Interval(Struct, frozen=True):
    value: float
    low: float
    high: float


class PhaseChange(Struct, frozen=True, kw_only=True):
    before_ms: float | None
    after_ms: float | None
    # For as many samples as an iteration had before. It is `after_ms` if the unit is "iteration".
    after_scaled_ms: float | None
    change_ms: Interval | None  # `after_scaled_ms` minus `before_ms`: below 0 is a saving
    verdict: SpeedVerdict | None  # None where the two sides cannot be judged fairly
    counted: bool  # whether it is part of the speed-up
    before_every: float | None  # iterations between occurrences, for an occasional phase
    after_every: float | None


class PartChange(Struct, frozen=True):
    """A part of compute, such as backward. `after_ms` is scaled as the phases are."""

    before_ms: float | None
    after_ms: float | None
    change_ms: Interval | None
    verdict: SpeedVerdict | None


class TimeChange(Struct, frozen=True):
    """The self time of a function, layer or operator. `after_ms` is scaled as the phases are."""

    name: str
    where: str | None  # a function's file, or a layer's class
    phase: str | None  # where most of its time lay
    before_ms: float
    after_ms: float


class FindingChanges(Struct, frozen=True):
    resolved: list[Finding]  # as they stood before
    remaining: list[Finding]  # as they stand now
    new: list[Finding]


class Prediction(Struct, frozen=True):
    """What the earlier report promised for the findings that were acted on."""

    findings: list[str]
    predicted: Ratio
    measured: Ratio
    held: bool  # the two ranges overlap


class Difference(Struct, frozen=True):
    """Something besides time that is not the same on both sides."""

    name: str
    before: str
    after: str


class Comparison(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    verdict: SpeedVerdict
    speedup: Ratio  # with its 95% interval
    unit: Literal["iteration", "sample"]  # what the speed-up counts
    pairs: int | None = None  # of runs made in turn, if the interval comes from them
    judged_on: list[str] | None = None  # the phases whose share gave it; None: the wall clock did
    cause: str | None  # the phase that gave most to a verdict of faster or slower
    before: SideSummary
    after: SideSummary
    phases: dict[str, PhaseChange]
    compute_parts: dict[str, PartChange] = {}  # forward, backward, optimizer, ...
    functions: list[TimeChange] | None  # the largest change first
    layers: list[TimeChange] | None = None  # forward and backward together
    operators: list[TimeChange] | None
    operator_clock: Literal["host", "device"] = "host"  # whose time the operators show
    findings: FindingChanges
    prediction: Prediction | None
    next_steps: list[Finding]  # the best first
    differences: list[Difference]
    warnings: list[ReportWarning]

    @property
    def slowdown_percent(self) -> float:
        """How much longer the same work takes now. Below 0 it takes less."""
        return (1 / self.speedup.value - 1) * 100

    def is_slower_by(self, percent: float) -> bool:
        """Whether noise cannot explain the slowdown, and it is more than `percent`."""
        return self.verdict == "slower" and self.slowdown_percent > percent
