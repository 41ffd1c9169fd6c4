"""A run or a comparison as one self-contained page."""

import base64
import difflib
import hashlib
import shlex
from datetime import datetime
from functools import cache
from pathlib import Path, PurePath

import jinja2
from markupsafe import Markup, escape

from trainprof.profiler import units
from trainprof.profiler.analysis.assemble import Analysis
from trainprof.profiler.analysis.compute.critical_path import find_critical_path
from trainprof.profiler.changes.patches import make_readable
from trainprof.profiler.verdict.comparison.assemble import ComparedRuns
from trainprof.profiler.version import VERSION

from .. import comparison_text, device_text, memory_text, palette, phrases, sentences
from ..forecast_text import describe_failure, describe_forecast
from . import charts, page_data

_FOLDER = Path(__file__).parents[1] / "templates"
_SCRIPTS = ("page.js", "tables.js", "flames.js")


def render(analysis: Analysis) -> str:
    report, measured = analysis.report, analysis.measured
    split = sentences.main_split(report)
    views = page_data.list_flame_views(analysis.details)
    has_device_times = report.device is not None and report.device.busy_seconds is not None
    timed = {name: phase.seconds for name, phase in split.phases.items() if phase.seconds}
    return _fill(
        "report.html.j2",
        report=report,
        code=measured.code,
        analysis=analysis,
        main_rank=measured.process.about.rank,
        phase_bar=charts.draw_phase_bar(timed),
        timelines=page_data.draw_timelines(analysis),
        rank_chart=page_data.draw_ranks(report.ranks, analysis.details.rank_seconds),
        roofline_chart=charts.draw_roofline(analysis.details.roofline),
        critical_path=find_critical_path(measured, analysis.costs) if has_device_times else None,
        memory_columns=analysis.peak.list_columns() if analysis.peak else [],
        flame_views=[view.name for view in views],
        flames=page_data.pack_flames(views),
        functions=analysis.details.functions,
        disturbance=analysis.details.disturbance,
    )


def render_comparison(compared: ComparedRuns) -> str:
    comparison = compared.comparison
    pairs = {
        name: ((change.before_ms or 0) / 1e3, (change.after_scaled_ms or 0) / 1e3)
        for name, change in comparison.phases.items()
        if max(change.before_ms or 0, change.after_scaled_ms or 0) >= phrases.LEAST_SHOWN_MS
    }
    sides = [
        {name: pair[side] for name, pair in pairs.items() if comparison.phases[name].counted}
        for side in (0, 1)
    ]
    totals = [sum(side.values()) for side in sides]
    flames = None
    if (tree := compared.flame) is not None:
        view = page_data.FlameView("", "", "Times are for one iteration.", tree)
        flames = page_data.pack_flames([view], is_differential=True)
    return _fill(
        "comparison.html.j2",
        comparison=comparison,
        comparison_text=comparison_text,
        reports=[compared.before.report, compared.after.report],
        bars=[charts.draw_phase_bar(side, max(totals)) for side in sides],
        totals=totals,
        pairs=pairs,
        pair_chart=charts.draw_pairs(pairs),
        flames=flames,
    )


def embed(page: str) -> str:
    """The page in a frame, whose styles and scripts stay apart from a notebook's."""
    style = "width: 100%; height: 720px; border: 0"
    return (
        f'<iframe title="trainprof report" sandbox="allow-scripts" style="{style}" '
        f'srcdoc="{escape(page)}"></iframe>'
    )


def _fill(template: str, **values: object) -> str:
    script = "\n".join((_FOLDER / name).read_text("utf-8") for name in _SCRIPTS)
    style = (_FOLDER / "page.css").read_text("utf-8") + palette.write_css()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _load_templates().get_template(template)
    return page.render(values, script=Markup(script), script_digest=digest, style=Markup(style))


@cache
def _load_templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_keep_plain,
        optimized=False,  # A template is compiled to be used once.
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals.update(
        sentences=sentences,
        phrases=phrases,
        palette=palette,
        version=VERSION,
        device_text=device_text,
        memory_text=memory_text,
        describe_failure=describe_failure,
        describe_forecast=describe_forecast,
    )
    templates.filters.update(
        count=units.count,
        duration=units.duration,
        rough_duration=phrases.rough_duration,
        factor=units.factor,
        percent=units.percent,
        size=units.size,
        command=shlex.join,
        readable_patch=make_readable,
        short_command=_shorten_command,
        date=_write_date,
        length_css=lambda share: f"{100 * share:.2f}%",
        phase_class=lambda name: name if name in palette.PAGE_COLOURS else "",
        mark_changes=_mark_changes,
        scope_name=page_data.name_scope,
    )
    return templates


def _keep_plain(value: object) -> object:
    """Escaping stops markup, but not the controls that reorder the text around them."""
    if type(value) is str:
        return "\n".join(map(units.strip_controls, value.split("\n")))
    return value


def _mark_changes(text: str, other: str) -> Markup:
    """The text, with a mark on each word that the other lacks in that place."""
    words = units.strip_controls(text).split(" ")
    blocks = difflib.SequenceMatcher(None, words, other.split(" ")).get_matching_blocks()
    kept = {block.a + step for block in blocks for step in range(block.size)}
    return Markup(" ").join(
        word if place in kept or not kept else Markup("<mark>{}</mark>").format(word)
        for place, word in enumerate(words)
    )


def _shorten_command(command: list[str]) -> str:
    return shlex.join([*(PurePath(program).name for program in command[:1]), *command[1:]])


def _write_date(text: str) -> str:
    try:
        return f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M}"
    except ValueError:
        return text
