"""`trainprof try`"""

import sys
from dataclasses import replace
from pathlib import Path

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.launch.options import parse_arguments

from .options import CHANGE_REJECTED, UsageError, parsed_by
from .trials import make_job, run_and_print, trial_options


@click.command("try", context_settings={"allow_interspersed_args": False})
@click.option("--against", metavar="REF", help="Compare the working tree with this commit.")
@click.option(
    "--patch",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Try this patch on the working tree, without applying it.",
)
@click.option(
    "--with",
    "arguments",
    multiple=True,
    metavar="'ARGS'",
    callback=parsed_by(lambda texts: parse_arguments("--with", texts)),
    help="Add the script's own flags to the changed side, as in --with '--workers 2'.",
)
@trial_options
def command(
    against: str | None,
    patch: Path | None,
    arguments: tuple[tuple[str, ...], ...],
    budget: float | None,
    keep_changed: bool,
    as_json: bool,
    **options: object,
) -> None:
    """Judge your own change: is it faster, and does it train the same?

    With no option, it compares the working tree with HEAD.
    """
    if against is not None and patch is not None:
        raise UsageError("--against and --patch each name the change. Give only one of them.")
    job = make_job("try", **options)

    from trainprof.profiler.changes.edits import NO_EDIT
    from trainprof.profiler.changes.git import read_commit, read_patch
    from trainprof.profiler.verdict.trying.attempt import Request, try_change
    from trainprof.profiler.workflows import PAGES
    from trainprof.reports.trial_text import TuningProgress, print_judgement

    compares_commit = against is not None or not (patch or arguments)
    before = read_commit(against or "HEAD") if compares_commit else NO_EDIT
    after = replace(read_patch(patch) if patch else NO_EDIT, arguments=arguments)
    if not (before or after):
        raise ProfilerError(
            f"There is no change to try: the files are those of {patch or against or 'HEAD'}. Edit "
            "a file that git tracks, or give --against REF, --patch FILE or --with 'ARGS'."
        )
    request = Request(job, before, after, budget, keep_changed)
    result = run_and_print(
        lambda: try_change(request, PAGES, TuningProgress(sys.stderr)), print_judgement, as_json
    )
    sys.exit(0 if result.accepted else CHANGE_REJECTED)
