"""Runs a preview under the file guard, so that nothing it saves outlasts it."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..errors import ProfilerError
from ..store.notes import NoteReader
from ..store.records import Cut, WarningNote
from .launcher import Outcome, launch
from .monitor import notify
from .options import Options

_AGAIN = (
    "The script failed after its validation was cut short, and may need all of its batches. "
    "Starting again, with validation left whole."
)


def launch_preview(
    command: list[str], run: Path, options: Options, meanwhile: Callable[[], None] | None = None
) -> Outcome:
    outcome = launch(command, run, options, meanwhile=meanwhile)
    if not failed_after_cut(outcome):
        return outcome
    notify(_AGAIN)
    try:
        again = launch(command, run, replace(options, cuts_validation=False))
    except ProfilerError as error:  # As on a full disk. The first try can still be read.
        notify(str(error))
        return outcome
    shutil.rmtree(outcome.folder, ignore_errors=True)
    return again


def failed_after_cut(outcome: Outcome) -> bool:
    if outcome.return_code <= 0 or outcome.interrupted or outcome.is_refused:
        return False
    notes = [x for path in outcome.folder.glob("*.notes") for x in NoteReader(path).read_new()]
    is_own_fault = any(isinstance(x, WarningNote) and x.id == "capture-fault" for x in notes)
    return any(isinstance(note, Cut) for note in notes) and not is_own_fault
