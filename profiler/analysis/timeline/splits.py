"""Sums the timeline into phases, over the window or the whole run."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import pandas as pd

from ...inside import protocol
from ...inside.phases import PHASES
from ...store.records import AuditEnd, AuditStart, TraceEnd, TraceStart
from ...store.run import Process
from ..samples.placement import Sample, has_enough_stacks
from ..schema import PhaseTime, Split, Window
from .labels import COMMUNICATION, WAIT, Label, sum_phases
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
    split = _split(seconds, iterations, known, occurrences={})
    return Split(iterations, split.seconds, _with_loading(split, samples))


def sum_parts(samples: Iterable[Sample], measured: Collection[str] = ()) -> dict[str, float]:
    """Seconds by part, longest first. A part needs enough stacks, unless it was `measured`."""
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.part].append(sample)
    parts = {
        part: sum(each.seconds for each in group)
        for part, group in groups.items()
        if part and (part in measured or has_enough_stacks(group))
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
    has_data = any(timeline.seconds[label].any() for label in labels if label.phase == "data")
    columns = {phase: [label.phase == phase for label in labels] for phase in PHASES}
    occurrences = {phase: int(table[:, own].any(axis=1).sum()) for phase, own in columns.items()}
    seconds = dict(zip(labels, table.sum(axis=0).tolist(), strict=True))
    return _split(seconds, len(rows), PHASES if has_data else list_known_phases(True), occurrences)


def _split(
    seconds: dict[Label, float],
    iterations: int,
    known: Collection[str],
    occurrences: dict[str, int],
) -> Split:
    """A phase that took no time is not measured, unless it is among those `known` to take none."""
    total, phases = sum(seconds.values()), dict.fromkeys(PHASES, NOT_MEASURED)
    ranked = sorted(seconds.items(), key=lambda each: -each[1])
    for phase, whole in sum_phases(seconds).items():
        if whole or phase in known:
            parts = {x.part: each for x, each in ranked if x.phase == phase and x.part and each}
            share = whole / total if total else None
            phases[phase] = PhaseTime(whole, share, occurrences.get(phase), parts)
    return Split(iterations, total, phases)
