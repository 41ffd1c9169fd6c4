"""Gives the stacks that were sampled in a rehearsal the real job's seconds.

A rehearsal runs rare work far more often than the real job does, so a stack's count says little by
itself. The record is divided into cells of similar stretches. The clock gives each cell the real
job's seconds, and its stacks only say which code filled them.

Most stacks have no time. A few timed ones, taken through the whole run, help to choose their cells.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...inside import protocol
from ...inside.phases import STEADY
from ...inside.protocol import SETUP, Stack
from ...store.run import Process
from ..rehearsed_job import RehearsedJob
from .placement import Sample, fill_slot, merge_samples
from .slots import Slot, SlotFinder, list_slots
from .stacks import Stacks, read_whole_run_stacks

LOOP, ENDING = "loop", "ending"

_SCOPES = (LOOP, SETUP, ENDING)
# A stretch is taken to hold other code if it is this many times as long as its slot's short ones,
# and long enough to be sampled.
_LONG_RATIO, _LONG_SECONDS = 3, 0.005
_SHORT_QUANTILE = 0.1
_UNSEEN_LINE_ODDS = 1e-4  # that a line is in a cell, if timed stacks caught it only in others
_FITTING_ROUNDS = 8  # More would fit the shares to the noise in the samples.
_LEAST_CELL_STACKS = 0.5  # Fewer are only small shares of stacks that belong to other cells.


class _Cell(NamedTuple):
    slot: Slot
    scope: str
    sampled_seconds: float  # of the rehearsal
    job_seconds: float
    # How many of its timed stacks hold each line. The key None counts them all.
    lines_seen: Counter[tuple[str, int] | None]


def place_job_samples(
    recordings: list[Stacks], job: RehearsedJob, process: Process, traced: range
) -> dict[str, list[Sample]]:
    """By scope: the loop, and what is done only in its first iteration or after its last."""
    own, cells = process.about.capture_folder, _list_cells(job, process, traced)
    counts: dict[Stack, float] = defaultdict(float)
    seconds: dict[Stack, float] = defaultdict(float)
    for recording in recordings:
        for stack, count in recording.counts.items():
            counts[stack] += count
            seconds[stack] += count / recording.per_second

    weights: list[dict[Stack, float]] = [{} for _ in cells]
    shared: list[dict[Stack, float]] = [{} for _ in cells]
    for stack, number, share in _divide_stacks(seconds, cells, own):
        weights[number][stack] = seconds[stack] * share
        shared[number][stack] = counts[stack] * share
    placed: dict[str, list[Sample]] = {scope: [] for scope in _SCOPES}
    for cell, by_seconds, by_count in zip(cells, weights, shared, strict=True):
        if sum(by_count.values()) < _LEAST_CELL_STACKS:
            by_seconds = {}
        if cell.job_seconds > 0:
            samples = fill_slot(cell.slot, cell.job_seconds, by_seconds, by_count, own)
            if cell.scope != LOOP:
                samples = (each._replace(phase=cell.scope, part="") for each in samples)
            placed[cell.scope] += samples
    return {scope: merge_samples(samples) for scope, samples in placed.items()}


def _list_cells(job: RehearsedJob, process: Process, traced: range) -> list[_Cell]:
    timeline, count = job.timeline, len(job.recorded_seconds)
    slots, slot_of = list_slots(timeline, process, slice(0, count))
    # One more stretch runs from the last mark to the script's end.
    ended = process.stages.get(protocol.ENDED)
    tail = (ended.time_ns - int(timeline.marks.times_ns[count])) / 1e9 if ended else 0.0
    recorded = np.maximum(0, np.append(job.recorded_seconds, tail))
    rows, weights = np.append(job.rows, timeline.iterations + 1), np.append(job.weights, 1)

    places = np.arange(count + 1)
    is_steady = np.array([slot.label.phase in STEADY for slot in slots])[slot_of]
    updates = timeline.find_updates()
    first, last = updates[[0, -1]] if len(updates) else (0, count)
    scopes = np.zeros(count + 1, np.intp)
    scopes[is_steady & (rows == 1)] = _SCOPES.index(SETUP)
    if job.reached_end:
        is_after = (is_steady & (places >= last)) | (rows > timeline.iterations)
        scopes[is_after] = _SCOPES.index(ENDING)
    else:
        recorded[rows > timeline.iterations] = 0
    recorded[places < first] = 0  # The setup's own samples cover that.
    is_traced = (rows >= traced.start) & (rows < traced.stop)

    lengths = pd.Series(np.where(recorded > 0, recorded, np.nan))
    short = lengths.groupby(slot_of).quantile(_SHORT_QUANTILE).to_numpy()
    is_long = recorded > np.maximum(_LONG_SECONDS, _LONG_RATIO * short[slot_of])
    keys = (slot_of * 2 + is_long) * len(_SCOPES) + scopes
    _, examples, cell_of = np.unique(keys, return_index=True, return_inverse=True)
    sampled = np.bincount(cell_of, recorded * ~is_traced)
    real = np.bincount(cell_of, recorded * weights * ~(is_traced & is_steady))
    cells = [
        _Cell(slots[slot_of[at]], _SCOPES[scopes[at]], float(sampled[n]), float(real[n]), Counter())
        for n, at in enumerate(examples)
    ]
    for time_ns, stack in read_whole_run_stacks(process):
        place = int(timeline.marks_before(time_ns))
        if place >= 0 and not is_traced[place]:
            cells[cell_of[place]].lines_seen.update({None, *(frame[:2] for frame in stack)})
    return cells


def _divide_stacks(
    seconds: dict[Stack, float], cells: list[_Cell], own_folder: str
) -> list[tuple[Stack, int, float]]:
    """For each stack, the cells that it may lie in, and the share of its samples in each."""
    by_slot: dict[Slot, list[int]] = defaultdict(list)
    for number, cell in enumerate(cells):
        if cell.sampled_seconds > 0:
            by_slot[cell.slot].append(number)
    finder, stacks = SlotFinder(by_slot, own_folder, has_ending=True), list(seconds)
    pairs = []
    for row, stack in enumerate(stacks):
        numbers = [number for slot in finder.find(stack) for number in by_slot[slot]]
        odds = _weigh_by_timed_stacks(stack, [cells[number] for number in numbers])
        pairs += [(row, number, each) for number, each in zip(numbers, odds, strict=True)]
    if not pairs:
        return []
    rows, columns, likely = map(np.array, zip(*pairs, strict=True))
    room = np.array([cell.sampled_seconds for cell in cells])
    shares = _fit(rows, columns, likely, np.array(list(seconds.values())), room)
    return [(stacks[row], n, float(x)) for (row, n, _), x in zip(pairs, shares, strict=True)]


def _weigh_by_timed_stacks(stack: Stack, cells: list[_Cell]) -> list[float]:
    """The odds that the stack is in each cell, by its innermost line that timed stacks caught.

    Lines that lead to the cells' own calls are in all of them, so they are passed over.
    """
    leading = {frame[:2] for cell in cells for each in cell.slot[1:] for frame in each}
    for frame in reversed(stack):
        caught = [cell.lines_seen[frame[:2]] for cell in cells]
        if any(caught) and frame[:2] not in leading:
            shares = (n / (x.lines_seen[None] or 1) for n, x in zip(caught, cells, strict=True))
            return [share or _UNSEEN_LINE_ODDS for share in shares]
    return [1.0] * len(cells)


def _fit(
    rows: NDArray[np.intp],
    columns: NDArray[np.intp],
    odds: NDArray[np.float64],
    seconds: NDArray[np.float64],
    room: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Iterative proportional fitting, so that each cell gets about as much as it has room for."""
    shares = odds * room[columns]
    for _ in range(_FITTING_ROUNDS):
        shares /= np.bincount(rows, shares)[rows]
        shares *= room[columns] / np.bincount(columns, shares * seconds[rows])[columns]
    return np.asarray(shares / np.bincount(rows, shares)[rows])
