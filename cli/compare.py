"""`trainprof compare`"""

import math
import sys
from pathlib import Path

import click

from .options import CHANGE_REJECTED, PATH, UsageError, json_option, print_json


def _parse_percent(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise UsageError(f"--fail-if-slower takes a percentage of 0 or more, such as 5: {text!r}.")
    return percent


@click.command("compare")
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@json_option
@click.option("--html", type=PATH, metavar="FILE", help="Write the comparison as one HTML page.")
@click.option(
    "--markdown",
    type=PATH,
    metavar="FILE",
    help="Write the comparison as Markdown, for a pull request.",
)
@click.option(
    "--fail-if-slower",
    "limit",
    metavar="PERCENT",
    callback=_parse_percent,
    help="Exit with 3 if the verdict is slower, by more than this percentage.",
)
def command(
    before: Path,
    after: Path,
    as_json: bool,
    html: Path | None,
    markdown: Path | None,
    limit: float | None,
) -> None:
    """Compare two runs: did the change help, and why?"""
    from trainprof.profiler.workflows import compare_folders, write_html, write_markdown
    from trainprof.reports.comparison_text import describe_gate, print_comparison

    compared = compare_folders(before, after)
    comparison = compared.comparison
    try:  # The files come first, since a pipe into `head` ends the program.
        for path, write in ((html, write_html), (markdown, write_markdown)):
            if path is not None:
                write(path, compared)
                click.echo(f"Wrote {path}", err=True)
    finally:
        if as_json:
            print_json(comparison)
        else:
            print_comparison(comparison, sys.stdout)
    if limit is not None:
        click.echo(describe_gate(comparison, limit), err=True)
        if comparison.is_slower_by(limit):
            sys.exit(CHANGE_REJECTED)
