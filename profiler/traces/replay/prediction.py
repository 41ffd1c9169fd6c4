"""Gains and critical paths, from replays of one trace."""

from collections.abc import Iterable
from functools import cached_property

import msgspec
import numpy as np

from ...inside.phases import BETWEEN_STEPS
from ..events import Trace
from ..intervals import Floats
from ..phases import Spans
from .critical_path import Segment, find_critical_path
from .graph import Durations, Graph, Schedule, build_graph, simulate, time_steps
from .what_if import PLANS, Edit

# What recording one host event may cost: the usual few microseconds, and the most that is believed.
_USUAL_TRACING_NS = 2000.0
_MOST_TRACING_NS = 16000.0
_LEAST_UNTRACED_SHARE = 0.25  # Removing the cost of tracing leaves this much of any host stretch.
_BISECTIONS = 10


class Gain(msgspec.Struct, frozen=True):
    """How many times as fast training would run. Below 1 it would be slower."""

    likely: float
    low: float
    high: float


class Replay:
    """Make one with `build_replay`."""

    def __init__(self, graph: Graph, untraced_step_seconds: float | None) -> None:
        self._graph = graph
        self._untraced_step_seconds = untraced_step_seconds
        self._edits: dict[str, Edit | None] = {}
        self._baselines: dict[float, tuple[Durations, float]] = {}
        # The first step fills the device's queue, so it is left out where there are enough.
        self._steady = slice(1 if len(graph.steps) > 2 else 0, len(graph.steps))

    @property
    def recorded_seconds(self) -> list[float]:
        """Each step as recorded, from the end of all earlier work to the end of its own."""
        graph = self._graph
        times_ns = graph.instants_ns.astype(float), graph.streams.events.end_ns.astype(float)
        return [step_ns / 1e9 for step_ns in self._measure_steps(Schedule(*times_ns)).tolist()]

    @property
    def replayed_seconds(self) -> list[float]:
        """The same steps, simulated with nothing changed. If they differ, trust no prediction."""
        schedule = simulate(self._graph, self._graph.recorded)
        return [step_ns / 1e9 for step_ns in self._measure_steps(schedule).tolist()]

    @property
    def step_seconds(self) -> float:
        """The mean step that gains refer to: training alone, less what tracing is known to add."""
        return self._find_baseline(self._tracing_ns)[1] / 1e9

    def predict(self, *what_ifs: str) -> Gain | None:
        """The gain of these changes together. None if the trace cannot tell for one of them.

        With no untraced step to go by, `likely` is for the run as it was traced, and the range
        also covers a run that is rid of the usual cost of tracing.
        """
        for name in what_ifs:
            if name not in self._edits:
                self._edits[name] = PLANS[name](self._graph)
        edits = [edit for name in PLANS if name in what_ifs and (edit := self._edits[name])]
        if len(edits) < len(set(what_ifs)) or not self.step_seconds:
            return None

        def replay(tracing_ns: float, doubt: float) -> float:
            baseline, before_ns = self._find_baseline(tracing_ns)
            durations = baseline.copy()
            for edit in edits:
                edit(durations, doubt)
            return before_ns / max(self._measure_mean(durations), 1.0)

        costs_ns = [self._tracing_ns] if self._untraced_step_seconds else [0.0, _USUAL_TRACING_NS]
        likely = replay(self._tracing_ns, 0.5)
        gains = [likely, *(replay(cost_ns, doubt) for cost_ns in costs_ns for doubt in (0, 1))]
        return Gain(likely, min(gains), max(gains))

    def predict_each(self) -> dict[str, Gain | None]:
        return {name: self.predict(name) for name in PLANS}

    def find_critical_path(self) -> list[Segment]:
        """The critical path of the training step of median length."""
        durations, _ = self._find_baseline(self._tracing_ns)
        schedule = simulate(self._graph, durations)
        by_length = np.argsort(self._measure_steps(schedule)[self._steady])
        step = self._steady.start + int(by_length[len(by_length) // 2])
        return find_critical_path(self._graph, durations, schedule, step)

    def _measure_steps(self, schedule: Schedule) -> Floats:
        start_ns, end_ns = time_steps(self._graph, schedule)
        return end_ns - start_ns

    def _measure_mean(self, durations: Durations) -> float:
        graph = self._graph
        steps_ns = self._measure_steps(simulate(graph, durations))[self._steady]
        first, last = graph.find_step_events(self._steady.start), graph.find_step_events(-1)
        hidden_ns = (work_ns[first.start : last.stop].sum() for work_ns in durations.hidden_ns)
        return float(max([steps_ns.sum(), *hidden_ns])) / len(steps_ns)

    def _find_baseline(self, tracing_ns: float) -> tuple[Durations, float]:
        """Training alone and its mean step, if recording each host event cost `tracing_ns`."""
        if tracing_ns not in self._baselines:
            durations = self._keep_training(tracing_ns)
            self._baselines[tracing_ns] = durations, self._measure_mean(durations)
        return self._baselines[tracing_ns]

    def _keep_training(self, tracing_ns: float) -> Durations:
        """The durations without the cost of tracing, the backlog, and the work between steps."""
        graph, durations = self._graph, self._graph.recorded.copy()
        durations.host_ns = np.maximum(
            durations.host_ns - tracing_ns * self._host_events,
            durations.host_ns * _LEAST_UNTRACED_SHARE,
        )
        between_steps = graph.match_stretches(*BETWEEN_STEPS)
        durations.host_ns[between_steps] = 0
        durations.waiting[np.append(False, between_steps)[graph.releases]] = False
        # A backlog would hide the host's time for as long as it lasted.
        dropped = graph.match_launched(between_steps) | (graph.streams.launched_ns < 0)
        for column in (durations.device_ns, durations.latency_ns, durations.gap_ns):
            column[dropped] = 0
        return durations

    @cached_property
    def _host_events(self) -> Floats:
        """How many events the profiler recorded in each stretch."""
        trace, instants_ns = self._graph.trace, self._graph.instants_ns
        kinds = (trace.operators, trace.annotations, trace.runtime, trace.python)
        counts = [np.diff(np.searchsorted(events.start_ns, instants_ns)) for events in kinds]
        return np.asarray(np.sum(counts, axis=0), float)

    @cached_property
    def _tracing_ns(self) -> float:
        """The least cost of an event that explains why untraced steps were shorter."""
        if not self._untraced_step_seconds:
            return 0.0
        low_ns, high_ns = 0.0, _MOST_TRACING_NS
        # Where the device bounds the step, no saving on the host reaches the untraced time.
        reachable_ns = 1.01 * self._measure_mean(self._keep_training(high_ns))
        wanted_ns = max(self._untraced_step_seconds * 1e9, reachable_ns)
        if self._find_baseline(0.0)[1] <= wanted_ns:
            return 0.0
        for _ in range(_BISECTIONS):
            middle_ns = (low_ns + high_ns) / 2
            if self._measure_mean(self._keep_training(middle_ns)) > wanted_ns:
                low_ns = middle_ns
            else:
                high_ns = middle_ns
        return high_ns


def build_replay(
    trace: Trace,
    spans: Spans | None = None,
    steps: Iterable[tuple[float, float]] | None = None,
    untraced_step_seconds: float | None = None,
) -> Replay | None:
    """None if the trace has no step, or no device work whose launch it shows.

    `spans` are the host's phases, and `steps` each iteration's start and end, in seconds from the
    trace's origin. What is not given is inferred, as are the parts of compute if no span has one.
    `untraced_step_seconds` is the mean iteration with the profiler off, without validation,
    plotting and checkpoints.
    """
    if not (trace.launches >= 0).any():
        return None
    graph = build_graph(trace, spans, steps)
    return Replay(graph, untraced_step_seconds) if len(graph.steps) else None
