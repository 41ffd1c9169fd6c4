"""Intervals and verdicts from the figures of whole runs.

The run is the unit: its iterations share their noise (the machine's other load, memory layout,
clock speed), so a test over them would claim too much.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, linear_regression, variance
from typing import NamedTuple

from ...analysis.schema import Ratio
from .comparison_result import Interval, SpeedVerdict

CONFIDENCE = 0.95
# With fewer runs than this, their spread says too little, and the noise is assumed.
ENOUGH_RUNS = 3
# The relative standard deviation that is assumed. On a shared machine identical runs differ by up
# to 25%, and with one run a side this makes the interval that wide.
ASSUMED_NOISE = 0.08
LEAST_EFFECT = 0.02  # A smaller change is never called faster or slower.
SAME_WITHIN = 0.05  # The verdict is `same` if the whole interval lies within this.
# A few pairs can agree by luck. So their interval replaces a wider one of Welch's only if it is
# narrower by this over their number: by half for 3 pairs, and by 30% for 5. In simulations that
# keeps false alarms as rare as Welch's alone.
_LUCK_OF_PAIRS = 1.5


class _Mean(NamedTuple):
    value: float
    variance: float  # of the mean
    freedom: float  # degrees of freedom of that variance


class Round(NamedTuple):
    """Neighbouring runs of both sides. Each run is given by its index in its own side."""

    before: list[int]
    after: list[int]
    moment: float  # the middle, counted in runs
    lag: float  # how many runs later `after` came than `before`; below 0 if it came first


def find_rounds(is_after: Sequence[bool]) -> list[Round]:
    """Pair the runs that are close in time, since those share the machine's noise.

    `is_after` gives the side of each run, in the order that they ran. A round ends as soon as it
    holds both sides, and the last takes what is left over. So a run whose partner failed joins its
    neighbours, and two blocks make only one round.
    """
    groups: list[list[int]] = [[]]
    for moment in range(len(is_after)):
        groups[-1].append(moment)
        if is_after[moment] != is_after[groups[-1][0]]:
            groups.append([])
    left_over = groups.pop()
    if groups:
        groups[-1] += left_over
    return [_describe_round(group, is_after) for group in groups]


def _describe_round(moments: list[int], is_after: Sequence[bool]) -> Round:
    sides = [[each for each in moments if is_after[each] == side] for side in (False, True)]
    before, after = ([is_after[:each].count(is_after[each]) for each in side] for side in sides)
    first, second = map(fmean, sides)
    return Round(before, after, (first + second) / 2, second - first)


def estimate_speedup(
    before_seconds: Sequence[float],
    after_seconds: Sequence[float],
    noise: float = ASSUMED_NOISE,
    *,
    rounds: Sequence[Round] = (),
) -> Ratio:
    """The ratio of the geometric means, with its interval from the logarithms.

    Each list has one figure a run, for the same work. `noise` is the least relative standard
    deviation of a side that has too few runs to show its own. `rounds` pairs runs made in turn.
    """
    before, after = ([math.log(each) for each in side] for side in (before_seconds, after_seconds))
    change = _subtract(_average(after, noise, before), _average(before, noise, after))
    if len(rounds) >= ENOUGH_RUNS:
        change = _subtract_in_pairs(rounds, before, after, change)
    return Ratio(math.exp(-change.value), math.exp(-change.high), math.exp(-change.low))


def estimate_change(
    before: Sequence[float],
    after: Sequence[float],
    noises: Sequence[float] = (ASSUMED_NOISE, ASSUMED_NOISE),
) -> Interval:
    """After less before, with Welch's interval. Unlike a ratio, it allows a side to be 0.

    A side may be as noisy as the other, but the jitter of 1 ms says nothing of 60 ms.
    """
    deviations = [noises[0] * fmean(before), noises[1] * fmean(after)]
    first, second = (
        _average(side, min(max(noises) * fmean(side), max(deviations))) for side in (before, after)
    )
    return _subtract(second, first)


def judge_speedup(speedup: Ratio) -> SpeedVerdict:
    logarithms = (-math.log(each) for each in (speedup.value, speedup.high, speedup.low))
    return _judge(Interval(*logarithms), math.log1p(LEAST_EFFECT), math.log1p(SAME_WITHIN))


def judge_change(change: Interval, whole: float) -> SpeedVerdict:
    """The verdict on a part of `whole`, by what its change does to the whole."""
    return _judge(change, LEAST_EFFECT * whole, SAME_WITHIN * whole)


def _judge(change: Interval, least: float, same_within: float) -> SpeedVerdict:
    if change.high < 0 and change.value <= -least:
        return "faster"
    if change.low > 0 and change.value >= least:
        return "slower"
    return "same" if -same_within <= change.low <= change.high <= same_within else "inconclusive"


def _average(values: Sequence[float], assumed: float, other: Sequence[float] = ()) -> _Mean:
    if len(values) >= ENOUGH_RUNS:
        return _Mean(fmean(values), variance(values) / len(values), len(values) - 1)
    seen = [variance(side) for side in (values, other) if len(side) > 1]
    return _Mean(fmean(values), max([assumed**2, *seen]) / len(values), math.inf)


def _subtract(first: _Mean, second: _Mean) -> Interval:
    value, spread = first.value - second.value, first.variance + second.variance
    # Welch and Satterthwaite's degrees of freedom.
    weight = sum(each.variance**2 / each.freedom for each in (first, second))
    margin = t_quantile(spread**2 / weight if weight else math.inf) * math.sqrt(spread)
    return Interval(value, value - margin, value + margin)


def _subtract_in_pairs(
    rounds: Sequence[Round], before: Sequence[float], after: Sequence[float], unpaired: Interval
) -> Interval:
    """Student's paired interval, from which the noise that a round's runs share drops out."""
    pairs = [(fmean(before[n] for n in x.before), fmean(after[n] for n in x.after)) for x in rounds]
    mean = _average([new - old for old, new in pairs], assumed=0)
    margin = t_quantile(mean.freedom) * math.sqrt(mean.variance)
    low, high = mean.value - margin, mean.value + margin
    # A machine that steadily slows adds the same to every pair, which would pass for a sure change.
    slope = linear_regression([each.moment for each in rounds], list(map(fmean, pairs))).slope
    trend = slope * fmean(each.lag for each in rounds)
    if trend * mean.value > 0:
        low, high = min(low, low - trend), max(high, high - trend)
    if margin > (unpaired.high - unpaired.value) * (1 - _LUCK_OF_PAIRS / len(pairs)):
        low, high = min(low, unpaired.low), max(high, unpaired.high)
    return Interval(mean.value, low, high)


def t_quantile(freedom: float, confidence: float = CONFIDENCE) -> float:
    """Student's two-sided critical value. At 95% it is within 1% from 2 degrees of freedom on.

    It is Fisher's expansion in the normal quantile, which spares a dependency on SciPy.
    """
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    leeway = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / freedom**order for order, term in enumerate(leeway))
