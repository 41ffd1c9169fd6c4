"""Writes a process's marks and notes to disk."""

from __future__ import annotations

import json
import os
import struct
import sys
import threading
import zlib
from array import array
from typing import Any, TypeVar

from .hiding.messages import hide_message

T = TypeVar("T")


class Journal:
    """Collects records in memory until `flush`, which any thread may call."""

    def __init__(self, folder: str, keep_text: bool = False) -> None:
        self.keep_text = keep_text
        self.marks: list[int] = []  # code, time, code, time, ...
        self.lags: list[int] = []
        self.pauses: list[int] = []
        self.stem = os.path.join(folder, str(os.getpid()))
        self._notes: list[str] = []
        self._lock = threading.RLock()

    def note(self, note: str, /, **fields: object) -> None:
        self._notes.append(json.dumps({"note": note, **fields}, default=_make_plain) + "\n")

    def hide(self, message: str, known: str = "") -> str:
        """For any text of the script's that goes into a note. `known` has more harmless words."""
        return message if self.keep_text else hide_message(message, known)

    def flush(self) -> None:
        with self._lock:
            # Marks are taken first and written last, so none reaches disk before its site's note.
            marks, lags, notes = _take(self.marks), _take(self.lags), _take(self._notes)
            pauses = _take(self.pauses)
            if notes:
                _append(self.stem + ".notes", "".join(notes).encode())
            for suffix, pairs in ((".marks", marks), (".lags", lags), (".pauses", pauses)):
                if pairs:
                    _append(self.stem + suffix, pack_marks(pairs))


def _make_plain(value: Any) -> object:
    """The user's numbers may be NumPy's or a configuration's, and names may be of any type."""
    if hasattr(type(value), "__index__"):
        return int(value)
    return float(value) if hasattr(type(value), "__float__") else str(value)


def _take(items: list[T]) -> list[T]:
    """Empty a list that another thread may be appending to."""
    taken = items[:]
    del items[: len(taken)]
    return taken


def pack_marks(marks: list[int]) -> bytes:
    times, codes = array("q", marks[1::2]), array("I", marks[::2])
    if sys.byteorder == "big":
        times.byteswap()
        codes.byteswap()
    block = zlib.compress(times.tobytes() + codes.tobytes(), 1)
    return struct.pack("<I", len(block)) + block


def _append(path: str, data: bytes) -> None:
    # A descriptor kept open could be closed by the script, and its number reused for their file.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)
