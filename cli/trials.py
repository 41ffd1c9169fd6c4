"""What `tune` and `try` share: their options, the job that these describe, and their ending."""

import signal
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from trainprof.profiler.launch.options import parse_budget

from .options import (
    UsageError,
    allow_option,
    combine,
    json_option,
    output_option,
    parsed_by,
    print_json,
    text_option,
    writable_option,
)

if TYPE_CHECKING:
    from trainprof.profiler.verdict.trials.runner import TrialSetup
    from trainprof.profiler.verdict.trying.try_result import TryResult
    from trainprof.profiler.verdict.tuning.tune_result import Tuning

R = TypeVar("R", "Tuning", "TryResult")

trial_options = combine(
    click.option(
        "--budget",
        metavar="TIME",
        callback=parsed_by(parse_budget),
        help="Finish within this time, as in 10m. The default is 5m, or more if a run is slow.",
    ),
    click.option("--keep-changed", is_flag=True, help="Keep a gain even if training differs."),
    writable_option,
    allow_option,
    text_option,
    json_option,
    output_option("DIR", "to this new or empty folder"),
    click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND..."),
)


def make_job(verb: str, **options: Any) -> "TrialSetup":
    if not options["words"]:
        raise UsageError(f"No command was given. Try: trainprof {verb} -- python train.py")

    from trainprof.profiler.launch.command import resolve_command
    from trainprof.profiler.launch.guard import Guard
    from trainprof.profiler.store.folder import default_folder
    from trainprof.profiler.store.private import unwrap
    from trainprof.profiler.verdict.trials.runner import TrialSetup

    return TrialSetup(
        resolve_command(unwrap(options["words"])),
        options["output"] or default_folder(),
        Guard(options["writable"], options["allowed"]),
        options["keep_text"],
    )


def run_and_print(run: Callable[[], R], show: Callable[[R, IO[str]], None], as_json: bool) -> R:
    from trainprof.profiler.launch.signals import exit_as

    # A scheduler's SIGTERM keeps the results so far, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = run()
    except KeyboardInterrupt:
        click.echo("Interrupted before any change was tried.", err=True)
        exit_as(-signal.SIGINT)
    if as_json:
        print_json(result)
    else:
        show(result, sys.stdout)
    if not result.complete:
        sys.stdout.flush()
        exit_as(-signal.SIGINT)
    return result
