"""What the ranks exchange, how long that takes, and how much of it nothing else covers."""

import msgspec
import numpy as np

from .device_activity import merge_kind
from .events import Kind, Trace
from .intervals import Intervals, count_between
from .landmarks import find_landmarks
from .shapes import parse_inputs

_COLLECTIVE = r"^(nccl|gloo|xccl|hccl):"


class Collectives(msgspec.Struct, frozen=True):
    """Of one update."""

    main: str  # the kind that takes longest, such as all_reduce
    calls: float  # of that kind
    size_bytes: float | None  # of all kinds, as this rank gives them
    precision: str | None
    seconds: float  # in which any is under way, exposed or not
    steady_seconds: float | None  # the same, had each been as quick as it once was
    exchanges: float  # backward passes that hold an all-reduce


def find_exposed(trace: Trace) -> Intervals:
    """When the device runs a collective and no other kernel."""
    return merge_kind(trace, Kind.COMMUNICATION) - merge_kind(trace, Kind.KERNEL)


def measure_collectives(trace: Trace, updates: int) -> Collectives | None:
    calls = trace.find(trace.annotations, _COLLECTIVE)
    if not len(calls) or not updates:
        return None
    size, precision = 0, None
    for number in calls.inputs.tolist():
        inputs = (text := trace.inputs[number]) and parse_inputs(text)
        first = inputs[0] if inputs else None
        size += first.size_bytes if first else 0
        precision = first.dtype if first and first.size_bytes > 2**16 else precision
    is_kernel = (trace.device.kind == Kind.COMMUNICATION) & (trace.launched_ns >= 0)
    kernels = trace.device[is_kernel]
    work = kernels if len(kernels) else calls
    started_ns = trace.launched_ns[is_kernel] if len(kernels) else calls.start_ns
    owners = np.maximum(0, np.searchsorted(calls.start_ns, started_ns, side="right") - 1)
    main = trace.names[np.bincount(calls.name[owners], work.duration_ns).argmax()]
    steady = None  # one update's, as a share of all their lengths
    if updates > 1 and len(work) % updates == 0:
        lengths_ns = work.duration_ns.reshape(updates, -1)
        steady = float(lengths_ns.min(axis=0).sum() / max(1, lengths_ns.sum()))
    seconds = work.merge().seconds / updates
    backward, reductions = find_landmarks(trace).backward, trace.find(calls, "all_reduce")
    passes = count_between(reductions.start_ns, backward.start_ns, backward.end_ns) > 0
    return Collectives(
        main=main.partition(":")[2].strip("_"),
        calls=int(trace.select(calls, main.__eq__).sum()) / updates,
        size_bytes=size / updates or None,
        precision=precision,
        seconds=seconds,
        steady_seconds=steady and min(1.0, steady * updates) * seconds,
        exchanges=float(np.sum(passes)) / updates,
    )
