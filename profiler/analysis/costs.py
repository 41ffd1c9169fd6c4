"""What each part of the loop costs. Findings, `compare` and `tune` all price a run by this."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..inside.phases import OCCASIONAL, STEADY
from ..store.records import IMPORTED
from ..traces.intervals import Floats, Mask
from .job import JobShape, measure_job
from .measured import MeasuredProcess
from .periodic import PeriodicWork, price_preview
from .rehearsed_job import RehearsedJob
from .schema import Occasions
from .timeline.labels import OVERHEAD, WAIT, WORKER_START, Label
from .timeline.recurrence import MOST_WARM_UP_ITERATIONS, Recurrence, find_recurrence

_WARM_UP_RATIO = 2.0  # An early iteration this many times as long as the median is warm-up.
# In a rehearsal, a period is accepted if the job's mean gap is within this share of it.
_PERIOD_TOLERANCE = 0.35
# The phases that have work which comes now and then. In `data`, that is the workers' start.
_RECURRING = ("data", *OCCASIONAL)


@dataclass(frozen=True)
class Costs:
    seconds: dict[Label, float]  # over the whole run, with every iteration at an ordinary price
    steady: pd.DataFrame  # the window's iterations, after any warm-up, by steady phase
    recurring: dict[str, Recurrence]  # by occasional phase; under `data`, the workers' start
    is_undisturbed: Mask  # for each iteration: neither the first, nor traced
    job: JobShape
    works: list[PeriodicWork]  # in a preview that did not rehearse, work with a known period
    is_preview: bool


def measure_costs(measured: MeasuredProcess) -> Costs:
    timeline, launch, job = measured.timeline, measured.process.launch, measure_job(measured)
    phases = timeline.phase_seconds()
    worker_starts = timeline.seconds.get(WORKER_START, phases["data"] * 0)
    steady = phases[list(STEADY)].assign(data=phases["data"] - worker_starts)
    start, stop = measured.bounds
    start = _skip_warm_up(steady.sum(axis=1), start, stop)
    steady = steady.loc[start + 1 : stop]

    numbers = np.arange(1, timeline.iterations + 1)
    is_untraced = ~np.isin(numbers, list(measured.disturbed))
    is_undisturbed = numbers > start if launch.origin == IMPORTED else is_untraced & (numbers > 1)
    is_preview = launch.preview or measured.rehearsed is not None
    if is_preview and start < timeline.iterations:
        is_undisturbed &= numbers > start
    if measured.rehearsed is not None:
        seconds, recurring = _price_rehearsal(measured.rehearsed, is_untraced)
        return Costs(seconds, steady, recurring, is_undisturbed, job, [], is_preview)

    if measured.process.facts.get("synchronized") and stop > start:
        is_undisturbed &= (numbers > start) & (
            numbers <= stop
        )  # The device was timed only in the window.
    is_warm = is_untraced & (numbers > min(start, MOST_WARM_UP_ITERATIONS))
    works, table = price_preview(measured, job) if is_preview else ([], timeline.seconds.to_numpy())
    labels = [label for label in timeline.labels if label != OVERHEAD]
    columns = dict(zip(labels, table.T, strict=True))
    seconds = _price_labels(measured, columns, works, is_undisturbed, is_warm)
    recurring = _find_recurring(measured, columns, works, is_warm)
    return Costs(seconds, steady, recurring, is_undisturbed, job, works, is_preview)


def _price_labels(
    measured: MeasuredProcess,
    columns: dict[Label, Floats],
    works: list[PeriodicWork],
    is_undisturbed: Mask,
    is_warm: Mask,
) -> dict[Label, float]:
    """`columns` has each label's seconds in each iteration, without the `works`."""
    seconds = {}
    for label, column in columns.items():
        is_trusted = is_warm if label.phase in OCCASIONAL else is_undisturbed
        found = find_recurrence(column, is_trusted, measured.has_finished)
        # What a preview saw only as it warmed up is paid once, however long the job is.
        if found.seconds or (found.iterations and not measured.process.launch.preview):
            seconds[label] = (found.seconds or float(column[column > 0].mean())) * found.times
    for work in works:
        if times := measured.timeline.iterations / work.period:
            for label, once in work.seconds.items():
                seconds[label] = seconds.get(label, 0.0) + once * times
    return seconds


def _find_recurring(
    measured: MeasuredProcess,
    columns: dict[Label, Floats],
    works: list[PeriodicWork],
    is_warm: Mask,
) -> dict[str, Recurrence]:
    timeline, recurring = measured.timeline, {}
    for phase in _RECURRING:
        own = (column for label, column in columns.items() if _belongs_to(label, phase))
        seconds = sum(own, np.zeros(timeline.iterations))
        found = find_recurrence(seconds, is_warm, measured.has_finished)
        recurring[phase] = _add_works(found, works, phase, timeline.iterations)
    waits = timeline.sites_labelled(WAIT, measured.process.sites)
    has_workers = any(site.loader and site.loader.workers for site in waits)
    if recurring["data"].seconds is None and not has_workers:
        recurring["data"] = Recurrence(None, math.inf)
    return recurring


def _price_rehearsal(
    job: RehearsedJob, is_untraced: Mask
) -> tuple[dict[Label, float], dict[str, Recurrence]]:
    """The real job's loop, at the scale of the iterations that were recorded.

    The first iteration holds a warm-up, and the last whatever follows training. Neither sets a
    price, unless there is no other.
    """
    labels, count = job.timeline.labels, job.timeline.iterations
    table, scale = job.seconds[1:-1], count / job.iterations
    is_usual = is_untraced.copy()
    is_usual[[0, -1]] = count <= 2 or not is_untraced[1:-1].any()
    is_steady = [label.phase in STEADY and label != WORKER_START for label in labels]
    usual_iterations = job.iteration_weights[is_usual].sum() or 1
    prices = np.where(is_steady, table[is_usual].sum(axis=0) * count / usual_iterations, 0.0)

    recurring = {}
    for phase in _RECURRING:
        columns = np.array([_belongs_to(label, phase) for label in labels])
        times = job.count_occurrences(columns)
        at = np.flatnonzero(times)
        if not len(at):
            if phase == "data":
                recurring[phase] = Recurrence(None, math.inf)
            else:
                recurring[phase] = Recurrence(None, job.iterations, may_come=not job.reached_end)
            continue
        priced = at[is_usual[at]] if is_usual[at].any() else at
        each = table[priced].sum(axis=0) * columns / times[priced].sum()
        period, is_regular = _find_real_period(job.reached[at + 1], job.iterations / times.sum())
        is_regular &= times.sum() > 1
        prices += each * times.sum() * scale
        is_final = at.tolist() == [count - 1]
        recurring[phase] = Recurrence(
            float(each.sum()), period, (at + 1).tolist(), times.sum() * scale, is_regular, is_final
        )
    return {x: float(price) for x, price in zip(labels, prices, strict=True) if price}, recurring


def _find_real_period(positions: Floats, mean: float) -> tuple[float, bool]:
    """The period in the real job's iterations, and whether the work keeps to it.

    A rehearsal skips some occurrences, so each gap that it saw is a multiple of the period.
    """
    gaps = np.diff(positions).round().astype(int) if len(positions) > 1 else positions.astype(int)
    for kept in (gaps, gaps[:-1], gaps[1:-1]):  # The first and last may be off the schedule.
        common = int(np.gcd.reduce(kept)) if len(kept) else 0
        period, excess = divmod(common, max(1, round(common / mean)))
        if not excess and abs(period - mean) <= _PERIOD_TOLERANCE * period:
            return period, True
    return mean, False


def count_occasions(measured: MeasuredProcess, costs: Costs) -> dict[str, Occasions]:
    """How often each occasional phase came. A traced iteration is counted, but not timed."""
    counted = {}
    for name in OCCASIONAL:
        found, phase = costs.recurring[name], measured.whole_run.phases[name]
        if found.iterations:
            each = found.seconds
            if not costs.is_preview:
                each = (phase.seconds or 0.0) / (phase.occurrences or 1)
            times = len(found.iterations)
            if (job := measured.rehearsed) is not None:
                times = round(found.times * job.iterations / measured.timeline.iterations)
            counted[name] = Occasions(
                times, found.every if found.is_regular else None, each or None
            )
    return counted


def _belongs_to(label: Label, phase: str) -> bool:
    return label == WORKER_START if phase == "data" else label.phase == phase


def _add_works(found: Recurrence, works: list[PeriodicWork], phase: str, count: int) -> Recurrence:
    """Where a phase has several causes, the costliest sets the period, and the others add to it."""
    parts = [found] if found.seconds else []
    for work in works:
        seconds = sum(each for label, each in work.seconds.items() if _belongs_to(label, phase))
        if seconds and math.isfinite(work.period):
            seen = sorted({max(1, number) for number in work.iterations})
            parts.append(Recurrence(seconds, work.period, seen, count / work.period, True))
    if not parts:
        return found
    costliest = max(parts, key=lambda part: part.seconds_per_iteration)
    if len(parts) == 1:
        return costliest
    seconds = sum(part.seconds_per_iteration for part in parts) * costliest.period
    return replace(costliest, seconds=seconds)


def _skip_warm_up(seconds: "pd.Series[float]", start: int, stop: int) -> int:
    """A window that begins with the run, as `epoch` does, holds costs that are paid only once."""
    usual = seconds.loc[start + 1 : stop].median()
    latest = min(MOST_WARM_UP_ITERATIONS, (start + stop) // 2)
    while start < latest and seconds[start + 1] > _WARM_UP_RATIO * usual:
        start += 1
    return start
