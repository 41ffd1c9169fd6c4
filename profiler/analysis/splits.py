"""Sums the timeline into phases, over the window or the whole run."""

from collections import Counter

import pandas as pd

from ..capture import protocol
from ..store.records import TraceEnd, TraceStart
from ..store.run import Process
from .labels import WAIT
from .placement import Sample
from .report import PhaseTime, Split, Window
from .timeline import Timeline


def choose_window(process: Process, iterations: int) -> tuple[int, int]:
    """The window that was asked for, or as much as a shorter run has."""
    closed = process.stages.get(protocol.WINDOW_CLOSED)
    start = process.launch.window_start
    stop = process.launch.window_stop or (closed and closed.completed) or iterations
    if iterations <= start:
        start = 1 if iterations > 2 else 0  # The first iteration is all warm-up.
    return start, min(stop, iterations)


def traced_iterations(process: Process, iterations: int) -> range:
    starts, ends = process.notes_of(TraceStart), process.notes_of(TraceEnd)
    if not starts:
        return range(0)
    return range(starts[0].first, min(ends[0].last if ends else iterations, iterations) + 1)


def split_window(timeline: Timeline, start: int, stop: int, samples: list[Sample]) -> Window:
    split = split_iterations(timeline, timeline.seconds.loc[start + 1 : stop])
    sampled: Counter[str] = Counter()
    for sample in samples:
        if sample.phase == "data":
            sampled[sample.part] += sample.seconds  # type: ignore[assignment]
    if sampled:
        data = split.phases["data"]
        parts = dict(sampled.most_common())
        split.phases["data"] = PhaseTime(data.seconds, data.share, data.occurrences, dict(parts))
    return Window(split.iterations, split.seconds, split.phases, start, stop)


def split_iterations(timeline: Timeline, rows: pd.DataFrame) -> Split:
    total = float(rows.to_numpy().sum())
    phases = {}
    for phase in protocol.PHASES:
        columns = rows.loc[:, rows.columns.get_level_values("phase") == phase]
        sums = columns.sum().sort_values(ascending=False)
        parts = {label[1]: float(sums[label]) for label in sums.index if label[1] and sums[label]}
        seconds = float(sums.sum())
        occurrences = int(columns.to_numpy().any(axis=1).sum())
        phases[phase] = PhaseTime(seconds, seconds / total if total else None, occurrences, parts)
    if not timeline.batches.any() and WAIT not in timeline.labels:
        phases["data"] = PhaseTime(None, None, None, {})
    return Split(len(rows), total, phases)
