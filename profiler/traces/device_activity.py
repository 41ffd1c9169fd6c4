"""When the device worked, and what the host was doing when it did not."""

from dataclasses import replace

import msgspec
import numpy as np

from .events import Kind, Trace
from .intervals import Intervals, Ints, Mask, pick
from .phases import PhaseMap, Spans


class DeviceTime(msgspec.Struct, frozen=True):
    """Over the whole trace. Work that overlaps on several streams counts once."""

    busy_seconds: float
    span_seconds: float  # from the first work to the last
    communication_seconds: float


class DeviceIdle(msgspec.Struct, frozen=True):
    """Within the host's phase spans."""

    idle_seconds: float
    seconds_by_phase: dict[str, float]
    hidden_loader_seconds: float | None  # The device still had work; None with no data phase.


def measure_device(trace: Trace) -> DeviceTime | None:
    """None if the trace has no device events."""
    device = trace.device
    if not len(device):
        return None
    return DeviceTime(
        busy_seconds=device.merge().seconds,
        span_seconds=int(device.end_ns.max() - device.start_ns[0]) / 1e9,
        communication_seconds=merge_kind(trace, Kind.COMMUNICATION).seconds,
    )


def measure_lags(trace: Trace, instants_ns: Ints) -> Ints:
    """For each sorted instant, the nanoseconds until the device finished all earlier launches."""
    device, launched_ns = trace.device, trace.launched_ns
    if not len(device) or not len(instants_ns):
        return np.zeros_like(instants_ns)
    end_ns = device.end_ns
    # Work from before the first instant may run on beside later work, which it does not hold up.
    is_later = launched_ns >= instants_ns[0]
    if is_later.any():
        end_ns = np.where(is_later, end_ns, np.minimum(end_ns, device.start_ns[is_later][0]))
    order = np.argsort(launched_ns)
    done_ns = np.maximum.accumulate(np.append(0, end_ns[order]))
    return np.maximum(0, done_ns[np.searchsorted(launched_ns[order], instants_ns)] - instants_ns)


def keep_launched(trace: Trace, spans: Spans) -> Trace:
    """The trace with only the device work that the host launched within the spans."""
    is_within = PhaseMap.build(trace, spans).locate(trace.launched_ns) >= 0
    return replace(trace, device=trace.device[is_within])


def attribute_idle(trace: Trace, spans: Spans | None = None) -> DeviceIdle | None:
    """Give the device's idle time to host phases. None without device events or without spans.

    An idle device waits for the host, so the phase that the host is in is the cause. Once the next
    work has been launched the host is no longer the cause, wherever it has got to, and the rest
    of the gap goes to the phase of that launch.
    """
    phases = PhaseMap.build(trace, spans)
    if not len(trace.device) or not phases.names:
        return None
    busy = trace.device.merge()
    launches = trace.launches[np.searchsorted(trace.device.start_ns, busy.start_ns)]
    launched_in = pick(phases.locate(trace.runtime.start_ns), launches)
    queued_ns = np.maximum(pick(trace.runtime.end_ns, launches), np.append(0, busy.end_ns[:-1]))

    def find_queued(rows: Mask) -> Intervals:
        return Intervals.merge(queued_ns[rows], busy.start_ns[rows])

    host = phases.split()
    spanned = Intervals.merge([], [])
    for own in host.values():
        spanned |= own
    starved = spanned - busy - find_queued(launched_in >= 0)
    by_phase = {
        name: ((own & starved) | (find_queued(launched_in == number) & spanned)).seconds
        for number, (name, own) in enumerate(host.items())
    }
    loading = host.get("data")
    return DeviceIdle(
        idle_seconds=(spanned - busy).seconds,
        seconds_by_phase=by_phase,
        hidden_loader_seconds=None if loading is None else (loading - starved).seconds,
    )


def merge_kind(trace: Trace, kind: Kind) -> Intervals:
    return trace.device[trace.device.kind == kind].merge()
