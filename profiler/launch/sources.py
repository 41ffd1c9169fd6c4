"""Stores the user's source as it was when it ran, so that a report never has to look for it."""

import linecache
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..store import folder as layout
from ..store.masking import mask_source
from ..store.records import ProcessNote, Samples

_MOST_LINES = 10_000
_MOST_COLUMNS = 400
_AROUND = 3


def store_sources(
    folder: Path, files: Iterable[str], process: ProcessNote, libraries: bool = True
) -> None:
    """Add the files among `files` and in the folder's samples.

    A user's file is kept whole, and its first copy stays. Of a library's, only the sampled lines
    and their neighbours are.
    """
    path = folder / layout.SOURCES
    sources = layout.read_json(path, dict[str, list[str]]) if path.exists() else {}
    sampled: dict[str, set[int]] = {file: set() for file in files}
    for samples in folder.glob(f"*{layout.WINDOW_SAMPLES_SUFFIX}"):
        for file, line, _ in layout.read_json(samples, Samples).frames:
            sampled.setdefault(file, set()).add(line)
    for file in sorted(sampled.keys() - sources.keys()):
        is_users = process.is_user_file(file)
        is_sampled = sampled[file] and not file.startswith(process.capture_folder)
        if not (is_users or (libraries and is_sampled)):
            continue
        linecache.checkcache(file)
        # Through linecache, a notebook's cells are found too.
        lines = linecache.getlines(file)[:_MOST_LINES]
        near = {line + step for line in sampled[file] for step in range(-_AROUND, _AROUND + 1)}
        every = range(1, len(lines) + 1)
        if kept := every if is_users else sorted(line for line in near if line in every):
            sources[file] = _mask_lines(lines, kept)
    layout.write_json(path, sources)


def _mask_lines(lines: list[str], kept: Sequence[int]) -> list[str]:
    """The file up to the last line that is kept, with the others blank."""
    # Masked together, since a secret and its name may be on different lines.
    masked = mask_source("".join(lines[number - 1] for number in kept)).split("\n")
    stored = [""] * kept[-1]
    for number, text in zip(kept, masked, strict=False):
        stored[number - 1] = text.rstrip()[:_MOST_COLUMNS]
    return stored
