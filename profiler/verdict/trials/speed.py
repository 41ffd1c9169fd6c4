"""How much faster a whole job is, from trials on both sides, and whether luck could explain it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from ...analysis.assemble import Analysis
from ...analysis.schema import Ratio
from ...inside.phases import PHASES
from ..comparison.comparison_result import SpeedVerdict
from ..comparison.statistics import (
    ENOUGH_RUNS,
    estimate_speedup,
    find_rounds,
    judge_speedup,
    t_quantile,
)

# The runs are looked at after each pair, so a 95% interval would pass one useless change in ten.
_FALSE_ALARMS = 0.01
LEAST_SURE_GAIN = 1.03


class Timing(NamedTuple):
    """One trial's figures for the real job."""

    is_after: bool
    iterations: int
    loop_seconds: float
    other_seconds: float  # the setup, the warm-up and the ending


@dataclass(frozen=True)
class Speed:
    speedup: Ratio  # with its 95% interval
    runs: int  # of the side that has fewer
    before_seconds: float  # of the job's loop
    after_seconds: float
    later_seconds: float  # by which the rest of the job has grown; part of `after_seconds`

    @property
    def verdict(self) -> SpeedVerdict:
        return judge_speedup(self.speedup)

    def describe(self) -> str:
        ratio = self.speedup
        return f"{ratio.value:.2f}x as fast (95% interval {ratio.low:.2f} to {ratio.high:.2f})"

    def is_surely_faster(self, asks: int = 1) -> bool:
        """The more often the same question is asked, the more evidence it takes."""
        if self.runs < ENOUGH_RUNS or self.speedup.low < LEAST_SURE_GAIN:
            return False
        freedom = self.runs - 1
        wider = t_quantile(freedom, 1 - _FALSE_ALARMS / asks) / t_quantile(freedom)
        gain = math.log(self.speedup.value)
        return gain > wider * (gain - math.log(self.speedup.low))


def measure_phases(analysis: Analysis) -> dict[str, float]:
    """The seconds of the real job's loop."""
    rehearsed, seconds = analysis.measured.rehearsed, dict.fromkeys(PHASES, 0.0)
    scale = rehearsed.iterations / analysis.report.iterations if rehearsed else 1.0
    for label, each in analysis.costs.seconds.items():
        seconds[label.phase] += each * scale
    return seconds


def measure_timing(analysis: Analysis) -> Timing:
    loop, forecast = sum(measure_phases(analysis).values()), analysis.report.forecast
    total = forecast.total_seconds.value if forecast and forecast.total_seconds else loop
    rehearsed = analysis.measured.rehearsed
    iterations = rehearsed.iterations if rehearsed else analysis.report.iterations
    return Timing(False, iterations, loop, total - loop)


def measure_speed(timings: Sequence[Timing], has_one_length: bool) -> Speed:
    """`timings` are in the order of their runs. A job of no fixed length is timed per iteration."""
    before, after = ([x for x in timings if x.is_after == side] for side in (False, True))
    length = before[0].iterations

    def measure(each: Timing) -> float:
        return each.loop_seconds * (1 if has_one_length else length / each.iterations)

    # Work that moves out of the loop is not saved. Setups vary, so only a sure rise is charged.
    later = min(x.other_seconds for x in after) - max(x.other_seconds for x in before)
    later = max(0.0, later) if has_one_length else 0.0
    old, new = [*map(measure, before)], [measure(each) + later for each in after]
    speedup = estimate_speedup(old, new, rounds=find_rounds([x.is_after for x in timings]))
    runs = min(len(old), len(new))
    return Speed(speedup, runs, geometric_mean(old), geometric_mean(new), later)
