"""What is alive at an iteration's peak, how that changes over it, and what batch would fit."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ...store.facts import DeviceCache
from ...traces.intervals import Ints
from ..compute.breakdown import Breakdown
from ..measured import MeasuredProcess
from ..schema import CardFit, Fit, Footprint, MemorySplit, PeakLine, Ratio
from ..workload import list_input_sizes, measure_workload
from .blocks import GRADIENT, KINDS, STATE, UNEXPLAINED, WEIGHT, Blocks

MOST_PEAK_LINES = 30

_COLUMNS = 120  # of the chart of one iteration
_LINES_PER_COLUMN = 3
# If the run's peak is this many times the traced iteration's, a later stage or validation set it.
_LATER_PEAK_RATIO = 1.05
# The peak is not linear in the batch. The reported line touches it at this many times the batch.
_TANGENT_BATCHES = 4
# The share of the free memory that samples can use. An allocator's blocks never pack perfectly.
_PACKING, _WORST_PACKING = 0.87, 0.7
_CARD_GIBIBYTES = (8, 12, 16, 24, 40, 48, 80, 141)
_CONTEXT_BYTES = 2**29  # what CUDA takes outside torch's allocator, on a card that was not measured


@dataclass(frozen=True)
class Column:
    """A slice of the iteration, as it was at its fullest."""

    sizes: dict[str, int]  # by kind
    lines: list[tuple[str, int]]  # that held most
    is_peak: bool

    @property
    def total_bytes(self) -> int:
        return sum(self.sizes.values())


@dataclass(frozen=True)
class Peak:
    blocks: Blocks
    compute: Breakdown
    split: MemorySplit
    ordinary_bytes: int | None  # the process's peak before the trace

    @cached_property
    def _totals(self) -> Ints:
        return self.blocks.sum_living(self.blocks.size_bytes > 0)

    @cached_property
    def _older_bytes(self) -> dict[str, int]:
        """The memory that was allocated before the trace and is still held, by kind."""
        blocks, split = self.blocks, self.split
        sizes = {WEIGHT: split.parameters_bytes or 0, STATE: split.optimizer_bytes or 0}
        # Gradients that are zeroed in place were allocated before the trace.
        renewed = int(blocks.sum_living(blocks.kind == GRADIENT).max())
        if 2 * renewed < (split.gradients_bytes or 0):
            sizes[GRADIENT] = split.gradients_bytes or 0
        older = blocks.older_bytes
        if older is None:
            older = (self.ordinary_bytes or 0) - int(self._totals.max())
        return {UNEXPLAINED: max(0, older - sum(sizes.values())), **sizes}

    @cached_property
    def _owners(self) -> list[tuple[str | None, str | None]]:
        where = self.blocks.measured.code.where
        return [
            (line and where(line), layer) for line, layer in self.blocks.find_owners(self.compute)
        ]

    def list_lines(self) -> list[PeakLine]:
        """By falling size, with the remainder last. They add up to the peak."""
        blocks, groups = self.blocks, defaultdict[tuple[str | None, str], list[int]](list)
        for row in blocks.list_living(blocks.instants_ns[self._totals.argmax()]).tolist():
            groups[self._owners[row][0], str(blocks.kind[row])].append(row)
        lines = [PeakLine(None, kind, size) for kind, size in self._older_bytes.items() if size]
        for (where, kind), rows in groups.items():
            largest = max(rows, key=blocks.size_bytes.__getitem__)
            tensor, size = blocks.find_tensor(largest), int(blocks.size_bytes[rows].sum())
            shape, dtype = ([*tensor.dims], tensor.dtype) if tensor else (None, None)
            lines.append(
                PeakLine(where, kind, size, self._owners[largest][1], shape, dtype, len(rows))
            )
        named = sorted((x for x in lines if x.kind != UNEXPLAINED), key=lambda x: -x.bytes)
        rest = sum(x.bytes for x in lines) - sum(x.bytes for x in named[:MOST_PEAK_LINES])
        return named[:MOST_PEAK_LINES] + ([PeakLine(None, UNEXPLAINED, rest)] if rest else [])

    def list_columns(self) -> list[Column]:
        blocks, columns = self.blocks, []
        edges_ns = np.linspace(*blocks.span_ns, _COLUMNS + 1)
        cuts, highest = np.searchsorted(blocks.instants_ns, edges_ns[:-1]), self._totals.argmax()
        for column, (first, last) in enumerate(pairwise([*cuts, len(self._totals)])):
            fullest = first + int(self._totals[first:last].argmax()) if last > first else None
            instant_ns = edges_ns[column] if fullest is None else blocks.instants_ns[fullest]
            rows = blocks.list_living(int(instant_ns))
            sizes, lines = Counter(self._older_bytes), Counter[str]()
            for row, size in zip(rows.tolist(), blocks.size_bytes[rows].tolist(), strict=True):
                sizes[str(blocks.kind[row])] += size
                lines[self._owners[row][0] or ""] += size
            del lines[""]
            stacked = {kind: sizes[kind] for kind in KINDS}
            columns.append(
                Column(stacked, lines.most_common(_LINES_PER_COLUMN), bool(fullest == highest))
            )
        return columns

    def find_fit(self, footprint: Footprint) -> Fit | None:
        """`footprint` is the whole run's, so it has seen validation and any later stage."""
        blocks, measured = self.blocks, self.blocks.measured
        batch = measure_workload(measured, 1, *measured.bounds).batch_size
        if not batch or not footprint.limit_bytes:
            return None
        # For each instant that may be the peak: the bytes that grow with the batch, and the rest.
        older, growing = sum(self._older_bytes.values()), blocks.sum_living(blocks.grows_with_batch)
        fixed = older + self._totals - growing
        input_ratio = _compare_largest_input(measured)
        growing = np.rint(growing * input_ratio).astype(np.int64)
        is_later = footprint.peak_bytes > _LATER_PEAK_RATIO * (fixed + growing).max()
        if is_later and footprint.peak_phase in ("compute", "validation"):
            fixed = np.append(fixed, older)
            growing = np.append(growing, footprint.peak_bytes - older)

        # Once a device has freed a block that is larger than all the rest together, smaller ones
        # settle inside it. The next iteration then needs a second such block.
        biggest = input_ratio * blocks.size_bytes[blocks.grows_with_batch].max(initial=0)
        second_block = biggest if 2 * biggest > growing.max() else 0.0

        def count_samples(room: float, extra: float) -> float:
            return float(max(0, ((room - fixed) / np.maximum(1, growing + extra)).min()) * batch)

        cache = measured.fact("device_cache", DeviceCache)
        room = footprint.limit_bytes - (cache.outside_bytes if cache else 0)
        most = count_samples(room, second_block if blocks.is_on_device else 0)
        low = _WORST_PACKING * most / input_ratio  # Attention grows with the square of a length.
        largest = Ratio(int(_PACKING * most), int(low), int(count_samples(room, 0)))

        # On a CPU, the unexplained memory is Python and its libraries, which a card would not hold.
        on_host = 0 if blocks.is_on_device else self._older_bytes[UNEXPLAINED]
        cards = []
        for card_bytes in (size * 2**30 for size in _CARD_GIBIBYTES):
            samples = count_samples(card_bytes + on_host - _CONTEXT_BYTES, second_block)
            cards.append(CardFit(card_bytes, int(_PACKING * samples)))
        at = int((fixed + _TANGENT_BATCHES * growing).argmax())
        return Fit(int(fixed[at]), round(growing[at] / batch), largest, batch, cards)


def _compare_largest_input(measured: MeasuredProcess) -> float:
    """How many times as large the run's largest sample was as that of the traced iteration."""
    sizes, iterations = list_input_sizes(measured), measured.disturbed[: measured.traced_count]
    traced = [size for number, size in sizes.items() if number in iterations]
    return max(sizes.values()) / max(1, traced[-2:][0]) if traced else 1.0
