"""The blocks that torch's allocator handed out in one traced iteration: size, kind and lifetime."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...store.facts import LineEvents
from ...traces import Input, Trace
from ...traces.events import BACKWARD_NODE, Allocations
from ...traces.intervals import Ints, find_latest, find_outermost, pick
from ..compute.breakdown import Breakdown
from ..compute.lines import find_lines
from ..measured import MeasuredProcess
from ..samples.lines import Frame
from ..timeline.labels import COMMUNICATION
from ..timeline.timeline import Timeline

WEIGHT, GRADIENT, STATE = "weight", "gradient", "optimizer state"
SAVED, TEMPORARY, UNEXPLAINED = "saved for backward", "temporary", "unexplained"
KINDS = (UNEXPLAINED, WEIGHT, STATE, GRADIENT, SAVED, TEMPORARY)  # as they are stacked

_NEVER = np.iinfo(np.int64).max
_NEARBY_OPERATORS = 40  # on each side of an allocation, searched for its tensor's shape
# CUDA's allocator rounds a small block up to the first size. It splits a large block only if more
# than the second would be left over. So a block may be this much larger than its tensor.
_ROUNDING_BYTES, _SPLIT_BYTES = 512, 2**20
_WEIGHT_ELEMENT_BYTES = (2, 4)


@dataclass(frozen=True)
class Blocks:
    """One entry for each block that lives at some time in the iteration. Times are the trace's."""

    measured: MeasuredProcess
    trace: Trace
    offset_ns: int
    span_ns: tuple[int, int]
    is_on_device: bool
    start_ns: Ints
    end_ns: Ints
    size_bytes: Ints
    kind: NDArray[np.str_]
    part: NDArray[np.str_]  # of the phase that it was made in
    older_bytes: int | None  # On a device: what was handed out before the trace, and still is.

    @cached_property
    def instants_ns(self) -> Ints:
        """The instants at which memory may peak: those of the allocations."""
        return np.unique(np.clip(self.start_ns, *self.span_ns))

    def sum_living(self, rows: NDArray[np.bool_]) -> Ints:
        """The bytes of these blocks that are alive at each of `instants_ns`."""
        sums = []
        for times_ns in (self.start_ns[rows], self.end_ns[rows]):
            order = np.argsort(times_ns)
            passed = np.searchsorted(times_ns[order], self.instants_ns, side="right")
            sums.append(np.append(0, self.size_bytes[rows][order].cumsum())[passed])
        return np.asarray(sums[0] - sums[1])

    def list_living(self, instant_ns: int) -> Ints:
        return np.flatnonzero((self.start_ns <= instant_ns) & (self.end_ns > instant_ns))

    def find_tensor(self, row: int) -> Input | None:
        """A memory event has no shape, but the operators that follow take the tensor as input."""
        operators, size = self.trace.operators, int(self.size_bytes[row])
        slack = 0
        if self.is_on_device:
            slack = _SPLIT_BYTES if size > _SPLIT_BYTES else _ROUNDING_BYTES
        first = int(np.searchsorted(operators.start_ns, self.start_ns[row]))
        later = range(first, min(len(operators), first + _NEARBY_OPERATORS))
        for number in (*later, *range(first - 1, max(0, first - _NEARBY_OPERATORS), -1)):
            for each in self.trace.read_inputs(number) or ():
                if each.dtype and max(size - slack, size // 2 + 1) <= each.size_bytes <= size:
                    return each
        return None

    @cached_property
    def grows_with_batch(self) -> NDArray[np.bool_]:
        """True for all but gradients, the optimizer's own blocks, and copies of weights."""
        shapes = self.measured.fact("weight_shapes", list[list[int]]) or []
        known = {_sort_dims(each) for each in shapes}
        sizes = sorted(math.prod(x) * width for x in shapes for width in _WEIGHT_ELEMENT_BYTES)
        weight_bytes = np.array(sizes or [0])
        excess = self.size_bytes - pick(weight_bytes, find_latest(weight_bytes, self.size_bytes))
        has_weights_size = excess <= (_SPLIT_BYTES if self.is_on_device else 0)
        grows = (self.kind != GRADIENT) & (self.part != "optimizer")
        for row in np.flatnonzero(grows & has_weights_size).tolist():
            tensor = self.find_tensor(row)
            grows[row] = tensor is not None and _sort_dims(tensor.dims) not in known
        return np.asarray(grows)

    def find_owners(self, compute: Breakdown) -> list[tuple[Frame | None, str | None]]:
        """Each block's line and layer. A block of the backward pass gets its forward pass's."""
        operators = self.trace.operators
        is_node = self.trace.match(operators, BACKWARD_NODE)
        nodes = find_outermost(self.trace.operator_parents, is_node)
        nodes = np.unique(nodes[nodes >= 0])
        node = pick(nodes, find_latest(operators.start_ns[nodes], self.start_ns))
        is_inside = pick(operators.end_ns, node) >= self.start_ns
        sequence = np.where(is_inside, pick(operators.sequence, node), -1)
        times_ns = self.start_ns - self.offset_ns
        lines: list[Frame | None] = [None] * len(times_ns)
        noted = self.measured.fact("lines", LineEvents)
        if noted and noted.events:
            _, owner = find_lines(noted, times_ns, sequence)
            owner[times_ns > noted.end_ns] = -1
            lines = [noted.places[each] if each >= 0 else None for each in owner.tolist()]
        return list(zip(lines, compute.name_layers(times_ns, sequence), strict=True))


def read_blocks(measured: MeasuredProcess) -> Blocks | None:
    traced, timeline = measured.traced, measured.timeline
    if traced is None or not len(events := traced.trace.allocations) or not traced.phases:
        return None
    is_on_device = bool(events.is_on_device.any())
    events = events[events.is_on_device == is_on_device]
    start, end, size_bytes = _pair_events(events)

    # A trace runs from just before one update to just before another. Use the last such interval,
    # in which the allocator has settled.
    first_ns, last_ns = (round(x * 1e9) for x in (traced.phases[0].start, traced.phases[-1].end))
    all_updates_ns = timeline.marks.times_ns[timeline.find_updates()] + traced.offset_ns
    updates_ns = all_updates_ns[(all_updates_ns > first_ns) & (all_updates_ns <= last_ns)].tolist()
    span_ns = (updates_ns[-2], updates_ns[-1]) if len(updates_ns) > 1 else (first_ns, last_ns)
    is_kept = (start <= span_ns[1]) & (end > span_ns[0])
    start, end, size_bytes = start[is_kept], end[is_kept], size_bytes[is_kept]
    if not len(start):
        return None

    stretch = timeline.stretches_at(start - traced.offset_ns)
    part = np.array([label.part for label in timeline.labels])[timeline.label_of[stretch]]
    kind = _classify(timeline, traced.offset_ns, start, end)
    older = None
    if is_on_device:
        last = int(find_latest(events.time_ns, span_ns[1]))
        older = int(events.total_bytes[last] - size_bytes[end > events.time_ns[last]].sum())
    columns = start, end, size_bytes, kind, part
    return Blocks(measured, traced.trace, traced.offset_ns, span_ns, is_on_device, *columns, older)


def _pair_events(events: Allocations) -> tuple[Ints, Ints, Ints]:
    """When each block was allocated, when it was freed, and its size."""
    made, end_ns, living = list[int](), list[int](), dict[int, int]()
    pairs = zip(events.address.tolist(), events.size_bytes.tolist(), strict=True)
    for row, (address, size) in enumerate(pairs):
        if address in living:
            end_ns[living.pop(address)] = int(events.time_ns[row])
        if size > 0:
            living[address] = len(made)
            made.append(row)
            end_ns.append(_NEVER)
    return events.time_ns[made], np.array(end_ns, np.int64), events.size_bytes[made]


def _classify(timeline: Timeline, offset_ns: int, start_ns: Ints, end_ns: Ints) -> NDArray[np.str_]:
    """Each block's kind, by its lifetime.

    A gradient is made in a backward pass and outlives it. A saved tensor is made before a backward
    pass and lives into it. Any other is a temporary.
    """
    marks_ns = timeline.marks.times_ns + offset_ns
    is_backward = timeline.in_part("backward", COMMUNICATION.part)
    edges = np.diff(is_backward.astype(int), prepend=0, append=0)
    begins_ns, ends_ns = (np.append(marks_ns[np.flatnonzero(edges == x)], _NEVER) for x in (1, -1))
    return np.where(
        is_backward[timeline.stretches_at(start_ns - offset_ns)],
        np.where(end_ns > ends_ns[np.searchsorted(ends_ns, start_ns)], GRADIENT, TEMPORARY),
        np.where(end_ns > begins_ns[np.searchsorted(begins_ns, start_ns)], SAVED, TEMPORARY),
    )


def _sort_dims(shape: tuple[int, ...] | list[int]) -> tuple[int, ...]:
    """A form of a shape that a transposed or squeezed copy shares."""
    return tuple(sorted(each for each in shape if each != 1))
