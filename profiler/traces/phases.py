"""Which phase the host was in at each instant of a trace."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .events import Trace
from .intervals import Intervals, Ints, find_latest, pick

ANNOTATION_PREFIX = "trainprof::"


class Span(NamedTuple):
    """A stretch of host time, in seconds from the trace's origin."""

    start: float
    end: float
    phase: str
    part: str | None = None


Spans = Iterable[Span | tuple[float, float, str]]


def _read_annotated_spans(trace: Trace) -> list[Span]:
    """The trace's own `trainprof::PHASE` annotations, which may nest."""
    marks = trace.find(trace.annotations, f"^{ANNOTATION_PREFIX}")
    return [
        Span(start / 1e9, end / 1e9, trace.names[name].removeprefix(ANNOTATION_PREFIX))
        for start, end, name in zip(
            marks.start_ns.tolist(), marks.end_ns.tolist(), marks.name.tolist(), strict=True
        )
    ]


@dataclass(frozen=True, eq=False)
class PhaseMap:
    """Spans flattened so that each instant has the phase of the innermost one that holds it."""

    names: list[str]
    edges_ns: Ints
    numbers: Ints  # From each edge to the next, an index into names; -1 outside every span.

    @classmethod
    def build(cls, trace: Trace, spans: Spans | None) -> "PhaseMap":
        """Flatten the spans. If they are None, use the trace's own annotations."""
        given = list(_read_annotated_spans(trace) if spans is None else spans)
        names = list(dict.fromkeys(span[2] for span in given))
        times = np.array([span[:2] for span in given], float).reshape(-1, 2)
        start_ns, end_ns = np.rint(times * 1e9).astype(np.int64).T
        edges_ns = np.union1d(start_ns, end_ns)
        first, last = np.searchsorted(edges_ns, start_ns), np.searchsorted(edges_ns, end_ns)
        numbers = np.full(len(edges_ns), -1, np.int64)
        for row in np.lexsort((-end_ns, start_ns)).tolist():
            numbers[first[row] : last[row]] = names.index(given[row][2])
        return cls(names, edges_ns, numbers)

    def locate(self, instants_ns: Ints) -> Ints:
        return pick(self.numbers, find_latest(self.edges_ns, instants_ns))

    def name(self, number: int) -> str | None:
        return self.names[number] if number >= 0 else None

    def split(self) -> dict[str, Intervals]:
        """Each phase's own time."""
        rows = {name: np.flatnonzero(self.numbers == n) for n, name in enumerate(self.names)}
        return {
            name: Intervals.merge(self.edges_ns[own], self.edges_ns[own + 1])
            for name, own in rows.items()
        }
