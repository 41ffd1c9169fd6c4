"""What a page's charts, flame graphs and function table are made from, ready for its template."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainprof.profiler.analysis.assemble import Analysis
from trainprof.profiler.analysis.details import Details
from trainprof.profiler.analysis.samples.flames import Flame
from trainprof.profiler.analysis.schema import Rank
from trainprof.profiler.analysis.timeline.bins import Bins
from trainprof.profiler.store.records import CAPTURED
from trainprof.profiler.units import strip_controls

from . import charts
from .charts import Chart, Tick

# Each scope's name and note.
_SCOPES = {
    "window": ("Training loop", "Widths are time in the window."),
    "job": ("Training loop", "Widths are time in the real job, as the rehearsal estimates it."),
    "workers": ("Loader workers", "Workers run beside the loop, so their times add up."),
    "setup": ("Setup", "Widths are time before the first iteration."),
    "ending": ("Ending", "Widths are time after the last update."),
}


class Band(NamedTuple):
    """A marked stretch of a timeline. Its place and width are shares of the whole."""

    name: str
    first: int
    last: int
    left: float
    width: float


class Columns(NamedTuple):
    """A chart of stacked columns, with the figures that the pointer reveals."""

    chart: Chart
    labels: list[str]
    phases: Sequence[str]
    seconds: list[list[float]]
    ticks: list[Tick]
    cut_off: list[float]  # the positions of the columns that pass the top
    bands: Sequence[Band] = ()
    caption: str = ""


class FlameView(NamedTuple):
    name: str
    scope: str  # of the function table's rows that its frames link to; empty for one worker
    note: str
    tree: Flame


def draw_timelines(analysis: Analysis) -> list[Columns]:
    window, traced = analysis.report.window, analysis.measured.disturbed
    stretches = {}
    if analysis.report.origin == CAPTURED:
        stretches = {
            "warm-up": (0, window.start),
            "window": (window.start, window.stop),
            "traced": (traced.start - 1, traced.stop - 1),
        }
    noun = "The rehearsal's iterations" if analysis.report.job else "Iterations"
    return [_draw_timeline(bins, stretches, noun) for bins in analysis.details.bins]


def _draw_timeline(bins: Bins, stretches: dict[str, tuple[int, int]], noun: str) -> Columns:
    start, stop = bins.edges[0], bins.edges[-1]
    drawn = bins.size * len(bins.seconds)  # The last bin is as wide as the others.
    bands = []
    for name, (after, through) in stretches.items():
        left, right = max(after, start), min(through, stop)
        if left < right:
            place = (left - start) / drawn, (right - left) / drawn
            bands.append(Band(name, after + 1, through, *place))
    labels = [
        f"Iteration {last:,}" if last == after + 1 else f"Mean of {after + 1:,} to {last:,}"
        for after, last in zip(bins.edges, bins.edges[1:], strict=False)
    ]
    each = "an iteration" if bins.size == 1 else f"the mean of {bins.size:,} iterations"
    caption = f"{noun} {start + 1:,} to {stop:,}. Each column is {each}."
    ticks = charts.choose_count_ticks(start + 1, start + drawn)
    columns = _draw_columns(labels, bins.phases, bins.seconds, bins.ceiling_seconds, caption)
    return columns._replace(ticks=ticks, bands=bands)


def draw_ranks(ranks: list[Rank], table: pd.DataFrame | None) -> Columns | None:
    timed = [each for each in ranks if each.window.iterations]
    if table is None:
        return None
    phases, seconds = list(table.columns), table.to_numpy()
    labels = [f"Rank {each.rank}" for each in timed]
    caption = "Each column is one rank's mean iteration in the window."
    columns = _draw_columns(labels, phases, seconds, seconds.sum(axis=1).max(), caption)
    # Ranks may be missing, so a column's place is not its number.
    ticks = [
        tick._replace(label=str(timed[int(tick.position * len(timed))].rank))
        for tick in charts.choose_count_ticks(0, len(timed) - 1)
    ]
    return columns._replace(ticks=ticks)


def _draw_columns(
    labels: list[str],
    phases: Sequence[str],
    seconds: NDArray[np.float64],
    ceiling_seconds: float,
    caption: str,
) -> Columns:
    chart = charts.draw_columns(phases, seconds, ceiling_seconds, caption)
    tall = np.flatnonzero(seconds.sum(axis=1) > chart.limit_seconds)
    cut_off = ((tall + 0.5) / len(seconds)).tolist()
    rounded = [[_round(each) for each in row] for row in seconds.tolist()]
    return Columns(chart, labels, phases, rounded, [], cut_off, caption=caption)


def list_flame_views(details: Details) -> list[FlameView]:
    views = []
    for scope, tree in details.flames.items():
        name, note = _SCOPES[scope]
        views.append(FlameView(name, scope, note, tree))
    for worker, tree in details.worker_flames.items():
        views.append(FlameView(worker.capitalize(), "", "Widths are this worker's time.", tree))
    return views


def pack_flames(views: list[FlameView], is_differential: bool = False) -> dict[str, object]:
    """For flames.js. A function is [name, file, is the user's].

    A node is [parent, function, phase, seconds, seconds before], and comes after its parent.
    """
    functions: dict[tuple[str, str, bool], int] = {}
    packed = []
    for view in views:
        nodes = []
        queue = [(-1, view.tree)]
        for place, (parent, node) in enumerate(queue):
            key = strip_controls(node.name), strip_controls(node.file), node.is_users
            function = functions.setdefault(key, len(functions))
            times = _round(node.seconds), _round(node.before_seconds)
            nodes.append([parent, function, node.phase, *times])
            queue += [(place, child) for child in node.children.values()]
        note = view.note
        if view.tree.folded:
            note += f" The {view.tree.folded} outer frames that lead to the loop are left out."
        packed.append({"scope": view.scope, "note": note, "nodes": nodes})
    return {"differential": is_differential, "functions": list(functions), "views": packed}


def name_scope(scope: str) -> str:
    return _SCOPES[scope][0]


def _round(seconds: float) -> float:
    return float(f"{seconds:.5g}")
