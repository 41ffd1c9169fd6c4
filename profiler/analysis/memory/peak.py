"""What is alive at an iteration's peak, how that changes over it, and what batch would fit."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...store.facts import DeviceCache, convert_fact
from ...traces.intervals import Ints
from ..compute.breakdown import Breakdown
from ..schema import CardFit, Fit, Footprint, MemorySplit, PeakLine, Ratio
from ..workload import list_input_sizes, measure_workload
from .blocks import GRADIENT, KINDS, STATE, UNEXPLAINED, WEIGHT, Blocks

_MOST_LINES = 30
_COLUMNS = 120
_NAMED_LINES = 3
_NOTABLE_EXCESS = 1.05  # of the whole run's peak, over an ordinary iteration's
_TYPICAL_GROWTH = 4  # The straight line that is given touches the true curve at this many batches.
# Of the room that is left for samples. An allocator's blocks never pack perfectly.
_PACKING, _WORST_PACKING = 0.87, 0.7
_CARD_GIBIBYTES = (8, 12, 16, 24, 40, 48, 80, 141)
_CONTEXT_BYTES = 2**29  # what CUDA takes outside torch's allocator, where that was not measured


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
    def standing(self) -> dict[str, int]:
        """What was there before the trace, by kind."""
        blocks, split = self.blocks, self.split
        sizes = {WEIGHT: split.parameters_bytes or 0, STATE: split.optimizer_bytes or 0}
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
        lines = [PeakLine(None, kind, size) for kind, size in self.standing.items() if size]
        for (where, kind), rows in groups.items():
            largest = max(rows, key=blocks.size_bytes.__getitem__)
            tensor, size = blocks.find_tensor(largest), int(blocks.size_bytes[rows].sum())
            shape, dtype = ([*tensor.dims], tensor.dtype) if tensor else (None, None)
            lines.append(
                PeakLine(where, kind, size, self._owners[largest][1], shape, dtype, len(rows))
            )
        named = sorted((x for x in lines if x.kind != UNEXPLAINED), key=lambda x: -x.bytes)
        rest = sum(x.bytes for x in lines) - sum(x.bytes for x in named[:_MOST_LINES])
        return named[:_MOST_LINES] + [PeakLine(None, UNEXPLAINED, rest)] * bool(rest)

    def list_columns(self) -> list[Column]:
        blocks, columns = self.blocks, []
        edges_ns = np.linspace(*blocks.span_ns, _COLUMNS + 1)
        cuts, highest = np.searchsorted(blocks.instants_ns, edges_ns[:-1]), self._totals.argmax()
        for edge_ns, first, last in zip(
            edges_ns, cuts, [*cuts[1:], len(self._totals)], strict=False
        ):
            fullest = first + int(self._totals[first:last].argmax()) if last > first else None
            rows = blocks.list_living(
                int(edge_ns if fullest is None else blocks.instants_ns[fullest])
            )
            sizes, lines = Counter(self.standing), Counter[str]()
            for row, size in zip(rows.tolist(), blocks.size_bytes[rows].tolist(), strict=True):
                sizes[str(blocks.kind[row])] += size
                lines[self._owners[row][0] or ""] += size
            del lines[""]
            stacked = {kind: sizes[kind] for kind in KINDS}
            columns.append(
                Column(stacked, lines.most_common(_NAMED_LINES), bool(fullest == highest))
            )
        return columns

    def find_fit(self, footprint: Footprint) -> Fit | None:
        """`footprint` is the whole run's, so it has seen validation and any later stage."""
        blocks, measured = self.blocks, self.blocks.measured
        batch = measure_workload(measured, 1, *measured.bounds).batch_size
        if not batch or not footprint.limit_bytes:
            return None
        standing, growing = sum(self.standing.values()), blocks.sum_living(blocks.grows_with_batch)
        fixed = standing + self._totals - growing
        sizes = list_input_sizes(measured)
        traced = [
            size for at, size in sizes.items() if at in measured.disturbed[: measured.traced_count]
        ]
        longest = max(sizes.values()) / max(1, traced[-2:][0]) if traced else 1.0
        growing = np.rint(growing * longest).astype(np.int64)
        is_later = footprint.peak_bytes > _NOTABLE_EXCESS * (fixed + growing).max()
        if is_later and footprint.peak_phase in ("compute", "validation"):
            fixed = np.append(fixed, standing)
            growing = np.append(growing, footprint.peak_bytes - standing)
        at = int((fixed + _TYPICAL_GROWTH * growing).argmax())
        cache = convert_fact(measured.process.facts.get("device_cache"), DeviceCache)

        # Once a device has freed a block that dwarfs the rest, smaller ones settle inside it. The
        # next iteration then needs a second.
        biggest = longest * blocks.size_bytes[blocks.grows_with_batch].max(initial=0)
        second = biggest * (2 * biggest > growing.max())

        def count_samples(room: float, extra: float = second) -> float:
            return float(max(0, ((room - fixed) / np.maximum(1, growing + extra)).min()) * batch)

        room = footprint.limit_bytes - (cache.outside_bytes if cache else 0)
        most = count_samples(room, second * blocks.is_on_device)
        unseen = 0 if blocks.is_on_device else self.standing[UNEXPLAINED]
        cards = [
            CardFit(
                size * 2**30,
                int(_PACKING * count_samples(size * 2**30 + unseen - _CONTEXT_BYTES)),
            )
            for size in _CARD_GIBIBYTES
        ]
        # Attention grows with the square of a length.
        counts = _PACKING * most, _WORST_PACKING * most / longest, count_samples(room, 0)
        largest = Ratio(*map(int, counts))
        return Fit(int(fixed[at]), round(growing[at] / batch), largest, batch, cards)
