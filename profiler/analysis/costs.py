"""What each part of the loop costs. Findings, `compare` and `tune` all price a run by this."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..inside.phases import OCCASIONAL, STEADY
from ..store.records import IMPORTED, Rehearsed
from .job import JobShape, measure_job
from .measured import MeasuredProcess
from .periodic import Work, price_preview
from .rehearsed_job import RehearsedJob
from .schema import Occasions
from .timeline.labels import OVERHEAD, WAIT, WORKER_START, Label
from .timeline.recurrence import Recurrence, find_recurrence

_WARM_UP_ITERATIONS = 10  # at most
_WARM_UP_RATIO = 2.0  # of the usual iteration
_LIKE_PERIOD = 0.35


@dataclass(frozen=True)
class Costs:
    seconds: dict[Label, float]  # over the whole run, with every iteration at an ordinary price
    steady: pd.DataFrame  # the window's iterations, after any warm-up, by steady phase
    recurring: dict[str, Recurrence]  # by occasional phase; under `data`, the workers' start
    is_calm: NDArray[np.bool_]  # for each iteration: neither the first, nor traced
    job: JobShape
    works: list[Work]  # what a preview knows the cause and the real period of
    is_preview: bool


def measure_costs(measured: MeasuredProcess) -> Costs:
    timeline, has_finished = measured.timeline, measured.has_finished
    phases = timeline.phase_seconds()
    worker_starts = timeline.seconds.get(WORKER_START, phases["data"] * 0)
    steady = phases[list(STEADY)].assign(data=phases["data"] - worker_starts)
    start, stop = measured.bounds
    start = _skip_warm_up(steady.sum(axis=1), start, stop)

    numbers = np.arange(1, timeline.iterations + 1)
    is_untraced = ~np.isin(numbers, list(measured.disturbed))
    is_calm = is_untraced & (numbers > 1)
    if measured.process.launch.origin == IMPORTED:
        is_calm = numbers > start
    # The first plot or validation fills caches that the later ones find ready.
    is_warm = is_untraced & (numbers > min(start, _WARM_UP_ITERATIONS))
    job, is_preview = measure_job(measured), measured.process.launch.preview
    if measured.rehearsed is not None:
        is_calm &= (numbers > start) | (start >= timeline.iterations)
        seconds, recurring = _price_rehearsal(measured, measured.rehearsed, is_untraced)
        return Costs(seconds, steady.loc[start + 1 : stop], recurring, is_calm, job, [], True)
    if (
        measured.process.facts.get("synchronized") and stop > start
    ):  # Only the window's split holds.
        is_calm &= (numbers > start) & (numbers <= stop)
    labels, works = [label for label in timeline.labels if label != OVERHEAD], []
    table = timeline.seconds.to_numpy(float)
    if is_preview:
        priced = price_preview(measured, job)
        works, table = priced.works, np.delete(priced.rest, timeline.labels.index(OVERHEAD), 1)
        is_calm &= (numbers > start) | (start >= timeline.iterations)

    recurring = {}
    for phase in ("data", *OCCASIONAL):
        columns = [_belongs_to(label, phase) for label in labels]
        found = find_recurrence(table[:, columns].sum(axis=1), is_warm, has_finished)
        recurring[phase] = _add_works(found, works, phase, timeline.iterations)
    waits = timeline.sites_labelled(WAIT, measured.process.sites)
    has_workers = any(site.loader and site.loader.workers for site in waits)
    if recurring["data"].seconds is None and not has_workers:
        recurring["data"] = Recurrence(None, math.inf)

    steady = steady.loc[start + 1 : stop]
    seconds, trusted = dict[Label, float](), dict.fromkeys(OCCASIONAL, is_warm)
    for label, each in zip(labels, table.T, strict=True):
        is_trusted = trusted.get(label.phase, is_calm)
        found = find_recurrence(each, is_trusted, has_finished)
        # What a preview saw only as it warmed up is paid once, however long the job is.
        if found.seconds or (found.iterations and not is_preview):
            seconds[label] = (found.seconds or float(each[each > 0].mean())) * found.times
    for work in works:
        times = timeline.iterations / work.period
        for label, once in work.seconds.items() if times else ():
            seconds[label] = seconds.get(label, 0.0) + once * times
    return Costs(seconds, steady, recurring, is_calm, job, works, is_preview)


def _price_rehearsal(
    measured: MeasuredProcess, job: RehearsedJob, is_untraced: NDArray[np.bool_]
) -> tuple[dict[Label, float], dict[str, Recurrence]]:
    """The real job's loop, at the scale of the iterations that were recorded.

    The first holds a warm-up, and the last whatever follows training, so they set no price.
    """
    labels, count = measured.timeline.labels, measured.timeline.iterations
    table, scale = job.seconds[1:-1], count / job.iterations
    is_usual = is_untraced.copy()
    is_usual[[0, -1]] = count <= 2 or not is_untraced[1:-1].any()
    is_steady = [label.phase in STEADY and label != WORKER_START for label in labels]
    prices = (
        table[is_usual].sum(axis=0)
        * is_steady
        * count
        / (job.iteration_weights[is_usual].sum() or 1)
    )

    recurring = {}
    for phase in ("data", *OCCASIONAL):
        columns = np.array([_belongs_to(label, phase) for label in labels])
        times = job.count_rows(columns)
        at = np.flatnonzero(times)
        if not len(at):
            may_come = not any(note.reached_end for note in measured.process.notes_of(Rehearsed))
            period = math.inf if phase == "data" else job.iterations
            recurring[phase] = Recurrence(None, period, may_come=may_come and phase != "data")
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


def _find_real_period(positions: NDArray[np.float64], mean: float) -> tuple[float, bool]:
    """And whether it is a schedule. Each gap between those that were seen is a multiple of that."""
    gaps = np.diff(positions).round().astype(int) if len(positions) > 1 else positions.astype(int)
    for kept in (gaps, gaps[:-1], gaps[1:-1]):  # The first and last may be out of turn.
        common = int(np.gcd.reduce(kept)) if len(kept) else 0
        period, excess = divmod(common, max(1, round(common / mean)))
        if not excess and abs(period - mean) <= _LIKE_PERIOD * period:
            return period, True
    return mean, False


def count_occasions(measured: MeasuredProcess, costs: Costs) -> dict[str, Occasions]:
    """The traced iterations count here, but say nothing of the cost."""
    counted = {}
    for name in OCCASIONAL:
        found, phase = costs.recurring[name], measured.whole_run.phases[name]
        if found.iterations:
            each = phase.seconds and phase.occurrences and phase.seconds / phase.occurrences
            each = found.seconds if costs.is_preview else each
            every = found.every if found.is_regular else None
            times = len(found.iterations)
            if (job := measured.rehearsed) is not None:
                times = round(found.times * job.iterations / measured.timeline.iterations)
            counted[name] = Occasions(times, every, each or None)
    return counted


def _belongs_to(label: Label, phase: str) -> bool:
    """Of `data`, only the workers' start comes now and then."""
    return label == WORKER_START if phase == "data" else label.phase == phase


def _add_works(found: Recurrence, works: list[Work], phase: str, count: int) -> Recurrence:
    """Where a phase has several causes, the dearest sets the period, and the others add to it."""
    parts = [found] if found.seconds else []
    for work in works:
        seconds = sum(each for label, each in work.seconds.items() if _belongs_to(label, phase))
        if seconds and math.isfinite(work.period):
            seen = sorted({max(1, number) for number in work.iterations})
            parts.append(Recurrence(seconds, work.period, seen, count / work.period, True))
    if not parts:
        return found
    dearest = max(parts, key=lambda part: part.seconds_per_iteration)
    if len(parts) == 1:
        return dearest
    seconds = sum(part.seconds_per_iteration for part in parts) * dearest.period
    return replace(dearest, seconds=seconds)


def _skip_warm_up(seconds: "pd.Series[float]", start: int, stop: int) -> int:
    """A window that begins with the run, as `epoch` does, holds costs that are paid only once."""
    usual = seconds.loc[start + 1 : stop].median()
    latest = min(_WARM_UP_ITERATIONS, (start + stop) // 2)
    while start < latest and seconds[start + 1] > _WARM_UP_RATIO * usual:
        start += 1
    return start
