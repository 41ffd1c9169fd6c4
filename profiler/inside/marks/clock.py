"""The phase clock: a timestamp as each wrapped call is entered and left. It judges nothing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..journal import Journal
from ..protocol import EXIT, FIRST_SITE, OVERHEAD, STEP

# A call is marked only when its level is above that of the call it is made from. So a module
# inside a module or a transform inside a fetch is not, while a print inside either is.
FREE, MODULE, PASS, CLAIM = range(4)

# Code that is generated as it runs would otherwise grow the table of sites without end.
_MOST_SITES = 50_000
_LONGEST_PAUSE_NS = 2**32 - 1
_TIMED_CALLS = 50


class Clock:
    """Marks the calls of the thread that trains, and of autograd's while that one waits for it."""

    def __init__(self, journal: Journal, now: Callable[[], int] = time.perf_counter_ns) -> None:
        self.journal = journal
        self.marks = journal.marks
        self.now = now
        self.stamp = now  # the time for a mark; on a device, it also queues an event
        self.thread: int | None = None  # None while nothing is recorded
        self.level = FREE
        self.sites: dict[object, int] = {}
        self.kinds: dict[int, str] = {}  # by code
        # Both run ahead of each call's mark. The second may exchange its code for another.
        self.before_call: Callable[[], None] | None = None
        self.recode: Callable[[int], int] | None = None
        self.before_update: Callable[[], None] | None = None  # ahead of an update's or step's mark

    @property
    def has_room(self) -> bool:
        return len(self.sites) < _MOST_SITES

    def site(self, key: object, kind: str, **fields: object) -> int:
        """The code of the site known by `key`, which is described in a note on first use."""
        if key not in self.sites and not self.has_room:
            key, fields = (kind, fields.get("phase")), {"phase": fields.get("phase")}
        code = self.sites.get(key)
        if code is None:
            code = self.sites[key] = FIRST_SITE + len(self.sites)
            self.kinds[code] = kind
            self.journal.note("site", code=code, kind=kind, **fields)
        return code

    def enter(self, code: int, level: int) -> int:
        """Mark the start of a call, and return the level to hand to `leave`."""
        if self.before_call is not None:
            self.before_call()
        if self.recode is not None:
            started_ns = self.now()
            code = self.recode(code)
            self.discount(started_ns)
        outer = self.level
        self.level = level
        self.marks += (code, self.stamp())
        return outer

    def enter_plainly(self, code: int, level: int) -> int:
        """`enter` without its callbacks, which may run only in the thread that trains."""
        outer = self.level
        self.level = level
        self.marks += (code, self.stamp())
        return outer

    def leave(self, outer: int) -> None:
        self.marks += (EXIT, self.stamp())
        self.level = outer

    def mark(self, code: int) -> None:
        if self.before_update is not None and code <= STEP:
            self.before_update()
        self.marks += (code, self.stamp())

    def backdate(self, code: int, started_ns: int) -> None:
        """Record a call that proved worth marking only as it ended."""
        if self.recode is not None:
            code = self.recode(code)
        self.marks += (code, started_ns, EXIT, self.stamp())

    def discount(self, started_ns: int) -> None:
        """The time since then was the profiler's own."""
        now_ns = self.now()
        self.journal.pauses += (min(now_ns - started_ns, _LONGEST_PAUSE_NS), now_ns)

    @contextmanager
    def overhead(self) -> Iterator[None]:
        """Keep the profiler's own work out of every phase."""
        outer, self.level = self.level, CLAIM
        self.mark(self.site(OVERHEAD, OVERHEAD))
        try:
            yield
        finally:
            self.leave(outer)


def measure_mark_ns() -> int:
    """The least that one mark costs with its wrapper. Cold caches make it more in a real loop."""
    clock = Clock(Journal(""))

    def call(*_: object) -> None: ...

    def wrapper(*args: object, **kwargs: object) -> None:
        outer = clock.enter(FIRST_SITE, PASS)
        try:
            return call(*args, **kwargs)
        finally:
            clock.leave(outer)

    def time_calls(function: Callable[[], None]) -> int:
        started_ns = clock.now()
        for _ in range(_TIMED_CALLS):
            function()
        return clock.now() - started_ns

    plain, marked = (min(time_calls(each) for _ in range(5)) for each in (call, wrapper))
    return max(0, marked - plain) // _TIMED_CALLS // 2
