"""Turn a torch.profiler file of any schema into a Trace."""

import os
import re
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from .decoding import Distribution, Event, decode_pieces, not_a_trace
from .events import Events, Kind, Trace

# Both schemas' categories, in lower case. Left out on purpose: gpu_user_annotation and cuda_sync,
# which lie on device streams but are not work.
_KINDS = {
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "cuda_runtime": Kind.RUNTIME,
    "cuda_driver": Kind.RUNTIME,
    "runtime": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.MEMCPY,
    "memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    "memset": Kind.MEMSET,
}
# Old versions file annotations under operators, so only the name tells them apart.
_ANNOTATION = re.compile(
    r"ProfilerStep#|Optimizer\.|enumerate\(DataLoader\)|trainprof::|(nccl|gloo):|## "
    r"|(Distributed)?DataParallel\.forward"
)
_COMMUNICATION = re.compile(r"(void )?(nccl|rccl|msccl)")
# Far enough from the end of int64 that two times can be subtracted.
_MAX_US = 4e15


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
    return Trace(
        names=tuple(columns.names),
        operators=_sort(events, Kind.OPERATOR),
        annotations=_sort(events, Kind.ANNOTATION),
        python=_sort(events, Kind.PYTHON),
        runtime=_sort(events, Kind.RUNTIME),
        device=device,
        origin_ns=base_ns + first_ns,
        rank=distribution.rank,
        world_size=distribution.world_size,
        device_name=device_name,
    )


class _Columns:
    """Growing columns. Events of one category, name and thread share a `source`."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self.threads: dict[tuple[str, str], int] = {}
        self.start_ns = array("q")
        self._duration_ns = array("q")
        self._correlation = array("q")
        self._size_bytes = array("q")
        self._source = array("i")
        self._source_numbers: dict[tuple[object, ...], int] = {}
        self._sources: list[tuple[Kind, int, int]] = []

    def extend(self, events: list[Event[Any]]) -> None:
        for event in events:
            start_us, duration_us = event.ts, event.dur
            if event.ph != "X" or start_us is None or duration_us is None:
                continue
            # An event that was still open when recording stopped has no usable length.
            if not (duration_us >= 0 and abs(float(start_us)) + duration_us < _MAX_US):
                continue
            key = (event.cat, event.name, event.pid, event.tid)
            source = self._source_numbers.get(key)
            if source is None:
                source = self._source_numbers[key] = self._add_source(event)
            if source < 0:
                continue
            whole_us = int(start_us)
            self._source.append(source)
            self.start_ns.append(whole_us * 1000 + round((start_us - whole_us) * 1000))
            self._duration_ns.append(round(duration_us * 1000))
            self._correlation.append(_to_count(event.args and event.args.correlation))
            self._size_bytes.append(_to_count(event.args and event.args.bytes))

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
            np.asarray(self._size_bytes),
        )

    def _add_source(self, event: Event[Any]) -> int:
        kind = _classify(event)
        if kind is None:
            return -1
        name = self.names.setdefault(event.name or "", len(self.names))
        # The old schema writes one thread's id now as a number, now as a string.
        thread = self.threads.setdefault((str(event.pid), str(event.tid)), len(self.threads))
        self._sources.append((kind, name, thread))
        return len(self._sources) - 1


def _classify(event: Event[Any]) -> Kind | None:
    name = event.name or ""
    # torch.autograd.profiler without Kineto writes no categories.
    legacy = event.pid == "CPU functions"
    kind = Kind.OPERATOR if legacy else _KINDS.get((event.cat or "").lower())
    if kind is Kind.OPERATOR and _ANNOTATION.match(name):
        return Kind.ANNOTATION
    if kind is Kind.KERNEL and _COMMUNICATION.match(name):
        return Kind.COMMUNICATION
    return kind


def _to_count(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**63 else -1


def _sort(events: Events, *kinds: Kind) -> Events:
    rows = np.flatnonzero(np.isin(events.kind, kinds))
    return events[rows[np.lexsort((-events.end_ns[rows], events.start_ns[rows]))]]
