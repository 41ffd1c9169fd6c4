"""Puts each stack that was sampled in the window in its phase.

Seconds come from the clock; samples only say which code filled them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...inside.protocol import Stack
from ...store.run import Process
from ..timeline.labels import OVERHEAD, WAIT
from ..timeline.timeline import Timeline
from .loading import name_loading_part
from .slots import Slot, SlotFinder, list_slots, without_frames_in

# With fewer stacks behind it, a share may well be out by half.
LEAST_STACKS = 15


class Sample(NamedTuple):
    phase: str
    part: str
    stack: Stack  # outermost first, without the profiler's frames; empty if nothing was sampled
    seconds: float
    stacks: float = math.inf  # how many were sampled; infinite where the seconds were measured
    call: Stack = ()  # the marked call that holds it, whose seconds the clock measured


def count_stacks(samples: Iterable[Sample]) -> float:
    return sum(sample.stacks for sample in samples)


def has_enough_stacks(samples: Iterable[Sample]) -> bool:
    """Whether enough stacks stand behind these samples for their seconds to be stated."""
    return count_stacks(samples) > LEAST_STACKS - 0.5  # A stack may be shared among slots.


def place_samples(
    counts: Counter[Stack], timeline: Timeline, process: Process, start: int, stop: int
) -> list[Sample]:
    """Stacks whose seconds add up, phase by phase, to the clock's for the window."""
    own = process.about.capture_folder
    in_window = _measure_slots(timeline, process, timeline.stretches(start, stop))
    # Sampling runs a little past both ends of the window.
    around = timeline.stretches(max(0, start - 2), min(timeline.iterations, stop + 1))
    sampled = _measure_slots(timeline, process, around)
    finder = SlotFinder(sampled, own)

    found: dict[Slot, dict[Stack, float]] = defaultdict(lambda: defaultdict(float))
    for stack, count in counts.items():
        slots = finder.find(stack)
        total = sum(sampled[slot] for slot in slots)
        for slot in slots:
            found[Slot(slot.label, slot.inside)][stack] += count * sampled[slot] / total

    seconds: dict[Slot, float] = defaultdict(float)
    for slot, length in in_window.items():
        seconds[Slot(slot.label, slot.inside)] += length
    return merge_samples(
        sample
        for slot, length in seconds.items()
        for sample in fill_slot(slot, length, found[slot], found[slot], own)
    )


def fill_slot(
    slot: Slot,
    seconds: float,
    weights: Mapping[Stack, float],
    counts: Mapping[Stack, float],
    own_folder: str,
) -> Iterator[Sample]:
    """Share the slot's seconds among its stacks, by their weights."""
    call, total = without_frames_in(own_folder, slot.inside), sum(weights.values())
    if slot.label == OVERHEAD:
        return
    if not total:  # A call that was too short to be sampled still has the stack that made it.
        yield Sample(*slot.label, call, seconds, 0, call)
        return
    for stack, weight in weights.items():
        shown = without_frames_in(own_folder, stack)
        part = name_loading_part(shown, len(call)) if slot.label == WAIT else slot.label.part
        yield Sample(slot.label.phase, part, shown, seconds * weight / total, counts[stack], call)


def merge_samples(samples: Iterable[Sample]) -> list[Sample]:
    merged: dict[Sample, Sample] = {}
    for each in samples:
        key = each._replace(seconds=0, stacks=0)
        known = merged.get(key, key)
        seconds, stacks = known.seconds + each.seconds, known.stacks + each.stacks
        merged[key] = each._replace(seconds=seconds, stacks=stacks)
    return list(merged.values())


def scale_samples(samples: list[Sample], seconds: Mapping[str, float]) -> list[Sample]:
    """Scales each phase's samples to its `seconds`. A phase with none gets one with no stack."""
    sampled: dict[str, float] = defaultdict(float)
    for sample in samples:
        sampled[sample.phase] += sample.seconds
    return [
        sample._replace(seconds=sample.seconds * seconds[sample.phase] / sampled[sample.phase])
        for sample in samples
        if sample.seconds and seconds.get(sample.phase)
    ] + [Sample(name, "", (), each) for name, each in seconds.items() if each and not sampled[name]]


def _measure_slots(timeline: Timeline, process: Process, span: slice) -> dict[Slot, float]:
    slots, slot_of = list_slots(timeline, process, span)
    lengths = np.maximum(0, np.diff(timeline.times_ns[span.start : span.stop + 1])) / 1e9
    totals = np.bincount(slot_of[: len(lengths)], lengths, len(slots)).tolist()
    return {slot: total for slot, total in zip(slots, totals, strict=True) if total > 0}
