"""Communication between ranks: its size, its time, and how much of it no compute overlaps."""

import msgspec
import numpy as np

from .device_activity import merge_kind
from .events import COLLECTIVE_ANNOTATION, Kind, Trace
from .intervals import Intervals, count_between, find_latest
from .landmarks import find_landmarks
from .shapes import parse_inputs

# Smaller messages are counters and flags, whose type says nothing of the gradients' precision.
_LEAST_GRADIENT_BYTES = 2**16


class Collectives(msgspec.Struct, frozen=True):
    """The collectives of one update."""

    main: str  # the kind that takes longest, such as all_reduce
    calls: float  # of that kind
    size_bytes: float | None  # of all kinds, as this rank gives them
    precision: str | None
    seconds: float  # in which any collective runs, overlapped or not
    steady_seconds: float | None  # the same, if each took only its shortest time in any update
    exchanges: float  # backward passes that hold an all-reduce


def find_exposed(trace: Trace) -> Intervals:
    """When the device runs a collective and no other kernel."""
    return merge_kind(trace, Kind.COMMUNICATION) - merge_kind(trace, Kind.KERNEL)


def measure_collectives(trace: Trace, updates: int) -> Collectives | None:
    calls = trace.find(trace.annotations, COLLECTIVE_ANNOTATION)
    if not len(calls) or not updates:
        return None
    size, precision = 0, None
    for number in calls.inputs.tolist():
        inputs = (text := trace.inputs[number]) and parse_inputs(text)
        if inputs:
            size += inputs[0].size_bytes
            if inputs[0].size_bytes > _LEAST_GRADIENT_BYTES:
                precision = inputs[0].dtype
    is_kernel = (trace.device.kind == Kind.COMMUNICATION) & (trace.launched_ns >= 0)
    kernels = trace.device[is_kernel]
    work = kernels if len(kernels) else calls
    started_ns = trace.launched_ns[is_kernel] if len(kernels) else calls.start_ns
    owners = np.maximum(0, find_latest(calls.start_ns, started_ns))
    main = trace.names[np.bincount(calls.name[owners], work.duration_ns).argmax()]
    seconds, steady_seconds = work.merge().seconds / updates, None
    if updates > 1 and len(work) % updates == 0:
        lengths_ns = work.duration_ns.reshape(updates, -1)
        share = float(updates * lengths_ns.min(axis=0).sum() / max(1, lengths_ns.sum()))
        steady_seconds = share * seconds
    backward, reductions = find_landmarks(trace).backward, trace.find(calls, "all_reduce")
    passes = count_between(reductions.start_ns, backward.start_ns, backward.end_ns) > 0
    return Collectives(
        main=main.partition(":")[2].strip("_"),
        calls=int(trace.select(calls, lambda name: name == main).sum()) / updates,
        size_bytes=size / updates or None,
        precision=precision,
        seconds=seconds,
        steady_seconds=steady_seconds,
        exchanges=float(np.sum(passes)) / updates,
    )
