"""Places a roofline's roofs, circles and ticks on two logarithmic axes, as shares of the plot."""

import math
from typing import NamedTuple

from trainprof.profiler.analysis.compute.model_charts import RooflinePlot

from ..sentences import flops
from .charts import Tick

_MARGIN = 0.3  # of a power of ten
_SMALLEST_PIXELS = 7
_LARGEST_PIXELS = 34


class Roof(NamedTuple):
    precision: str
    flops_per_second: float
    corners: list[tuple[float, float]]


class RooflineChart(NamedTuple):
    roofs: list[Roof]
    circles: list[tuple[float, float, int]]  # for each point: x, y and its width in pixels
    intensity_ticks: list[Tick]
    rate_ticks: list[Tick]


class _Axis:
    def __init__(self, values: list[float]) -> None:
        self._low = math.floor(math.log10(min(values)) - _MARGIN / 2)
        self._high = math.log10(max(values)) + _MARGIN
        self.least: float = 10.0**self._low
        self.powers = [10.0**power for power in range(self._low, math.floor(self._high) + 1)]

    def place(self, value: float) -> float:
        return (math.log10(value) - self._low) / (self._high - self._low)


def draw_roofline(plot: RooflinePlot | None) -> RooflineChart | None:
    if plot is None:
        return None
    points, stream = plot.points, plot.roofline.bytes_per_second
    used = {point.precision for point in points}
    peaks = {name: rate for name, rate in plot.roofline.flops_per_second.items() if name in used}
    ridges = [rate / stream for rate in peaks.values()]
    x = _Axis([*(point.flops_per_byte for point in points), *ridges])
    y = _Axis([*(point.flops_per_second for point in points), *peaks.values()])
    start = max(x.least, y.least / stream)
    foot = x.place(start), y.place(start * stream)
    roofs = [
        Roof(name, rate, [foot, (x.place(rate / stream), y.place(rate)), (1, y.place(rate))])
        for name, rate in peaks.items()
    ]
    circles = [
        (
            x.place(point.flops_per_byte),
            y.place(point.flops_per_second),
            max(_SMALLEST_PIXELS, round(_LARGEST_PIXELS * (point.share / points[0].share) ** 0.5)),
        )
        for point in points
    ]
    return RooflineChart(
        roofs,
        circles,
        [Tick(x.place(value), f"{value:,g}") for value in x.powers],
        [Tick(y.place(value), f"{flops(value)}/s") for value in y.powers],
    )
