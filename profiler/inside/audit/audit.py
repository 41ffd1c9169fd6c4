"""Audits the iterations after the trace, and then the first batches of one validation."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from threading import get_ident

from ..compiler import count_graphs
from ..disguise import ignoring_warnings
from ..marks.loop import Loop
from ..rehearsal import frame_slots
from ..rehearsal.for_loops import LoopIterator
from .calls import Calls
from .record import SIDE, TRAINING, Record
from .replay import Replay

AUDITED_TURNS = 3

_ENOUGH_NS = 5 * 10**9  # After this long, no further turn is begun.
# A warning that the script has had once would come again, from the frames that a mode adds.
_ADDED_FRAMES = rf"{__package__}\.|torch\.overrides|<unknown>"


class Audit:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._calls: Calls | None = None
        self._replay: Replay | None = None
        self._kind, self._turns, self._started_ns = TRAINING, 0, 0
        self._thread = 0
        self._warning_filter = ExitStack()
        # A side call is a model's call without gradients.
        self._side_calls: Counter[int] = Counter()  # by site, the training turns that had one
        self._side_calls_in_turn: set[int] = set()
        self._side_site: int | None = None

    @property
    def is_running(self) -> bool:
        return self._calls is not None

    def start(
        self, first_iteration: int, list_loops: Callable[[], list[LoopIterator]] | None
    ) -> None:
        """Only a rehearsal gives `list_loops`, and only there is a batch replayed."""
        if self._start(TRAINING):
            self._loop.clock.journal.note("audit-start", first=first_iteration)
            self._loop.before_side_forward = self._loop.patches.guard(self._on_side_forward)
            self._loop.patches.on_restore(self.abandon)
            if list_loops is not None and self._calls:
                self._replay = Replay(self._calls, list_loops)
                self._replay.install()

    def on_boundary(self) -> None:
        if self._calls is not None and self._kind == SIDE:
            self.finish()
        elif self._calls is not None:
            self._side_calls.update(self._side_calls_in_turn)
            self._side_calls_in_turn.clear()
            self._next_turn(self._calls)

    def finish(self) -> None:
        calls, loop = self._calls, self._loop
        if calls is None:
            return
        self.abandon()
        with loop.clock.overhead():
            if self._kind == TRAINING:
                last = loop.counter.count + (not loop.counter.by_hand)
                loop.clock.journal.note("audit-end", last=last)
            loop.clock.journal.note("fact", name="audit", value=calls.record.describe())

    def abandon(self) -> None:
        """Stop without noting anything. It works in a forked child too."""
        calls, self._calls = self._calls, None
        if calls is not None and get_ident() == self._thread:
            calls.stop()
        if self._replay is not None:
            self._replay.restore()
        self._warning_filter.close()

    def _fail(self, error: Exception) -> None:
        """A fault here ends the audit, but not the rest of the capture."""
        journal = self._loop.clock.journal
        if self._calls is not None:
            cause = f"{type(error).__name__}: {journal.hide(str(error))}"
            message = f"The search for repeated and unused work ended early ({cause})."
            journal.note("warning", id="no-audit", message=message)
            self.finish()

    def _start(self, kind: str) -> bool:
        loop = self._loop
        if sys.version_info < (3, 11) or sys.gettrace() or not frame_slots.is_supported():
            return False
        with loop.clock.overhead():
            self._calls, self._thread = Calls(Record(loop, self._fail)), get_ident()
            self._kind, self._turns, self._started_ns = kind, 0, loop.clock.now()
            self._warning_filter.enter_context(ignoring_warnings(_ADDED_FRAMES))
            # Compiled code is guarded on the modes that are set.
            self._calls.start(with_operators=not count_graphs())
        self._calls.begin_turn(kind)
        return True

    def _next_turn(self, calls: Calls) -> None:
        calls.record.end_turn()
        self._turns += 1
        is_long = self._loop.clock.now() - self._started_ns > _ENOUGH_NS
        if self._turns >= AUDITED_TURNS or is_long or not calls.is_on:
            self.finish()
            return
        calls.begin_turn(self._kind)
        if self._replay is not None:
            self._replay.on_turn()

    def _on_late_boundary(self, _: int) -> None:
        """Ends the audit of a side pass that began after the session stopped listening."""
        self._loop.counter.on_boundary = None
        self.finish()

    def _on_side_forward(self, site: int) -> None:
        """It marks a side pass unless it came in every training turn, as a teacher's call does."""
        if self._calls is not None and self._kind == TRAINING:
            self._side_calls_in_turn.add(site)
        elif self._calls is not None and site == self._side_site:
            self._next_turn(self._calls)
        elif self._side_site is None and self._side_calls[site] < max(1, self._turns):
            self._side_site = site
            if self._start(SIDE) and self._loop.counter.on_boundary is None:
                self._loop.counter.on_boundary = self._loop.patches.guard(self._on_late_boundary)
        if self._calls is None and self._side_site is not None:
            self._loop.before_side_forward = None
