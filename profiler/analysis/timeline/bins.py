"""The columns of a run's charts: its iterations, in bins if there are many, and its ranks."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..schema import Rank
from .labels import COMMUNICATION

MOST_BINS = 300
_LEAST_MARGIN_ITERATIONS = 20  # shown on each side of the window
# A chart's height is at most these times its median bin, and its tallest after the warm-up.
_MOST_OVER_MEDIAN, _MOST_OVER_TALLEST = 12, 1.25


@dataclass(frozen=True)
class Bins:
    """Bin `i` holds the iterations after `edges[i]`, through `edges[i + 1]`."""

    edges: list[int]
    phases: list[str]  # those that took any time
    seconds: NDArray[np.float64]  # the mean of an iteration, by bin and phase
    ceiling_seconds: float  # the chart's height, which may cut off a rare, very long iteration

    @property
    def size(self) -> int:
        """Iterations a bin. The last may have fewer."""
        return self.edges[1] - self.edges[0]


def bin_run(phase_seconds: pd.DataFrame, start: int, stop: int) -> list[Bins]:
    """The whole run's bins. If the window is tiny in those, bins around the window come first."""
    count = len(phase_seconds)
    if count < 2:
        return []
    whole = _bin(phase_seconds, 0, count)
    margin = max(stop - start, _LEAST_MARGIN_ITERATIONS)
    first, last = max(0, start - margin), min(count, stop + margin)
    if whole.size == 1 or 2 * (last - first) > count:
        return [whole]
    return [_bin(phase_seconds, first, last), whole]


def split_ranks(ranks: list[Rank]) -> pd.DataFrame:
    """Each rank's mean iteration by phase, with the host's waits for other ranks set apart."""
    rows = []
    for rank in ranks:
        phases = rank.window.phases
        waits = {name: phase.parts.get(COMMUNICATION.part, 0.0) for name, phase in phases.items()}
        row = {name: (phase.seconds or 0) - waits[name] for name, phase in phases.items()}
        rows.append(row | {COMMUNICATION.part: sum(waits.values())})
    table = pd.DataFrame(rows).div([rank.window.iterations for rank in ranks], axis=0)
    return table.loc[:, table.any()]


def _bin(phase_seconds: pd.DataFrame, start: int, stop: int) -> Bins:
    table = phase_seconds.to_numpy(np.float64)[start:stop]
    starts = np.arange(0, len(table), math.ceil(len(table) / MOST_BINS))
    edges = np.append(starts, len(table))
    means = np.add.reduceat(table, starts) / np.diff(edges)[:, None]
    timed = np.flatnonzero(means.any(axis=0))
    totals = means.sum(axis=1)
    # The first bin holds the warm-up, which would set the scale of almost every run.
    later = totals[1:] if start == 0 and len(totals) > 2 else totals
    usual = float(np.median(totals)) or float(totals.max())
    ceiling = min(totals.max(), _MOST_OVER_TALLEST * later.max(), _MOST_OVER_MEDIAN * usual)
    names = [str(phase_seconds.columns[column]) for column in timed.tolist()]
    return Bins((edges + start).tolist(), names, means[:, timed], float(ceiling))
