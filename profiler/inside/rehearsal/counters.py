"""What every counter can do: be read, be moved forward, and be watched."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

from .. import frames

Frames = dict[CodeType, FrameType]  # the script's running functions, outermost first


class Counter:
    drives_loop = False  # The loop ends when this counter runs out.
    is_clock = False
    value: float = 0  # of a watched counter, as the latest turn began

    def read(self, running: Frames) -> float | None:
        """None if it does not exist just now."""
        raise NotImplementedError

    def count_remaining(self) -> float | None:
        """How much further it can rise, if that is known."""
        return None

    def find_terms(self, running: Frames) -> Terms:
        """The other counters that it was just computed from, if any."""
        return ()

    def move(self, running: Frames, start: float, amount: float, deadline: float) -> float:
        """Bring it to `start + amount`, or as near as it gets, and return how far it moved."""
        raise NotImplementedError

    def watch(self, running: Frames, value: float) -> None:
        """From now on, give the script watched numbers for it."""
        self.value = value


Values = dict[Counter, float]
Terms = tuple[tuple[Counter, float], ...]  # a sum of counters, each with its factor


def is_script(frame: FrameType) -> bool:
    """Whether the frame is the user's or a framework's, and not Python's, torch's or ours."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package == "torch":
        return frames.is_user_file(frame.f_code.co_filename)
    return not frame.f_code.co_filename.startswith(frames.OWN_FOLDER)


def list_running() -> Frames:
    scripts = [frame for frame in frames.walk(sys._getframe()) if is_script(frame)]
    return {frame.f_code: frame for frame in scripts[::-1]}


def list_remaining(values: Values) -> Values:
    """How much further each counter that drives a loop can rise, where that is known."""
    remaining = {counter: counter.count_remaining() for counter in values if counter.drives_loop}
    return {counter: amount for counter, amount in remaining.items() if amount is not None}
