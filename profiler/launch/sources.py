"""Stores the user's source as it was when it ran, so that a report never has to look for it."""

import contextlib
import hashlib
import linecache
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..store import folder as layout
from ..store.facts import Call
from ..store.hiding import hide_literals, hide_source
from ..store.notes import read_facts, read_given
from ..store.private import keyed_hash
from ..store.records import ProcessNote, Samples

_MOST_LINES = 10_000
_MOST_COLUMNS = 400
_CONTEXT_LINES = 3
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
    sources, hashes = layout.read_sources(folder), layout.read_hashes(folder)
    # These files set training up, so the window's stacks may never pass through them.
    callers = (call.frame[0] for call in read_facts(folder, "calls", Call))
    sampled: dict[str, set[int]] = {file: set() for file in (*files, *callers)}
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
        steps = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
        near = {line + step for line in sampled[file] for step in steps}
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
                # A plain hash would let anyone check a guess at a small file of secrets.
                hashes[file] = keyed_hash(hashlib.sha256(Path(file).read_bytes()).hexdigest())
    layout.write_json(folder / layout.SOURCES, sources)
    layout.write_json(folder / layout.HASHES, hashes)


def store_patched(folder: Path, patched: Mapping[str, bytes | None], keep_text: bool) -> None:
    """Store the code that a trial ran in place of the user's files, since its lines are those."""
    sources, hashes = layout.read_sources(folder), layout.read_hashes(folder)
    for file in sources.keys() & patched.keys():
        text = (patched[file] or b"").decode("utf-8-sig", "replace").removesuffix("\n")
        every = range(1, text.count("\n") + 2)
        sources[file] = _choose_lines(text if keep_text else hide_source(text), every)
    for file in patched:
        hashes.pop(file, None)
    layout.write_json(folder / layout.SOURCES, sources)
    layout.write_json(folder / layout.HASHES, hashes)


def _choose_lines(text: str, kept: Sequence[int]) -> list[str]:
    """The file up to the last line that is kept, with the others blank."""
    lines, stored = text.split("\n"), [""] * kept[-1]
    for number in kept:
        stored[number - 1] = lines[number - 1].rstrip()[:_MOST_COLUMNS]
    return stored
