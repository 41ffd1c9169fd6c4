"""The graph of a trace, and its simulation: the host's work, the device's, and the waits.

The loop's thread and autograd's take turns, so the host is one chain. It is cut into stretches at
every instant that matters. Other threads launch in step with that chain, and never hold it up.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..events import BACKWARD, Trace
from ..intervals import Floats, Ints, Mask
from ..landmarks import find_main_thread
from ..phases import PhaseMap, Span, Spans
from ..steps import split_steps
from .waits import Streams, Waits, link_streams, link_waits, match_blocking

ACCUMULATION = r"evaluate_function: torch::autograd::AccumulateGrad"


@dataclass(eq=False)
class Durations:
    """The times that a simulation takes as input. A what-if edits a copy."""

    host_ns: Floats  # For each stretch, without the time blocked on the device.
    device_ns: Floats  # For each device event, as are the next two.
    latency_ns: Floats  # From its launch to its start, at least.
    gap_ns: Floats  # From the end of what it follows to its start, at least.
    waiting: Mask  # Which rows of Graph.waits hold.
    hidden_ns: list[Floats]  # Work taken off the streams, by event. Each sum still bounds the run.

    def copy(self) -> "Durations":
        return replace(self, **{name: value.copy() for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Graph:
    trace: Trace
    streams: Streams
    waits: Waits
    instants_ns: Ints  # As recorded. Stretch N runs from instant N to the next.
    launches: Ints  # For each device event, the instant of its launch.
    releases: Ints  # For each wait, the instant that it holds back.
    steps: Ints  # For each step, its first and last instant.
    step_events: Ints  # For each step, its first device event and the one after its last.
    labels: tuple[str, ...]  # Parts of compute, such as forward, and phases.
    label: Ints  # For each stretch, an index into labels.
    recorded: Durations

    def match_stretches(self, *labels: str) -> Mask:
        return np.isin(self.label, [n for n, label in enumerate(self.labels) if label in labels])

    def match_launched(self, stretches: Mask) -> Mask:
        """Which device events were launched at the end of one of these stretches."""
        return np.append(False, stretches)[self.launches]

    def find_step_events(self, step: int) -> slice:
        """The device events that a step launched. The backlog belongs to none."""
        return slice(*self.step_events[step].tolist())


def build_graph(
    trace: Trace, spans: Spans | None, steps: Iterable[tuple[float, float]] | None
) -> Graph:
    given = [Span(*span) for span in spans or ()]
    has_parts = any(span.part for span in given)
    inferred = split_steps(trace).steps if steps is None or not has_parts else ()
    inferred_spans = [span for step in inferred for span in step.spans]
    phases = PhaseMap.build(trace, given or inferred_spans)
    parts = PhaseMap.build(
        trace,
        [(s.start, s.end, s.part) for s in (given if has_parts else inferred_spans) if s.part],
    )
    bounds = [(step.start, step.end) for step in inferred] if steps is None else sorted(steps)
    steps_ns = np.rint(np.array(bounds, float).reshape(-1, 2) * 1e9).astype(np.int64)

    threads = np.append(trace.find(trace.operators, BACKWARD).thread, find_main_thread(trace))
    blocking = match_blocking(trace)
    streams = link_streams(trace, blocking)
    waits = link_waits(trace, streams, blocking, np.isin(trace.runtime.thread, threads))
    accumulations = trace.find(trace.operators, ACCUMULATION)
    edges_ns = (
        *(np.array([-1]), streams.launched_ns, steps_ns.ravel(), phases.edges_ns, parts.edges_ns),
        *(waits.blocked.start_ns, waits.released_ns, accumulations.start_ns, accumulations.end_ns),
    )
    instants_ns = np.sort(np.concatenate(edges_ns))
    instants_ns = instants_ns[np.append(True, np.diff(instants_ns) > 0)]

    labels = ("other", *phases.names, *parts.names)
    label, part = phases.locate(instants_ns[:-1]) + 1, parts.locate(instants_ns[:-1])
    in_compute = np.array([name == "compute" for name in labels])[label]
    latency_ns, gap_ns = streams.estimate_delays()
    # A launch dates from the end of its call, so one on a boundary is the earlier step's.
    stop = np.searchsorted(streams.launched_ns, steps_ns[:, 1], "right")
    first = np.maximum(
        np.searchsorted(streams.launched_ns, steps_ns[:, 0]), np.append(0, stop)[:-1]
    )
    return Graph(
        trace=trace,
        streams=streams,
        waits=waits,
        instants_ns=instants_ns,
        launches=np.searchsorted(instants_ns, streams.launched_ns),
        releases=np.searchsorted(instants_ns, waits.released_ns),
        steps=np.searchsorted(instants_ns, steps_ns),
        step_events=np.column_stack([first, stop]),
        labels=labels,
        label=np.where(in_compute & (part >= 0), 1 + len(phases.names) + part, label),
        recorded=Durations(
            host_ns=np.where(waits.blocked.holds(instants_ns[:-1]), 0.0, np.diff(instants_ns)),
            device_ns=streams.events.duration_ns.astype(float),
            latency_ns=latency_ns,
            gap_ns=gap_ns,
            waiting=np.ones(len(waits.calls), bool),
            hidden_ns=[],
        ),
    )


class Schedule(NamedTuple):
    instants_ns: Floats  # When the host reaches each instant.
    end_ns: Floats  # When each device event ends.


def simulate(graph: Graph, durations: Durations) -> Schedule:
    """When everything happens, from the durations and the dependencies alone."""
    streams = graph.streams
    without_waits_ns = graph.instants_ns[0] + np.append(0, np.cumsum(durations.host_ns))
    releases, awaited = graph.releases[durations.waiting], graph.waits.events[durations.waiting]
    # Each wait is settled after the launches before it, and after the one that it waits for.
    launches_before = np.maximum.accumulate(
        np.maximum(np.searchsorted(graph.launches, releases), awaited + 1)
    )
    due_ns = without_waits_ns[releases] + graph.waits.early_ns[durations.waiting]
    waits = zip(launches_before.tolist(), awaited.tolist(), due_ns.tolist(), strict=True)
    events = zip(
        itertools.count(),
        (without_waits_ns[graph.launches] + durations.latency_ns).data,
        streams.previous.data,
        durations.gap_ns.data,
        durations.device_ns.data,
    )

    # The last entry stands for "no event", which is number -1.
    ends = [-np.inf] * (len(graph.launches) + 1)
    others, done, delay, delays = streams.others, 0, 0.0, [0.0]
    for before, wanted, due in itertools.chain(waits, [(len(graph.launches), -1, 0.0)]):
        for event, launched, previous, gap, duration in itertools.islice(events, before - done):
            free = ends[previous]
            if event in others:
                free = max(free, *[ends[other] for other in others[event]])
            start = launched + delay
            ends[event] = (start if start > free + gap else free + gap) + duration
        done, delay = before, max(delay, ends[wanted] - due)
        delays.append(delay)
    waits_before = np.searchsorted(releases, np.arange(len(without_waits_ns)), "right")
    return Schedule(without_waits_ns + np.array(delays)[waits_before], np.array(ends[:-1]))


def time_steps(graph: Graph, schedule: Schedule) -> tuple[Floats, Floats]:
    """When each step begins and ends.

    It ends when the host and all the work launched so far have. It begins when the host has begun
    it and all earlier work has ended.
    """
    done_ns = np.maximum.accumulate(np.append(-np.inf, schedule.end_ns))
    launched = graph.step_events
    start_ns, end_ns = np.maximum(schedule.instants_ns[graph.steps], done_ns[launched]).T
    return start_ns, end_ns
