"""How many samples and tokens an iteration takes in, and so how many a second."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..inside import protocol
from ..store.facts import convert_fact
from ..store.records import Loader, Site
from .measured import MeasuredProcess
from .schema import Throughput
from .timeline.labels import VALIDATION_DATA, WAIT, Label
from .timeline.timeline import find_calls_of

T = TypeVar("T")


class PaddedBatch(NamedTuple):
    """A training batch of text."""

    width: int  # of every row, with its padding
    lengths: list[int]  # of each row, without


@dataclass(frozen=True)
class Workload:
    loader: Loader | None
    validation_loader: Loader | None
    facts: dict[str, Any]  # of the training loader: its transforms and its root
    input_shape: list[int] | None
    ranks: int
    batch_size: int | None
    batches: float  # per iteration, in each rank
    fullness: float  # the window's mean batch against `batch_size`: an epoch's last may be short
    batch_tokens: float | None = None  # in a mean batch, without padding

    @property
    def nominal_samples(self) -> float | None:
        return self.batch_size * self.batches * self.ranks if self.batch_size else None

    @property
    def samples(self) -> float | None:
        """Per iteration, over all ranks."""
        return self.nominal_samples * self.fullness if self.nominal_samples else None

    @property
    def tokens(self) -> float | None:
        """Per iteration, over all ranks."""
        return self.batch_tokens and self.batch_tokens * self.batches * self.ranks


def measure_throughput(measured: MeasuredProcess, peers: int) -> Throughput | None:
    window = measured.window
    if not window.iterations or not window.seconds:
        return None
    workload = measure_workload(measured, peers, window.start, window.stop)
    pace = window.iterations / window.seconds
    samples, tokens = (
        each * pace if each else None for each in (workload.samples, workload.tokens)
    )
    return Throughput(samples, tokens) if samples or tokens else None


def list_padded_batches(measured: MeasuredProcess) -> list[PaddedBatch]:
    """The run's first training batches, one for each iteration. Empty if they are not text.

    Lengths come from `attention_mask`, or from a run of one id at either end of the rows. A batch
    without padding is listed too. One that was only ever seen on a device is not.
    """
    return _read_rows(measured, "lengths", list[PaddedBatch])


def measure_workload(measured: MeasuredProcess, peers: int, start: int, stop: int) -> Workload:
    facts, fetched = measured.process.facts, measured.timeline.batches
    site, validation_site = _find_loader(measured, WAIT), _find_loader(measured, VALIDATION_DATA)
    loader, shape = site.loader if site else None, facts.get("input_shape")
    earlier, batches = int(fetched[:start].sum()), int(fetched[start:stop].sum())
    counts = _prefer_window(
        _read_rows(measured, "tokens", list[tuple[int, int, int | None]]), start, stop
    )
    tokens = [real for _, real in counts if real is not None]
    size = loader.batch_size if loader else None
    fullness = _measure_fullness(loader, earlier, batches) if loader and batches else 1.0
    if not size and (sizes := [n for n, _ in counts] or _list_sizes(measured, start, stop)):
        size = max(sizes, key=sizes.count)
        fullness = sum(sizes) / len(sizes) / (size or 1)
    return Workload(
        loader=loader,
        validation_loader=validation_site.loader if validation_site else None,
        facts=facts.get(f"loader:{site.code}", {}) if site else {},
        input_shape=shape,
        ranks=max(measured.process.about.world_size or 1, peers),
        batch_size=size,
        batches=(batches or _count_backward_passes(measured, start, stop)) / (stop - start) or 1,
        fullness=fullness,
        batch_tokens=sum(tokens) / len(tokens) if tokens else None,
    )


def list_input_sizes(measured: MeasuredProcess) -> dict[int, int]:
    """By iteration, the number of values in a sample of its input."""
    rows = _read_rows(measured, "shapes", list[tuple[int, list[int], int]])
    axis = measured.process.facts.get("batch_axis") or 0
    return {
        at: math.prod(shape) // max(1, shape[min(axis, len(shape) - 1)]) for at, shape, _ in rows
    }


def _read_rows(measured: MeasuredProcess, name: str, kind: type[list[T]]) -> list[T]:
    """All rows of a fact that is noted in several batches of rows."""
    return [row for rows in measured.all_facts(name, kind) for row in rows]


def _prefer_window(
    rows: list[tuple[int, Any, Any]], start: int, stop: int
) -> list[tuple[Any, Any]]:
    """The window's rows, or all if it has too few. Drops the first column, the iteration."""
    inside = [row[1:] for row in rows if start < row[0] <= stop]
    return inside if 2 * len(inside) >= min(stop - start, len(rows)) else [x[1:] for x in rows]


def _list_sizes(measured: MeasuredProcess, start: int, stop: int) -> list[int]:
    """The batch sizes that the inputs' shapes show. A batch may be laid out time first."""
    axis = convert_fact(measured.process.facts.get("batch_axis", 0), int)
    rows = _prefer_window(
        _read_rows(measured, "shapes", list[tuple[int, list[int], int]]), start, stop
    )
    shapes = [shape for shape, _ in rows] or [measured.fact("input_shape", list[int])]
    return [shape[axis] for shape in shapes if axis in (0, 1) and len(shape or ()) > axis]


def _find_loader(measured: MeasuredProcess, label: Label) -> Site | None:
    sites = measured.timeline.sites_labelled(label, measured.process.sites)
    return next((site for site in sites if site.loader), None)


def _count_backward_passes(measured: MeasuredProcess, start: int, stop: int) -> int:
    """Without a loader, backward passes are the only sign of accumulated batches."""
    timeline = measured.timeline
    codes = list(find_calls_of(measured.process.sites, protocol.BACKWARD))
    marks = timeline.marks.codes[timeline.stretches(start, stop)]
    # Several optimizers, as in a GAN, each have backward passes over the same batch.
    updates = round(np.isin(marks, (protocol.UPDATE, protocol.UPDATE_AGAIN)).sum() / (stop - start))
    passes = int(np.isin(marks, codes).sum())
    return passes if updates <= 1 else passes // (updates * (stop - start)) * (stop - start)


def _measure_fullness(loader: Loader, earlier: int, batches: int) -> float:
    if not (loader.samples and loader.batches and loader.batch_size):
        return 1.0
    missing = loader.batches * loader.batch_size - loader.samples
    if not 0 < missing < loader.batch_size:
        return 1.0
    short = (earlier + batches) // loader.batches - earlier // loader.batches
    return 1 - short * missing / (batches * loader.batch_size)
