"""The real job behind a rehearsal: each recorded stretch, and how many like it there would be."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from ..inside.protocol import STEP, UPDATE
from ..store.records import Pass, Skip
from ..store.run import Process
from .timeline.labels import OVERHEAD
from .timeline.timeline import Timeline

# Of turns that are known from a single one.
_LONE_ERROR = 0.15
_UPDATES = (UPDATE, STEP)


@dataclass(frozen=True)
class RehearsedJob:
    timeline: Timeline
    skips: list[Skip]  # in the order of time
    passes: list[Pass]

    @classmethod
    def of(cls, process: Process, timeline: Timeline) -> "RehearsedJob":
        latest = {skip.time_ns: skip for skip in process.notes_of(Skip)}
        return cls(timeline, [latest[time] for time in sorted(latest)], process.notes_of(Pass))

    @cached_property
    def recorded_seconds(self) -> NDArray[np.float64]:
        """Of each stretch. The profiler's own work counts as none."""
        lengths = np.diff(self.timeline.times_ns)[: len(self.timeline.label_of)] / 1e9
        is_own = self.timeline.label_of[: len(lengths)] == self.timeline.labels.index(OVERHEAD)
        return np.where(is_own, 0.0, lengths)

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """For each stretch, how many like it the real job has."""
        steps = np.zeros(len(self.recorded_seconds) + 1)
        for number in range(len(self.skips)):
            for start, stop, times in self._examples[number]:
                steps[[start, stop]] += np.array([1, -1]) * times * self._repeats[number]
        return 1 + np.cumsum(steps)[:-1]

    @cached_property
    def seconds(self) -> NDArray[np.float64]:
        """The real job's. Rows: the setup, each recorded iteration, the rest. Columns: labels."""
        table = np.zeros((self.timeline.iterations + 2, len(self.timeline.labels)))
        labels = self.timeline.label_of[: len(self.rows)]
        np.add.at(table, (self.rows, labels), self.weights * self.recorded_seconds)
        return table

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        """For each stretch, its row in `seconds`."""
        stretches = np.arange(len(self.recorded_seconds))
        return np.searchsorted(self.timeline.cuts, stretches, side="right")

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        """For each row, the real job's iterations by its end."""
        rest = self._place([skip.iterations * skip.is_rest for skip in self.skips])
        return self.reached + np.cumsum(rest)

    @cached_property
    def reached(self) -> NDArray[np.float64]:
        """As `positions`, without the iterations that the rehearsal never came to."""
        made = self._place([skip.iterations * (not skip.is_rest) for skip in self.skips])
        made[1:-1] += 1
        return np.cumsum(made)

    @cached_property
    def elapsed(self) -> NDArray[np.float64]:
        """For each row, the real job's seconds from the first mark to its end."""
        recorded = np.bincount(self.rows, self.recorded_seconds, len(self.seconds))
        return np.cumsum(recorded + self._place([value for value, _ in self._values]))

    @cached_property
    def skipped_training_seconds(self) -> NDArray[np.float64]:
        """For each row, those of the iterations that were skipped in it."""
        pairs = zip(self.skips, self._values, strict=True)
        return self._place([value * (skip.iterations > 0) for skip, (value, _) in pairs])

    @property
    def iterations(self) -> int:
        return round(float(self.positions[-1]))

    @cached_property
    def pass_lengths(self) -> list[float]:
        """In iterations, of each pass that was seen to end."""
        lengths, earlier_ns = [], 0
        updates_ns = self.timeline.marks.times_ns[np.isin(self.timeline.marks.codes, _UPDATES)]
        for each in self.passes:
            inside = [self.skips[x] for x in self._list_inside(earlier_ns, each.time_ns)]
            made = np.diff(np.searchsorted(updates_ns, [earlier_ns, each.time_ns]))[0]
            made += sum(skip.iterations for skip in inside if not skip.is_rest)
            lengths.append(float(made) / (1 + sum(x.epochs for x in inside if not x.is_rest)))
            earlier_ns = each.time_ns
        return lengths

    @property
    def skipped_seconds(self) -> float:
        return sum(value for value, _ in self._values)

    @property
    def error_seconds(self) -> float:
        """The standard error of all that was skipped. Skips side by side share their examples."""
        errors = (x * error for x, (_, error) in zip(self._repeats, self._values, strict=True))
        return math.sqrt(2) * math.hypot(0, *errors)

    @cached_property
    def iteration_weights(self) -> NDArray[np.float64]:
        """For each recorded iteration, how many like it the real job has."""
        is_compute = np.array([label.phase == "compute" for label in self.timeline.labels])
        table = self.seconds[1:-1] @ is_compute
        is_wanted = is_compute[self.timeline.label_of[: len(self.rows)]]
        recorded = np.bincount(self.rows, self.recorded_seconds * is_wanted, len(self.seconds))
        weights = np.ones(len(table))
        np.divide(table, recorded[1:-1], out=weights, where=recorded[1:-1] > 0)
        return weights

    def count_rows(self, is_wanted: NDArray[np.bool_]) -> NDArray[np.float64]:
        """For each recorded iteration, how many like it the real job has with these labels."""
        has_label = is_wanted[self.timeline.label_of[: len(self.rows)]] & (
            self.recorded_seconds > 0
        )
        least = np.full(len(self.seconds), np.inf)
        np.minimum.at(least, self.rows[has_label], self.weights[has_label])
        return np.where(np.isinf(least), 0.0, least)[1:-1]

    def seconds_until(self, time_ns: int) -> float:
        """The real job's, from the first mark."""
        earlier = (
            x for skip, (x, _) in zip(self.skips, self._values, strict=True) if not skip.is_rest
        )
        return float(self.recorded_seconds[: self._find(time_ns)].sum()) + sum(earlier)

    def _find(self, time_ns: int) -> int:
        """The stretch that holds this instant."""
        place = int(np.searchsorted(self.timeline.marks.times_ns, time_ns, side="right")) - 1
        return min(max(0, place), len(self.recorded_seconds))

    def _place(self, amounts: list[float]) -> NDArray[np.float64]:
        """One amount for each skip, added up by row."""
        rows = np.searchsorted(self.timeline.cuts, self._places, side="right")
        rows = np.minimum(rows, self.timeline.iterations)
        return np.bincount(rows, amounts, self.timeline.iterations + 2).astype(float)

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        return np.array([self._find(skip.time_ns) for skip in self.skips], np.intp)

    @cached_property
    def _examples(self) -> list[list[tuple[int, int, float]]]:
        """For each skip: the stretches of each turn that stands in for it, and how many times."""
        return [
            [
                (self._find(start), self._find(end), times / len(groups) / len(group))
                for times, groups in skip.parts
                for group in groups
                for start, end in group
            ]
            for skip in self.skips
        ]

    def _list_inside(self, start_ns: int, end_ns: int) -> range:
        """The skips that a turn holds, as an epoch holds those of its iterations."""
        times = self._times
        return range(*np.searchsorted(times, [start_ns + 1, end_ns]))

    @cached_property
    def _times(self) -> NDArray[np.int64]:
        return np.array([skip.time_ns for skip in self.skips], np.int64)

    @cached_property
    def _repeats(self) -> list[float]:
        """How often each skip counts: once, and again in each copy of a turn that holds it."""
        holders: list[list[tuple[int, float]]] = [[] for _ in self.skips]
        for number, skip in enumerate(self.skips):
            for times, groups in skip.parts:
                for group in groups:
                    for inner in (x for turn in group for x in self._list_inside(*turn)):
                        holders[inner].append((number, times / len(groups) / len(group)))

        @cache
        def count(number: int) -> float:
            return 1 + sum(count(outer) * times for outer, times in holders[number])

        return [count(number) for number in range(len(self.skips))]

    @cached_property
    def _values(self) -> list[tuple[float, float]]:
        """The seconds that each skip stands for, and their standard error."""
        running = np.append(0, np.cumsum(self.recorded_seconds))

        def measure_turn(start_ns: int, end_ns: int) -> float:
            inner = sum(measure(number)[0] for number in self._list_inside(start_ns, end_ns))
            return float(running[self._find(end_ns)] - running[self._find(start_ns)]) + inner

        @cache
        def measure(number: int) -> tuple[float, float]:
            seconds, errors = 0.0, [0.0]
            for times, groups in self.skips[number].parts:
                turns = [[measure_turn(*turn) for turn in group] for group in groups]
                if means := [float(np.mean(each)) for each in turns]:
                    seconds += times * float(np.mean(means))
                    errors.append(times * _measure_error(turns, means))
            return seconds, math.hypot(*errors)

        return [measure(number) for number in range(len(self.skips))]


def _measure_error(groups: list[list[float]], means: list[float]) -> float:
    """Where the paces before and after a skip differ, the change may lie anywhere within it."""
    turns = [each for group in groups for each in group]
    if len(turns) == 1:
        return _LONE_ERROR * turns[0]
    return max(float(np.std(turns, ddof=1)) / math.sqrt(len(turns)), (max(means) - min(means)) / 4)
