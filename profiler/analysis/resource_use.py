"""A process's use of cores, memory and storage, as the launcher read them."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..store.resource_log import SUFFIX, AnyRow, Limits, Reading, read_rows
from .measured import MeasuredProcess
from .timeline.labels import OVERHEAD, Label
from .timeline.timeline import Timeline

R = TypeVar("R")

# CPU time is counted in hundredths of a second, so a shorter stretch would be mostly rounding.
_LEAST_INTERVAL_NS = 2 * 10**8
# A machine is crowded if fewer cores than this are idle, and other programs use more than the
# profiler itself could, and more than a share of what the job does.
_MOST_IDLE_CORES = 0.3
_LEAST_OTHER_CORES, _LEAST_OTHER_SHARE = 0.5, 0.25


@dataclass(frozen=True)
class Load:
    """Means over the window, in cores."""

    trainer: float
    workers: float
    workers_queued: float | None  # workers that were ready to run, but had no core
    idle: float


@dataclass(frozen=True)
class ResourceLog:
    rows: list[AnyRow]

    def rows_of(self, kind: type[R]) -> list[R]:
        return [row for row in self.rows if isinstance(row, kind)]

    @property
    def limits(self) -> Limits | None:
        return next(iter(self.rows_of(Limits)), None)

    def rise(self, field: str, start_ns: int, end_ns: int) -> float | None:
        """How much a running total rose between two instants."""
        known = [(r.time_ns, getattr(r, field)) for r in self.rows_of(Reading)]
        known = [pair for pair in known if pair[1] is not None]
        if len(known) < 2:
            return None
        times_ns, totals = np.array(known, float).T
        # A worker that has ended is missing from the total until its parent collects it.
        start, end = np.interp([start_ns, end_ns], times_ns, np.maximum.accumulate(totals))
        return float(end - start)

    def rate(self, field: str, start_ns: int, end_ns: int) -> float | None:
        """The rise a second, in as much of this time as the readings cover."""
        readings = self.rows_of(Reading)
        if not readings:
            return None
        start_ns, end_ns = max(start_ns, readings[0].time_ns), min(end_ns, readings[-1].time_ns)
        if end_ns - start_ns < _LEAST_INTERVAL_NS:
            return None
        rise = self.rise(field, start_ns, end_ns)
        return None if rise is None else rise * 1e9 / (end_ns - start_ns)

    def load(self, start_ns: int, end_ns: int) -> Load | None:
        trainer = self.rate("cpu_seconds", start_ns, end_ns)
        if trainer is None:
            return None
        return Load(
            trainer=trainer,
            workers=self.rate("workers_cpu_seconds", start_ns, end_ns) or 0.0,
            workers_queued=self.rate("workers_queued_seconds", start_ns, end_ns),
            idle=self.rate("idle_seconds", start_ns, end_ns) or 0.0,
        )


def measure_crowding(measured: MeasuredProcess, ranks: int = 1) -> float | None:
    """How many times as many cores the job could have had without other programs.

    None if the machine was not crowded.
    """
    usage, edges_ns = read_resource_log(measured), measured.timeline.edges_ns
    load = usage.load(int(edges_ns[0]), int(edges_ns[-1])) if len(edges_ns) > 1 else None
    if load is None or usage.limits is None or load.idle > _MOST_IDLE_CORES:
        return None
    own = ranks * (load.trainer + load.workers)
    others = usage.limits.cores - load.idle - own
    is_crowded = others > max(_LEAST_OTHER_CORES, _LEAST_OTHER_SHARE * own)
    return 1 + others / max(own, 1) if is_crowded else None


def read_resource_log(measured: MeasuredProcess) -> ResourceLog:
    return ResourceLog(read_rows(measured.process.file(SUFFIX)))


def window_ns(measured: MeasuredProcess) -> tuple[int, int]:
    """When the window opened and closed."""
    if not measured.window.iterations or not len(measured.timeline.marks.times_ns):
        return 0, 0
    start, end = measured.timeline.edges_ns[list(measured.bounds)]
    return int(start), int(end)


def iteration_at(timeline: Timeline, time_ns: int) -> int:
    """0 is the setup. What follows the last iteration's last event counts as part of it."""
    if not len(timeline.marks.times_ns):
        return 0
    return int(np.searchsorted(timeline.edges_ns[:-1], time_ns, side="right"))


def label_between(timeline: Timeline, start_ns: int, end_ns: int) -> Label | None:
    """The label that fills most of this time, or None outside the marks."""
    times_ns = timeline.marks.times_ns
    first, last = np.searchsorted(times_ns, [start_ns, end_ns], side="right").tolist()
    first, last = max(0, first - 1), min(last, len(timeline.label_of))
    if first >= last:
        return None
    lengths = np.diff(np.clip(times_ns[first : last + 1], start_ns, end_ns + 1))
    totals = np.bincount(timeline.label_of[first:last], lengths, len(timeline.labels))
    totals[timeline.labels.index(OVERHEAD)] = 0
    return timeline.labels[int(totals.argmax())] if totals.any() else None
