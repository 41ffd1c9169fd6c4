"""Prices a preview's periodic work as the whole job will pay for it.

This serves stored previews from releases that did not rehearse. Those ran periodic work early and
cut it short. So each stretch of time is given to its cause, which is a condition in the source or
an epoch's end, and whose real period is known.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..inside import protocol
from ..inside.outline.outline import Periodic
from ..inside.phases import OCCASIONAL
from ..store.records import Cut, Site
from ..traces.intervals import Floats, Ints
from .job import JobShape
from .measured import MeasuredProcess
from .timeline.labels import OVERHEAD, VALIDATION_FORWARD, WORKER_START, Label
from .timeline.recurrence import MOST_WARM_UP_ITERATIONS

_EPOCH_END = -1  # as a cause. Any other cause is an index into `outline.periodic`.
_LEAST_RARE_PERIOD = 10  # Unmarked work that comes more often is part of an ordinary iteration.


@dataclass(frozen=True)
class PeriodicWork:
    seconds: dict[Label, float]  # of one occurrence
    period: float  # in iterations; infinite if the epoch's length is not known
    iterations: list[int]  # those in which it was seen; 0 is the setup
    cause: Periodic | None  # None: an epoch's end


def price_preview(measured: MeasuredProcess, job: JobShape) -> tuple[list[PeriodicWork], Floats]:
    """The periodic work, and the seconds that are left without it, by iteration and label."""
    timeline = measured.timeline
    seconds = _scale_validation(measured)
    numbers = timeline.iterations_of(np.arange(len(seconds)))
    rest = timeline.sum_by_iteration(seconds)

    # The seconds of each label, by cause and iteration.
    seen: dict[int, dict[int, Floats]] = defaultdict(dict)
    for place, cause, number in _find_causes(measured, job, numbers):
        label = timeline.label_of[place]
        seen[cause].setdefault(number, np.zeros(rest.shape[1]))[label] += seconds[place]
        rest[numbers[place], label] -= seconds[place]
    for end in job.epoch_ends:
        seen[_EPOCH_END].setdefault(end, np.zeros(rest.shape[1]))
    periods = {cause: _find_period(cause, job) for cause in seen}
    _move_excess(measured, job, seen, periods, rest)

    works = []
    for cause, occurrences in seen.items():
        timed = [n for n in occurrences if n not in measured.disturbed]
        timed = [n for n in timed if n > min(measured.bounds[0], MOST_WARM_UP_ITERATIONS)] or timed
        if timed:
            mean = np.mean([occurrences[n] for n in timed], axis=0)
            each = {x: float(s) for x, s in zip(timeline.labels, mean, strict=True) if s > 0}
            source = None if cause == _EPOCH_END else job.outline.periodic[cause]
            works.append(PeriodicWork(each, periods[cause], sorted(occurrences), source))
    rest = np.delete(rest[1:-1], timeline.labels.index(OVERHEAD), axis=1)
    return works, np.where(rest > 1e-9, rest, 0.0)  # Subtraction leaves rounding errors.


def _scale_validation(measured: MeasuredProcess) -> Floats:
    """The length of each stretch, had no pass been cut."""
    timeline = measured.timeline
    seconds = timeline.lengths_seconds
    if VALIDATION_FORWARD in timeline.labels:
        # The very first forward may compile the model.
        forwards = np.flatnonzero(timeline.label_of == timeline.labels.index(VALIDATION_FORWARD))
        if len(forwards) > 2:
            seconds[forwards[0]] = min(seconds[forwards[0]], seconds[forwards[1:]].max())
    for cut in measured.process.notes_of(Cut):
        if cut.length is not None and cut.paced_batches > 0:
            first, last = np.searchsorted(timeline.marks.times_ns, [cut.paced_from_ns, cut.time_ns])
            # Both times were taken inside a fetch, whose stretch began at the mark before.
            seconds[first - 1 : last - 1] *= 1 + (cut.length - cut.batches) / cut.paced_batches
    return seconds


def _find_causes(
    measured: MeasuredProcess, job: JobShape, numbers: Ints
) -> Iterator[tuple[int, int, int]]:
    """Each stretch of occasional work whose cause is known, with that cause and its iteration."""
    timeline, ends = measured.timeline, set(job.epoch_ends)
    callers = _find_callers(measured, job)
    is_wanted = timeline.in_phase(*OCCASIONAL) & (numbers <= timeline.iterations)
    places = np.flatnonzero(is_wanted).tolist()
    edges = {0, 1, *ends, *(end + 1 for end in ends)}
    elsewhere = {callers[x][0] for x in places if numbers[x] not in edges}
    for place in places:
        (code, cause), number = callers[place], int(numbers[place])
        if cause is not None:
            # A framework's check before training, as Lightning's, is no real validation.
            if number or not job.outline.periodic[cause].function:
                yield place, cause, number
        elif code not in elsewhere and {number, number - 1} & ends:
            # An epoch's first iteration may have work of its own, as under `if i == 0`.
            yield place, _EPOCH_END, number if number in ends else number - 1


def _find_callers(measured: MeasuredProcess, job: JobShape) -> list[tuple[int, int | None]]:
    """For each stretch, the code of the latest call, and the condition that led to that call."""
    sites, periodic = measured.process.sites, job.outline.periodic
    conditions = {code: _find_condition(site, sites, job) for code, site in sites.items()}
    callers: list[tuple[int, int | None]] = []
    calls: list[tuple[int, int | None]] = []
    latest: tuple[int, int | None] = (0, None)
    for code in measured.timeline.marks.codes.tolist():
        if code in sites and sites[code].kind == protocol.OVERHEAD:
            calls.append(calls[-1] if calls else latest)
        elif code >= protocol.FIRST_SITE:
            cause, around = conditions.get(code), calls[-1][1] if calls else None
            is_inner = around is not None and (cause is None or periodic[around].function)
            # Lightning saves from inside its validation, at a period of its own.
            is_own = cause is not None and "checkpoint" in periodic[cause].phases
            calls.append((code, around if is_inner and not is_own else cause))
        elif code == protocol.EXIT and calls:
            latest = calls.pop()
        callers.append(calls[-1] if calls else latest)
    return callers


def _find_condition(site: Site, sites: dict[int, Site], job: JobShape) -> int | None:
    """The periodic condition that the call is under. Of nested ones, the rarest."""
    name = sites.get(site.origin or site.code, site).name
    conditions = [
        number
        for number, each in enumerate(job.outline.periodic)
        if (each.function and each.function == name)
        or any(
            file == each.file and each.lines[0] <= n <= each.lines[1] for file, n, _ in site.stack
        )
    ]
    return max(conditions, key=lambda number: _find_period(number, job), default=None)


def _find_period(cause: int, job: JobShape) -> float:
    epoch = job.epoch_iterations or math.inf
    if cause == _EPOCH_END:
        return epoch
    periodic = job.outline.periodic[cause]
    return periodic.every * (epoch if periodic.in_epochs else 1)


def _move_excess(
    measured: MeasuredProcess,
    job: JobShape,
    seen: dict[int, dict[int, Floats]],
    periods: dict[int, float],
    rest: Floats,
) -> None:
    """Moves time above an ordinary iteration's from `rest` to the periodic work beside it.

    Rare work also takes time that no call marks, and a new epoch waits for its first batch.
    """
    labels, (start, stop) = measured.timeline.labels, measured.bounds
    if stop <= start:
        return
    usual = np.median(rest[start + 1 : stop + 1], axis=0)

    def move(phase: str, source: int, occurrence: Floats) -> None:
        columns = np.array([label.phase == phase for label in labels])
        excess = np.maximum(0, rest[source] - usual) * columns
        occurrence += excess
        rest[source] -= excess

    for end in job.epoch_ends:
        move("data", end, seen[_EPOCH_END][end])
        if end < measured.timeline.iterations:
            move("data", end + 1, seen[_EPOCH_END][end])
    # An epoch's end comes first: `if epoch % 5 == 0` is not the cause of all that happens there.
    for cause in sorted(seen, key=lambda cause: (cause != _EPOCH_END, -periods[cause])):
        if periods[cause] > _LEAST_RARE_PERIOD:
            for number in seen[cause].keys() - {0}:
                move("other", number, seen[cause][number])
    if WORKER_START in labels and job.epoch_ends:
        rest[:, labels.index(WORKER_START)] = 0
