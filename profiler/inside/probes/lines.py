"""Notes when each of the user's lines runs, while the trace runs and at no other time.

With these times an operator in the trace is laid to its line, and so is its backward pass.
torch.profiler's own `with_stack` would tell the same, but it can crash the process.
"""

from __future__ import annotations

import functools
import sys
from threading import get_ident
from types import FrameType
from typing import Any

from .. import frames
from ..marks.clock import PASS
from ..marks.loop import Loop
from .process import list_library_folders

_MOST_EVENTS = 60_000
_MOST_CALLS = 1_000_000  # Every Python call is slowed a little, a compiler's too.


class LineProbe:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        libraries = (frames.OWN_FOLDER, *list_library_folders(loop))
        self._is_users = functools.cache(lambda file: frames.is_user_file(file, libraries))
        self._sequence = getattr(loop.torch.autograd, "_get_sequence_nr", int)
        self._places: dict[tuple[str, int, str], int] = {}
        # place, time, autograd's sequence number, and whether the line begins or only goes on
        self._events: list[tuple[int, int, int, bool]] = []
        self._calls = 0
        self._thread: int | None = None
        self._end_ns = 0

    def find_user_line(self, frame: FrameType | None) -> tuple[str, int, str] | None:
        """The innermost line of the user's, from this frame outwards."""
        while frame is not None and not self._is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is None:
            return None
        return frame.f_code.co_filename, frame.f_lineno or 0, frames.function_name(frame.f_code)

    def start(self) -> None:
        # Python 3.10 copies a traced frame's variables, which would keep its tensors alive.
        if sys.gettrace() is not None or sys.version_info < (3, 11):
            return
        self._thread = get_ident()
        self._loop.patches.on_restore(self._stop)
        for frame in frames.walk(sys._getframe()):
            if frame.f_trace is None and self._is_users(frame.f_code.co_filename):
                frame.f_trace = self._on_line
        self._add(sys._getframe(), begins=False)
        sys.settrace(self._on_call)

    def finish(self) -> None:
        self._stop()
        if self._events:
            value = {"places": list(self._places), "events": self._events, "end_ns": self._end_ns}
            self._loop.clock.journal.note("fact", name="lines", value=value)
            self._events = []

    def _stop(self) -> None:
        if self._thread != get_ident():
            return
        self._thread = None
        if sys.gettrace() != self._on_call:  # A debugger has taken over, at a time unknown.
            self._events.clear()
            return
        sys.settrace(None)
        self._end_ns = self._loop.clock.now()
        for frame in frames.walk(sys._getframe()):
            if frame.f_trace == self._on_line:
                frame.f_trace = None

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        self._calls += 1
        if self._calls > _MOST_CALLS or self._loop.clock.thread is None:
            self._stop()
        elif self._is_users(frame.f_code.co_filename) and self._loop.clock.level < PASS:
            return self._on_line
        return None

    def _on_line(self, frame: FrameType, event: str, _: object) -> None:
        if self._thread is None:
            return
        if len(self._events) >= _MOST_EVENTS:
            self._stop()
        elif event == "line":
            self._add(frame, begins=True)
        elif event == "return":
            self._add(frame.f_back, begins=False)

    def _add(self, frame: FrameType | None, begins: bool) -> None:
        line = self.find_user_line(frame)
        place = -1 if line is None else self._places.setdefault(line, len(self._places))
        self._events.append((place, self._loop.clock.now(), self._sequence(), begins))
