"""What the host asks of the device: launches, copies, and waits for it to catch up."""

from collections import defaultdict

import msgspec
import numpy as np

from .events import ATEN, COPY, Kind, Trace
from .intervals import Ints, Mask, pick, pick_flags, sum_seconds
from .phases import PhaseMap, Spans

_LAUNCH = r"Launch(?!HostFunc)|^runFunction"
_WAIT = (
    r"^(cuda|cu|hip)"
    r"(\w+Synchronize|Memcpy(2D|3D|Peer|DtoH|HtoD|WithStream)?)(_v\d+)?(_pt[sd][zs])?$"
    r"|^(ur|pi)(QueueFinish|Events?Wait)|^ze\w+Synchronize|^(synchronizeStream|waitEvent)"
)
_TO_DEVICE = r"HtoD|[HM]2D"


class Sync(msgspec.Struct, frozen=True):
    """The calls of one operator that made the host wait for the device."""

    operator: str | None  # Such as aten::item. None for a bare torch.cuda.synchronize().
    phase: str | None
    calls: int
    # Most of a wait is the device's real work. Only the idle time after it can be gained.
    idle_after_seconds: float | None


class Launches(msgspec.Struct, frozen=True):
    kernels: int
    median_kernel_seconds: float | None


class Copies(msgspec.Struct, frozen=True):
    """Host-to-device copies from one kind of memory."""

    memory: str | None  # pageable or pinned. ROCm does not say.
    calls: int
    device_seconds: float
    host_seconds: float | None  # In the calls that started them.


class Blocking(msgspec.Struct, frozen=True):
    """A runtime call that neither launches work nor asks to wait for it."""

    name: str
    calls: int
    seconds: float
    idle_seconds: float  # of those, with nothing on the device


def tabulate_blocking(trace: Trace, spans: Spans) -> list[Blocking]:
    """Within the spans, by falling idle time."""
    is_other = ~(match_waits(trace) | trace.match(trace.runtime, _LAUNCH))
    is_other &= PhaseMap.build(trace, spans).locate(trace.runtime.start_ns) >= 0
    is_other[trace.launches[trace.launches >= 0]] = False
    calls = trace.runtime[is_other & np.isin(trace.runtime.thread, trace.operators.thread)]
    busy, table = trace.device.merge(), []
    for name in np.unique(calls.name).tolist():
        time = (own := calls[calls.name == name]).merge()
        table.append(Blocking(trace.names[name], len(own), time.seconds, (time - busy).seconds))
    return sorted(table, key=lambda row: -row.idle_seconds)


def tabulate_syncs(trace: Trace, spans: Spans | None = None) -> list[Sync]:
    """One row for each operator and phase that waited on the device, longest wait first.

    Where there are spans, waits outside them are left out: the profiler makes one as it stops.
    """
    phases = PhaseMap.build(trace, spans)
    rows = np.flatnonzero(match_waits(trace))
    if phases.names:
        rows = rows[phases.locate(trace.runtime.start_ns[rows]) >= 0]
    waits, callers = trace.runtime[rows], find_callers(trace, rows)

    idle = trace.device.merge().gaps()
    gaps = idle.locate(waits.end_ns)
    idle_ns = np.where(gaps >= 0, pick(idle.end_ns, gaps) - waits.end_ns, 0)
    # Waits in one gap share it: each has it until the next one returns.
    shared = np.flatnonzero((gaps[:-1] == gaps[1:]) & (gaps[1:] >= 0))
    idle_ns[shared] = np.maximum(idle_ns[shared] - idle_ns[shared + 1], 0)

    groups = defaultdict(list)
    names = pick(trace.operators.name, callers)
    for row, key in enumerate(zip(names.data, phases.locate(waits.start_ns).data, strict=True)):
        groups[key].append(row)
    ranked = sorted(groups.items(), key=lambda group: -waits[np.array(group[1])].merge().seconds)
    return [
        Sync(
            operator=trace.names[name] if name >= 0 else None,
            phase=phases.name(phase),
            # One operator can block twice, in a copy and then on its stream.
            calls=len(np.unique(callers[own])) if name >= 0 else len(own),
            idle_after_seconds=sum_seconds(idle_ns[own]) if len(trace.device) else None,
        )
        for (name, phase), own in ranked
    ]


def measure_launches(trace: Trace) -> Launches | None:
    """None if the trace has no device events."""
    if not len(trace.device):
        return None
    kernels = trace.device[np.isin(trace.device.kind, (Kind.KERNEL, Kind.COMMUNICATION))]
    median_seconds = float(np.median(kernels.duration_ns)) / 1e9 if len(kernels) else None
    return Launches(len(kernels), median_seconds)


def tabulate_copies(trace: Trace) -> list[Copies]:
    """Host-to-device copies, one row for each kind of memory that they came from."""
    device = trace.device
    uploads = match_uploads(trace)
    pageable, pinned = trace.match(device, r"\(Pageable"), trace.match(device, r"\(Pinned")
    table = []
    for memory, rows in (("pageable", pageable), ("pinned", pinned), (None, ~pageable & ~pinned)):
        copies, launches = device[uploads & rows], np.unique(trace.launches[uploads & rows])
        if not len(copies):
            continue
        is_linked = launches.min() >= 0
        host_seconds = sum_seconds(trace.runtime[launches].duration_ns) if is_linked else None
        table.append(Copies(memory, len(copies), copies.merge().seconds, host_seconds))
    return table


def match_waits(trace: Trace) -> Mask:
    """Which runtime calls block a thread that runs operators until the device catches up."""
    waits = trace.match(trace.runtime, _WAIT)
    # Despite its name, cudaMemcpyAsync to pageable memory returns only when the copy is done.
    downloads = trace.launches[trace.match(trace.device, r"DtoH.*Pageable")]
    waits[downloads[downloads >= 0]] = True
    if len(trace.operators):
        waits &= np.isin(trace.runtime.thread, trace.operators.thread)
    return waits


def find_uploaders(trace: Trace) -> Ints:
    """The rows of the `.to()` and `.copy_()` calls that copied to the device."""
    callers = find_copiers(trace, match_uploads(trace))
    return callers[trace.match(trace.operators, COPY)[callers]]


def find_copiers(trace: Trace, copies: Mask) -> Ints:
    """The rows of the operators that the user's code called to start these device events."""
    launches = trace.launches[copies]
    callers = find_callers(trace, launches[launches >= 0])
    return np.unique(callers[callers >= 0])


def find_callers(trace: Trace, calls: Ints) -> Ints:
    """For each runtime call, the operator that the user's code called, or -1.

    That is the outermost of a run of aten operators: `aten::item`, not the
    `aten::_local_scalar_dense` inside it.
    """
    is_aten = trace.match(trace.operators, ATEN)
    callers = trace.runtime_parents[calls]
    while True:
        parents = pick(trace.operator_parents, callers)
        climbing = pick_flags(is_aten, parents)
        if not climbing.any():
            return callers
        callers = np.where(climbing, parents, callers)


def match_uploads(trace: Trace) -> Mask:
    uploads: Mask = (trace.device.kind == Kind.MEMCPY) & trace.match(trace.device, _TO_DEVICE)
    return uploads
