"""Sums the timeline into phases, over the window or the whole run."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from ...inside import protocol
from ...inside.phases import PHASES
from ...store.records import AuditEnd, AuditStart, TraceEnd, TraceStart
from ...store.run import Process
from ..samples.placement import Sample, is_well_seen
from ..schema import PhaseTime, Split, Window
from .labels import COMMUNICATION, WAIT, Label
from .timeline import Timeline

NOT_MEASURED = PhaseTime(None, None, None, {})


def choose_window(process: Process, iterations: int) -> tuple[int, int]:
    """The window's start and stop. A rehearsal may extend it, and a short run may cut it."""
    closed = process.stages.get(protocol.WINDOW_CLOSED)
    start = process.launch.window_start
    asked = None if process.launch.rehearsed else process.launch.window_stop
    stop = asked or (closed and closed.completed) or iterations
    if iterations <= start:
        start = 1 if iterations > 2 else 0  # The first iteration is all warm-up.
    return start, min(stop, iterations)


def traced_iterations(process: Process, iterations: int) -> range:
    starts, ends = process.notes_of(TraceStart), process.notes_of(TraceEnd)
    if not starts:
        return range(0)
    return range(starts[0].first, min(ends[0].last if ends else iterations, iterations) + 1)


def disturbed_iterations(process: Process, iterations: int) -> range:
    """The traced iterations, and the audited ones that follow."""
    traced, ends = traced_iterations(process, iterations), process.notes_of(AuditEnd)
    if not process.notes_of(AuditStart):
        return traced
    return range(traced.start, min(ends[0].last if ends else iterations, iterations) + 1)


def list_known_phases(has_seen_whole_job: bool) -> list[str]:
    """The phases that count as 0 seconds if none was recorded. The others are then not measured.

    No `data` means that no loader was found, and not that loading is free.
    """
    return [phase for phase in PHASES if phase != "data"] if has_seen_whole_job else ["other"]


def sum_communication(split: Split) -> float:
    """The seconds of waiting for other ranks, in all phases."""
    return sum(phase.parts.get(COMMUNICATION.part, 0.0) for phase in split.phases.values())


def split_window(timeline: Timeline, start: int, stop: int, samples: list[Sample]) -> Window:
    split = split_iterations(timeline, timeline.seconds.loc[start + 1 : stop])
    return Window(split.iterations, split.seconds, _with_loading(split, samples), start, stop)


def split_job(
    seconds: dict[Label, float], iterations: int, known: Collection[str], samples: list[Sample]
) -> Split:
    """A phase that took no time is not measured, unless it is among those `known` to take none."""
    total, phases = sum(seconds.values()), {}
    ranked = sorted(seconds.items(), key=lambda each: -each[1])
    for phase in PHASES:
        parts = {label.part: each for label, each in ranked if label.phase == phase}
        whole = sum(parts.values(), 0.0)
        parts.pop("", None)
        is_known = whole or phase in known
        phases[phase] = PhaseTime(whole, whole / total, None, parts) if is_known else NOT_MEASURED
    return Split(iterations, total, _with_loading(Split(iterations, total, phases), samples))


def sum_parts(samples: Iterable[Sample], measured: Collection[str] = ()) -> dict[str, float]:
    """Seconds by part, longest first. A part needs enough stacks, unless it was `measured`."""
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.part].append(sample)
    parts = {
        part: sum(each.seconds for each in group)
        for part, group in groups.items()
        if part and (part in measured or is_well_seen(group))
    }
    return dict(sorted(parts.items(), key=lambda part: -part[1]))


def _with_loading(split: Split, samples: list[Sample]) -> dict[str, PhaseTime]:
    """The wait for data is divided by what was sampled in it. What is left over stays a wait."""
    data, loading = split.phases["data"], [each for each in samples if each.phase == "data"]
    named = sum_parts(loading, data.parts)
    loading = [x._replace(part=WAIT.part) if x.part and x.part not in named else x for x in loading]
    parts = sum_parts(loading, [*data.parts, WAIT.part]) or data.parts
    return split.phases | {"data": PhaseTime(data.seconds, data.share, data.occurrences, parts)}


def split_iterations(timeline: Timeline, rows: pd.DataFrame) -> Split:
    table, labels = rows.to_numpy(), [Label(*label) for label in rows.columns.to_flat_index()]
    sums, total = table.sum(axis=0), float(table.sum())
    phases = {}
    for phase in PHASES:
        columns = [n for n in np.argsort(-sums) if labels[n].phase == phase]
        parts = {labels[n].part: float(sums[n]) for n in columns if labels[n].part and sums[n]}
        seconds = float(sums[columns].sum())
        occurrences = int(table[:, columns].any(axis=1).sum())
        phases[phase] = PhaseTime(seconds, seconds / total if total else None, occurrences, parts)
    if not any(timeline.seconds[label].any() for label in labels if label.phase == "data"):
        phases["data"] = NOT_MEASURED
    return Split(len(rows), total, phases)
