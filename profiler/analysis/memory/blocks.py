"""The blocks that torch's allocator handed out in one traced iteration: whose, what, and when."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...inside import protocol
from ...store.facts import LineEvents, convert_fact
from ...traces import Input, Trace
from ...traces.flops import find_outermost
from ...traces.intervals import Ints, pick
from ..compute.breakdown import Breakdown
from ..compute.ledger import BACKWARD_NODE
from ..measured import MeasuredProcess
from ..samples.lines import Frame

WEIGHT, GRADIENT, STATE = "weight", "gradient", "optimizer state"
SAVED, TEMPORARY, UNEXPLAINED = "saved for backward", "temporary", "unexplained"
KINDS = (UNEXPLAINED, WEIGHT, STATE, GRADIENT, SAVED, TEMPORARY)  # as they are stacked

_NEVER = np.iinfo(np.int64).max
_NEARBY_OPERATORS = 40
_ROUNDING_BYTES, _SPLIT_BYTES = 512, 2**20  # A device's block may be this much larger than asked.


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
        """Those at which the sum may be highest."""
        return np.unique(np.clip(self.start_ns, *self.span_ns))

    def sum_living(self, rows: NDArray[np.bool_]) -> Ints:
        """At each of the instants."""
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
        slack = (_SPLIT_BYTES if size > _SPLIT_BYTES else _ROUNDING_BYTES) * self.is_on_device
        first = int(np.searchsorted(operators.start_ns, self.start_ns[row]))
        later = range(first, min(len(operators), first + _NEARBY_OPERATORS))
        for number in (*later, *range(first - 1, max(0, first - _NEARBY_OPERATORS), -1)):
            for each in self.trace.read_inputs(number) or ():
                if each.dtype and max(size - slack, size // 2 + 1) <= each.size_bytes <= size:
                    return each
        return None

    @cached_property
    def grows_with_batch(self) -> NDArray[np.bool_]:
        """Not a gradient, the optimizer's own work, or a copy of a weight in another form."""
        facts = self.measured.process.facts
        shapes = convert_fact(facts.get("weight_shapes"), list[list[int]]) or []
        known = {_essence(each) for each in shapes}
        counts = [math.prod(each) * width for each in shapes for width in (2, 4)]
        grows = (self.kind != GRADIENT) & (self.part != "optimizer")
        sizes = np.array(sorted(counts) or [0])
        below = pick(sizes, np.searchsorted(sizes, self.size_bytes, side="right") - 1)
        is_like = self.size_bytes - below <= _SPLIT_BYTES * self.is_on_device
        for row in np.flatnonzero(grows & is_like).tolist():
            tensor = self.find_tensor(row)
            grows[row] = tensor is not None and _essence(tensor.dims) not in known
        return np.asarray(grows)

    def find_owners(self, compute: Breakdown) -> list[tuple[Frame | None, str | None]]:
        """Each one's line and layer. One of the backward pass goes to those of its forward pass."""
        operators = self.trace.operators
        nodes = find_outermost(
            self.trace.operator_parents, self.trace.match(operators, BACKWARD_NODE)
        )
        nodes = np.unique(nodes[nodes >= 0])
        node = pick(nodes, np.searchsorted(operators.start_ns[nodes], self.start_ns, "right") - 1)
        is_inside = pick(operators.end_ns, node) >= self.start_ns
        sequence = np.where(is_inside, pick(operators.sequence, node), -1)
        times_ns = self.start_ns - self.offset_ns
        lines: list[Frame | None] = [None] * len(times_ns)
        noted = convert_fact(self.measured.process.facts.get("lines"), LineEvents)
        if noted and noted.events:
            place, start_ns, numbers, _ = np.array(noted.events, np.int64).T
            ran_in = pick(place, np.searchsorted(start_ns, times_ns, side="right") - 1)
            made_in = pick(place, np.searchsorted(numbers, sequence, side="right") - 1)
            found = np.where((sequence >= 0) & (made_in >= 0), made_in, ran_in)
            places = dict(enumerate(noted.places))
            lines = [
                places.get(each) for each in np.where(times_ns <= noted.end_ns, found, -1).tolist()
            ]
        return list(zip(lines, compute.name_layers(times_ns, sequence), strict=True))


def read_blocks(measured: MeasuredProcess) -> Blocks | None:
    traced, timeline = measured.traced, measured.timeline
    if traced is None or not len(events := traced.trace.allocations) or not traced.phases:
        return None
    is_on_device = bool(events.is_on_device.any())
    events = events[events.is_on_device == is_on_device]
    made, end_ns, living = list[int](), list[int](), dict[int, int]()
    pairs = zip(events.address.tolist(), events.size_bytes.tolist(), strict=True)
    for row, (address, size) in enumerate(pairs):
        if address in living:
            end_ns[living.pop(address)] = int(events.time_ns[row])
        if size > 0:
            living[address] = len(made)
            made.append(row)
            end_ns.append(_NEVER)
    start, end, size_bytes = (
        events.time_ns[made],
        np.array(end_ns, np.int64),
        events.size_bytes[made],
    )

    # A trace runs from just before one update to just before another. The last such turn is steady.
    marks_ns = timeline.marks.times_ns + traced.offset_ns
    first_ns, last_ns = (round(x * 1e9) for x in (traced.phases[0].start, traced.phases[-1].end))
    is_update = np.isin(timeline.marks.codes, (protocol.UPDATE, protocol.STEP))
    updates_ns = marks_ns[is_update & (marks_ns > first_ns) & (marks_ns <= last_ns)].tolist()
    span_ns = (updates_ns[-2], updates_ns[-1]) if len(updates_ns) > 1 else (first_ns, last_ns)
    is_kept = (start <= span_ns[1]) & (end > span_ns[0])
    start, end, size_bytes = start[is_kept], end[is_kept], size_bytes[is_kept]
    if not len(start):
        return None

    parts = np.array([each.part for each in timeline.labels])[timeline.label_of]
    stretch = np.clip(np.searchsorted(marks_ns, start, side="right") - 1, 0, len(parts) - 1)
    is_backward = np.isin(parts, ("backward", "communication"))
    edges = np.diff(is_backward.astype(int), prepend=0, append=0)
    begins_ns, ends_ns = (np.append(marks_ns[np.flatnonzero(edges == x)], _NEVER) for x in (1, -1))
    kind = np.where(
        is_backward[stretch],
        np.where(end > ends_ns[np.searchsorted(ends_ns, start)], GRADIENT, TEMPORARY),
        np.where(end > begins_ns[np.searchsorted(begins_ns, start)], SAVED, TEMPORARY),
    )
    older = None
    if is_on_device:
        last = int(np.searchsorted(events.time_ns, span_ns[1], side="right")) - 1
        older = int(events.total_bytes[last] - size_bytes[end > events.time_ns[last]].sum())
    columns = start, end, size_bytes, kind, parts[stretch]
    return Blocks(measured, traced.trace, traced.offset_ns, span_ns, is_on_device, *columns, older)


def _essence(shape: tuple[int, ...] | list[int]) -> tuple[int, ...]:
    """The same for a transposed copy."""
    return tuple(sorted(each for each in shape if each != 1))
