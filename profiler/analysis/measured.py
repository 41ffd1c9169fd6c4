"""One process's records, with the figures that its warnings, findings and report are made from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..inside.protocol import WAITED
from ..store.facts import convert_fact
from ..store.notes import read_trial_notes
from ..store.records import CAPTURED, IMPORTED, Fact, Skip, TraceEnd
from ..store.run import Process
from ..traces import Trace
from .compute.traced import Traced, place_trace, read_stored_trace
from .rehearsed_job import RehearsedJob
from .samples.lines import Code
from .samples.sampled import Sampled, add_job, read_sampled
from .schema import Split, Window
from .timeline.device_lag import device_times, imported_device_times, split_off_communication
from .timeline.own_time import remove_own_time
from .timeline.splits import (
    choose_window,
    disturbed_iterations,
    split_iterations,
    split_window,
    traced_iterations,
)
from .timeline.timeline import Timeline, build_timeline

T = TypeVar("T")

_START_UP_RATIO = 1.5  # A first step this many times as long as every other holds start-up work.


@dataclass(frozen=True, eq=False)
class MeasuredProcess:
    """Each figure is worked out when first asked for, as most are wanted of one rank only."""

    process: Process

    def fact(self, name: str, kind: type[T]) -> T | None:
        """The fact's latest value. None if it was not noted, or is not of this type."""
        return convert_fact(self.process.facts.get(name), kind)

    def all_facts(self, name: str, kind: type[T]) -> list[T]:
        """Every value that the fact had, in order."""
        noted = (fact.value for fact in self.process.notes_of(Fact) if fact.name == name)
        return [value for each in noted if (value := convert_fact(each, kind)) is not None]

    @property
    def has_finished(self) -> bool:
        """Whether the script came to its own end, with nothing left out."""
        launch = self.process.launch
        if "ended_epoch" in self.process.facts or self.process.notes_of(Skip):
            return False
        return launch.exit_code == 0 and not (launch.stopped or launch.interrupted)

    @property
    def has_lost_trace(self) -> bool:
        """Whether a trace was stored, and can no longer be read."""
        return self._trace is None and bool(self.process.notes_of(TraceEnd))

    @cached_property
    def _trace(self) -> Trace | None:
        return read_stored_trace(self.process)

    @cached_property
    def timeline(self) -> Timeline:
        marks, sites = self.process.read_marks(), self.process.sites
        if self.process.launch.origin == IMPORTED and self._trace is not None:
            timeline = build_timeline(marks, sites, imported_device_times(marks, self._trace))
            return split_off_communication(timeline, self._trace)
        if len((lags := self.process.read_marks(".lags")).codes):
            # While the host is ahead of its device, the clock's time costs the run nothing.
            return build_timeline(marks, sites, device_times(marks, lags))
        mark_ns = self.fact("mark_ns", int) or 0
        times_ns = remove_own_time(marks.times_ns, self.process.read_marks(".pauses"), mark_ns)
        timeline = build_timeline(marks, sites, times_ns)
        first, last = timeline.cuts[[0, -1]]
        removed_ns = np.diff((marks.times_ns - times_ns)[[first, last]]) if last else [0]
        own_seconds = timeline.overhead_seconds + float(removed_ns[0]) / 1e9
        return replace(timeline, overhead_seconds=own_seconds)

    @cached_property
    def rehearsed(self) -> RehearsedJob | None:
        if not self.process.launch.rehearsed or not self.timeline.iterations:
            return None
        return RehearsedJob.of(self.process, self.timeline)

    @cached_property
    def unbroken_iterations(self) -> int:
        """How many iterations ran before any was skipped. Only these can show a trend."""
        skips = self.rehearsed.skips if self.rehearsed else []
        first_ns = next((skip.time_ns for skip in skips if skip.iterations), None)
        if first_ns is None:
            return self.timeline.iterations
        return max(0, int(np.searchsorted(self.timeline.edges_ns, first_ns)) - 1)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The window's start and stop."""
        start, stop = choose_window(self.process, self.timeline.iterations)
        return (1 if self._has_unusual_first_step and stop > 1 else start), stop

    @property
    def _has_unusual_first_step(self) -> bool:
        """Whether an imported trace's first step holds a start-up, or overlaps an earlier step.

        Ranks are exempt, since they are compared with one another over the same steps.
        """
        launch, timeline = self.process.launch, self.timeline
        if launch.origin != IMPORTED or len(launch.command) > 1:
            return False
        first, *rest = timeline.seconds.sum(axis=1).tolist() or [0.0]
        is_slow = bool(rest) and first > _START_UP_RATIO * max(rest)
        return is_slow or bool((timeline.times_ns[:1] > timeline.marks.times_ns[:1]).any())

    @cached_property
    def disturbed(self) -> range:
        return disturbed_iterations(self.process, self.timeline.iterations)

    @property
    def traced_count(self) -> int:
        return len(traced_iterations(self.process, self.timeline.iterations))

    @cached_property
    def setup_seconds(self) -> float | None:
        times_ns = self.timeline.marks.times_ns
        if not len(times_ns) or self.process.launch.origin != CAPTURED:
            return None
        seconds = (int(times_ns[self.timeline.cuts[0]]) - self.process.launch.started_ns) / 1e9
        # The real job does not wait for the guard's supervisor.
        waits = [float(x.detail) for x in read_trial_notes(self.process.stem.parent, WAITED)]
        return max(seconds / 2, seconds - max(waits, default=0.0))

    @cached_property
    def sampled(self) -> Sampled:
        sampled = read_sampled(self.process, self.timeline, self.bounds, self.setup_seconds)
        if self.rehearsed is None:
            return sampled
        return add_job(sampled, self.process, self.rehearsed, self.disturbed)

    @cached_property
    def window(self) -> Window:
        return split_window(self.timeline, *self.bounds, self.sampled.window)

    @cached_property
    def whole_run(self) -> Split:
        return split_iterations(self.timeline, self.timeline.seconds.drop(list(self.disturbed)))

    @cached_property
    def traced(self) -> Traced | None:
        return place_trace(self._trace, self.process, self.timeline) if self._trace else None

    @cached_property
    def code(self) -> Code:
        return Code(self.process, self.process.read_sources())
