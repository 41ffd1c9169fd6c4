"""What each part of the loop costs over the whole run, once the profiler's marks are off it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..analysis.labels import Label
from ..analysis.subject import Subject

# However steady one run is, identical runs differ by this much, and their phases not in step.
_LEAST_NOISE = 0.25
_MOST_NOISE = 1.0
_BLOCKS = 5


class Cadence(NamedTuple):
    """How often something happens."""

    iterations: list[int]  # those in which it did
    every: int  # the usual gap between them
    times: float  # over the run; a run that was cut short gets its share of the next one


def find_cadence(seconds: NDArray[np.float64], has_finished: bool) -> Cadence:
    """`seconds` has one entry for each iteration."""
    at = np.flatnonzero(seconds > 0) + 1
    if not len(at):
        return Cadence([], 0, 0.0)
    gaps = np.diff(at) if len(at) > 1 else at
    # One more at the very end of a run comes early, and says nothing of the interval.
    since_start = np.diff(at, prepend=0)
    if len(at) > 1 and at[-1] == len(seconds) and since_start[-1] < since_start[-2]:
        gaps = gaps[:-1] if len(at) > 2 else at[:1]
    every = int(np.sort(gaps)[len(gaps) // 2])
    is_regular = every > 1 and np.mean(gaps == every) > 0.5 and len(seconds) - at[-1] <= every
    count = len(seconds) / every if is_regular and not has_finished else float(len(at))
    return Cadence(at.tolist(), every, count)


def measure_costs(subject: Subject) -> dict[Label, float]:
    """The first iteration and the traced ones count, but at the price of an ordinary one."""
    table = subject.timeline.seconds
    is_calm = find_calm(subject)
    costs = {}
    for label, seconds in zip(table.columns, table.to_numpy(float).T, strict=True):
        if (happened := seconds > 0).any():
            calm = seconds[happened & is_calm]
            each = calm.mean() if len(calm) else seconds[happened].mean()
            costs[Label(*label)] = float(each * find_cadence(seconds, subject.has_finished).times)
    return costs


def find_calm(subject: Subject) -> NDArray[np.bool_]:
    """For each iteration, whether it is past the warm-up and was not traced."""
    numbers = np.arange(1, len(subject.timeline.seconds) + 1)
    return (numbers > 1) & ~np.isin(numbers, list(subject.disturbed))


def measure_noise(subject: Subject) -> float:
    """Twice the relative standard error of an iteration's compute, by the medians of long blocks.

    Neighbouring iterations are slow together, so their own scatter would promise too much.
    """
    if not len(subject.timeline.seconds):
        return _MOST_NOISE
    compute = subject.timeline.phase_seconds()["compute"].to_numpy(float)[find_calm(subject)]
    if len(compute) < _BLOCKS or not compute.any():
        return _MOST_NOISE / 2
    means = np.array([np.median(block) for block in np.array_split(compute, _BLOCKS)])
    error = 2 * means.std(ddof=1) / means.mean() / np.sqrt(_BLOCKS)
    return float(min(_MOST_NOISE, np.hypot(error, _LEAST_NOISE)))
