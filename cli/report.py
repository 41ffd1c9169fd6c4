"""`trainprof report`"""

import sys
from pathlib import Path

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.units import strip_controls

from .options import UsageError, json_option, print_json


@click.command("report")
@click.argument("folder", type=click.Path(path_type=Path), metavar="RUN")
@json_option
@click.option(
    "--patch", "as_patch", is_flag=True, help="Print the plan's edits, for git apply -p0."
)
@click.option(
    "--brief", "as_brief", is_flag=True, help="Print the hot lines and findings as short Markdown."
)
def command(folder: Path, as_json: bool, as_patch: bool, as_brief: bool) -> None:
    """Print a run's summary, and bring its report files up to date."""
    from trainprof.profiler.workflows import analyse_folder, are_reports_current, write_reports
    from trainprof.reports import brief
    from trainprof.reports.terminal import print_summary

    flags = {"--json": as_json, "--patch": as_patch, "--brief": as_brief}
    if len(given := [flag for flag in flags if flags[flag]]) > 1:
        raise UsageError(f"{given[0]} and {given[1]} both fill the output. Give only one of them.")
    if as_patch:
        _print_patch(folder)
        return
    analysis = analyse_folder(folder)
    if as_brief:
        click.echo(brief.render(analysis).encode(errors="replace"), nl=False)
        return
    try:
        if not are_reports_current(folder):
            write_reports(folder, analysis)
    except ProfilerError as error:
        click.echo(f"Warning: {error}", err=True)
    if as_json:
        print_json(analysis.report)
    else:
        print_summary(analysis.report, folder, sys.stdout)


def _print_patch(folder: Path) -> None:
    """The patch alone goes to stdout, so that it can be piped."""
    from trainprof.profiler.workflows import make_patch

    patch, notices = make_patch(folder)
    click.echo(patch.encode(), nl=False)
    for notice in notices:
        click.echo(strip_controls(notice), err=True)
