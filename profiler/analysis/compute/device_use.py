"""What the trace shows of the device's use."""

import numpy as np

from ...store.records import IMPORTED
from ...traces import WHAT_IFS, Span, attribute_idle, measure_device
from ..costs import Costs
from ..measured import MeasuredProcess
from ..schema import Device
from .operators import Traced
from .what_if import replay_trace


def describe_device(measured: MeasuredProcess, costs: Costs) -> Device | None:
    """Events cannot tell work from the gaps in it, so busy and idle time need the trace."""
    process, traced = measured.process, measured.traced
    name = process.facts.get("device_name")
    time = measure_device(traced.trace) if traced else None
    if traced is None or time is None:
        others = [each for each in process.facts.get("devices", []) if each != "cpu"]
        return Device(name or others[0], what_if=dict.fromkeys(WHAT_IFS)) if others else None
    idle = attribute_idle(traced.trace, _skip_backlog(measured, traced))
    replayed = replay_trace(measured, costs)
    return Device(
        name=name or time.name,
        busy_seconds=time.busy_seconds,
        span_seconds=time.span_seconds,
        idle_seconds=idle.idle_seconds if idle else None,
        idle_seconds_by_phase=idle.seconds_by_phase if idle else None,
        hidden_loader_seconds=idle.hidden_loader_seconds if idle else None,
        communication_seconds=time.communication_seconds,
        what_if=replayed.predict_each() if replayed else dict.fromkeys(WHAT_IFS),
    )


def _skip_backlog(measured: MeasuredProcess, traced: Traced) -> list[Span]:
    """A live trace lacks the work that was queued before it began, and the events show that."""
    timeline = measured.timeline
    if measured.process.launch.origin == IMPORTED or not traced.phases:
        return traced.phases
    start_ns = traced.phases[0].start * 1e9 - traced.offset_ns
    mark = max(0, int(np.searchsorted(timeline.marks.times_ns, start_ns + 1)) - 1)
    free = (int(timeline.times_ns[mark]) + traced.offset_ns) / 1e9
    return [each._replace(start=min(each.end, max(each.start, free))) for each in traced.phases]
