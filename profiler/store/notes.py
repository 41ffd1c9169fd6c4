"""Reads a notes file, which may still be growing or may end in half a line."""

from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from .facts import Given, convert_fact
from .records import AnyNote, Fact, TrialNote, WarningNote

N = TypeVar("N")

_DECODER: msgspec.json.Decoder[AnyNote] = msgspec.json.Decoder(AnyNote, strict=False)
_KNOWN = tuple(f'"{kind.__struct_config__.tag}"'.encode() for kind in get_args(AnyNote))


class NoteReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read_new(self) -> list[AnyNote]:
        """The whole lines written since the last call, with a warning for each damaged one."""
        if self._path.stat().st_size == self._offset:
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        end = text.rfind(b"\n") + 1
        self._offset += end
        notes: list[AnyNote] = []
        for line in text[:end].splitlines():
            try:
                notes.append(_DECODER.decode(line))
            except (ValueError, msgspec.MsgspecError) as error:
                head, _, rest = line.partition(b":")
                # A later version's own kinds of note are skipped by design.
                if head != b'{"note"' or rest.lstrip().startswith(_KNOWN):
                    message = (
                        f"A record in {self._path.name} could not be read ({error}), so some time "
                        "may be in the wrong phase. Copy the run folder again, or profile again."
                    )
                    notes.append(WarningNote("unread-record", message))
        return notes


def read_notes(launch: Path, kind: type[N]) -> list[N]:
    """Those of every process of a launch."""
    files = sorted(launch.glob("*.notes"))
    return [x for file in files for x in NoteReader(file).read_new() if isinstance(x, kind)]


def read_given(launch: Path) -> Given:
    """Those of the process that saw most, since a child that trains may have parsed nothing."""
    facts = (each.value for each in read_notes(launch, Fact) if each.name == "given")
    given = filter(None, (convert_fact(each, Given) for each in facts))
    return max(given, key=lambda each: len(each.settings) + len(each.files), default=Given())


def read_trial_notes(launch: Path, event: str) -> list[TrialNote]:
    return [note for note in read_notes(launch, TrialNote) if note.event == event]
