"""The charts, as SVG to put inside a page."""

import io

import matplotlib
from matplotlib.figure import Figure

from trainprof.profiler.analysis.report import Split

from .palette import PHASE_COLOURS


def phase_bar(split: Split) -> str:
    figure = Figure(figsize=(9, 0.5))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1))
    axes.set_axis_off()
    left = 0.0
    for name, phase in split.phases.items():
        axes.barh(0, phase.share or 0, left=left, color=PHASE_COLOURS[name])
        left += phase.share or 0
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg", transparent=True)
    return text.getvalue()[text.getvalue().index("<svg") :]
