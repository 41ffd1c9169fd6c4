"""The report as one self-contained page."""

from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from trainprof.profiler.analysis.assemble import Analysis

from . import charts, sentences, units
from .palette import PHASE_COLOURS

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
)
_TEMPLATES.filters.update(duration=units.duration, percent=units.percent)


def render(analysis: Analysis) -> str:
    report = analysis.report
    return _TEMPLATES.get_template("run.html.j2").render(
        report=report,
        headline=sentences.headline(report),
        phase_bar=Markup(charts.phase_bar(report.window)),
        colours=PHASE_COLOURS,
    )


def embed(page: str) -> str:
    """The page in a frame, whose styles and scripts stay apart from a notebook's."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'
