"""`trainprof watch`"""

import contextlib
import os
import sys
import time
from pathlib import Path

import click

_TERMINAL_SECONDS, _LOG_SECONDS = 2.0, 10.0
_LEAST_SECONDS, _MOST_SECONDS = 0.1, 3600.0
_END_CHECK_SECONDS = 0.5
_LOWEST_PRIORITY = 19


@click.command("watch")
@click.argument("folder", type=click.Path(path_type=Path), metavar="RUN")
@click.option(
    "--every",
    type=click.FloatRange(_LEAST_SECONDS, _MOST_SECONDS),
    metavar="SECONDS",
    help="Update the status this often. The default is 2 in a terminal, and 10 elsewhere.",
)
def command(folder: Path, every: float | None) -> None:
    """Show a run that is still going, until it ends."""
    from trainprof.profiler.analysis.live import Watcher
    from trainprof.profiler.store.growing import GrowingRun
    from trainprof.profiler.workflows import analyse_folder
    from trainprof.reports.watch_text import StatusDisplay

    watcher = Watcher(GrowingRun(folder), analyse_folder)
    every = every or (_TERMINAL_SECONDS if sys.stdout.isatty() else _LOG_SECONDS)
    with contextlib.suppress(KeyboardInterrupt), StatusDisplay(folder, sys.stdout) as display:
        display.show(status := watcher.read_status())
        if not status.has_ended:
            with contextlib.suppress(OSError):
                os.nice(_LOWEST_PRIORITY)  # The job may be on this machine.
        while not status.has_ended:
            due = time.monotonic() + every
            while time.monotonic() < due and not watcher.has_ended():
                time.sleep(min(every, _END_CHECK_SECONDS))
            display.show(status := watcher.read_status())
