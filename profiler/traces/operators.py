"""The operator and kernel tables."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from .events import Kind, Trace
from .intervals import Ints, pick, sum_by
from .phases import PhaseMap, Spans


class Operator(msgspec.Struct, frozen=True):
    name: str
    phase: str | None
    calls: int
    self_seconds: float  # Without the operators it called, but with its CUDA or HIP calls.
    total_seconds: float
    device_seconds: float | None  # Of the work it launched itself, so that the rows add up.


class Kernel(msgspec.Struct, frozen=True):
    name: str
    kind: str  # kernel, memcpy, memset or communication.
    phase: str | None  # The host's phase when it launched this work.
    calls: int
    device_seconds: float


def tabulate_operators(trace: Trace, spans: Spans | None = None) -> list[Operator]:
    """One row for each operator and phase, by falling self time.

    `spans` are (start, end, phase) in seconds from the trace's origin. By default they are the
    trace's `trainprof::PHASE` annotations.
    """
    operators, parents = trace.operators, trace.operator_parents
    phases = PhaseMap.build(trace, spans)
    keys, groups = _group(operators.name, phases.locate(operators.start_ns), phases)
    duration_ns = operators.duration_ns

    # As in torch's own table, an operator that only calls its own overload counts once.
    children = np.bincount(parents + 1, minlength=len(operators) + 1)
    repeat = (pick(operators.name, parents) == operators.name) & (children[parents + 1] == 1)
    calls = np.bincount(groups[~repeat], minlength=len(keys))
    total_ns = sum_by(groups[~repeat], duration_ns[~repeat], len(keys))
    self_ns = sum_by(groups, duration_ns - sum_by(parents, duration_ns, len(operators)), len(keys))
    device_ns = sum_by(pick(groups, trace.launchers), trace.device.duration_ns, len(keys))
    rows = [
        Operator(
            name=trace.names[name],
            phase=phase,
            calls=int(calls[row]),
            self_seconds=float(self_ns[row]) / 1e9,
            total_seconds=float(total_ns[row]) / 1e9,
            device_seconds=float(device_ns[row]) / 1e9 if len(trace.device) else None,
        )
        for row, (name, phase) in enumerate(keys)
    ]
    return sorted(rows, key=lambda row: (-row.self_seconds, row.name))


def tabulate_kernels(trace: Trace, spans: Spans | None = None) -> list[Kernel]:
    """One row for each kernel, copy or memset and launching phase, by falling device time."""
    device = trace.device
    phases = PhaseMap.build(trace, spans)
    launched_in = pick(phases.locate(trace.runtime.start_ns), trace.launches)
    keys, groups = _group(device.name, launched_in, phases)
    kinds = dict(zip(device.name.data, device.kind.data, strict=True))
    calls = np.bincount(groups).tolist()
    seconds = (sum_by(groups, device.duration_ns, len(keys)) / 1e9).tolist()
    rows = [
        Kernel(trace.names[name], Kind(kinds[name]).name.lower(), phase, calls[row], seconds[row])
        for row, (name, phase) in enumerate(keys)
    ]
    return sorted(rows, key=lambda row: (-row.device_seconds, row.name))


def _group(
    names: NDArray[np.int32], phase_numbers: Ints, phases: PhaseMap
) -> tuple[list[tuple[int, str | None]], Ints]:
    """The distinct (name, phase) pairs, and each event's place among them."""
    width = len(phases.names) + 1
    codes = names.astype(np.int64) * width + phase_numbers + 1
    distinct = np.unique(codes)
    keys = [(code // width, phases.name(code % width - 1)) for code in distinct.tolist()]
    return keys, np.searchsorted(distinct, codes)
