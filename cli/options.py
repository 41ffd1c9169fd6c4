"""What the verbs share: one-line usage errors, some options, and ways to print a result."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.launch.options import DEFAULT_WINDOW, parse_window

# The exit code for a change that is too slow, or that `try` does not accept.
CHANGE_REJECTED = 3


class UsageError(click.ClickException):
    exit_code = 2


def parsed_by(
    parse: Callable[[Any], object],
) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(_: click.Context, __: click.Parameter, value: Any) -> object:
        try:
            return parse(value)
        except ProfilerError as error:
            raise UsageError(str(error)) from error

    return callback


window_option = click.option(
    "--window",
    default=DEFAULT_WINDOW,
    show_default=True,
    metavar="START:STOP|epoch",
    callback=parsed_by(parse_window),
    help="Profile in detail the iterations after START through STOP, or the first epoch.",
)

source_option = click.option("--no-source", is_flag=True, help="Store none of the script's source.")
text_option = click.option(
    "--keep-text",
    is_flag=True,
    help="Store strings, comments, arguments and labels as they are, secrets included.",
)
writable_option = click.option(
    "--writable",
    multiple=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Let a run that is cut short write to this folder for real.",
)
allow_option = click.option(
    "--allow",
    "allowed",
    multiple=True,
    metavar="HOST|PROGRAM|native",
    help="Let a run that is cut short write to this host, run this program, or start where native "
    "code cannot be confined.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON document."
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Write the run to this folder. The default is trainprof-runs/DATE-TIME.",
)


def print_json(result: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(result)))


def summarise(folder: Path, stream: IO[str] | None = None) -> None:
    """Write a new run's reports and print its summary."""
    from trainprof.profiler.workflows import analyse_folder, write_reports
    from trainprof.reports.terminal import print_summary

    analysis = analyse_folder(folder)
    print_summary(
        analysis.report, folder, stream or sys.stdout, lambda: write_reports(folder, analysis)
    )
