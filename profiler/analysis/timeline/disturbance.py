"""How the run's own iterations differed with each instrument on."""

from typing import NamedTuple

import pandas as pd

_LEAST_ITERATIONS = 10  # for a median to be a baseline


class Period(NamedTuple):
    """The median compute of some iterations. It is the one phase that every iteration has."""

    iterations: int
    compute_seconds: float
    slowdown: float | None  # against the iterations that only the clock watched


class Disturbance(NamedTuple):
    clocked: Period | None
    sampled: Period | None
    traced: Period | None


def measure_disturbance(
    phase_seconds: pd.DataFrame, start: int, stop: int, traced: range, has_baseline: bool = True
) -> Disturbance:
    """Warm-up is no baseline, so that comes from the iterations after the window and the trace."""
    compute = phase_seconds["compute"]
    later = compute.iloc[max(stop, traced.stop - 1) :]
    baseline = float(later.median()) if has_baseline and len(later) >= _LEAST_ITERATIONS else None

    def describe(seconds: "pd.Series[float]") -> Period | None:
        if seconds.empty:
            return None
        median = float(seconds.median())
        return Period(len(seconds), median, median / baseline if baseline else None)

    return Disturbance(
        clocked=describe(later) if baseline else None,
        sampled=describe(compute.iloc[start:stop]),
        traced=describe(compute.iloc[traced.start - 1 : traced.stop - 1]) if traced else None,
    )
