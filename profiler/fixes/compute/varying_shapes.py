"""The shape of the input keeps changing, so kernels are compiled or tuned again."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import units
from ...store.facts import TorchSettings
from ..common.case import Case
from ..common.effects import Estimate, keep_share, sum_phase
from ..fix import Change, Fix, is_compute
from ..prediction import is_worthwhile

_LEAST_STALLED = 0.05  # of the run
_LEAST_CALM = 3  # iterations with no stall, to fit their cost
_BUCKETS = (1, 2, 4)  # the numbers of padded sizes that are tried
_ALIGNMENT = 8  # A padded size is a multiple of this, which suits tensor cores.


class _Stalls(NamedTuple):
    shapes: NDArray[np.int64]  # one row for each iteration, without the batch's dimension
    calm_cost: np.poly1d  # of an iteration, by the number of elements in a sample
    times: int
    seconds: float
    is_compiled: bool


def detect(case: Case) -> Iterator[Change]:
    stalls = _find_stalls(case)
    if stalls is None or stalls.seconds < _LEAST_STALLED * case.seconds:
        return
    shapes = stalls.shapes
    # Under torch.compile a second shape costs one compilation, whether it is a bucket or not.
    options = [
        _pad(case, stalls, count) for count in (_BUCKETS[:1] if stalls.is_compiled else _BUCKETS)
    ]
    step, padding, remaining = min(options, key=lambda option: option[1] + option[2])
    # The costs give the first and the traced iterations the others' mean, stalls included.
    compute, is_undisturbed = sum_phase(case.costs, "compute"), case.analysis.costs.is_undisturbed
    spread = case.iterations / max(1, is_undisturbed.sum())
    # Kernels for one fixed shape are faster and reuse their memory, which no iteration here shows.
    # At best, a padded batch then costs what the smallest costs now.
    sizes = shapes.prod(axis=1)
    spared = float(stalls.calm_cost(sizes).mean() - stalls.calm_cost(sizes.min())) * case.iterations
    saved = Estimate(
        likely=(stalls.seconds - remaining) * spread - padding,
        worst=(0.9 * stalls.seconds - remaining) * spread - 2 * padding,
        best=(stalls.seconds - remaining) * spread + spared,
    )
    effect = keep_share({"compute": saved.map(lambda seconds: 1 - seconds / compute)})
    if not is_worthwhile(case, effect):
        return

    axes = np.flatnonzero(np.ptp(shapes, axis=0))
    spans = " and ".join(
        f"{shapes[:, a].min()} to {shapes[:, a].max()} in dimension {a + 1}" for a in axes
    )
    again = "compiled again" if stalls.is_compiled else "tuned for a new shape"
    each = padding / case.iterations
    trade_off = "Padding is computed too, and must be masked out of the loss."
    gained = stalls.seconds - remaining
    if each > 0:
        trade_off += (
            f" It adds about {units.duration(each)} to an iteration, so past {gained / each:.0f} "
            "iterations it costs more than these stalls did."
        )
    widths = ", ".join(
        f"0, -x.shape[{axis + 1}] % {step[axis]}" if axis in axes else "0, 0"
        for axis in range(shapes.shape[1] - 1, int(axes[0]) - 1, -1)
    )
    # The stalls end once every shape has been met, so their share depends on the run's length.
    is_whole = case.measured.has_finished
    yield Change(
        title="Input shapes vary, and new ones stall the loop",
        place=case.loaders[0].place if case.loaders else None,
        evidence=f"Inputs run from {spans}. The model was {again} "
        f"{units.count(stalls.times, 'time')}, which took {units.duration(stalls.seconds)}.",
        action=f"Pad each batch to a multiple of {' by '.join(str(step[a]) for a in axes)}.",
        snippet=f"x = torch.nn.functional.pad(x, ({widths}))  # in collate_fn",
        trade_off=trade_off,
        params={"multiple": [int(step[axis]) for axis in axes], "dimensions": (axes + 1).tolist()},
        explains=is_compute,
        effect=effect if is_whole else None,
        seconds_per_start=None if is_whole else float(gained),
    )


def _find_stalls(case: Case) -> _Stalls | None:
    rows = [row for row in case.input_shapes if 0 < row[0] <= case.iterations]
    if len({len(shape) for _, shape, _ in rows}) != 1 or len(rows[0][1]) < 2:
        return None
    numbers = np.array([number for number, _, _ in rows])
    shapes = np.array([shape[1:] for _, shape, _ in rows], np.int64)
    graphs = np.array([count for _, _, count in rows])
    is_new = np.zeros(len(rows), bool)
    is_new[np.unique(shapes, axis=0, return_index=True)[1]] = True
    settings, is_compiled = case.fact("settings", TorchSettings), bool(graphs.any())
    if not is_compiled and not (settings and settings.cudnn_benchmark and case.is_on_device):
        return None
    is_stalled = is_new & (np.diff(graphs, prepend=0) > 0) if is_compiled else is_new
    is_stalled[0] = False
    is_undisturbed = ~is_stalled & (np.diff(graphs, prepend=-1) == 0)
    is_undisturbed &= ~np.isin(numbers, list(case.measured.disturbed))
    if not is_stalled.any() or is_undisturbed.sum() < _LEAST_CALM:
        return None

    seconds, sizes = case.phase_seconds("compute")[numbers - 1], shapes.prod(axis=1)
    cost = _fit_cost(sizes[is_undisturbed], seconds[is_undisturbed])
    excess = float(np.maximum(0, seconds - cost(sizes))[is_stalled].sum())
    return _Stalls(shapes, cost, int(is_stalled.sum()), excess, is_compiled)


def _fit_cost(sizes: NDArray[np.int64], seconds: NDArray[np.float64]) -> np.poly1d:
    """A line through the medians of the smaller and the larger half, which outliers do not move."""
    small, large = np.array_split(np.argsort(sizes), 2)
    (x0, y0), (x1, y1) = ((np.median(sizes[h]), np.median(seconds[h])) for h in (small, large))
    if x1 == x0:
        return np.poly1d([np.median(seconds) / max(1.0, x0), 0.0])
    slope = max(0.0, (y1 - y0) / (x1 - x0))
    return np.poly1d([slope, (y0 + y1 - slope * (x0 + x1)) / 2])


def _pad(case: Case, stalls: _Stalls, buckets: int) -> tuple[list[int], float, float]:
    """The multiple for each dimension, what padding to it costs, and the stalls that remain."""
    shapes = stalls.shapes
    step = [
        math.ceil(most / buckets / _ALIGNMENT) * _ALIGNMENT if most > least else 1
        for least, most in zip(shapes.min(axis=0), shapes.max(axis=0), strict=True)
    ]
    padded = np.ceil(shapes / step) * step
    extra = stalls.calm_cost(padded.prod(axis=1)) - stalls.calm_cost(shapes.prod(axis=1))
    remaining = len(np.unique(padded, axis=0)) - 1
    return step, float(extra.mean()) * case.iterations, remaining * stalls.seconds / stalls.times


FIX = Fix("varying-shapes", "padding to fixed shapes", "compute", detect)
