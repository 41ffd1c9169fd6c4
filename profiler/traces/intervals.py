"""Arithmetic on stretches of time, in whole nanoseconds so that sums are exact, and on rows.

A column that points to rows of another uses -1 for "none".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Intervals:
    """A set of instants, as sorted half-open intervals that do not touch. Build it by `merge`."""

    start_ns: Ints
    end_ns: Ints

    @classmethod
    def merge(cls, start_ns: ArrayLike, end_ns: ArrayLike) -> "Intervals":
        start, end = np.asarray(start_ns, np.int64), np.asarray(end_ns, np.int64)
        start, end = start[end > start], end[end > start]
        if not len(start):
            return cls(start, end)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        apart = start[1:] > reach[:-1]
        return cls(start[np.append(True, apart)], reach[np.append(apart, True)])

    def __len__(self) -> int:
        return len(self.start_ns)

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.merge(
            np.append(self.start_ns, other.start_ns), np.append(self.end_ns, other.end_ns)
        )

    def __invert__(self) -> "Intervals":
        limits = np.iinfo(np.int64)
        return Intervals.merge(
            np.append(limits.min, self.end_ns), np.append(self.start_ns, limits.max)
        )

    def __and__(self, other: "Intervals") -> "Intervals":
        return ~(~self | ~other)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other)

    @property
    def seconds(self) -> float:
        return sum_seconds(self.end_ns - self.start_ns)

    def sum_before(self, instants_ns: Ints) -> Ints:
        """For each instant, how many nanoseconds of the intervals lie before it."""
        row = np.searchsorted(self.start_ns, instants_ns, side="right")
        total_ns = np.append(0, np.cumsum(self.end_ns - self.start_ns))[row]
        return np.asarray(total_ns - np.maximum(0, np.append(0, self.end_ns)[row] - instants_ns))

    def gaps(self) -> "Intervals":
        return Intervals(self.end_ns[:-1], self.start_ns[1:])

    def locate(self, instants_ns: Ints) -> Ints:
        """For each instant, the number of the interval that holds it, or -1."""
        row = find_latest(self.start_ns, instants_ns)
        return np.where(instants_ns < pick(self.end_ns, row), row, -1)

    def holds(self, instants_ns: Ints) -> Mask:
        return self.locate(instants_ns) >= 0

    def holding(self, instants_ns: Ints) -> "Intervals":
        """Those intervals that hold at least one of the instants."""
        rows = np.unique(self.locate(instants_ns))
        return Intervals(self.start_ns[rows[rows >= 0]], self.end_ns[rows[rows >= 0]])


def sum_seconds(durations_ns: Ints) -> float:
    return float(durations_ns.sum(dtype=np.float64)) / 1e9


def pick(values: NDArray[Any], rows: NDArray[Any]) -> Ints:
    """`values[rows]`, where row -1 means "none" and gives -1."""
    picked: Ints = np.append(values, -1)[rows].astype(np.int64, copy=False)
    return picked


def pick_flags(flags: Mask, rows: NDArray[Any]) -> Mask:
    """`flags[rows]`, where row -1 gives False."""
    picked: Mask = np.append(flags, False)[rows]
    return picked


def sum_by(rows: NDArray[Any], values: NDArray[Any], count: int) -> Floats:
    """For each of `count` rows, the sum of the values that point to it."""
    return np.bincount(rows + 1, values, count + 1)[1:].astype(np.float64)


def find_latest(sorted_values: NDArray[Any], wanted: ArrayLike) -> Ints:
    """For each wanted value, the last row that is not above it, or -1."""
    return np.asarray(np.searchsorted(sorted_values, np.asarray(wanted), side="right") - 1)


def count_between(sorted_ns: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
    """How many of the sorted instants fall in each half-open interval."""
    return np.searchsorted(sorted_ns, end_ns) - np.searchsorted(sorted_ns, start_ns)


def find_parents(thread: NDArray[np.int32], start_ns: Ints, end_ns: Ints, parent_rows: int) -> Ints:
    """For each event, the innermost one on its thread that encloses it, or -1.

    Only the first `parent_rows` events can be parents.
    """
    parents = np.full(len(thread), -1, np.int64)
    # Memory views hand out Python integers one at a time; lists of them would take gigabytes.
    threads, starts, ends, found = thread.data, start_ns.data, end_ns.data, parents.data
    stack: list[int] = []
    for row in np.lexsort((-end_ns, start_ns, thread)).data:
        while stack:
            top = stack[-1]
            if starts[row] < ends[top] >= ends[row] and threads[top] == threads[row]:
                found[row] = top
                break
            stack.pop()
        if row < parent_rows:
            stack.append(row)
    return parents


def find_outermost(parents: Ints, wanted: Mask) -> Ints:
    """For each row, the outermost wanted row among itself and those that called it, or -1."""
    found = np.full(len(parents), -1, np.int64)
    rows = above = np.arange(len(parents))
    while len(rows):
        found[rows[wanted[above]]] = above[wanted[above]]
        above = parents[above]
        rows, above = rows[above >= 0], above[above >= 0]
    return found
