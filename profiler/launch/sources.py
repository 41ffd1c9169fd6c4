"""Stores the user's source as it was when it ran, so that a report never has to look for it."""

import contextlib
import hashlib
import linecache
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..store import folder as layout
from ..store.facts import Call, convert_fact
from ..store.hiding import hide_literals, hide_source
from ..store.notes import NoteReader, read_given
from ..store.private import tag
from ..store.records import Fact, ProcessNote, Samples

_MOST_LINES = 10_000
_MOST_COLUMNS = 400
_AROUND = 3
_MOST_SETTINGS_BYTES = 2**17


def store_sources(
    folder: Path,
    files: Iterable[str],
    process: ProcessNote,
    libraries: bool = True,
    keep_text: bool = False,
) -> None:
    """Add the files among `files` and in the folder's samples.

    A user's file is kept whole, and its first copy stays. Of a library's, only the sampled lines
    and their neighbours are.
    """
    path = folder / layout.SOURCES
    sources = layout.read_json(path, dict[str, list[str]]) if path.exists() else {}
    hashes = layout.read_hashes(folder)
    sampled: dict[str, set[int]] = {file: set() for file in (*files, *_list_callers(folder))}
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
        lines = linecache.getlines(file)
        near = {line + step for line in sampled[file] for step in range(-_AROUND, _AROUND + 1)}
        every = range(1, min(len(lines), _MOST_LINES) + 1)
        if kept := every if is_users else sorted(line for line in near if line in every):
            # Parsing every library would take seconds, and its modules are surely Python.
            is_module = not is_users and file.endswith(".py")
            text = "".join(lines[: kept[-1]] if is_module else lines)
            if not keep_text:
                text = hide_literals(text) if is_module else hide_source(text)
            sources[file] = _choose_lines(text, kept)
        if is_users:
            with contextlib.suppress(OSError):
                hashes[file] = hashlib.sha256(Path(file).read_bytes()).hexdigest()
    for file in (each for each in read_given(folder).files if each not in hashes):
        with contextlib.suppress(OSError):
            if os.path.getsize(file) <= _MOST_SETTINGS_BYTES:
                # A small file may be all secret, so no guess at it must be checkable.
                hashes[file] = tag(hashlib.sha256(Path(file).read_bytes()).hexdigest())
    layout.write_json(path, sources)
    layout.write_json(folder / layout.HASHES, hashes)


def store_patched(folder: Path, patched: Mapping[str, bytes | None], keep_text: bool) -> None:
    """A trial ran this code in place of the user's files, so its line numbers count in it."""
    path = folder / layout.SOURCES
    sources = layout.read_json(path, dict[str, list[str]]) if path.exists() else {}
    for file in sources.keys() & patched.keys():
        text = (patched[file] or b"").decode("utf-8-sig", "replace").removesuffix("\n")
        every = range(1, text.count("\n") + 2)
        sources[file] = _choose_lines(text if keep_text else hide_source(text), every)
    layout.write_json(path, sources)
    hashes = {
        file: each for file, each in layout.read_hashes(folder).items() if file not in patched
    }
    layout.write_json(folder / layout.HASHES, hashes)


def _list_callers(folder: Path) -> set[str]:
    """The files that set training up, which no stack of the window need pass through."""
    notes = (note for path in folder.glob("*.notes") for note in NoteReader(path).read_new())
    facts = (note.value for note in notes if isinstance(note, Fact) and note.name == "calls")
    return {call.frame[0] for value in facts if (call := convert_fact(value, Call))}


def _choose_lines(text: str, kept: Sequence[int]) -> list[str]:
    """The file up to the last line that is kept, with the others blank."""
    lines, stored = text.split("\n"), [""] * kept[-1]
    for number in kept:
        stored[number - 1] = lines[number - 1].rstrip()[:_MOST_COLUMNS]
    return stored
