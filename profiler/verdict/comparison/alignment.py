"""Aligns two sets of runs: the same work, and only what both could have shown."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from statistics import fmean, median_high

from ...analysis.timeline.recurrence import Recurrence
from ...inside.phases import PHASES
from ...store.records import CAPTURED
from .runs import RunFigures
from .statistics import ENOUGH_RUNS, Round, find_rounds

_SAME_WORK_WITHIN = 0.03  # A batch fetched ahead can fall on either side of a window's edge.
_ROUNDING = 0.001
# Reading less than this an iteration is a library being loaded, not a data set.
_LEAST_STORAGE_BYTES = 32 * 1024
_CACHED_SHARE = 0.1  # A side that reads under this share of the other's is served by the cache.


@dataclass
class AlignedRun:
    """One run. Seconds are for as many samples as an iteration had before."""

    figures: RunFigures
    scale: float
    recurring: dict[str, Recurrence]
    seconds: dict[str, float] = field(default_factory=dict)  # by phase, those that count
    unseen: dict[str, float] = field(default_factory=dict)  # the most that may be missing

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


@dataclass(frozen=True)
class AlignedRuns:
    before: list[AlignedRun]
    after: list[AlignedRun]
    is_per_sample: bool
    left_out: list[str]  # occasional phases that some run was too short to show
    from_storage: list[AlignedRun] | None  # the side that read the disk, if only one did
    rounds: list[Round]  # empty unless enough runs were made in turn


def align_runs(before: list[RunFigures], after: list[RunFigures]) -> AlignedRuns:
    scales = _find_scales(before, after)
    runs = [
        AlignedRun(figures, scale, dict(figures.recurring))
        for figures, scale in zip(
            [*before, *after], scales or [1.0] * len(before + after), strict=True
        )
    ]
    left_out = [phase for phase in before[0].recurring if not _align_recurring(runs, phase)]
    for run in runs:
        for phase in PHASES:
            seconds = run.figures.steady.get(phase, 0.0)
            if phase in run.recurring and phase not in left_out:
                seconds += run.recurring[phase].seconds_per_iteration
            run.seconds[phase] = seconds * run.scale
    sides = runs[: len(before)], runs[len(before) :]
    from_storage, rounds = _find_storage_side(*sides), _pair_runs(before, after)
    return AlignedRuns(*sides, scales is not None, left_out, from_storage, rounds)


def _pair_runs(before: list[RunFigures], after: list[RunFigures]) -> list[Round]:
    launches = [run.analysis.measured.process.launch for run in (*before, *after)]
    if any(launch.origin != CAPTURED for launch in launches):
        return []  # An import is dated by when it was imported.
    try:
        moments = [(datetime.fromisoformat(x.created).timestamp(), x.started_ns) for x in launches]
    except ValueError:
        return []
    sides = moments[: len(before)], moments[len(before) :]
    if len(set(moments)) < len(moments) or any(side != sorted(side) for side in sides):
        return []  # A run is on both sides, or the clock was set back.
    rounds = find_rounds([moment in sides[1] for moment in sorted(moments)])
    return rounds if len(rounds) >= ENOUGH_RUNS else []


def _find_scales(before: list[RunFigures], after: list[RunFigures]) -> list[float] | None:
    """Each run's factor to the same number of samples. None if they agree, or are not known."""
    workloads = [figures.workload for figures in (*before, *after)]
    nominal = [each.nominal_samples or 0 for each in workloads]
    if not min(nominal) or max(nominal) <= min(nominal) * (1 + _SAME_WORK_WITHIN):
        return None
    samples = [each.samples or 0 for each in workloads]
    return [fmean(samples[: len(before)]) / each for each in samples]


def _align_recurring(runs: list[AlignedRun], phase: str) -> bool:
    """Make an occasional phase comparable across the runs, and return whether that worked."""
    seen = [run for run in runs if run.recurring[phase].seconds is not None]
    without = [run for run in runs if run.recurring[phase].seconds is None]
    if any(_could_miss(run, other, phase) for run in without for other in seen):
        return False
    longest = max((run.recurring[phase].seconds or 0 for run in seen), default=0)
    for run in without:
        if longest and run.recurring[phase].may_come:
            run.unseen[phase] = longest / run.recurring[phase].period * run.scale

    # What every run did just once has no period of its own, and must not favour the longer run.
    once = [run.recurring[phase] for run in seen]
    moments = {"end" if each.is_final else each.only_at for each in once}
    if len(moments) == 1 and None not in moments:
        work = max(run.recurring[phase].period / run.scale for run in seen)
        iterations = max(each.period for each in once)
        for run in seen:
            period = work * run.scale if moments == {"end"} else iterations
            run.recurring[phase] = replace(run.recurring[phase], period=period)
    return True


def _could_miss(run: AlignedRun, other: AlignedRun, phase: str) -> bool:
    """Whether the run would have shown nothing even if it kept the other's schedule."""
    own, schedule = run.recurring[phase], other.recurring[phase]
    # A schedule may count samples, as epochs do, or iterations.
    too_few_samples = own.period / run.scale < schedule.period / other.scale * (1 - _ROUNDING)
    if run.figures.has_finished or not own.may_come:
        return too_few_samples
    return too_few_samples or own.period < schedule.period or schedule.is_final


def _find_storage_side(
    before: list[AlignedRun], after: list[AlignedRun]
) -> list[AlignedRun] | None:
    read = [[run.figures.storage_bytes for run in side] for side in (before, after)]
    if any(None in side for side in read):
        return None
    # One cold run among many is noise, and the interval shows it as such.
    usual = [median_high(each or 0 for each in side) for side in read]
    if max(usual) < _LEAST_STORAGE_BYTES or min(usual) > _CACHED_SHARE * max(usual):
        return None
    return before if usual[0] > usual[1] else after
