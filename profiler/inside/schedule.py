"""Opens and closes the window, then traces and audits, as iterations go by."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from . import protocol
from .audit.audit import AUDITED_TURNS, Audit
from .marks.call_stacks import code_with_stack
from .marks.loop import Loop
from .rehearsal.rehearsal import Rehearsal
from .settings import CaptureSettings
from .tracing import MOST_ITERATIONS, Tracer

# A window shorter than this would be largely over before py-spy attached, so training waits.
_BRIEF_WINDOW_NS = 4 * 10**9
_SLOW_WINDOW_NS = 5 * 10**9
_MOST_WAIT_SECONDS = 1.5
_PACED_ITERATIONS = 6
_MOST_GROWTH_SHARE = 0.1  # of a preview's budget
_KEPT_SAMPLES_SHARE = 0.85  # The others are torn, or fall in the profiler's own work.


class Schedule:
    def __init__(
        self,
        loop: Loop,
        settings: CaptureSettings,
        tracer: Tracer,
        on_traced: Callable[[], None],
        audit: Audit,
        rehearsal: Rehearsal | None,
    ) -> None:
        self.stage = ""
        self._loop = loop
        self._settings = settings
        self._tracer = tracer
        self._on_traced = on_traced
        self._audit = audit
        self._is_audit_due = False
        self._rehearsal = rehearsal
        self._window_stop = settings.window_stop
        self._training_loader = 0
        self._epoch_is_over = False
        self._boundaries_ns: deque[int] = deque(maxlen=_PACED_ITERATIONS + 1)
        self._opened_ns = 0
        self._growth_ends_ns: float | None = None
        self._samples_per_second: int | None = None

    @property
    def sampled_period(self) -> str | None:
        period = protocol.SAMPLED_PERIODS.get(self.stage)
        is_extra = period in (protocol.EARLY, protocol.LATER)
        return None if is_extra and not self._settings.samples_whole_job else period

    @property
    def goal(self) -> int | None:
        """The iteration at which capture will be done, where that is known."""
        if self._window_stop is None:
            return None
        return self._window_stop + (MOST_ITERATIONS + AUDITED_TURNS if self._wants_trace() else 0)

    def begin(self) -> None:
        if self._rehearsal is not None:
            self._record_stacks()
        if self._settings.window_start == 0:
            self._open_window(expected_ns=None, waits=False)

    def note_training_loader(self, site: int) -> None:
        self._training_loader = site

    def on_loader_open(self, site: int) -> None:
        self._epoch_is_over |= site == self._training_loader

    def advance(self, completed: int) -> None:
        """Act on the news that `completed` iterations are over."""
        if self._rehearsal is not None:
            self._rehearsal.on_update()
        if self.stage == "":
            self._announce(protocol.TRAINING)
        if self.stage == protocol.TRAINING:
            self._await_window(completed)
        elif self.stage == protocol.WINDOW_OPEN:
            if self._window_stop is None and self._epoch_is_over:
                self._window_stop = completed
            if self._is_slow(completed):
                self._window_stop = completed
            if self._window_stop is not None and completed >= self._window_stop:
                if self._should_grow():
                    self._window_stop = completed + 1
                else:
                    self._close_window(completed)
        elif self.stage == protocol.WINDOW_CLOSED and self._tracer.has_enough(completed):
            self._tracer.finish(in_iteration=not self._loop.counter.by_hand)
        if self._is_audit_due and not self._tracer.is_running:
            self._on_traced()
            if not self._start_audit(completed):
                return
        if (
            self.stage != protocol.WINDOW_CLOSED
            or self._tracer.is_running
            or self._audit.is_running
        ):
            return
        # A trace may be cut short by time, but ranks must all stop at the same iteration.
        if not self._loop.is_distributed or completed >= (self.goal or 0):
            self._announce(protocol.REHEARSING if self._rehearsal else protocol.CAPTURED)
            if self._rehearsal is not None:
                self._record_stacks()
                self._rehearsal.begin()

    def _start_audit(self, completed: int) -> bool:
        """A batch can be replayed only within one pass, so a rehearsal may wait for the next."""
        rehearsal, is_early = self._rehearsal, completed < (self.goal or 0)
        may_wait = is_early and not self._loop.is_distributed
        if rehearsal and may_wait and rehearsal.is_near_end_of_pass(AUDITED_TURNS):
            return False
        self._is_audit_due = False
        self._audit.start(completed + 1, rehearsal.list_iterators if rehearsal else None)
        return True

    def _record_stacks(self) -> None:
        """Samples are placed by them, and a rehearsal knows a validation's calls by them."""
        clock, rehearsal = self._loop.clock, self._rehearsal
        recode: Callable[[int], int] = functools.partial(code_with_stack, clock)
        if rehearsal is not None:
            recode = functools.partial(rehearsal.on_call, recode)
        clock.recode = self._loop.patches.guard(recode)

    def _await_window(self, completed: int) -> None:
        start = self._settings.window_start
        self._boundaries_ns.append(self._loop.clock.now())
        # The window's first fetch cannot be told beforehand, so recording starts a little early.
        if completed + 2 >= start:
            lengths_ns = sorted(b - a for a, b in itertools.pairwise(self._boundaries_ns))
            # The longest may hold a warm-up, or a validation that the window will not.
            usual_ns = sum(lengths_ns[:-1] or lengths_ns) // max(1, len(lengths_ns) - 1)
            expected_ns = usual_ns * ((self._window_stop or start) - start)
            self._open_window(expected_ns or None, waits=expected_ns < _BRIEF_WINDOW_NS)

    def _open_window(self, expected_ns: int | None, waits: bool) -> None:
        self._record_stacks()
        self._announce(protocol.WINDOW_OPEN, expected_ns=expected_ns)
        if waits:
            with self._loop.clock.overhead():
                self._wait_for_sampler()
        self._opened_ns = self._loop.clock.now()

    def _is_slow(self, completed: int) -> bool:
        """Whether a brief rehearsal's window has seen enough, though not all of its iterations."""
        settings = self._settings
        is_long = self._loop.clock.now() - self._opened_ns > _SLOW_WINDOW_NS
        if not (is_long and settings.rehearsal and settings.rehearsal.is_brief):
            return False
        has_enough = completed >= settings.window_start + _PACED_ITERATIONS
        return has_enough and not self._loop.is_distributed

    def _should_grow(self) -> bool:
        """Ranks would each judge by their own clock, so their window stays as it is."""
        settings, now_ns = self._settings.rehearsal, self._loop.clock.now()
        if not (self._rehearsal and settings and settings.grows_window):
            return False
        if self._growth_ends_ns is None:
            self._growth_ends_ns = now_ns + _MOST_GROWTH_SHARE * settings.budget_seconds * 1e9
        if self._loop.is_distributed or now_ns >= self._growth_ends_ns:
            return False
        samples = (now_ns - self._opened_ns) / 1e9 * self._read_rate() * _KEPT_SAMPLES_SHARE
        return samples < protocol.ENOUGH_SAMPLES or not self._rehearsal.is_steady

    def _read_rate(self) -> int:
        if self._samples_per_second is None:
            self._samples_per_second = protocol.SAMPLES_PER_SECOND
            with self._loop.clock.overhead(), contextlib.suppress(OSError, ValueError):
                self._samples_per_second = int(Path(self._answer_file).read_bytes())
        return self._samples_per_second

    @property
    def _answer_file(self) -> str:
        return self._loop.clock.journal.stem + protocol.ATTACHED_SUFFIX

    def _wait_for_sampler(self) -> None:
        answers = self._answer_file, os.path.join(self._settings.folder, protocol.NO_PY_SPY)
        deadline = time.monotonic() + _MOST_WAIT_SECONDS
        while not any(map(os.path.exists, answers)) and time.monotonic() < deadline:
            time.sleep(0.002)

    def _close_window(self, completed: int) -> None:
        clock = self._loop.clock
        clock.recode = None
        self._announce(protocol.WINDOW_CLOSED, completed=completed)
        if self._wants_trace():
            with clock.overhead():
                self._tracer.start(completed + 1)
            self._is_audit_due = self._tracer.is_running

    def _wants_trace(self) -> bool:
        if self._settings.trace is not None:
            return self._settings.trace
        # Tracing can leave a GPU's later steps slower for good.
        return self._settings.stop or self._loop.device_timer is None

    def _announce(self, stage: str, **fields: int | None) -> None:
        clock = self._loop.clock
        self.stage = stage
        with clock.overhead():
            clock.journal.note("stage", name=stage, time_ns=clock.now(), **fields)
            clock.journal.flush()
