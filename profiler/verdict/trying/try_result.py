"""The verdict on a change, field for field as `trainprof try --json` prints it."""

from typing import Literal

from msgspec import Struct

from ...analysis.schema import Finding, Ratio
from ...store.records import ReportWarning
from ..comparison.comparison_result import PhaseChange, TimeChange
from ..proof.trial_record import Learning

FORMAT = 1

Verdict = Literal["faster", "slower", "same", "inconclusive", "failed"]


class TryResult(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    accepted: bool
    verdict: Verdict
    summary: str
    speedup: Ratio | None = None  # of the whole job's loop, with its 95% interval
    before_seconds: float | None = None
    after_seconds: float | None = None
    before_peak_bytes: int | None = None  # of the device, or else of the process
    after_peak_bytes: int | None = None
    pairs: int = 0  # of runs, with those that were remembered
    learning: Learning | None = None
    phases: dict[str, PhaseChange] = {}
    functions: list[TimeChange] | None = None
    next_steps: list[Finding] = []  # for the changed job, the best first
    slowest: str | None = None  # its hottest line
    changed_files: list[str] = []
    warnings: list[ReportWarning] = []
    complete: bool = True  # False after Ctrl-C
    runs: int = 0
    seconds: float = 0.0
    folder: str = ""
    report: str | None = None
