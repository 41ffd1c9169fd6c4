"""How much a run's pace varies. Forecasts, predictions and comparisons all start from this."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_BLOCKS = 5


class Noise(NamedTuple):
    deviation: float  # the standard deviation of the blocks' means, as a share of their mean
    blocks: int

    @property
    def margin(self) -> float:
        """Twice the standard error of the mean, as a share of it."""
        return 2 * self.deviation / math.sqrt(self.blocks)


def measure_noise(seconds: ArrayLike) -> Noise | None:
    """From the iterations' lengths, in blocks. None if they are too few to tell.

    Neighbouring iterations are slow together, so their own scatter would promise too much.
    """
    lengths = np.asarray(seconds, float)
    if len(lengths) < 2 or not lengths.any():
        return None
    means = np.array([each.mean() for each in np.array_split(lengths, min(_BLOCKS, len(lengths)))])
    return Noise(float(means.std(ddof=1) / means.mean()), len(means))
