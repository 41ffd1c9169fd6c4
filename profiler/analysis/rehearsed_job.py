"""The real job behind a rehearsal: each recorded stretch, and how many like it the job has.

A rehearsal skips turns of the script's loops. Each `Skip` names recorded turns that are like those
it left out, and those examples then count several times. Examples can hold skips of their own, as
an epoch holds those of its iterations.

Several arrays have one entry per row. Rows are the setup, each recorded iteration, and the rest.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ..store.records import Pass, Rehearsed, Skip
from ..store.run import Process
from ..traces.intervals import Floats, Ints, Mask
from .noise import SINGLE_TIMING_ERROR, measure_noise
from .timeline.labels import OVERHEAD
from .timeline.timeline import Timeline


class _Example(NamedTuple):
    """A recorded turn of a loop, and how many skipped turns it stands for."""

    start_ns: int
    end_ns: int
    times: float


class _Price(NamedTuple):
    """The time that one skip left out."""

    seconds: float
    error_seconds: float  # the standard error


@dataclass(frozen=True)
class RehearsedJob:
    timeline: Timeline
    skips: list[Skip]  # in the order of time
    passes: list[Pass]
    reached_end: bool  # The script ran to its own end, and the command succeeded.

    @classmethod
    def of(cls, process: Process, timeline: Timeline) -> "RehearsedJob":
        latest = {skip.time_ns: skip for skip in process.notes_of(Skip)}
        skips, launch = [latest[time] for time in sorted(latest)], process.launch
        has_ended = any(note.reached_end for note in process.notes_of(Rehearsed))
        reached_end = has_ended and launch.exit_code == 0 and not launch.interrupted
        return cls(timeline, skips, process.notes_of(Pass), reached_end)

    @cached_property
    def recorded_seconds(self) -> Floats:
        """The length of each stretch. The profiler's own work counts as 0."""
        return np.where(self.timeline.in_phase(OVERHEAD.phase), 0.0, self.timeline.lengths_seconds)

    @cached_property
    def weights(self) -> Floats:
        """For each stretch, how many like it the real job has."""
        changes = np.zeros(len(self.recorded_seconds) + 1)
        for skip, repeats in zip(self.skips, self._repeats, strict=True):
            for example in _list_examples(skip):
                changes[self._find_stretch(example.start_ns)] += example.times * repeats
                changes[self._find_stretch(example.end_ns)] -= example.times * repeats
        return 1 + np.cumsum(changes)[:-1]

    @cached_property
    def seconds(self) -> Floats:
        """The real job's seconds, by row and label."""
        return self.timeline.sum_by_iteration(self.weights * self.recorded_seconds)

    @cached_property
    def rows(self) -> Ints:
        """For each stretch, its row."""
        return self.timeline.iterations_of(np.arange(len(self.recorded_seconds)))

    @cached_property
    def reached(self) -> Floats:
        """For each row, the iterations that were run or skipped over by its end."""
        made = self._sum_by_row([0 if skip.is_rest else skip.iterations for skip in self.skips])
        made[1:-1] += 1
        return np.cumsum(made)

    @cached_property
    def positions(self) -> Floats:
        """As `reached`, with the iterations that were still to come when the rehearsal ended."""
        rest = self._sum_by_row([skip.iterations if skip.is_rest else 0 for skip in self.skips])
        return self.reached + np.cumsum(rest)

    @cached_property
    def elapsed(self) -> Floats:
        """For each row, the real job's seconds from the first mark to its end."""
        recorded = np.bincount(self.rows, self.recorded_seconds, len(self.seconds))
        return np.cumsum(recorded + self._sum_by_row([price.seconds for price in self._prices]))

    @cached_property
    def skipped_training_seconds(self) -> Floats:
        """For each row, the seconds of the iterations that were skipped in it."""
        pairs = zip(self.skips, self._prices, strict=True)
        return self._sum_by_row([price.seconds if skip.iterations else 0 for skip, price in pairs])

    @property
    def iterations(self) -> int:
        return round(float(self.positions[-1]))

    @cached_property
    def pass_lengths(self) -> list[float]:
        """The iterations in each pass that was seen to end."""
        lengths, earlier_ns = [], 0
        updates_ns = self.timeline.marks.times_ns[self.timeline.find_updates()]
        for each in self.passes:
            inside = [self.skips[x] for x in self._list_skips_within(earlier_ns, each.time_ns)]
            made = np.diff(np.searchsorted(updates_ns, [earlier_ns, each.time_ns]))[0]
            made += sum(skip.iterations for skip in inside if not skip.is_rest)
            lengths.append(float(made) / (1 + sum(x.epochs for x in inside if not x.is_rest)))
            earlier_ns = each.time_ns
        return lengths

    @property
    def skipped_seconds(self) -> float:
        return sum(price.seconds for price in self._prices)

    @property
    def error_seconds(self) -> float:
        """The standard error of all that was skipped."""
        pairs = zip(self._repeats, self._prices, strict=True)
        independent = math.hypot(0, *(repeats * price.error_seconds for repeats, price in pairs))
        return math.sqrt(2) * independent  # Neighbouring skips share examples, and so errors.

    @cached_property
    def iteration_weights(self) -> Floats:
        """For each recorded iteration, how many like it the real job has, going by its compute."""
        compute = self.recorded_seconds * self.timeline.in_phase("compute")
        recorded = np.bincount(self.rows, compute, len(self.seconds))[1:-1]
        real = np.bincount(self.rows, compute * self.weights, len(self.seconds))[1:-1]
        weights = np.ones(len(real))
        np.divide(real, recorded, out=weights, where=recorded > 0)
        return weights

    def count_occurrences(self, is_wanted_label: Mask) -> Floats:
        """For each recorded iteration, how often the real job repeats its work of these labels."""
        is_wanted = is_wanted_label[self.timeline.label_of] & (self.recorded_seconds > 0)
        least = np.full(len(self.seconds), np.inf)
        np.minimum.at(least, self.rows[is_wanted], self.weights[is_wanted])
        return np.where(np.isinf(least), 0.0, least)[1:-1]

    def seconds_until(self, time_ns: int) -> float:
        """The real job's seconds from the first mark until the rehearsal failed at `time_ns`."""
        pairs = zip(self.skips, self._prices, strict=True)
        skipped = sum(price.seconds for skip, price in pairs if not skip.is_rest)
        return float(self.recorded_seconds[: self._find_stretch(time_ns)].sum()) + skipped

    def _find_stretch(self, time_ns: int) -> int:
        """After the last mark, this is the number of stretches."""
        return max(0, int(self.timeline.marks_before(time_ns)))

    def _sum_by_row(self, amounts: list[float]) -> Floats:
        """Sums one amount per skip. A skip after the last iteration counts for that iteration."""
        timeline = self.timeline
        stretches = np.maximum(0, timeline.marks_before(self._skip_times_ns))
        rows = np.minimum(timeline.iterations_of(stretches), timeline.iterations)
        return np.bincount(rows, amounts, timeline.iterations + 2).astype(float)

    def _list_skips_within(self, start_ns: int, end_ns: int) -> range:
        return range(*np.searchsorted(self._skip_times_ns, [start_ns + 1, end_ns]))

    @cached_property
    def _skip_times_ns(self) -> Ints:
        return np.array([skip.time_ns for skip in self.skips], np.int64)

    @cached_property
    def _repeats(self) -> list[float]:
        """How often each skip counts: once, and again in each copy of an example that holds it."""
        holders: list[list[tuple[int, float]]] = [[] for _ in self.skips]
        for outer, skip in enumerate(self.skips):
            for start_ns, end_ns, times in _list_examples(skip):
                for inner in self._list_skips_within(start_ns, end_ns):
                    holders[inner].append((outer, times))

        @cache
        def count(number: int) -> float:
            return 1 + sum(count(outer) * times for outer, times in holders[number])

        return [count(number) for number in range(len(self.skips))]

    @cached_property
    def _prices(self) -> list[_Price]:
        running = np.append(0, np.cumsum(self.recorded_seconds))

        def measure_turn(start_ns: int, end_ns: int) -> float:
            recorded = running[self._find_stretch(end_ns)] - running[self._find_stretch(start_ns)]
            inner_skips = self._list_skips_within(start_ns, end_ns)
            return float(recorded) + sum(price(number).seconds for number in inner_skips)

        @cache
        def price(number: int) -> _Price:
            seconds, errors = 0.0, [0.0]
            for times, groups in self.skips[number].parts:
                turns = [[measure_turn(*turn) for turn in group] for group in groups]
                if means := [float(np.mean(each)) for each in turns]:
                    seconds += times * float(np.mean(means))
                    errors.append(times * _measure_error(turns, means))
            return _Price(seconds, math.hypot(*errors))

        return [price(number) for number in range(len(self.skips))]


def _list_examples(skip: Skip) -> list[_Example]:
    return [
        _Example(start_ns, end_ns, times / len(groups) / len(group))
        for times, groups in skip.parts
        for group in groups
        for start_ns, end_ns in group
    ]


def _measure_error(groups: list[list[float]], means: list[float]) -> float:
    """The standard error of a skipped turn's seconds, from the examples before and after it."""
    turns = [each for group in groups for each in group]
    noise = measure_noise(turns)
    error = (noise.standard_error if noise else SINGLE_TIMING_ERROR) * float(np.mean(turns))
    # If the pace changed, it may have done so anywhere in the skip. Two errors cover either end.
    return max(error, (max(means) - min(means)) / 4)
