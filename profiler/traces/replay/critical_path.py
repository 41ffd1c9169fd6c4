"""The chain of work that decided how long a step took."""

from collections.abc import Iterator

import msgspec
import numpy as np

from ..events import Kind
from .graph import Durations, Graph, Schedule, time_steps
from .waits import PROMPT_NS

# Memsets count as kernels: they are tiny, and would only break a path into many segments.
_KINDS = {Kind.MEMCPY: "memcpy", Kind.COMMUNICATION: "communication"}


class Segment(msgspec.Struct, frozen=True):
    """In seconds from the step's start. A path's segments are consecutive and fill the step."""

    lane: str  # "host", or "stream 1", "stream 2" ..., numbered from the busiest.
    # On the host a phase or a part of compute. On a stream kernel, memcpy, communication,
    # or stall: a delay that nothing in the trace explains.
    kind: str
    start: float
    end: float


def find_critical_path(
    graph: Graph, durations: Durations, schedule: Schedule, step: int
) -> list[Segment]:
    begin_ns, finish_ns = (float(times[step]) for times in time_steps(graph, schedule))
    path: list[Segment] = []  # from the end backwards
    end_ns = finish_ns
    for lane, kind, start_ns in _walk_back(graph, durations, schedule, step):
        if (clipped_ns := max(start_ns, begin_ns)) < end_ns:
            continues = path and (path[-1].lane, path[-1].kind) == (lane, kind)
            end = path.pop().end if continues else (end_ns - begin_ns) / 1e9
            path.append(Segment(lane, kind, (clipped_ns - begin_ns) / 1e9, end))
            end_ns = clipped_ns
        if start_ns <= begin_ns:
            break
    return path[::-1]


def _walk_back(
    graph: Graph, durations: Durations, schedule: Schedule, step: int
) -> Iterator[tuple[str, str, float]]:
    """The lane, kind and start of each piece of work, from the step's end backwards."""
    streams, (instants_ns, ends_ns) = graph.streams, schedule
    events = streams.events
    busiest = np.argsort(-np.bincount(events.thread, events.duration_ns + 1), kind="stable")
    lanes = {thread: f"stream {place}" for place, thread in enumerate(busiest.tolist(), 1)}

    instant, event = int(graph.steps[step, 1]), -1
    launched = ends_ns[: graph.find_step_events(step).stop]
    if len(launched) and launched.max() > instants_ns[instant]:
        event = int(launched.argmax())
    while event >= 0 or instant > 0:
        if event >= 0:
            instant = int(graph.launches[event])
            earlier = [streams.previous[event], *streams.others.get(event, ())]
            cause = max((int(e) for e in earlier if e >= 0), key=ends_ns.__getitem__, default=-1)
            ready_ns = instants_ns[instant] + durations.latency_ns[event]
            if cause >= 0 and ends_ns[cause] + durations.gap_ns[event] < ready_ns:
                cause = -1
            since_ns = float(ends_ns[cause] if cause >= 0 else instants_ns[instant])
            start_ns = float(ends_ns[event] - durations.device_ns[event])
            lane, kind = lanes[events.thread[event]], _KINDS.get(events.kind[event], "kernel")
            if start_ns - since_ns > PROMPT_NS:
                yield lane, kind, start_ns
                yield lane, "stall", since_ns
            else:
                yield lane, kind, since_ns
            event = cause
            continue
        arrived_ns = instants_ns[instant - 1] + durations.host_ns[instant - 1]
        rows = slice(*np.searchsorted(graph.releases, [instant, instant + 1]))
        awaited = graph.waits.events[rows][durations.waiting[rows]]
        awaited = awaited[graph.launches[awaited] < instant]
        if len(awaited) and instants_ns[instant] > arrived_ns + 1:
            event = int(awaited[ends_ns[awaited].argmax()])
        else:
            instant -= 1
            yield "host", graph.labels[graph.label[instant]], float(instants_ns[instant])
