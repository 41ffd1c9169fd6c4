"""A trace in memory: one numpy column for each field of its events."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .intervals import Intervals, Ints, Mask, find_latest, find_parents, pick
from .shapes import Inputs, parse_inputs

# Patterns for the names of events that several modules look for.
ATEN = r"^aten::"
COPY = r"^aten::(to|_to_copy|copy_)$"
BACKWARD_NODE = r"^autograd::engine::evaluate_function"
BACKWARD = rf"{BACKWARD_NODE}|^torch::autograd::Accum|^\w+Backward\d*$"
STEP = r"^ProfilerStep#"
FETCH = r"^enumerate\(DataLoader\)"
UPDATE = r"^Optimizer\.step#"
COLLECTIVE_ANNOTATION = r"^(nccl|gloo|xccl|hccl):"
COLLECTIVE_OPERATOR = r"^(_?c10d(_functional)?|symm_mem)::|^record_param_comms"
GRAPH_LAUNCH = r"GraphLaunch"


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    PYTHON = 2
    RUNTIME = 3
    KERNEL = 4
    MEMCPY = 5
    MEMSET = 6
    COMMUNICATION = 7  # A collective's kernel.


@dataclass(frozen=True, eq=False)
class Events:
    """Events in order of their start, the longer first. Times count from the trace's origin."""

    kind: NDArray[np.int8]
    name: NDArray[np.int32]  # An index into Trace.names.
    thread: NDArray[np.int32]  # One number for each host thread and device stream.
    start_ns: Ints
    end_ns: Ints
    correlation: Ints  # Ties device work to the runtime call that launched it; -1 if absent.
    sequence: Ints  # Ties a backward node to its forward operator; -1 if absent.
    inputs: NDArray[np.int32]  # An index into Trace.inputs.

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: Mask | Ints) -> "Events":
        return Events(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    def merge(self) -> Intervals:
        """The time during which at least one of these events runs."""
        return Intervals.merge(self.start_ns, self.end_ns)


@dataclass(frozen=True, eq=False)
class Allocations:
    """The allocators' events, in order. They are there if memory was profiled."""

    time_ns: Ints
    address: Ints
    size_bytes: Ints  # Below 0 for a block that is freed.
    total_bytes: Ints  # Handed out after it.
    is_on_device: Mask

    def __len__(self) -> int:
        return len(self.time_ns)

    def __getitem__(self, rows: Mask | Ints) -> "Allocations":
        return Allocations(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One process's torch.profiler trace. What the file does not say is None."""

    names: tuple[str, ...]
    inputs: tuple[bytes | None, ...]  # Each distinct list of inputs, as text. See `read_inputs`.
    operators: Events
    annotations: Events  # record_function spans, on the host only.
    python: Events  # Present when recorded with_stack.
    runtime: Events  # Calls to the device's runtime and driver.
    device: Events  # Kernels, copies and memsets.
    allocations: Allocations
    origin_ns: int  # The first event's start, on the recording machine's clock.
    rank: int | None
    world_size: int | None
    device_name: str | None
    backend: str  # such as cuda or xpu
    unread: tuple[str, ...]  # categories of events that are not known

    def read_inputs(self, row: int) -> Inputs | None:
        """What the operator in this row was called with. None if shapes were not recorded."""
        text = self.inputs[self.operators.inputs[row]]
        return None if text is None else parse_inputs(text)

    def match(self, events: Events, pattern: str) -> Mask:
        """Which events have a name that the regular expression is found in."""
        return self.select(events, re.compile(pattern).search)

    def select(self, events: Events, accept: Callable[[str], object]) -> Mask:
        """Which events have a name for which `accept` is true. It is called once for each name."""
        accepted = np.zeros(len(self.names), bool)
        for name in np.flatnonzero(np.bincount(events.name)).tolist():
            accepted[name] = bool(accept(self.names[name]))
        return accepted[events.name]

    def find(self, events: Events, pattern: str) -> Events:
        return events[self.match(events, pattern)]

    @property
    def operator_parents(self) -> Ints:
        """For each operator, the row of the operator that called it, or -1."""
        return self._parents[: len(self.operators)]

    @property
    def runtime_parents(self) -> Ints:
        """For each runtime call, the row of the operator that made it, or -1."""
        return self._parents[len(self.operators) :]

    @cached_property
    def launches(self) -> Ints:
        """For each device event, the row of the runtime call that launched it, or -1."""
        wanted = self.device.correlation
        order = np.argsort(self.runtime.correlation)
        known = self.runtime.correlation[order]
        place = find_latest(known, wanted)
        found = (wanted >= 0) & (pick(known, place) == wanted)
        return np.where(found, pick(order, place), -1)

    @property
    def launchers(self) -> Ints:
        """For each device event, the row of the operator that launched it, or -1."""
        return pick(self.runtime_parents, self.launches)

    @cached_property
    def launched_ns(self) -> Ints:
        """For each device event, when the host queued it, or -1 if that was before the trace.

        Where the trace lacks the call, the event's own start is the latest that it can have been.
        """
        device, calls = self.device, self.runtime.correlation[self.runtime.correlation >= 0]
        # Calls are numbered in the order in which they are made.
        first = calls.min() if len(calls) else 0
        is_earlier = (device.correlation >= 0) & (device.correlation < first)
        unlinked_ns = np.where(is_earlier, -1, device.start_ns)
        return np.where(self.launches >= 0, pick(self.runtime.start_ns, self.launches), unlinked_ns)

    @cached_property
    def _parents(self) -> Ints:
        both = (self.operators, self.runtime)
        return find_parents(
            np.concatenate([events.thread for events in both]),
            np.concatenate([events.start_ns for events in both]),
            np.concatenate([events.end_ns for events in both]),
            parent_rows=len(self.operators),
        )
