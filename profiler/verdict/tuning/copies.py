"""Prepares the resized copies that an edit needs, in the output folder, and points it at them."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from ...changes.edits import Edit, ImageCopy
from ...errors import ProfilerError
from ...fixes.fix import Change
from ...units import duration

PREPARED = "prepared"


class Prepare(Protocol):
    """As `trainprof prepare`. It raises ProfilerError, or OSError."""

    def __call__(self, data: Path, *, output: Path, size: int, keep_aspect: bool) -> object: ...


def prepare_copies(
    change: Change, folder: Path, prepare: Prepare, seconds: float, most_seconds: float
) -> Change:
    """The change, ready to run or with the reason why it is not. `seconds` is the estimate."""
    if seconds > most_seconds:
        reason = (
            f"Resizing the images would take about {duration(seconds)}. Give a larger --budget."
        )
        return replace(change, skip_reason=reason)
    copies = change.edit.copies
    try:
        for each in copies:
            output = locate_copy(each, folder)
            prepare(Path(each.source), output=output, size=each.size, keep_aspect=each.keep_aspect)
    except (ProfilerError, OSError) as error:
        return replace(change, skip_reason=f"The images could not be resized: {error}")
    return replace(change, edit=point_at_copies(change.edit, folder, in_source=False))


def locate_copy(copy: ImageCopy, folder: Path) -> Path:
    return folder.resolve() / PREPARED / copy.name


def point_at_copies(edit: Edit, folder: Path, in_source: bool) -> Edit:
    """Give the copies' real paths in the command, or, for a trial only, in the source."""
    for copy in edit.copies:
        move = partial(_replace_folder, copy.name, str(locate_copy(copy, folder)))
        if in_source:
            edit = replace(edit, splices=tuple(x._replace(text=move(x.text)) for x in edit.splices))
        else:
            words = tuple((old, move(new)) for old, new in edit.words)
            flags = tuple((flag, value and move(value)) for flag, value in edit.flags)
            edit = replace(edit, words=words, flags=flags)
    return edit


def _replace_folder(name: str, path: str, text: str) -> str:
    head, found, tail = text.partition(name)
    return head + path + tail if found and head[-1:] in '"=' and tail[:1] in '"/' else text


def remove_copies(folder: Path) -> None:
    shutil.rmtree(folder / PREPARED, ignore_errors=True)
