"""The charts, as SVG to put inside a page.

matplotlib draws the marks and chooses the ticks; the page sets the words. So a chart stretches to
any width while its labels keep their size, and it takes its colours from the page's theme. Nothing
here writes to rcParams or touches pyplot, as this also runs inside the user's own process.
"""

import io
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike, NDArray

from trainprof.profiler.analysis.compute.model_charts import RooflinePlot

from ..phrases import format_flops


@contextmanager
def _tolerate_any_backend() -> Iterator[None]:
    """Let matplotlib be imported whatever MPLBACKEND says. The charts need no backend.

    A notebook hands its inline backend down to `!trainprof ...`, and matplotlib refuses to load in
    an environment that lacks it.
    """
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        yield
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        yield
    finally:
        os.environ["MPLBACKEND"] = backend
    # What the import would have done, for the plots that the user's own process may yet draw.
    with suppress(ValueError):
        sys.modules["matplotlib"].rcParams["backend"] = backend


with _tolerate_any_backend():
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path
    from matplotlib.ticker import MaxNLocator
    from matplotlib.transforms import Affine2D

_POINTS = 1000  # the width and height of a drawing, before the page stretches it
_MOST_SPACED_COLUMNS = 150
_HEADROOM = 1.04  # The axis of time runs this far beyond the longest bar.
_LOG_MARGIN = 0.3  # of a power of ten, around the roofline's points
_SMALLEST_CIRCLE_PIXELS, _LARGEST_CIRCLE_PIXELS = 7, 34


class Tick(NamedTuple):
    position: float  # along the axis, from 0 to 1
    label: str


class Chart(NamedTuple):
    svg: Markup
    ticks: list[Tick]  # of the axis of time
    limit_seconds: float  # the end of that axis


class _Drawing:
    """Rectangles in the units of the data. Each call makes one group with its own CSS classes."""

    def __init__(self, width: float, height: float) -> None:
        inches = _POINTS / 72
        self._figure = Figure((inches, inches), frameon=False)
        self._figure.set_layout_engine("none")  # Whatever the user's style asks for.
        self._to_figure = Affine2D().scale(1 / (width or 1), 1 / (height or 1))

    def add(self, classes: str, x: ArrayLike, y: ArrayLike, dx: ArrayLike, dy: ArrayLike) -> None:
        left, bottom, width, height = np.broadcast_arrays(*map(np.atleast_1d, (x, y, dx, dy)))
        right, top = left + width, bottom + height
        corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
        shown = corners.transpose(2, 0, 1)[(width > 0) & (height > 0)]
        if len(shown):
            patch = PathPatch(Path.make_compound_path_from_polys(shown), gid=classes, snap=False)
            patch.set_transform(self._to_figure + self._figure.transFigure)
            # A style such as xkcd's, if the user has one on, would bend the bars.
            patch.set_sketch_params(None)
            patch.set_path_effects([])
            self._figure.add_artist(patch)

    def finish(self, description: str) -> Markup:
        text = io.StringIO()
        FigureCanvasSVG(self._figure).print_svg(text)  # type: ignore[no-untyped-call]
        # Drop matplotlib's styles, turn each group's id into its classes, and keep one decimal.
        body = text.getvalue().partition("</defs>")[2]
        body = re.sub(r' (style|clip-path)="[^"]*"', "", body).replace(' id="', ' class="')
        body = re.sub(r"\s+", " ", re.sub(r"(\.\d)\d+", r"\1", body))
        return Markup(
            f'<svg class="matplotlib" viewBox="0 0 {_POINTS} {_POINTS}" preserveAspectRatio="none" '
            f'role="img" aria-label="{escape(description)}">{body}'
        )


def draw_phase_bar(seconds: Mapping[str, float], limit_seconds: float | None = None) -> Markup:
    """The phases end to end, in a bar that would be full at `limit_seconds`."""
    drawing = _Drawing(limit_seconds or sum(seconds.values()), 1)
    left = 0.0
    for phase, length in seconds.items():
        drawing.add(f"mark {phase}", left, 0, length, 1)
        left += length
    return drawing.finish("Time by phase")


def draw_columns(
    phases: Sequence[str], seconds: NDArray[np.float64], ceiling_seconds: float, description: str
) -> Chart:
    """A stacked column for each row of `seconds`. What passes the top is cut off."""
    limit = ceiling_seconds * _HEADROOM
    drawing = _Drawing(len(seconds), limit)
    gap = 0.16 if len(seconds) <= _MOST_SPACED_COLUMNS else 0
    lefts = np.arange(len(seconds)) + gap / 2
    tops = np.minimum(seconds.cumsum(axis=1), limit)
    heights = np.diff(tops, axis=1, prepend=0)
    for phase, top, height in zip(phases, tops.T, heights.T, strict=True):
        visible = np.where(height > limit / _POINTS, height, 0)
        drawing.add(f"mark {phase}", lefts, top - height, 1 - gap, visible)
    return Chart(drawing.finish(description), _choose_time_ticks(limit), limit)


def draw_pairs(seconds: Mapping[str, tuple[float, float]]) -> Chart:
    """A row for each phase, with its bar from before above its bar from after."""
    limit = max((max(pair) for pair in seconds.values()), default=0) * _HEADROOM
    drawing = _Drawing(limit, len(seconds))
    for row, (phase, (before, after)) in enumerate(reversed(list(seconds.items()))):
        drawing.add(f"mark before {phase}", 0, row + 0.52, before, 0.28)
        drawing.add(f"mark after {phase}", 0, row + 0.2, after, 0.28)
    svg = drawing.finish("Time in each phase, before and after")
    return Chart(svg, _choose_time_ticks(limit), limit)


def choose_count_ticks(first: int, last: int) -> list[Tick]:
    """For equal columns numbered from `first` through `last`."""
    values = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(first, last + 1)
    return [
        Tick((value - first + 0.5) / (last - first + 1), f"{value:,.0f}")
        for value in values
        if first <= value <= last
    ]


def _choose_time_ticks(limit_seconds: float) -> list[Tick]:
    if not limit_seconds:
        return []
    scale, unit = (1e-3, "ms") if limit_seconds < 2 else (1, "s")
    limit = limit_seconds / scale
    values = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, limit)
    return [
        Tick(value / limit, f"{value:,g} {unit}" if value else "0")
        for value in values
        if 0 <= value <= limit
    ]


class Roof(NamedTuple):
    precision: str
    flops_per_second: float
    corners: list[tuple[float, float]]


class RooflineChart(NamedTuple):
    roofs: list[Roof]
    circles: list[tuple[float, float, int]]  # for each point: x, y and its width in pixels
    intensity_ticks: list[Tick]
    rate_ticks: list[Tick]


class _LogAxis:
    def __init__(self, values: list[float]) -> None:
        self._low = math.floor(math.log10(min(values)) - _LOG_MARGIN / 2)
        self._high = math.log10(max(values)) + _LOG_MARGIN
        self.least: float = 10.0**self._low
        self.powers = [10.0**power for power in range(self._low, math.floor(self._high) + 1)]

    def place(self, value: float) -> float:
        return (math.log10(value) - self._low) / (self._high - self._low)


def draw_roofline(plot: RooflinePlot | None) -> RooflineChart | None:
    """Place the roofs, circles and ticks on two logarithmic axes, as shares of the plot."""
    if plot is None:
        return None
    points, bandwidth = plot.points, plot.roofline.bytes_per_second
    used = {point.precision for point in points}
    peaks = {name: rate for name, rate in plot.roofline.flops_per_second.items() if name in used}
    ridges = [rate / bandwidth for rate in peaks.values()]
    x = _LogAxis([*(point.flops_per_byte for point in points), *ridges])
    y = _LogAxis([*(point.flops_per_second for point in points), *peaks.values()])
    start = max(x.least, y.least / bandwidth)
    foot = x.place(start), y.place(start * bandwidth)
    roofs = [
        Roof(name, rate, [foot, (x.place(rate / bandwidth), y.place(rate)), (1, y.place(rate))])
        for name, rate in peaks.items()
    ]
    circles = [
        (
            x.place(point.flops_per_byte),
            y.place(point.flops_per_second),
            max(
                _SMALLEST_CIRCLE_PIXELS,
                round(_LARGEST_CIRCLE_PIXELS * (point.share / points[0].share) ** 0.5),
            ),
        )
        for point in points
    ]
    return RooflineChart(
        roofs,
        circles,
        [Tick(x.place(value), f"{value:,g}") for value in x.powers],
        [Tick(y.place(value), f"{format_flops(value)}/s") for value in y.powers],
    )
