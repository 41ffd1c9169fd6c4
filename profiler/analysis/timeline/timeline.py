"""The whole run by the phase clock: a label and an iteration for every stretch between marks.

A mark is one timestamp of the clock, such as the start or the end of a forward pass. A stretch is
the time from one mark to the next. A label is a phase and a part of it.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ...inside import protocol
from ...inside.phases import PHASES
from ...store.records import Site
from ...store.run import Marks
from ...traces.intervals import Floats, Ints, Mask, find_latest
from .cycles import Cycles, find_cycles, find_regular_calls
from .labels import BEFORE_FORWARD, LOSS_AND_REST, OTHER, OVERHEAD, Label, Labelled, label_cycle

# An iterator made longer than this before its first fetch was made during setup.
_EARLY_ITERATOR_NS = 10**7
_FULL_ITERATIONS = 5  # whose median divides the compute of the thinned ones that follow


@dataclass(frozen=True)
class Timeline:
    """Stretch `i` runs from mark `i` to the next. Iteration 0 is the setup."""

    marks: Marks  # with the host's times
    # The times that figures use: on a device, when it caught up with each mark. Otherwise the
    # host's, less the clock's own time.
    times_ns: NDArray[np.int64]
    labels: list[Label]
    label_of: NDArray[np.int16]  # for each stretch, an index into the labels
    cuts: NDArray[np.int64]  # iteration n is the stretches from cuts[n - 1] up to cuts[n]
    seconds: pd.DataFrame  # rows: iterations from 1; columns: (phase, part), overhead left out
    batches: NDArray[np.int64]  # training batches fetched; iteration n is at n - 1
    overhead_seconds: float  # the profiler's own work inside iterations

    @property
    def iterations(self) -> int:
        return len(self.cuts) - 1

    @property
    def edges_ns(self) -> NDArray[np.int64]:
        """By the host's clock, iteration n runs from entry n - 1 to entry n."""
        return self.marks.times_ns[self.cuts]

    @property
    def lengths_seconds(self) -> Floats:
        """The length of each stretch."""
        return np.diff(self.times_ns) / 1e9

    def stretches(self, start: int, stop: int) -> slice:
        """The stretches of the iterations after `start`, through `stop`."""
        return slice(int(self.cuts[start]), int(self.cuts[stop]))

    def marks_before(self, host_times_ns: ArrayLike) -> Ints:
        """For each instant, the latest mark by then, or -1."""
        return find_latest(self.marks.times_ns, host_times_ns)

    def stretches_at(self, host_times_ns: ArrayLike) -> Ints:
        """For each instant, the stretch that holds it, or else the nearest."""
        return np.asarray(np.clip(self.marks_before(host_times_ns), 0, len(self.label_of) - 1))

    def iterations_of(self, stretches: Ints) -> Ints:
        """What follows the last iteration counts as one more."""
        return np.searchsorted(self.cuts, stretches, side="right")

    def in_phase(self, *phases: str) -> Mask:
        """Which stretches are in one of these phases."""
        return np.array([label.phase in phases for label in self.labels])[self.label_of]

    def in_part(self, *parts: str) -> Mask:
        return np.array([label.part in parts for label in self.labels])[self.label_of]

    def find_updates(self) -> Ints:
        """The marks of each iteration's first update, and of the user's `step()` calls."""
        return np.flatnonzero(np.isin(self.marks.codes, (protocol.UPDATE, protocol.STEP)))

    def sum_by_iteration(self, seconds: Floats) -> Floats:
        """Sums over stretches. Rows: the setup, each iteration, the rest. Columns: labels."""
        table = np.zeros((self.iterations + 2, len(self.labels)))
        np.add.at(table, (self.iterations_of(np.arange(len(seconds))), self.label_of), seconds)
        return table

    def sites_labelled(self, label: Label, sites: dict[int, Site]) -> list[Site]:
        """The sites whose calls had this label in some iteration, the most called first."""
        if label not in self.labels:
            return []
        span = self.stretches(0, self.iterations)
        codes = self.marks.codes[span][self.label_of[span] == self.labels.index(label)]
        calls: Counter[int] = Counter()
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
            if (site := sites.get(int(code))) is not None:
                calls[site.origin or site.code] += int(count)
        return [sites[code] for code, _ in calls.most_common() if code in sites]

    def phase_seconds(self) -> pd.DataFrame:
        """Rows: iterations from 1. Columns: every phase."""
        by_phase = self.seconds.T.groupby(level="phase").sum().T
        return by_phase.reindex(columns=list(PHASES), fill_value=0.0)


def build_timeline(
    marks: Marks, sites: dict[int, Site], times_ns: NDArray[np.int64] | None = None
) -> Timeline:
    times_ns = marks.times_ns if times_ns is None else times_ns
    cycles = find_cycles(marks.codes, sites)
    regular = find_regular_calls(cycles, sites)
    labelled = [label_cycle(pattern, sites, regular) for pattern in cycles.patterns]
    labels = list(dict.fromkeys([OTHER, OVERHEAD, *(x for each in labelled for x in each.labels)]))

    # A cycle labels the time before its first mark, and leaves that after its last to the next.
    number = {label: index for index, label in enumerate(labels)}
    packed = [
        np.array([number[x] for x in each.labels[:-1]], np.int16).tobytes() for each in labelled
    ]
    joined = b"".join([packed[pattern] for pattern in cycles.pattern_of.tolist()])
    label_of = np.frombuffer(joined, np.int16)[1:]

    cuts = _find_cuts(cycles, labelled, marks, sites)
    count = len(cuts) - 1
    inside = slice(int(cuts[0]), int(cuts[-1]))
    cell = np.repeat(np.arange(count) * len(labels), np.diff(cuts)) + label_of[inside]
    lengths_ns = np.diff(times_ns)[inside]
    table = np.bincount(cell, lengths_ns, count * len(labels)).reshape(count, len(labels)) / 1e9
    _divide_thinned(table, labels, cycles.is_thinned[:count])
    columns = pd.MultiIndex.from_tuples(labels, names=Label._fields)
    seconds = pd.DataFrame(table, pd.RangeIndex(1, count + 1, name="iteration"), columns)
    overhead = float(table[:, number[OVERHEAD]].sum())
    seconds = seconds.drop(columns=[OVERHEAD])
    batches = np.array([each.batches for each in labelled])[cycles.pattern_of[:count]]
    return Timeline(marks, times_ns, labels, label_of, cuts, seconds, batches, overhead)


def _divide_thinned(table: Floats, labels: list[Label], is_thinned: Mask) -> None:
    """Shares out the compute that had no marks, as it was in the latest iterations marked in full.

    Each part gets a share by what it lacks, so one that was marked after all gets none.
    """
    thinned, full = np.flatnonzero(is_thinned), np.flatnonzero(~is_thinned)
    if not len(thinned) or not len(full):
        return
    parts = [number for number, label in enumerate(labels) if label.phase == "compute"]
    is_unmarked = np.array([labels[number] in (BEFORE_FORWARD, LOSS_AND_REST) for number in parts])
    usual = pd.DataFrame(table[full][:, parts]).rolling(_FULL_ITERATIONS, min_periods=1).median()
    seconds = table[thinned][:, parts]
    marked = seconds * ~is_unmarked
    lacking = (usual.to_numpy()[find_latest(full, thinned).clip(0)] - marked).clip(0)
    lacking[~lacking.any(axis=1)] = is_unmarked
    unmarked = seconds[:, is_unmarked].sum(axis=1, keepdims=True)
    shares = lacking / lacking.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    table[thinned[:, None], parts] = marked + unmarked * shares


def _find_cuts(
    cycles: Cycles, labelled: list[Labelled], marks: Marks, sites: dict[int, Site]
) -> NDArray[np.int64]:
    cuts = cycles.starts + np.array([each.cut for each in labelled])[cycles.pattern_of]
    if cycles.by_hand:
        cuts[1:] = cycles.starts[1:] - 1
        if cuts[0] >= cycles.starts[1]:  # Nothing was seen of the first iteration but its end.
            cuts[0] = 0
    cuts = np.clip(cuts, 0, max(0, len(marks.codes) - 1))

    def kind_at(place: int) -> str:
        site = sites.get(int(marks.codes[place])) if place < len(marks.codes) else None
        return sites[site.origin or site.code].kind if site else ""

    first = int(cuts[0])  # A call has two marks, its entry and its exit.
    while kind_at(first) == protocol.OPEN and kind_at(first + 2):
        first += 2
        if marks.times_ns[first] - marks.times_ns[first - 1] > _EARLY_ITERATOR_NS:
            cuts[0] = first
    # The last iteration ends before any work that the profiler does as the process exits.
    while len(cuts) > 1 and cuts[-1] - 2 > cuts[-2] and kind_at(cuts[-1] - 1) == protocol.OVERHEAD:
        cuts[-1] -= 2
    return np.maximum.accumulate(cuts)


def find_calls_of(sites: dict[int, Site], *kinds: str) -> dict[int, Site]:
    """By code, the original site of each call of these kinds.

    In the window a call gets a code for each call stack, whose `origin` is the original site.
    """
    originals = {code: sites.get(site.origin or code, site) for code, site in sites.items()}
    return {code: site for code, site in originals.items() if site.kind in kinds}
