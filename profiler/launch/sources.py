"""Stores the user's source as it was when it ran, so that a report never has to look for it."""

import linecache
from collections.abc import Iterable
from pathlib import Path

from ..store import folder as layout
from ..store.masking import mask_source
from ..store.records import ProcessNote, Samples

_MOST_LINES = 10_000
_MOST_COLUMNS = 400


def store_sources(folder: Path, files: Iterable[str], process: ProcessNote) -> None:
    """Add the user's files among `files` and in the folder's samples. The first copy stays."""
    path = folder / layout.SOURCES
    sources = layout.read_json(path, dict[str, list[str]]) if path.exists() else {}
    named = set(files)
    for samples in folder.glob(f"*{layout.WINDOW_SAMPLES_SUFFIX}"):
        named.update(file for file, _, _ in layout.read_json(samples, Samples).frames)
    for file in sorted(named - sources.keys()):
        if process.is_user_file(file):
            linecache.checkcache(file)
            # Through linecache, a notebook's cells are found too.
            if lines := linecache.getlines(file)[:_MOST_LINES]:
                sources[file] = [mask_source(line.rstrip()[:_MOST_COLUMNS]) for line in lines]
    layout.write_json(path, sources)
