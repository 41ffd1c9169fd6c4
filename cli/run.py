"""`trainprof run`"""

import contextlib
import importlib
import sys
from pathlib import Path

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.inside.rehearsal.settings import RehearsalSettings
from trainprof.profiler.launch.options import Options, parse_assignments, parse_budget

from .options import (
    UsageError,
    allow_option,
    output_option,
    parsed_by,
    source_option,
    summarise,
    text_option,
    window_option,
    writable_option,
)

_PREVIEW_NOTICE = (
    "This is a preview: it skips most of the job, and discards the files that the script writes."
)
_STOP_NOTICE = "This run is cut short, so the files that the script writes are discarded."


@click.command("run", context_settings={"allow_interspersed_args": False})
@window_option
@click.option(
    "--stop",
    is_flag=True,
    help="End training once capture is done, and discard what the script writes.",
)
@click.option(
    "--preview",
    is_flag=True,
    help="After the window, rehearse the rest of the job in miniature, and forecast it. What the "
    "script writes is discarded.",
)
@click.option(
    "--budget",
    metavar="TIME",
    callback=parsed_by(parse_budget),
    help="Let a preview take at most this long beyond the setup and the window, as in 30s. "
    "The default is 2m.",
)
@click.option(
    "--trace/--no-trace",
    default=None,
    help="Record operators after the window. This is the default, but on CUDA only with --stop or "
    "--preview.",
)
@source_option
@text_option
@click.option(
    "--phase",
    "assignments",
    multiple=True,
    metavar="PHASE=FUNCTION",
    callback=parsed_by(parse_assignments),
    help="Count a function's time as a phase, as in data=get_batch.",
)
@writable_option
@allow_option
@click.option(
    "--repeat",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Run the command N times, and keep every run in the folder.",
)
@click.option("--append", is_flag=True, help="Add this run to those already in the folder.")
@output_option()
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    window: tuple[int, int | None],
    stop: bool,
    preview: bool,
    budget: float | None,
    trace: bool | None,
    no_source: bool,
    keep_text: bool,
    assignments: tuple[tuple[str, str], ...],
    writable: tuple[Path, ...],
    allowed: tuple[str, ...],
    repeat: int,
    append: bool,
    output: Path | None,
    words: tuple[str, ...],
) -> None:
    """Profile a training command, or with --preview a short version of it.

    \b
    trainprof run --preview -- python train.py --epochs 90
    """
    from trainprof.profiler.launch.background import BackgroundReport
    from trainprof.profiler.launch.command import resolve_command
    from trainprof.profiler.launch.guard import Guard
    from trainprof.profiler.launch.jobs import await_siblings, find_job, name_shared_folder
    from trainprof.profiler.launch.launcher import launch
    from trainprof.profiler.launch.monitor import notify
    from trainprof.profiler.launch.preview import launch_preview
    from trainprof.profiler.launch.signals import exit_as
    from trainprof.profiler.store.folder import create_run, default_folder
    from trainprof.profiler.store.private import unwrap

    if not words:
        raise UsageError("No command was given. Try: trainprof run -- python train.py")
    if append and output is None:
        raise UsageError("--append needs the folder to add to. Name it with -o.")
    if (writable or allowed) and not (stop or preview):
        raise UsageError("--writable and --allow are for --preview and --stop, which have a guard.")
    if budget and not preview:
        raise UsageError("--budget is for --preview. Any other run takes as long as it takes.")
    program = resolve_command(unwrap(words))
    guard = Guard(writable, allowed) if stop or preview else None
    if guard is not None:
        guard.check(program)
    folder = output or default_folder(name_shared_folder())
    create_run(folder, append, find_job(program))
    source = click.get_current_context().get_parameter_source("window")
    rehearsal = RehearsalSettings(grows_window=source is click.core.ParameterSource.DEFAULT)
    rehearsal = rehearsal._replace(budget_seconds=budget or rehearsal.budget_seconds)
    options = Options(
        window,
        stop or preview,
        trace,
        not no_source,
        assignments,
        guard=guard,
        rehearsal=rehearsal if preview else None,
        keep_text=keep_text,
    )
    if guard is not None:
        notify(_PREVIEW_NOTICE if preview else _STOP_NOTICE)
    for _ in range(repeat):
        if preview:
            outcome = launch_preview(program, folder, options)
        else:
            with BackgroundReport(folder) as report:
                outcome = launch(program, folder, options, report.start, meanwhile=_load_analysis)
        if outcome.return_code or outcome.interrupted:
            break
    try:
        if await_siblings(folder, outcome.folder):
            summarise(folder, sys.stderr)
    except Exception as error:
        cause = error if isinstance(error, ProfilerError) else f"The report failed: {error!r}"
        click.echo(f"Error: {cause}", err=True)
        # Training that went well keeps its exit code, even if its report could not be written.
        exit_as(outcome.return_code or int(not outcome.has_trained))
    exit_as(outcome.return_code)


def _load_analysis() -> None:
    """Import the analysis, which takes about a second, while the script imports torch.

    A preview does not do this, since its forecast would count the slower setup.
    """
    with contextlib.suppress(Exception):  # The summary will say what failed.
        importlib.import_module("trainprof.profiler.workflows")
        importlib.import_module("trainprof.reports.terminal")
        importlib.import_module("trainprof.profiler.fixes.registry").list_fixes()
