"""Work that comes now and then, such as validation: what it costs each time, and how often.

A window of 40 iterations may hold one validation or two of a loop that validates every 30. Cost
over period gives the same figure for both, and for runs of any length.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_EVEN_WITHIN = 0.1  # of the period: gaps this alike are a schedule


@dataclass(frozen=True)
class Recurrence:
    seconds: float | None  # of one occurrence; None if there was none that can be trusted
    period: float  # in iterations; without `seconds`, the longest stretch that was free of it
    only_at: int | None = None  # the iteration, if it happened just once
    is_final: bool = False  # it happened just once, as the script ended
    may_come: bool = False  # without `seconds`: the run cannot show that it never comes

    @property
    def seconds_per_iteration(self) -> float:
        return self.seconds / self.period if self.seconds else 0.0


def find_recurrence(
    seconds: NDArray[np.float64], is_trusted: NDArray[np.bool_], has_finished: bool
) -> Recurrence:
    """Both arrays have an entry for each iteration. Untrusted ones count for the period only."""
    count = len(seconds)
    at = np.flatnonzero(seconds) + 1
    gaps = np.diff(at, prepend=0)
    if has_finished and len(at) > 1 and at[-1] == count and gaps[-1] < gaps[-2]:
        at = at[:-1]  # A parting validation or checkpoint is no part of the schedule.
    trusted = at[is_trusted[at - 1]]
    if not len(trusted):
        free = np.diff(at, prepend=0, append=count + 1).max() - 1
        return Recurrence(None, float(free), may_come=not has_finished or bool(len(at)))
    cost = float(seconds[trusted - 1].mean())
    if len(at) == 1:
        only = int(at[0])
        return Recurrence(cost, max(only, count - only + 1), only, has_finished and only == count)
    return Recurrence(cost, _find_period(at, count))


def _find_period(at: NDArray[np.intp], count: int) -> float:
    gaps = np.diff(at)
    period = float(gaps.mean())
    slack = max(1.0, _EVEN_WITHIN * period)
    is_even = gaps.max() - gaps.min() <= slack
    spans_the_run = max(at[0], count - at[-1]) <= period + slack
    return period if is_even and spans_the_run else count / len(at)
