"""`trainprof tune`"""

import sys
from pathlib import Path
from typing import Any

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.launch.options import parse_arguments

from .options import parsed_by, window_option
from .trials import make_job, run_and_print, trial_options


def _check_also(names: tuple[str, ...]) -> tuple[str, ...]:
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
    callback=parsed_by(lambda texts: parse_arguments("--try", texts)),
    help="Try the script's own flags, as in --try '--validate-every 50'.",
)
@click.option(
    "--also",
    multiple=True,
    metavar="NAME|all",
    callback=parsed_by(_check_also),
    help="Try changes that alter the numbers too, such as compile, channels-last or autocast.",
)
@trial_options
def command(
    window: tuple[int, int | None],
    tries: tuple[tuple[str, ...], ...],
    also: tuple[str, ...],
    budget: float | None,
    keep_changed: bool,
    as_json: bool,
    **options: object,
) -> None:
    """Time the advice on your own script, and keep what is proved."""
    job = make_job("tune", **options)

    from trainprof.profiler.verdict.tuning.tuner import Request, tune
    from trainprof.profiler.workflows import PAGES
    from trainprof.reports.trial_text import TuningProgress, print_tuning

    request = Request(job, window, tries, also, budget, keep_changed)
    progress = TuningProgress(sys.stderr)
    run_and_print(lambda: tune(request, _prepare, PAGES, progress), print_tuning, as_json)


def _prepare(data: Path, **options: Any) -> object:
    from trainprof.trainer import TrainerError, prepare

    try:
        return prepare(data, **options)
    except TrainerError as error:
        raise ProfilerError(str(error)) from error
