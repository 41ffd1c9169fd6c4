"""Turn a torch.profiler file of any schema into a Trace."""

import contextlib
import os
import re
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from .decoding import Arguments, Distribution, Event, decode_pieces, not_a_trace
from .events import (
    COLLECTIVE_ANNOTATION,
    COLLECTIVE_OPERATOR,
    FETCH,
    STEP,
    Allocations,
    Events,
    Kind,
    Trace,
)
from .intervals import Ints, pick_flags

# Both schemas' categories, in lower case. Left out on purpose: gpu_user_annotation and cuda_sync,
# which lie on device streams but are not work.
_KINDS = {
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.MEMCPY,
    "memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    "memset": Kind.MEMSET,
    "mtia_ccp_events": Kind.KERNEL,
    "hpu_op": Kind.KERNEL,
    "collective_comm": Kind.COMMUNICATION,
}
_RUNTIME = re.compile(r"(?:(\w+)_)?(?:runtime|driver)")  # of any backend
_NO_WORK = re.compile(r"|trace|overhead|gpu_user_annotation|\w+_(sync|insight|profiler_range)")
# Old versions file annotations under operators, so only the name tells them apart.
_ANNOTATION = re.compile(
    rf"{STEP}|{FETCH}|{COLLECTIVE_ANNOTATION}|Optimizer\.|trainprof::|## "
    r"|(Distributed)?DataParallel\.forward"
)
_COLLECTIVE_KERNEL = re.compile(r"(void )?(nccl|rccl|msccl)")
# Far enough from the end of int64 that two times can be subtracted.
_LATEST_US = 4e15
_NO_ARGUMENTS = Arguments()


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Read a Chrome trace written by torch.profiler, plain or gzipped."""
    path = Path(path)
    columns = _Columns()
    device_names: dict[str, str | None] = {}
    distribution, base_ns = Distribution(), 0
    for piece in decode_pieces(path):
        columns.extend(piece.trace_events or [])
        device_names |= {str(device.id): device.name for device in piece.device_properties or ()}
        distribution = piece.distributed_info or distribution
        base_ns = piece.base_time_nanoseconds or base_ns
    if not columns.start_ns:
        raise not_a_trace(path, "it holds no operators, annotations or kernels")

    first_ns = int(np.min(columns.start_ns))
    events = columns.finish(first_ns)
    device = _sort(events, *(kind for kind in Kind if kind >= Kind.KERNEL))
    device_name = None
    if len(device):
        # The file lists every device of the machine; a stream's pid says which one was used.
        device_id, _ = list(columns.threads)[np.bincount(device.thread).argmax()]
        device_name = device_names.get(device_id)
    trace = Trace(
        names=tuple(columns.names),
        inputs=tuple(columns.inputs),
        operators=_sort(events, Kind.OPERATOR),
        annotations=_sort(events, Kind.ANNOTATION),
        python=_sort(events, Kind.PYTHON),
        runtime=_sort(events, Kind.RUNTIME),
        device=device,
        allocations=columns.list_allocations(first_ns),
        origin_ns=base_ns + first_ns,
        rank=distribution.rank,
        world_size=distribution.world_size,
        device_name=device_name,
        backend=columns.backend or "cuda",
        unread=tuple(sorted(columns.unread)),
    )
    # A kernel that a collective launched is communication, whichever library it is from.
    is_collective = pick_flags(trace.match(trace.operators, COLLECTIVE_OPERATOR), trace.launchers)
    device.kind[is_collective & (device.kind == Kind.KERNEL)] = Kind.COMMUNICATION
    return trace


class _Columns:
    """Growing columns. Events of one category, name and thread share a `source`."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self.inputs: dict[bytes | None, int] = {}
        self.threads: dict[tuple[str, str], int] = {}
        self.backend: str | None = None
        self.unread: set[str] = set()  # categories that may be a device's work
        self.start_ns = array("q")
        self._allocations = array("q")
        self._duration_ns = array("q")
        self._correlation = array("q")
        self._sequence = array("q")
        self._inputs = array("i")
        self._source = array("i")
        self._source_numbers: dict[tuple[object, ...], int] = {}
        self._sources: list[tuple[Kind, int, int]] = []

    def extend(self, events: list[Event[Any]]) -> None:
        for event in events:
            if event.name == "[memory]":
                self._add_allocation(event)
        events = [e for e in events if e.ph == "X" and e.ts is not None and e.dur is not None]
        known = self._source_numbers
        numbers = [known.get((e.cat, e.name, e.pid, e.tid)) for e in events]
        source = [
            self._add_source(event) if number is None else number
            for event, number in zip(events, numbers, strict=True)
        ]
        start_us = np.array([e.ts for e in events])  # Floats, or Decimals where those fall short.
        duration_us = np.array([e.dur for e in events], float)
        # An event that was still open when recording stopped has no usable length.
        kept = (duration_us >= 0) & (duration_us < _LATEST_US - abs(start_us.astype(float)))
        kept &= np.array(source) >= 0
        whole_us = start_us[kept].astype(np.int64)
        fraction_us = (start_us[kept] - whole_us).astype(float)
        arguments = [e.args or _NO_ARGUMENTS for e in events]
        inputs = [self.inputs.setdefault(a.join_inputs(), len(self.inputs)) for a in arguments]
        for column, values in (
            (self.start_ns, whole_us * 1000 + np.rint(fraction_us * 1000).astype(np.int64)),
            (self._duration_ns, np.rint(duration_us[kept] * 1000)),
            (self._source, np.array(source)[kept]),
            (self._correlation, _to_counts([a.correlation for a in arguments])[kept]),
            (self._sequence, _to_counts([a.sequence for a in arguments])[kept]),
            (self._inputs, np.array(inputs)[kept]),
        ):
            column.frombytes(values.astype(column.typecode).tobytes())

    def finish(self, origin_ns: int) -> Events:
        """View the columns as Events, still in file order. They are changed in place."""
        kind, name, thread = np.array(self._sources, np.int32).T
        source = np.asarray(self._source)
        start_ns, end_ns = np.asarray(self.start_ns), np.asarray(self._duration_ns)
        start_ns -= origin_ns
        end_ns += start_ns
        return Events(
            kind.astype(np.int8)[source],
            name[source],
            thread[source],
            start_ns,
            end_ns,
            np.asarray(self._correlation),
            np.asarray(self._sequence),
            np.asarray(self._inputs),
        )

    def list_allocations(self, origin_ns: int) -> Allocations:
        time_ns, address, size, total, device = np.array(self._allocations).reshape(-1, 5).T
        found = Allocations(time_ns - origin_ns, address, size, total, device != 0)
        return found[np.argsort(time_ns, kind="stable")]

    def _add_allocation(self, event: Event[Any]) -> None:
        given = event.args or _NO_ARGUMENTS
        values = given.address, given.change_bytes, given.total_bytes, given.device_type
        with contextlib.suppress(TypeError, OverflowError, ValueError):
            self._allocations += array("q", [int((event.ts or 0) * 1000), *values])

    def _add_source(self, event: Event[Any]) -> int:
        """The number of the event's source, or -1 if such events are not read."""
        kind = _classify(event)
        key = (event.cat, event.name, event.pid, event.tid)
        category = (event.cat or "").lower()
        if kind is None and not _NO_WORK.fullmatch(category):
            self.unread.add(category)
        elif runtime := _RUNTIME.fullmatch(category):
            self.backend = self.backend or runtime[1]
        if kind is not None and key not in self._source_numbers:
            name = self.names.setdefault(event.name or "", len(self.names))
            # The old schema writes one thread's id now as a number, now as a string.
            thread = self.threads.setdefault((str(event.pid), str(event.tid)), len(self.threads))
            self._source_numbers[key] = len(self._sources)
            self._sources.append((kind, name, thread))
        return self._source_numbers.setdefault(key, -1)


def _classify(event: Event[Any]) -> Kind | None:
    name = event.name or ""
    # torch.autograd.profiler without Kineto writes no categories.
    legacy = event.pid == "CPU functions"
    category = (event.cat or "").lower()
    kind = Kind.OPERATOR if legacy else _KINDS.get(category)
    if kind is None and _RUNTIME.fullmatch(category):
        return Kind.RUNTIME
    if kind is None and category.endswith("_kernel"):
        kind = Kind.KERNEL
    if kind is Kind.OPERATOR and _ANNOTATION.match(name):
        return Kind.ANNOTATION
    if kind is Kind.KERNEL and _COLLECTIVE_KERNEL.match(name):
        return Kind.COMMUNICATION
    return kind


def _to_counts(values: list[Any]) -> Ints:
    return np.array([v if type(v) is int and 0 <= v < 2**63 else -1 for v in values], np.int64)


def _sort(events: Events, *kinds: Kind) -> Events:
    rows = np.flatnonzero(np.isin(events.kind, kinds))
    return events[rows[np.lexsort((-events.end_ns[rows], events.start_ns[rows]))]]
