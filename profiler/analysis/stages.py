"""Divides a rehearsed job into stages, where its loop or its pace changes."""

import statistics
from collections.abc import Callable, Iterator

import numpy as np

from ..inside import protocol
from ..inside.phases import STEADY
from ..inside.protocol import Stack
from ..traces.intervals import Floats
from .measured import MeasuredProcess
from .rehearsed_job import RehearsedJob
from .schema import JobStage, Range
from .timeline.labels import sum_phases

_LEAST_SHARE = 0.03  # of the job's time, for a stage of its own
_LEAST_PACE_RATIO = 1.35  # between two stages
_LEAST_ITERATIONS = 4  # recorded in a stage
# Workers deliver their batches in bursts, so the wait for data is averaged over this many.
_SMOOTHED_ITERATIONS = 16
_MOST_SPLIT_DEPTH = 3
_MOST_PLACES_TRIED = 500  # for one split


def list_stages(
    measured: MeasuredProcess,
    job: RehearsedJob,
    around: tuple[float, float],
    spread: Callable[[float], Range],
) -> list[JobStage]:
    """`around` is the seconds before the first mark, and after the last."""
    timeline, stacks = measured.timeline, _list_training_stacks(measured)
    table = timeline.phase_seconds()
    data = table["data"].rolling(_SMOOTHED_ITERATIONS, min_periods=1, center=True).mean()
    steady = table.assign(data=data)[list(STEADY)].sum(axis=1).to_numpy(float)
    log_paces = np.log(np.maximum(steady / np.maximum(1, timeline.batches), 1e-9))
    spans = [
        span
        for start, stop in _split_by_loop(stacks, job.elapsed)
        for span in _split_by_pace(log_paces, job.elapsed, start, stop, _MOST_SPLIT_DEPTH)
    ]
    usual = [statistics.mode(stacks[start:stop]) for start, stop in spans]
    # The last iteration holds all that follows it. What exceeds the longest other is the ending.
    rows = np.diff(job.elapsed - np.cumsum(job.skipped_training_seconds), prepend=0)
    ending = max(0.0, float(rows[-2] - rows[2:-2].max(initial=0))) if len(rows) > 4 else 0.0
    ending_by_label = job.seconds[-2] * ending / (job.seconds[-2].sum() or 1)

    stages = [JobStage("setup", None, 0, spread(around[0] + float(job.elapsed[0])))]
    for (start, stop), stack in zip(spans, usual, strict=True):
        is_last = stop == timeline.iterations
        seconds = float(job.elapsed[stop] - job.elapsed[start]) - ending * is_last
        by_label = job.seconds[start + 1 : stop + 1].sum(axis=0) - ending_by_label * is_last
        frame = _find_distinct_frame(stack, usual)
        iterations = round(job.positions[stop]) - round(job.positions[start])
        where = measured.code.where(frame) if frame else None
        phases = _sum_phases(measured, by_label, seconds)
        stages.append(JobStage("training", where, iterations, spread(seconds), phases))
    after = around[1] + float(job.elapsed[-1] - job.elapsed[-2])
    if ending + after > 0:
        phases = _sum_phases(measured, ending_by_label, ending)
        stages.append(JobStage("ending", None, 0, spread(ending + after), phases))
    return stages


def _sum_phases(measured: MeasuredProcess, by_label: Floats, seconds: float) -> dict[str, float]:
    """Scaled to `seconds`: a skip at a stage's edge may be priced by turns beyond it."""
    phases = sum_phases(dict(zip(measured.timeline.labels, by_label.tolist(), strict=True)))
    total = sum(phases.values())
    return {name: each / total * seconds for name, each in phases.items() if each > 0}


def _list_training_stacks(measured: MeasuredProcess) -> list[Stack]:
    """For each iteration, the user's lines that led to its first backward pass."""
    timeline, sites = measured.timeline, measured.process.sites
    calls = {
        code: tuple(frame for frame in site.stack if measured.code.is_users(frame[0]))
        for code, site in sites.items()
        if site.origin in sites and sites[site.origin].kind == protocol.BACKWARD
    }
    places = np.flatnonzero(np.isin(timeline.marks.codes, list(calls)))
    if not len(places):
        return [()] * timeline.iterations
    nearest = np.minimum(np.searchsorted(places, timeline.cuts[:-1]), len(places) - 1)
    return [calls[code] for code in timeline.marks.codes[places[nearest]].tolist()]


def _split_by_loop(stacks: list[Stack], elapsed: Floats) -> list[tuple[int, int]]:
    """A stage begins where a loop first runs, and the one before it has run for the last time."""
    last = {stack: number for number, stack in enumerate(stacks)}
    edges, reach = [0], 0
    for number, stack in enumerate(stacks):
        before, after = elapsed[number] - elapsed[edges[-1]], elapsed[-1] - elapsed[number]
        if number > reach and min(before, after) >= _LEAST_SHARE * (elapsed[-1] - elapsed[0]):
            edges.append(number)
        reach = max(reach, last[stack])
    return list(zip(edges, [*edges[1:], len(stacks)], strict=True))


def _split_by_pace(
    log_paces: Floats, elapsed: Floats, start: int, stop: int, depth: int
) -> Iterator[tuple[int, int]]:
    """Splits where the pace varies least within each side, if the two sides then differ enough."""
    stride = 1 + (stop - start) // _MOST_PLACES_TRIED
    least = _LEAST_SHARE * (elapsed[-1] - elapsed[0])
    places = [
        place
        for place in range(start + _LEAST_ITERATIONS, stop - _LEAST_ITERATIONS + 1, stride)
        if min(elapsed[place] - elapsed[start], elapsed[stop] - elapsed[place]) >= least
    ]

    def measure_scatter(place: int) -> float:
        sides = log_paces[start:place], log_paces[place:stop]
        return sum(float(np.abs(side - np.median(side)).sum()) for side in sides)

    best = min(places, key=measure_scatter, default=None) if depth else None
    change = np.median(log_paces[start:best]) - np.median(log_paces[best:stop]) if best else 0.0
    if best and abs(change) > np.log(_LEAST_PACE_RATIO):
        yield from _split_by_pace(log_paces, elapsed, start, best, depth - 1)
        yield from _split_by_pace(log_paces, elapsed, best, stop, depth - 1)
    else:
        yield start, stop


def _find_distinct_frame(stack: Stack, others: list[Stack]) -> tuple[str, int, str] | None:
    """The outermost line that tells this stage from another, or else the backward pass's own."""
    differing = (x for n, x in enumerate(stack) if any(each[n : n + 1] != (x,) for each in others))
    return next(differing, stack[-1] if stack else None)
