"""What the processes of a trial noted about the script."""

import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

Place = tuple[str, int]  # the user's file and line


class Note(Struct, frozen=True):
    """Each kind of note uses only some of the fields."""

    note: str
    place: Place | None = None
    tweak: str = ""  # applied
    reason: str = ""  # ended
    name: str = ""  # program
    workers: int = 0  # loader
    is_iterable: bool = False  # loader
    changed: dict[str, Any] = {}  # loader: the arguments that differ from the script's
    given: str = ""  # folder: its root as the script wrote it
    root: str = ""  # folder
    images: int = 0  # folder
    resize: tuple[int, bool] | None = None  # folder: size, keep_aspect
    prepared: str | None = None  # folder: the root that stood in for it
    names: list[str] = []  # model
    device: str = ""  # model
    losses: list[str] = []  # ending: in hexadecimal
    threads: int | None = None  # ending
    cudnn_benchmark: bool = False  # ending


class Observations:
    def __init__(self, notes: dict[int, list[Note]]) -> None:
        self._notes = notes  # by pid

    def of_kind(self, kind: str) -> list[Note]:
        """Those of every process, less the repeats among them."""
        found = [note for notes in self._notes.values() for note in notes if note.note == kind]
        return [note for index, note in enumerate(found) if note not in found[:index]]

    def ending_of(self, pid: int) -> Note:
        endings = [note for note in self._notes.get(pid, ()) if note.note == "ending"]
        return endings[-1] if endings else Note("ending")


def read_observations(folder: Path) -> Observations:
    notes = {}
    for path in sorted(folder.glob("*.jsonl")):
        whole_lines = path.read_bytes().split(b"\n")[:-1]
        notes[int(path.stem)] = [msgspec.convert(json.loads(line), Note) for line in whole_lines]
    return Observations(notes)
