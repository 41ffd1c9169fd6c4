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
PATH = click.Path(path_type=Path)

Decorator = Callable[[Any], Any]


class UsageError(click.ClickException):
    exit_code = 2


def combine(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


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


def output_option(
    metavar: str = "RUN", what: str = "the run to this folder", default: str = "DATE-TIME"
) -> Decorator:
    sentences = f"Write {what}. The default is trainprof-runs/{default}."
    return click.option("-o", "--output", type=PATH, metavar=metavar, help=sentences)


def print_json(result: object) -> None:
    import msgspec

    from trainprof.profiler.store.folder import encode_json

    click.echo(msgspec.json.format(encode_json(result)))


def summarise(folder: Path, stream: IO[str] | None = None) -> None:
    """Write a new run's reports and print its summary."""
    from trainprof.profiler.workflows import analyse_folder, write_reports
    from trainprof.reports.terminal import print_summary

    analysis = analyse_folder(folder)
    print_summary(
        analysis.report, folder, stream or sys.stdout, lambda: write_reports(folder, analysis)
    )
