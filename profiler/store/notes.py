"""Reads a notes file, which may still be growing or may end in half a line."""

from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from .facts import LoadedSettings, convert_fact
from .records import AnyNote, Fact, Failure, Note, TrialNote, WarningNote

N = TypeVar("N", bound=Note)
T = TypeVar("T")

_DECODER: msgspec.json.Decoder[AnyNote] = msgspec.json.Decoder(AnyNote, strict=False)
_KNOWN = tuple(f'"{kind.__struct_config__.tag}"'.encode() for kind in get_args(AnyNote))


class NoteReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read_new(self, containing: bytes = b"") -> list[AnyNote]:
        """The whole lines written since the last call, with a warning for each damaged one.

        Lines that lack `containing` are not decoded, which takes most of the time.
        """
        if self._path.stat().st_size == self._offset:
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        end = text.rfind(b"\n") + 1
        self._offset += end
        notes: list[AnyNote] = []
        for line in (each for each in text[:end].splitlines() if containing in each):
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


def read_notes(launch: Path, kind: type[N], word: str | None = None) -> list[N]:
    """The notes of one kind from all of a launch's processes. With `word`, those that hold it."""
    quoted = f'"{word or kind.__struct_config__.tag}"'.encode()
    files = sorted(launch.glob("*.notes"))
    return [x for file in files for x in NoteReader(file).read_new(quoted) if isinstance(x, kind)]


def read_facts(launch: Path, name: str, kind: type[T]) -> list[T]:
    """Every value that the launch's processes noted for one fact."""
    values = (each.value for each in read_notes(launch, Fact, name) if each.name == name)
    return [fact for value in values if (fact := convert_fact(value, kind)) is not None]


def read_given(launch: Path) -> LoadedSettings:
    """The settings of the process that saw most, since a child that trains may have parsed none."""
    given = read_facts(launch, "given", LoadedSettings)
    return max(
        given, key=lambda each: len(each.settings) + len(each.files), default=LoadedSettings()
    )


def find_first_failure(launch: Path) -> Failure | None:
    """The earliest of the ranks' failures, since the other ranks fail on losing that one."""
    return min(read_notes(launch, Failure), key=lambda each: each.time_ns, default=None)


def read_trial_notes(launch: Path, event: str) -> list[TrialNote]:
    return [note for note in read_notes(launch, TrialNote) if note.event == event]
