"""The mean step by the rules of Kineto's TensorBoard plugin, whose figures check the reader."""

import msgspec
import numpy as np

from trainprof.profiler.traces.device_activity import merge_kind
from trainprof.profiler.traces.events import FETCH, STEP, Kind, Trace
from trainprof.profiler.traces.intervals import Intervals, pick
from trainprof.profiler.traces.steps import Timeline


class Breakdown(msgspec.Struct, frozen=True):
    """Means over the steps. Each instant goes to the first of these kinds that is active."""

    step_seconds: float
    kernel_seconds: float
    memcpy_seconds: float
    memset_seconds: float
    communication_seconds: float
    runtime_seconds: float
    dataloader_seconds: float
    cpu_seconds: float
    other_seconds: float


def break_down_steps(trace: Trace, timeline: Timeline) -> Breakdown | None:
    """A step lasts until the work it launched is done. None if the trace has no device events."""
    if not len(trace.device):
        return None
    count = len(timeline.steps)
    times = np.array([(step.start, step.end) for step in timeline.steps])
    start_ns, end_ns = np.rint(times * 1e9).astype(np.int64).T
    launched_ns = pick(trace.runtime.start_ns, trace.launches)
    step = np.searchsorted(start_ns, launched_ns, side="right") - 1
    inside = launched_ns < pick(end_ns, step)
    inside &= step >= 0
    np.maximum.at(end_ns, step[inside], trace.device.end_ns[inside])
    if inside.any():
        # Work left over from before the first step still holds the device.
        earlier = ~inside & (trace.device.start_ns < trace.device.start_ns[inside][0])
        start_ns[0] = trace.device.end_ns[earlier].max(initial=start_ns[0])
    left = Intervals.merge(start_ns, end_ns)

    annotations = trace.annotations[~trace.match(trace.annotations, STEP)]
    kinds = (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET, Kind.COMMUNICATION)
    seconds = [left.seconds]
    for active in (
        *(merge_kind(trace, kind) for kind in kinds),
        trace.runtime.merge(),
        trace.find(annotations, FETCH).merge(),
        trace.operators.merge() | annotations.merge(),
    ):
        seconds.append((left & active).seconds)
        left -= active
    return Breakdown(*(total / count for total in (*seconds, left.seconds)))
