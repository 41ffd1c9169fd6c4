"""Work that comes now and then, such as validation: what it costs each time, and how often.

A window of 40 iterations may hold one validation or two of a loop that validates every 30. Cost
over period gives the same figure for both, and for runs of any length.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

# At most this many iterations count as warm-up. A first plot or validation among them is slow,
# because it fills caches, so it does not set the price of the later ones.
MOST_WARM_UP_ITERATIONS = 10
_SCHEDULE_TOLERANCE = 0.1  # Gaps that differ by less than this share of the period are a schedule.


@dataclass(frozen=True)
class Recurrence:
    seconds: float | None  # of one occurrence; None if there was none that can be trusted
    period: float  # in iterations; without `seconds`, the longest stretch that was free of it
    iterations: list[int] = field(default_factory=list)  # those in which it happened
    times: float = 0.0  # over the run; one that was cut short gets its share of the next
    is_regular: bool = False  # it kept to its period throughout, or a preview knows the period
    is_final: bool = False  # it happened just once, as the script ended
    may_come: bool = False  # without `seconds`: the run cannot show that it never comes

    @property
    def every(self) -> int:
        return round(self.period)

    @property
    def only_at(self) -> int | None:
        """The iteration, if it happened just once, with no known period."""
        return self.iterations[0] if len(self.iterations) == 1 and not self.is_regular else None

    @property
    def seconds_per_iteration(self) -> float:
        return self.seconds / self.period if self.seconds else 0.0


def find_recurrence(
    seconds: NDArray[np.float64], is_trusted: NDArray[np.bool_], has_finished: bool
) -> Recurrence:
    """Both arrays have an entry for each iteration. Untrusted ones count for the period only."""
    count = len(seconds)
    at = np.flatnonzero(seconds) + 1
    iterations, gaps = at.tolist(), np.diff(at, prepend=0)
    if has_finished and len(at) > 1 and at[-1] == count and gaps[-1] < gaps[-2]:
        at = at[:-1]  # A final validation or checkpoint is not part of the schedule.
    trusted = at[is_trusted[at - 1]]
    if not len(trusted):
        free = float(np.diff(at, prepend=0, append=count + 1).max() - 1)
        may_come = not has_finished or bool(len(at))
        return Recurrence(None, free, iterations, len(iterations), may_come=may_come)
    period, is_regular = _find_period(at, count)
    return Recurrence(
        seconds=float(seconds[trusted - 1].mean()),
        period=period,
        iterations=iterations,
        times=len(iterations) if has_finished else count / period,
        is_regular=is_regular,
        is_final=has_finished and iterations == [count],
    )


def _find_period(at: NDArray[np.intp], count: int) -> tuple[float, bool]:
    """The period in iterations, and whether the work keeps to it."""
    if len(at) == 1:  # Take the shortest period that would not have led to a second occurrence.
        return float(max(at[0], count - at[0] + 1)), False
    gaps = np.diff(at)
    period = float(gaps.mean())
    slack = max(1.0, _SCHEDULE_TOLERANCE * period)
    is_even = gaps.max() - gaps.min() <= slack
    spans_the_run = max(at[0], count - at[-1]) <= period + slack
    return (period, True) if is_even and spans_the_run else (count / len(at), False)
