"""Opens a run folder. It reads nothing outside the folder, and executes nothing."""

import struct
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import ProfilerError
from ..inside.protocol import SETUP
from . import folder as layout
from .notes import NoteReader
from .records import AnyNote, Fact, Launch, ProcessNote, Samples, Site, Stage

N = TypeVar("N")
_MARK_BYTES = 8 + 4  # its time and its code


@dataclass(frozen=True)
class Marks:
    times_ns: NDArray[np.int64]
    codes: NDArray[np.uint32]


@dataclass(frozen=True)
class Process:
    """The records of one process that showed signs of training."""

    stem: Path  # its files are this plus a suffix
    launch: Launch
    about: ProcessNote
    notes: list[AnyNote]

    def notes_of(self, kind: type[N]) -> list[N]:
        return [note for note in self.notes if isinstance(note, kind)]

    def file(self, suffix: str) -> Path:
        return self.stem.with_name(self.stem.name + suffix)

    @cached_property
    def sites(self) -> dict[int, Site]:
        return {site.code: site for site in self.notes_of(Site)}

    @cached_property
    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.notes_of(Stage)}

    @cached_property
    def facts(self) -> dict[str, Any]:
        return {fact.name: fact.value for fact in self.notes_of(Fact)}

    def read_marks(self, suffix: str = ".marks") -> Marks:
        path = self.file(suffix)
        return unpack_marks(path.read_bytes() if path.is_file() else b"")[0]

    def read_samples(self, period: str) -> Samples | None:
        if period == SETUP:
            return layout.read_optional(self.stem.with_name(layout.SETUP_SAMPLES), Samples)
        return layout.read_optional(self.file(layout.samples_suffix(period)), Samples)

    def read_sources(self) -> dict[str, list[str]]:
        return layout.read_sources(self.stem.parent)


@dataclass(frozen=True)
class Repeat:
    """One run of the command, on one machine or several."""

    launches: list[Launch]
    processes: list[Process]


@dataclass(frozen=True)
class Run:
    folder: Path
    repeats: list[Repeat]


def open_run(folder: Path) -> Run:
    """A run may also hold, or consist of, the folders that a job's other nodes wrote."""
    nodes = [header.parent for header in sorted(folder.glob(f"*/{layout.HEADER}"))]
    nodes = [node for node in nodes if _is_of_several_nodes(node)]
    if (folder / layout.HEADER).exists() or not nodes:
        nodes.append(folder)
    launches: dict[str, tuple[Path, Launch]] = {}
    for node in nodes:
        layout.check_format(node)
        launches |= {path.name: (path, each) for path, each in layout.list_launches(node).items()}

    repeats: dict[int, Repeat] = {}
    for path, launch in launches.values():
        repeat = repeats.setdefault(launch.repeat, Repeat([], []))
        repeat.launches.append(launch)
        for notes_file in sorted(path.glob("*.notes")):
            notes = NoteReader(notes_file).read_new()
            about = next((note for note in reversed(notes) if isinstance(note, ProcessNote)), None)
            if about is not None:
                repeat.processes.append(Process(notes_file.with_suffix(""), launch, about, notes))
    if not repeats:
        raise ProfilerError(f"{folder} holds no records: its command never started. Run it again.")
    return Run(folder, [repeats[number] for number in sorted(repeats)])


def _is_of_several_nodes(run: Path) -> bool:
    return any(launch.job is not None for launch in layout.list_launches(run).values())


def unpack_marks(data: bytes) -> tuple[Marks, int]:
    """The marks up to the first block that is cut off or damaged, and the bytes that they took."""
    times, codes = bytearray(), bytearray()
    offset = used = 0
    while offset + 4 <= len(data):
        (size,) = struct.unpack_from("<I", data, offset)
        offset += 4 + size
        try:
            block = zlib.decompress(data[offset - size : offset])
        except zlib.error:
            break
        count, excess = divmod(len(block), _MARK_BYTES)
        if excess:
            break
        times += block[: 8 * count]
        codes += block[8 * count :]
        used = offset
    return Marks(np.frombuffer(times, "<i8"), np.frombuffer(codes, "<u4")), used
