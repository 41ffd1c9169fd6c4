"""Whatever may rise with a loop's turns: how to read it, move it on, and watch it."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

from .. import frames
from .watched import Source, Terms

Frames = dict[CodeType, FrameType]  # outermost first


class Counter(Source):
    drives = False  # Its end is the loop's end.

    def read(self, running: Frames) -> float | None:
        raise NotImplementedError

    def count_left(self) -> float | None:
        """How much further it can rise, if that is known."""
        return None

    def find_terms(self, running: Frames) -> Terms:
        """The other counters that it was just worked out from, if any."""
        return ()

    def move(self, running: Frames, start: float, amount: float, deadline: float) -> float:
        """Make it `start + amount`, or as near as it gets, and return the amount that it made."""
        raise NotImplementedError

    def watch(self, running: Frames, value: float) -> None:
        self.value = value


def is_script(frame: FrameType) -> bool:
    """Whether it is the user's or a framework's, and not Python's, torch's or ours."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package == "torch":
        return frames.is_user_file(frame.f_code.co_filename)
    return not frame.f_code.co_filename.startswith(frames.OWN_FOLDER)
