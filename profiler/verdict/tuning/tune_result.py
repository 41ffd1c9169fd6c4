"""The result of tuning, field for field as `trainprof tune --json` prints it.

What was not measured is None, never 0.
"""

from typing import Literal

from msgspec import Struct

from ...analysis.schema import Finding, Ratio
from ...store.records import ReportWarning
from ..proof.trial_record import Learning

FORMAT = 1

TuningVerdict = Literal["faster", "nothing-to-gain", "inconclusive"]
Outcome = Literal[
    "kept",
    "no-gain",
    "slower",
    "unclear",  # noise could explain it, after all the runs that it was given
    "changed-losses",  # or anything else that the job does
    "outdone",  # it won alone, but another sets the same thing and is faster
    "failed",
    "skipped",  # it never ran
]


class Trial(Struct, frozen=True, kw_only=True):
    id: str  # a change's name, or the arguments given to `--try`
    title: str
    predicted: Ratio | None
    measured: Ratio | None  # against the changes that were kept before it
    kept: bool
    outcome: Outcome
    reason: str | None = None
    runs: int = 0
    judged_on: list[str] | None = None  # the phases that it moved; None: the whole iteration
    learning: Learning | None = None
    together_with: list[str] = []  # the changes that shared its runs; `measured` is of them all
    trade_off: str | None = None


class Step(Struct, frozen=True):
    """One step towards making the kept changes permanent."""

    action: str  # in a sentence
    where: str | None = None  # the user's own file:line
    before: str | None = None  # whole lines; None where `after` is inserted above `where`
    after: str | None = None  # without `where`, a command for the shell


class Tuning(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    verdict: TuningVerdict
    summary: str
    speedup: Ratio  # of the kept changes together, with its 95% interval; 1 if there is none
    before_ms: float | None  # an iteration, with its share of validation and the like
    after_ms: float | None  # for as many samples
    learning: Learning | None  # of the kept changes together
    trials: list[Trial]
    edits: list[Step]
    untried: list[Finding]  # advice that has no edit, and that no `--try` took
    warnings: list[ReportWarning]
    complete: bool  # False after Ctrl-C
    runs: int = 0  # of the command
    seconds: float = 0.0
    folder: str
    patch: str | None  # the edits to the source, as a file
    report: str | None  # the before/after page
    command: list[str] = []  # to run after the patch
