"""Follows a run folder as it grows. Each record is read once, and only the latest are kept."""

import contextlib
import time
from pathlib import Path

import numpy as np

from ..inside import protocol
from . import folder as layout
from .notes import NoteReader
from .records import AuditEnd, AuditStart, Launch, ProcessNote, Site, Stage, TraceEnd, TraceStart
from .resource_log import SUFFIX, Reading, decode_rows
from .run import Marks, unpack_marks

RECENT_ITERATIONS = 100
_MOST_MARKS = 400_000
_NO_MARKS = Marks(np.zeros(0, np.int64), np.zeros(0, np.uint32))


class GrowingProcess:
    def __init__(self, notes: Path) -> None:
        self.about: ProcessNote | None = None
        self.sites: dict[int, Site] = {}
        self.stages: set[str] = set()
        self.iterations = 0
        self.traced = range(0)
        self.marks = self.lags = _NO_MARKS  # of the recent iterations
        self.memory: Reading | None = None
        self._stem = notes.with_suffix("")
        self._notes = NoteReader(notes)
        self._offsets = dict.fromkeys((".marks", ".lags", SUFFIX), 0)
        self._counted_mark = protocol.UPDATE  # the one that ends an iteration

    def read_new(self) -> bool:
        """Whether there were new marks."""
        # A site's note is written before its marks, so it must be read after them.
        marks, lags = self._read_marks(".marks"), self._read_marks(".lags")
        self._read_notes()
        self._read_usage()
        self._count(marks)
        marks, lags = _join(self.marks, marks), _join(self.lags, lags)
        ends = np.flatnonzero(marks.codes == self._counted_mark)
        first = int(ends[-RECENT_ITERATIONS - 1]) + 1 if len(ends) > RECENT_ITERATIONS else 0
        first = max(first, len(marks.codes) - _MOST_MARKS)
        has_grown = len(marks.codes) > len(self.marks.codes)
        self.marks = Marks(marks.times_ns[first:].copy(), marks.codes[first:].copy())
        is_recent = lags.times_ns >= (self.marks.times_ns[0] if len(self.marks.codes) else 0)
        self.lags = Marks(lags.times_ns[is_recent], lags.codes[is_recent])
        return has_grown

    def _count(self, marks: Marks) -> None:
        codes = marks.codes
        if self._counted_mark == protocol.UPDATE and (codes == protocol.STEP).any():
            self._counted_mark, self.iterations = protocol.STEP, 0
        recounts = np.flatnonzero(codes == protocol.RECOUNT)
        if self._counted_mark == protocol.UPDATE and len(recounts):
            codes, self.iterations = codes[recounts[-1] :], 0
        self.iterations += int((codes == self._counted_mark).sum())

    def _read_notes(self) -> None:
        for note in self._notes.read_new():
            match note:
                case ProcessNote():
                    self.about = note
                case Site():
                    self.sites[note.code] = note
                case Stage():
                    self.stages.add(note.name)
                case TraceStart():
                    self.traced = range(note.first, 2**62)
                case AuditStart():
                    self.traced = range(self.traced.start, 2**62)
                case TraceEnd() | AuditEnd():
                    self.traced = range(self.traced.start, note.last + 1)

    def _read_marks(self, suffix: str) -> Marks:
        marks, used = unpack_marks(self._read_tail(suffix))
        self._offsets[suffix] += used
        return marks

    def _read_usage(self) -> None:
        data = self._read_tail(SUFFIX)
        data = data[: data.rfind(b"\n") + 1]
        self._offsets[SUFFIX] += len(data)
        readings = (row for row in decode_rows(data.splitlines()[::-1]) if isinstance(row, Reading))
        self.memory = next(readings, self.memory)

    def _read_tail(self, suffix: str) -> bytes:
        with contextlib.suppress(FileNotFoundError), open(f"{self._stem}{suffix}", "rb") as file:
            file.seek(self._offsets[suffix])
            return file.read()
        return b""


class GrowingRun:
    """The folder's latest run: with `--repeat`, it moves on to each in turn."""

    def __init__(self, folder: Path) -> None:
        layout.check_format(folder)
        self.folder = folder
        self.launches: dict[Path, Launch] = {}
        self.processes: dict[Path, GrowingProcess] = {}

    def read_new(self) -> list[GrowingProcess]:
        """The processes that have new marks, among the launches that were last read."""
        files = [file for path in self.launches for file in sorted(path.glob("*.notes"))]
        self.processes = {file: self.processes.get(file) or GrowingProcess(file) for file in files}
        grown = []
        for process in self.processes.values():
            with contextlib.suppress(FileNotFoundError):  # A preview that starts again removes it.
                if process.read_new():
                    grown.append(process)
        return grown

    def measure_silence(self) -> float:
        """The seconds since anything was written."""
        changed = []
        for path in (path for launch in self.launches for path in launch.glob("*")):
            with contextlib.suppress(OSError):
                changed.append(path.stat().st_mtime)
        return max(0.0, time.time() - max(changed, default=time.time()))

    def read_launches(self) -> dict[Path, Launch]:
        launches = layout.list_launches(self.folder)
        latest = max((launch.repeat for launch in launches.values()), default=0)
        self.launches = {path: each for path, each in launches.items() if each.repeat == latest}
        return self.launches


def _join(earlier: Marks, later: Marks) -> Marks:
    return Marks(
        np.concatenate([earlier.times_ns, later.times_ns]),
        np.concatenate([earlier.codes, later.codes]),
    )
