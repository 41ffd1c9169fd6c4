"""Sets a trial's losses against the baseline's."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .judging import has_same_batches
from .measurement import Measurement
from .records import Learning

_BLOCKS = 4
_LEAST_LOSSES = 4
# Other random numbers send a run along another path, which over a few dozen updates stays close.
_TOLERATED_SHARE = 0.05  # of the baseline's mean loss
_STANDARD_ERRORS = 4
_BASELINE_SPREADS = 3


def check_learning(
    baseline: Sequence[Measurement], trial: Sequence[Measurement]
) -> Learning | None:
    """None if there are no losses to compare."""
    iterations = min(run.iterations for run in (*baseline, *trial))
    if not has_same_batches(baseline[0], trial[0]):
        detail = f"An update takes {trial[0].samples:g} samples, not {baseline[0].samples:g}."
        return Learning("changed", iterations, detail)
    count = min(len(run.losses) for run in (*baseline, *trial))
    if count < _LEAST_LOSSES:
        return None
    iterations = min(iterations, count)
    before, after = (np.array([run.losses[:count] for run in side]) for side in (baseline, trial))
    if all(any(np.array_equal(new, old, equal_nan=True) for old in before) for new in after):
        return Learning("identical", iterations)

    is_finite = np.isfinite(before).all(axis=0)
    if not np.isfinite(after[:, is_finite]).all():
        return Learning("changed", iterations, "Some losses are not finite.")
    if is_finite.sum() < _LEAST_LOSSES:
        return None
    shift = _find_shift(before[:, is_finite], after[:, is_finite])
    return Learning("changed" if shift else "no-difference-seen", iterations, shift)


def _find_shift(before: NDArray[np.float64], after: NDArray[np.float64]) -> str | None:
    """Describe a stretch whose mean loss moved by more than batches and reruns explain."""
    old, new = before.mean(axis=0), after.mean(axis=0)
    # Successive differences keep the scatter from batch to batch, and lose any trend.
    scatter = float(np.diff(new - old).std()) / math.sqrt(2)
    places = np.arange(len(old))
    for block in (places, *reversed(np.array_split(places, _BLOCKS))):
        rerun_spread = float(np.ptp(before[:, block].mean(axis=1)))
        tolerance = max(
            _TOLERATED_SHARE * float(np.abs(old).mean()),
            _STANDARD_ERRORS * scatter / math.sqrt(len(block)) + _BASELINE_SPREADS * rerun_spread,
        )
        if abs(new[block].mean() - old[block].mean()) > tolerance:
            return (
                f"The mean of losses {block[0] + 1} to {block[-1] + 1} is "
                f"{new[block].mean():.4g}, against the baseline's {old[block].mean():.4g}."
            )
    return None
