"""How much a run's pace varies. Forecasts, predictions and comparisons all start from this."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

SINGLE_TIMING_ERROR = 0.15  # as a share, for work that was timed too seldom to measure its noise

_BLOCKS = 5


class Noise(NamedTuple):
    deviation: float  # the standard deviation of the blocks' means, as a share of their mean
    blocks: int

    @property
    def standard_error(self) -> float:
        """The standard error of the mean, as a share of it."""
        return self.deviation / math.sqrt(self.blocks)

    @property
    def margin(self) -> float:
        return 2 * self.standard_error


def measure_noise(seconds: ArrayLike) -> Noise | None:
    """From the iterations' lengths, in blocks. None if they are too few to tell.

    Neighbouring iterations are slow together, so their own scatter would understate the error.
    """
    lengths = np.asarray(seconds, float)
    if len(lengths) < 2 or not lengths.any():
        return None
    means = np.array([each.mean() for each in np.array_split(lengths, min(_BLOCKS, len(lengths)))])
    return Noise(float(means.std(ddof=1) / means.mean()), len(means))
