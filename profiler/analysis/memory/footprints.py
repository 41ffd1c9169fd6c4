"""How much memory the run took, what for, and when."""

import numpy as np

from ...inside import protocol
from ...store.facts import DeviceCache, convert_fact
from ...store.records import Fact, TraceStart
from ...store.resource_log import Reading
from ..compute.breakdown import Breakdown
from ..measured import MeasuredProcess
from ..resource_use import Usage, iteration_at, label_between, read_usage, window_ns
from ..samples.sampled import SETUP
from ..schema import Footprint, Memory, MemorySplit
from .blocks import read_blocks
from .cures import list_held
from .out_of_memory import explain_out_of_memory
from .peak import Peak

# Allocators creep on after the real peak. Its phase is where it first came this near.
_NEAR_PEAK = 0.98
_WARM_UP_ITERATIONS = 3
_LEAST_READINGS = 6
_GROWTH_POINTS = 32
# The launcher takes a moment to notice a change of stage.
_MARGIN_NS = 3 * 10**7

# When the peak was last looked at, the time, the bytes in use, and the most so far.
_Point = tuple[int, int, int, int]


def measure_memory(measured: MeasuredProcess, peak: Peak | None) -> Memory | None:
    usage = read_usage(measured)
    readings, limits = usage.rows_of(Reading), usage.limits
    limit = limits.memory_bytes if limits else None
    own = [(r.since_ns, r.time_ns, r.resident_bytes, r.peak_bytes) for r in readings]
    workers = [
        (r.since_ns, r.time_ns, r.workers_bytes, r.workers_bytes)
        for r in readings
        if r.workers_bytes
    ]
    split, device = _read_split(measured), _describe_device(measured)
    process = _describe(measured, _without_tracing(measured, own), limit)
    in_workers = _describe(measured, workers, limit)
    failure, footprint = (
        explain_out_of_memory(measured, usage, split, in_workers),
        device or process,
    )
    lines = list_held(measured, split) if failure else peak.list_lines() if peak else None
    fit = peak.find_fit(footprint) if peak and footprint and not failure else None
    cache = convert_fact(measured.process.facts.get("device_cache"), DeviceCache)
    memory = Memory(process, in_workers, device, split, failure, lines or None, fit, cache)
    return memory if own or lines or failure or split.parameters_bytes is not None else None


def measure_peak(measured: MeasuredProcess, compute: Breakdown) -> Peak | None:
    """None unless a trace has the allocator's events."""
    if (blocks := read_blocks(measured)) is None:
        return None
    # What is resident now, since the setup may have had a higher peak of its own.
    end_ns = window_ns(measured)[1]
    readings = [x for x in read_usage(measured).rows_of(Reading) if x.time_ns <= end_ns]
    earlier = max(
        (x.peak_bytes for x in readings if x.time_ns <= measured.timeline.edges_ns[0]), default=0
    )
    peaks = [x.peak_bytes if x.peak_bytes > earlier else x.resident_bytes for x in readings[-8:]]
    return Peak(blocks, compute, _read_split(measured), max(peaks, default=None))


def _read_split(measured: MeasuredProcess) -> MemorySplit:
    sizes = convert_fact(measured.process.facts.get("memory_split"), dict[str, int]) or {}
    return MemorySplit(*map(sizes.get, ("parameters", "gradients", "optimizer", "activations")))


def storage_read_bytes(measured: MeasuredProcess) -> int | None:
    """What the trainer and its workers read in the window from storage, not the page cache."""
    return read_in_window(measured, read_usage(measured))


def read_in_window(measured: MeasuredProcess, usage: Usage) -> int | None:
    rise = usage.rise("storage_bytes", *window_ns(measured)) if measured.window.iterations else None
    return None if rise is None else round(rise)


def _describe_device(measured: MeasuredProcess) -> Footprint | None:
    noted = (fact.value for fact in measured.process.notes_of(Fact) if fact.name == "device_memory")
    rows = [row for value in noted if (row := convert_fact(value, tuple[int, int, int, int, int]))]
    return _describe(measured, [row[:4] for row in rows], rows[-1][4] if rows else None)


def _without_tracing(measured: MeasuredProcess, points: list[_Point]) -> list[_Point]:
    """Leave out what torch.profiler took while it ran, and what it never gave back."""
    process = measured.process
    closed = process.stages.get(protocol.WINDOW_CLOSED)
    if closed is None or not process.notes_of(TraceStart):
        return points
    done = process.stages.get(protocol.REHEARSING) or process.stages.get(protocol.CAPTURED)
    before = [point for point in points if point[1] <= closed.time_ns]
    after = [point for point in points if done and point[0] > done.time_ns + _MARGIN_NS]
    if not before or not after:
        return before
    # The least of a few readings is the level between iterations, whatever phase each caught.
    kept = max(0, min(point[2] for point in after[:3]) - min(point[2] for point in before[-3:]))
    traced_peak = after[0][3]
    return before + [
        (since_ns, time_ns, used - kept, (peak if peak > traced_peak else used) - kept)
        for since_ns, time_ns, used, peak in after
    ]


def _describe(
    measured: MeasuredProcess, points: list[_Point], limit: int | None
) -> Footprint | None:
    if not points:
        return None
    timeline = measured.timeline
    peak = max(point[3] for point in points)
    since_ns, time_ns, _, _ = next(point for point in points if point[3] >= peak * _NEAR_PEAK)
    iteration = iteration_at(timeline, (since_ns + time_ns) // 2)
    label = label_between(timeline, since_ns, time_ns)
    label = label or label_between(timeline, since_ns - _MARGIN_NS, time_ns + _MARGIN_NS)
    # Without an update, nothing tells the setup from a first iteration that failed.
    phase = label and label.phase if iteration or not timeline.iterations else SETUP
    return Footprint(peak, _measure_growth(measured, points), phase, iteration, limit)


def _measure_growth(measured: MeasuredProcess, points: list[_Point]) -> float | None:
    """The median of the slopes between readings, which a passing spike does not move."""
    if measured.unbroken_iterations <= 2 * _WARM_UP_ITERATIONS:
        return None
    edges_ns = measured.timeline.edges_ns[: measured.unbroken_iterations + 1]
    steady = [p for p in points if edges_ns[_WARM_UP_ITERATIONS] <= p[1] <= edges_ns[-1]]
    if len(steady) < _LEAST_READINGS:
        return None
    _, times_ns, used, _ = np.array(steady, float).T
    iterations = np.asarray(np.interp(times_ns, edges_ns, np.arange(len(edges_ns))))
    if iterations[-1] - iterations[0] < 1:
        return None
    # Readings crowd where memory rises, so they are first spread evenly over the iterations.
    even = np.linspace(iterations[0], iterations[-1], _GROWTH_POINTS)
    level = np.interp(even, iterations, used)
    earlier, later = np.triu_indices(_GROWTH_POINTS, 1)
    return float(np.median((level[later] - level[earlier]) / (even[later] - even[earlier])))
