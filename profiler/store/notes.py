"""Reads a notes file, which may still be growing or may end in half a line."""

from pathlib import Path

import msgspec

from .records import AnyNote

_DECODER: msgspec.json.Decoder[AnyNote] = msgspec.json.Decoder(AnyNote)


class NoteReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read_new(self) -> list[AnyNote]:
        """The whole lines written since the last call, less any that this version cannot use."""
        if self._path.stat().st_size == self._offset:
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        end = text.rfind(b"\n") + 1
        self._offset += end
        notes = []
        for line in text[:end].splitlines():
            try:
                notes.append(_DECODER.decode(line))
            except (ValueError, msgspec.MsgspecError):
                continue
        return notes
