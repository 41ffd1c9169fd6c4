"""A comparison as GitHub's Markdown, for a pull request, and how code is quoted in Markdown."""

import re

from trainprof.profiler.analysis.schema import Finding
from trainprof.profiler.units import strip_controls
from trainprof.profiler.verdict.comparison.comparison_result import Comparison

from . import comparison_text
from .sentences import describe_gain

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#!]")
# Left as they are, these would notify someone, or become a link or an emoji.
_AUTOLINK = re.compile(r"@(?=\w)|(?<=#)(?=\d)|:(?=[\w/+-]+:|//)|(?<=www)\.")
_WORD_JOINER = "\u2060"  # has no width


def render_comparison(comparison: Comparison) -> str:
    sentences = (
        comparison_text.explain_cause(comparison),
        comparison_text.describe_prediction(comparison),
    )
    details = [
        *(
            _table(rows, figures=3, code_columns=(0,))
            for rows in comparison_text.list_change_tables(comparison)
        ),
        _table(comparison_text.list_difference_rows(comparison), figures=0, code_columns=(1, 2)),
    ]
    blocks = [
        f"### {_escape(comparison_text.describe_headline(comparison))}",
        " ".join(
            _escape(each)
            for each in (*sentences, comparison_text.describe_runs(comparison))
            if each
        ),
        _table(comparison_text.list_phase_rows(comparison), figures=4),
        _table(comparison_text.list_resource_rows(comparison), figures=2),
        *(f"> **Warning:** {_escape(each.message)}" for each in comparison.warnings),
        *(
            f"**{label} findings**\n\n" + "\n".join(f"- {_name_finding(each)}" for each in findings)
            for label, findings in comparison_text.list_finding_groups(comparison)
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


def _name_finding(finding: Finding) -> str:
    where = f" at {code_span(finding.where)}" if finding.where else ""
    gain = describe_gain(finding)
    return _escape(finding.title.rstrip(".")) + where + (f": {gain} predicted" if gain else "")


def _next_step(finding: Finding) -> str:
    action = _escape(finding.action or finding.title)
    return f"{action}\n\n{code_block(finding.fix.splitlines())}" if finding.fix else action


def _table(rows: comparison_text.Rows, figures: int, code_columns: tuple[int, ...] = ()) -> str:
    """The `figures` columns after the first are numbers, and `code_columns` are set as code."""
    if len(rows) < 2:
        return ""
    rule = ["--:" if 0 < column <= figures else ":--" for column in range(len(rows[0]))]
    body = [
        [
            _code_cell(cell) if n in code_columns else _indent(_escape(cell))
            for n, cell in enumerate(row)
        ]
        for row in rows[1:]
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (map(_escape, rows[0]), rule, *body))


def _indent(cell: str) -> str:
    return re.sub(f"^{comparison_text.INDENT}", "&emsp;", cell)


def _code_cell(text: str) -> str:
    # Parsers disagree on whether a bar after a backslash ends the cell.
    return code_span(text).replace("\\|", f"\\{_WORD_JOINER}|").replace("|", "\\|")


def _escape(text: str) -> str:
    inert = _AUTOLINK.sub(lambda match: match[0] + _WORD_JOINER, strip_controls(text))
    return _MARKUP.sub(r"\\\g<0>", inert)


def code_span(text: str) -> str:
    ticks = _choose_backticks(text, least=1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{strip_controls(text)}{padding}{ticks}"


def code_block(lines: list[str]) -> str:
    ticks = _choose_backticks("\n".join(lines), least=3)
    return "\n".join([ticks, *map(strip_controls, lines), ticks])


def _choose_backticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close them."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(least, longest + 1)
