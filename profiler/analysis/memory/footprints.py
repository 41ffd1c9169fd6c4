"""How much memory the run took, what for, and when."""

from typing import NamedTuple

import numpy as np

from ...inside import protocol
from ...store.facts import DeviceCache
from ...store.records import TraceStart
from ...store.resource_log import Reading
from ..compute.breakdown import Breakdown
from ..measured import MeasuredProcess
from ..resource_use import ResourceLog, iteration_at, label_between, read_resource_log, window_ns
from ..samples.sampled import SETUP
from ..schema import Footprint, Memory, MemorySplit
from .blocks import read_blocks
from .out_of_memory import explain_out_of_memory, list_held
from .peak import Peak

# Memory creeps up after the real peak, so the peak's phase is where it first reached this share.
_NEAR_PEAK_SHARE = 0.98
# The trend leaves out the first iterations, in which the allocator grows, and needs some readings.
_WARM_UP_ITERATIONS = 3
_LEAST_TREND_READINGS = 6
_TREND_POINTS = 32
_MARGIN_NS = 3 * 10**7  # The launcher takes this long to notice a change of stage.
_LEVEL_READINGS = 3  # Their minimum is the level between iterations, whatever phase each is from.
_RECENT_READINGS = 8  # Their maximum is an ordinary iteration's peak.


class _Point(NamedTuple):
    since_ns: int  # when the peak was last read
    time_ns: int
    used_bytes: int
    peak_bytes: int  # the most so far


def measure_memory(measured: MeasuredProcess, peak: Peak | None) -> Memory | None:
    usage = read_resource_log(measured)
    readings, limits = usage.rows_of(Reading), usage.limits
    limit = limits.memory_bytes if limits else None
    own = [_Point(r.since_ns, r.time_ns, r.resident_bytes, r.peak_bytes) for r in readings]
    workers = [
        _Point(r.since_ns, r.time_ns, r.workers_bytes, r.workers_bytes)
        for r in readings
        if r.workers_bytes
    ]
    split, device = _read_split(measured), _describe_device(measured)
    process = _describe(measured, _without_tracing(measured, own), limit)
    in_workers = _describe(measured, workers, limit)
    failure = explain_out_of_memory(measured, usage, split, in_workers)
    lines, fit = None, None
    if failure:
        lines = list_held(measured, split)
    elif peak:
        footprint = device or process
        lines, fit = peak.list_lines(), peak.find_fit(footprint) if footprint else None
    cache = measured.fact("device_cache", DeviceCache)
    memory = Memory(process, in_workers, device, split, failure, lines or None, fit, cache)
    return memory if own or lines or failure or split.parameters_bytes is not None else None


def measure_peak(measured: MeasuredProcess, compute: Breakdown) -> Peak | None:
    """None unless a trace has the allocator's events."""
    if (blocks := read_blocks(measured)) is None:
        return None
    end_ns, first_iteration_ns = window_ns(measured)[1], measured.timeline.edges_ns[0]
    readings = [x for x in read_resource_log(measured).rows_of(Reading) if x.time_ns <= end_ns]
    setup_peak = max((x.peak_bytes for x in readings if x.time_ns <= first_iteration_ns), default=0)
    # If the peak so far is still the setup's, only the resident size says anything of the loop.
    peaks = [
        x.peak_bytes if x.peak_bytes > setup_peak else x.resident_bytes
        for x in readings[-_RECENT_READINGS:]
    ]
    return Peak(blocks, compute, _read_split(measured), max(peaks, default=None))


def _read_split(measured: MeasuredProcess) -> MemorySplit:
    sizes = measured.fact("memory_split", dict[str, int]) or {}
    return MemorySplit(*map(sizes.get, ("parameters", "gradients", "optimizer", "activations")))


def storage_read_bytes(measured: MeasuredProcess) -> int | None:
    """What the trainer and its workers read in the window from storage, not the page cache."""
    return read_in_window(measured, read_resource_log(measured))


def read_in_window(measured: MeasuredProcess, usage: ResourceLog) -> int | None:
    rise = usage.rise("storage_bytes", *window_ns(measured)) if measured.window.iterations else None
    return None if rise is None else round(rise)


def _describe_device(measured: MeasuredProcess) -> Footprint | None:
    rows = measured.all_facts("device_memory", tuple[int, int, int, int, int])  # a point, the limit
    return _describe(measured, [_Point(*row[:4]) for row in rows], rows[-1][4] if rows else None)


def _without_tracing(measured: MeasuredProcess, points: list[_Point]) -> list[_Point]:
    """Leave out what torch.profiler took while it ran, and what it never gave back."""
    process = measured.process
    closed = process.stages.get(protocol.WINDOW_CLOSED)
    if closed is None or not process.notes_of(TraceStart):
        return points
    done = process.stages.get(protocol.REHEARSING) or process.stages.get(protocol.CAPTURED)
    before = [point for point in points if point.time_ns <= closed.time_ns]
    after = [point for point in points if done and point.since_ns > done.time_ns + _MARGIN_NS]
    if not before or not after:
        return before
    level_before = min(point.used_bytes for point in before[-_LEVEL_READINGS:])
    kept = max(0, min(point.used_bytes for point in after[:_LEVEL_READINGS]) - level_before)
    traced_peak = after[0].peak_bytes
    return before + [
        _Point(since_ns, time_ns, used - kept, (peak if peak > traced_peak else used) - kept)
        for since_ns, time_ns, used, peak in after
    ]


def _describe(
    measured: MeasuredProcess, points: list[_Point], limit: int | None
) -> Footprint | None:
    if not points:
        return None
    timeline = measured.timeline
    peak = max(point.peak_bytes for point in points)
    since_ns, time_ns, _, _ = next(x for x in points if x.peak_bytes >= peak * _NEAR_PEAK_SHARE)
    iteration = iteration_at(timeline, (since_ns + time_ns) // 2)
    label = label_between(timeline, since_ns, time_ns)
    label = label or label_between(timeline, since_ns - _MARGIN_NS, time_ns + _MARGIN_NS)
    phase = label.phase if label else None
    # In a run with no update, the setup cannot be told from a first iteration that failed.
    if timeline.iterations and not iteration:
        phase = SETUP
    return Footprint(peak, _measure_growth(measured, points), phase, iteration, limit)


def _measure_growth(measured: MeasuredProcess, points: list[_Point]) -> float | None:
    """The median of the slopes between readings, which a passing spike does not move."""
    if measured.unbroken_iterations <= 2 * _WARM_UP_ITERATIONS:
        return None
    edges_ns = measured.timeline.edges_ns[: measured.unbroken_iterations + 1]
    steady = [p for p in points if edges_ns[_WARM_UP_ITERATIONS] <= p.time_ns <= edges_ns[-1]]
    if len(steady) < _LEAST_TREND_READINGS:
        return None
    _, times_ns, used, _ = np.array(steady, float).T
    iterations = np.asarray(np.interp(times_ns, edges_ns, np.arange(len(edges_ns))))
    if iterations[-1] - iterations[0] < 1:
        return None
    # Readings crowd where memory rises, so they are first spread evenly over the iterations.
    even = np.linspace(iterations[0], iterations[-1], _TREND_POINTS)
    level = np.interp(even, iterations, used)
    earlier, later = np.triu_indices(_TREND_POINTS, 1)
    return float(np.median((level[later] - level[earlier]) / (even[later] - even[earlier])))
