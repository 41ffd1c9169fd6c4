"""What the verbs share: one-line usage errors, and the options that several of them take."""

from collections.abc import Callable
from typing import Any

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.launch.options import DEFAULT_WINDOW, parse_window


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
    help="The iterations to look into: those after START through STOP, or the first epoch.",
)
