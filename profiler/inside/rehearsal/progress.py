"""How far the real job has got, and what the parts of a rehearsal share."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from ..compiler import count_graphs
from ..marks.loop import Loop
from .counters import Frames, Values, list_remaining, list_running
from .for_loops import ForLoop, Loops
from .level import Level
from .loaders import Loaders
from .nest import Nest
from .script_clock import ScriptClock
from .settings import RehearsalSettings
from .skips import Skip
from .turns import Turn
from .variables import Variables


class Progress:
    def __init__(self, loop: Loop, settings: RehearsalSettings, is_tracing: Callable[[], bool]):
        self.loop = loop
        self.settings = settings
        self.note = loop.clock.journal.note
        self.clock = ScriptClock()
        self.loaders = Loaders(settings.trial is None or settings.trial.repeats_batches)
        self.loops = Loops()
        self.nests: dict[object, Nest] = {}
        self.began: float | None = None  # when the window and the trace were over
        self.iterations = self.epochs = 0.0  # of the real job, so including the skipped ones
        self.first_cut_epoch: float | None = None
        self.is_working = False  # inside `working`
        self._is_tracing = is_tracing
        self._variables = Variables()

    @property
    def spent_seconds(self) -> float:
        """Of the budget."""
        return 0.0 if self.began is None else time.monotonic() - self.began

    @property
    def is_uncut(self) -> bool:
        """Whether this is a trial that skips nothing."""
        return self.settings.trial is not None and self.settings.trial.unhurried_seconds is None

    @property
    def is_in_uncut_span(self) -> bool:
        start, stop = self.settings.uncut_span or (0, 0)
        return start <= self.iterations < stop

    @property
    def is_past_uncut_span(self) -> bool:
        return self.settings.uncut_span is None or self.iterations >= self.settings.uncut_span[1]

    def find_nest(self, loops: tuple[ForLoop, ...], running: Frames, side: object = None) -> Nest:
        """For a side pass, `side` is the loader or the call that comes once in each turn."""
        key = (*loops, side) if loops else (*running, side)
        if key not in self.nests:
            self.nests[key] = Nest(
                loops, side is None, self._variables, self.loaders, self.clock, self.note
            )
        return self.nests[key]

    def forget(self, nest: Nest) -> None:
        self.nests = {key: each for key, each in self.nests.items() if each is not nest}

    def make_turn(self, nest: Nest, values: Values) -> Turn:
        """The turn that begins now."""
        return Turn(
            start_ns=self.loop.clock.now(),
            values=values,
            remaining=list_remaining(values),
            iterations=self.iterations,
            epochs=self.epochs,
            queued=nest.count_queued(),
            graphs=count_graphs(),
            is_typical=not self._is_tracing(),
            is_watched=self.began is not None and not self.is_in_uncut_span,
        )

    def plan_with_device(self, level: Level, now: Turn, plan: Callable[[], int]) -> int:
        """The host may be far ahead of its device, so a skip is planned again once that is done."""
        if (turns := plan()) <= 0 or self.loop.device_timer is None:
            return turns
        began = time.perf_counter_ns()
        self.loop.device_timer.synchronize()
        seconds = (time.perf_counter_ns() - began) / 1e9
        level.add_device_wait(seconds)
        self.clock.own_seconds -= seconds
        now.values[self.clock] += seconds
        return plan()

    def skip(
        self, nest: Nest, level: Level, turns: int, now: Turn, running: Frames, is_exact: bool
    ) -> bool:
        """Whether there was anything to skip. `now` then says how things stand after it.

        A skip that `is_exact` must be made in full, however long its items take to make.
        """
        is_exact = is_exact or self.loop.is_distributed
        skip = nest.skip(level, turns, now, running, is_exact) if turns else None
        if skip is None:
            return False
        if self.first_cut_epoch is None:
            self.first_cut_epoch = self.epochs
        self.count(skip)
        now.iterations, now.epochs = self.iterations, self.epochs
        now.start_ns, now.queued = self.loop.clock.now(), nest.count_queued()
        return True

    def count(self, skip: Skip) -> None:
        self.iterations += skip.iterations
        self.epochs += skip.epochs

    @contextlib.contextmanager
    def working(self) -> Iterator[Frames]:
        """For the rehearsal's own work, which is no part of the job."""
        began, self.is_working = time.perf_counter_ns(), True
        try:
            with self.loop.clock.overhead():
                yield list_running()
        finally:
            self.is_working = False
            self.clock.own_seconds += (time.perf_counter_ns() - began) / 1e9
