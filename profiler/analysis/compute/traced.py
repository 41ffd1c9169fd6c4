"""Aligns the torch.profiler trace with the phase clock, and gives it the clock's phases."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import ProfilerError
from ...inside.protocol import ANCHOR
from ...store.folder import OPERATORS_SUFFIX
from ...store.records import IMPORTED, TraceEnd
from ...store.run import Process
from ...traces import Span, Trace, keep_launched, read_trace
from ..timeline.labels import OVERHEAD
from ..timeline.timeline import Timeline


@dataclass(frozen=True)
class Traced:
    """Times are in seconds from the trace's origin."""

    file: Path
    pid: int
    trace: Trace
    phases: list[Span]
    iterations: dict[int, tuple[float, float]]  # those that lie whole in the trace
    offset_ns: int  # added to a mark's time, it gives the trace's

    @cached_property
    def work(self) -> Trace:
        """The trace without device work that other iterations launched, such as a backlog."""
        return keep_launched(self.trace, self.phases)


def read_stored_trace(process: Process) -> Trace | None:
    """None if nothing was traced, or the process died before its trace was whole."""
    if not process.notes_of(TraceEnd):
        return None
    try:
        return read_trace(process.file(OPERATORS_SUFFIX))
    except ProfilerError:
        return None


def place_trace(trace: Trace, process: Process, timeline: Timeline) -> Traced | None:
    """None if the trace lacks the annotation that ties it to the clock."""
    end = process.notes_of(TraceEnd)[0]
    start_ns, end_ns = end.anchor_ns, end.end_ns
    offset_ns = 0  # An imported trace is its own clock.
    if process.launch.origin != IMPORTED:
        anchors = trace.find(trace.annotations, f"^{ANCHOR}$")
        if not len(anchors):
            return None
        offset_ns = int(anchors.start_ns[-1] + anchors.end_ns[-1]) // 2 - start_ns

    def on_trace(time_ns: int) -> float:
        return (min(max(int(time_ns), start_ns), end_ns) + offset_ns) / 1e9

    times_ns = timeline.marks.times_ns
    first, last = np.searchsorted(times_ns, [start_ns, end_ns]).tolist()
    spans: list[Span] = []
    for stretch in range(max(0, first - 1), min(last, len(timeline.label_of))):
        phase = timeline.labels[timeline.label_of[stretch]].phase
        continues = spans and spans[-1].phase == phase
        start = spans.pop().start if continues else on_trace(times_ns[stretch])
        spans.append(Span(start, on_trace(times_ns[stretch + 1]), phase))

    edges_ns = timeline.edges_ns
    whole = np.flatnonzero((edges_ns[:-1] >= start_ns) & (edges_ns[1:] <= end_ns)).tolist()
    iterations = {n + 1: (on_trace(edges_ns[n]), on_trace(edges_ns[n + 1])) for n in whole}
    return Traced(
        process.file(OPERATORS_SUFFIX),
        process.about.pid,
        trace,
        [span for span in spans if span.phase != OVERHEAD.phase],
        iterations,
        offset_ns,
    )
