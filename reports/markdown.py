"""A comparison as GitHub's Markdown, for a pull request."""

import re

from trainprof.profiler.analysis.schema import Finding
from trainprof.profiler.units import plain
from trainprof.profiler.verdict.comparison.comparison_result import Comparison

from . import comparison_text as text

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#!]")
# Left as they are, these would notify someone, or become a link or an emoji.
_LIVE = re.compile(r"@(?=\w)|(?<=#)(?=\d)|:(?=[\w/+-]+:|//)|(?<=www)\.")
_JOINER = "\u2060"  # has no width


def render_comparison(comparison: Comparison) -> str:
    sentences = (text.explain_cause(comparison), text.describe_prediction(comparison))
    differences = [(each.name, each.before, each.after) for each in comparison.differences]
    details = [
        *(_table(rows, figures=3, foreign=(0,)) for rows in text.list_change_tables(comparison)),
        _table([("What differs", "Before", "After"), *differences], figures=0, foreign=(1, 2)),
    ]
    blocks = [
        f"### {_escape(text.headline(comparison))}",
        " ".join(_escape(each) for each in (*sentences, text.describe_runs(comparison)) if each),
        _table(text.list_phase_rows(comparison), figures=4),
        _table(text.list_resource_rows(comparison), figures=2),
        *(f"> **Warning:** {_escape(each.message)}" for each in comparison.warnings),
        *(
            f"**{label} findings**\n\n" + "\n".join(f"- {_name(each)}" for each in findings)
            for label, findings in text.list_finding_groups(comparison)
        ),
    ]
    if comparison.next_steps:
        blocks += ["**Try next**", *map(_next_step, comparison.next_steps)]
    if any(details):
        blocks += [
            "<details><summary>What moved and what differs</summary>",
            *details,
            "</details>",
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _name(finding: Finding) -> str:
    where = f" at {_code(finding.where)}" if finding.where else ""
    gain = text.describe_gain(finding)
    return _escape(finding.title.rstrip(".")) + where + (f": {gain} predicted" if gain else "")


def _next_step(finding: Finding) -> str:
    fence = "`" * max(3, _longest_ticks(finding.fix) + 1)
    fix = "\n".join(map(plain, finding.fix.splitlines()))
    return _escape(finding.action or finding.title) + f"\n\n{fence}\n{fix}\n{fence}" * bool(fix)


def _table(rows: text.Rows, figures: int, foreign: tuple[int, ...] = ()) -> str:
    """The `figures` columns after the first are numbers, and the `foreign` ones are code."""
    if len(rows) < 2:
        return ""
    rule = ["--:" if 0 < column <= figures else ":--" for column in range(len(rows[0]))]
    body = [
        [
            _cell_of_code(cell) if n in foreign else _indent(_escape(cell))
            for n, cell in enumerate(row)
        ]
        for row in rows[1:]
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (map(_escape, rows[0]), rule, *body))


def _indent(cell: str) -> str:
    return re.sub(f"^{text.INDENT}", "&emsp;", cell)


def _cell_of_code(foreign: str) -> str:
    # Parsers disagree on whether a bar after a backslash ends the cell.
    return _code(foreign).replace("\\|", f"\\{_JOINER}|").replace("|", "\\|")


def _escape(foreign: str) -> str:
    inert = _LIVE.sub(lambda match: match[0] + _JOINER, plain(foreign))
    return _MARKUP.sub(r"\\\g<0>", inert)


def _code(foreign: str) -> str:
    ticks = "`" * (_longest_ticks(foreign) + 1)
    padding = " " * ("`" in foreign)
    return f"{ticks}{padding}{plain(foreign)}{padding}{ticks}"


def _longest_ticks(foreign: str) -> int:
    return max(map(len, re.findall("`+", foreign)), default=0)
