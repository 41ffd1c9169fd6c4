"""`trainprof tune`"""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.launch.options import parse_budget

from .usage import UsageError, allow_option, parsed_by, text_option, window_option, writable_option

if TYPE_CHECKING:
    from trainprof.profiler.verdict.tuning.variants import Variant


def _parse_tries(texts: tuple[str, ...]) -> "list[Variant]":
    from trainprof.profiler.verdict.tuning.variants import parse_tries

    return parse_tries(texts)


def _check_requests(names: tuple[str, ...]) -> tuple[str, ...]:
    if names:
        from trainprof.profiler.verdict.tuning.choices import check_requests

        check_requests(names)
    return names


@click.command("tune", context_settings={"allow_interspersed_args": False})
@window_option
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="'ARGS'",
    callback=parsed_by(_parse_tries),
    help="Try the script's own flags, as in --try '--validate-every 50'.",
)
@click.option(
    "--also",
    multiple=True,
    metavar="NAME|all",
    callback=parsed_by(_check_requests),
    help="Try changes that alter the numbers too, such as compile, channels-last or autocast.",
)
@click.option(
    "--budget",
    metavar="TIME",
    callback=parsed_by(parse_budget),
    help="Finish within this time, as in 10m.  [default: 5m; 15 runs, if a run takes over 30 s]",
)
@click.option("--keep-changed", is_flag=True, help="Keep a winner even if it changes the losses.")
@writable_option
@allow_option
@text_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A new or empty folder.  [default: trainprof-runs/DATE-TIME]",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    window: tuple[int, int | None],
    tries: "list[Variant]",
    also: tuple[str, ...],
    budget: float | None,
    keep_changed: bool,
    writable: tuple[Path, ...],
    allowed: tuple[str, ...],
    keep_text: bool,
    as_json: bool,
    output: Path | None,
    words: tuple[str, ...],
) -> None:
    """Time the advice on your own script, and keep what wins."""
    if not words:
        raise UsageError("No command was given. Try: trainprof tune -- python train.py")

    import msgspec

    from trainprof.profiler.launch.command import resolve_command
    from trainprof.profiler.launch.guard import Guard
    from trainprof.profiler.launch.signals import exit_as
    from trainprof.profiler.store.folder import default_folder
    from trainprof.profiler.store.private import unwrap
    from trainprof.profiler.verdict.tuning.tuner import Request, Services, tune
    from trainprof.profiler.workflows import compare, write_reports
    from trainprof.reports.tuning_text import TuningProgress, print_tuning

    program, folder = resolve_command(unwrap(words)), output or default_folder()
    request = Request(
        program,
        folder,
        window,
        tries,
        also,
        budget,
        keep_changed,
        Guard(writable, allowed),
        keep_text,
    )
    # A scheduler's SIGTERM keeps the results so far, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    services = Services(_prepare, write_reports, lambda a, b, page: compare(a, b, html=page))
    try:
        tuning = tune(request, services, TuningProgress(sys.stderr))
    except KeyboardInterrupt:
        click.echo("Interrupted before any change was tried.", err=True)
        exit_as(-signal.SIGINT)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(tuning)))
    else:
        print_tuning(tuning, sys.stdout)
    if not tuning.complete:
        sys.stdout.flush()
        exit_as(-signal.SIGINT)


def _prepare(data: Path, **options: Any) -> object:
    from trainprof.trainer import TrainerError, prepare

    try:
        return prepare(data, **options)
    except TrainerError as error:
        raise ProfilerError(str(error)) from error
