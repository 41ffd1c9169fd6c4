"""Stores the user's source as it was when it ran, so that a report never has to look for it."""

import linecache
from collections.abc import Iterable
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
        if not is_users:
            kept = {line + step for line in sampled[file] for step in range(-_AROUND, _AROUND + 1)}
            lines = [text if n in kept else "\n" for n, text in enumerate(lines[: max(kept)], 1)]
        if lines:
            # Masked whole, since a secret and its name may be on different lines.
            masked = mask_source("".join(lines)).removesuffix("\n").split("\n")
            sources[file] = [line.rstrip()[:_MOST_COLUMNS] for line in masked]
    layout.write_json(path, sources)
