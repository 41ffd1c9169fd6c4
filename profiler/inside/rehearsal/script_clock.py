"""The time as the script sees it, which jumps with each skip so that time limits are met."""

from __future__ import annotations

import sys
import threading
import time

from ..patches import Function, Patches
from .counters import Counter, Frames, is_script
from .watched import watch

_CLOCKS = ("time", "monotonic", "perf_counter")


class ScriptClock(Counter):
    """Its value is the real job's seconds since the first update."""

    is_clock = True

    def __init__(self) -> None:
        self.skipped_seconds = 0.0
        self.own_seconds = 0.0  # the rehearsal's own work, which the real job will not do
        self.is_watched = False
        self._started = time.perf_counter_ns()
        self._thread = threading.get_ident()

    def start(self) -> None:
        self._started, self.own_seconds = time.perf_counter_ns(), 0.0

    def read(self, running: Frames) -> float:
        elapsed = (time.perf_counter_ns() - self._started) / 1e9
        return elapsed - self.own_seconds + self.skipped_seconds

    def watch(self, running: Frames, value: float) -> None:
        self.value, self.is_watched = value, True

    def install(self, patches: Patches, running: Frames) -> None:
        self._thread = threading.get_ident()
        for name in _CLOCKS:
            original = getattr(time, name)
            patches.wrap(f"time:{name}", self._wrap)
            for frame in running.values():  # `from time import time`
                names = [key for key, value in frame.f_globals.items() if value is original]
                frame.f_globals.update(dict.fromkeys(names, getattr(time, name)))

    def _wrap(self, original: Function) -> Function:
        def wrapper() -> float:
            now: float = original()
            caller = sys._getframe(1)
            if threading.get_ident() != self._thread or not is_script(caller):
                return now
            now += self.skipped_seconds
            return watch(now, ((self, 1),)) if self.is_watched else now

        return wrapper
