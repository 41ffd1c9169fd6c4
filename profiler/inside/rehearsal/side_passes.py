"""Notices a side pass, such as a validation, and cuts it short.

Its turns are told by a loader's fetches, or else by a model call that repeats without gradients.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from functools import partial

from .level import Level
from .loaders import Loader
from .nest import Nest
from .planning import Policy, plan_skip, plan_skip_to_last
from .progress import Progress
from .turns import Turn

_LEAST_REPEATS = 3  # of a model's call from one place, for it to mark a loop with no loader
_LEAST_SECONDS, _LEAST_SECONDS_IN_WINDOW = 0.1, 1.0  # A pass that is over by then is left whole.
_LEARNING_TURNS = 12  # A trial watches this many ahead of its cut.
_FIRST_SKIP_FACTOR = 8  # times the pass so far. Later skips may be as many times longer again.
_WHOLE_PASS_SHARE = 0.25  # of the budget. A longer pass is cut even inside the `uncut_span`.


class SidePasses:
    def __init__(self, progress: Progress, on_budget_spent: Callable[[], None]) -> None:
        self.has_cut = False  # since the last update
        self._progress = progress
        self._on_budget_spent = on_budget_spent
        self._now = progress.loop.clock.now
        self._nest: Nest | None = None
        self._fetches: dict[Loader, tuple[int, int]] = {}  # how many in this pass, and since when
        self._calls: collections.Counter[int] = collections.Counter()
        # The model call that marks the turns, how many it has marked, and since when.
        self._marker: tuple[int, int, int] | None = None
        self._has_called = False  # a model, since the last fetch

    def on_training(self) -> None:
        self._fetches.clear()
        self._calls.clear()
        self._marker, self.has_cut = None, False
        self.leave()

    def on_fetch(self, loader: Loader) -> None:
        if self._progress.is_working or not self._progress.loop.may_mark():
            return
        has_called, self._has_called, self._marker = self._has_called, False, None
        self._calls.clear()
        if not loader.read({}):
            self._fetches.pop(loader, None)
        count, since_ns = self._fetches.get(loader, (0, self._now()))
        self._fetches[loader] = count + 1, since_ns
        # Transformers fetches all of an update's batches before it calls the model.
        if count and (has_called or not loader.has_trained):
            self._on_turn(loader, count, since_ns)

    def on_forward(self, call: int, has_gradients: bool) -> None:
        self._has_called = True
        if has_gradients:
            return
        if self._marker is not None and self._marker[0] == call:
            _, count, since_ns = self._marker
            self._marker = call, count + 1, since_ns
            self._calls.clear()
            self._on_turn(call, count + 1, since_ns)
            return
        self._calls[call] += 1
        if self._calls[call] >= _LEAST_REPEATS:
            self._marker = call, 0, self._now()
            self._calls.clear()

    def leave(self) -> None:
        """The side pass is over."""
        if self._nest is not None:
            if self._progress.settings.trial:  # No pass may be cut by what an earlier one showed.
                self._progress.forget(self._nest)
            [level], self._nest = self._nest.levels, None
            level.end_stretch()
            level.turn = None

    def _on_turn(self, marker: object, number: int, since_ns: int) -> None:
        if number == 1:
            self.leave()
        if not self._may_cut(number, seconds := (self._now() - since_ns) / 1e9):
            return
        with self._progress.working() as running:
            loops = self._progress.loops.follow(running)
            fetching = [x.iterator for x in loops if x.iterator and x.is_fetching]
        take_turn = self._progress.loop.patches.guard(
            partial(self._take_turn, marker, number, seconds)
        )
        if fetching:  # An iterator cannot be moved from within itself.
            fetching[-1].before_next = take_turn
        else:
            take_turn()

    def _may_cut(self, number: int, seconds: float) -> bool:
        """Ranks do not confer on this, since one may validate alone. So they go by counts."""
        progress, is_alone = self._progress, not self._progress.loop.is_distributed
        if not progress.iterations or progress.is_working:
            return False
        if (cuts := progress.settings.trial) is not None:
            return cuts.side_turns is not None and 0 <= cuts.side_turns - number <= _LEARNING_TURNS
        if progress.is_in_uncut_span:
            return is_alone and seconds > _WHOLE_PASS_SHARE * progress.settings.budget_seconds
        if progress.is_past_uncut_span and not progress.settings.cuts_side_passes:
            return False
        least = _LEAST_SECONDS_IN_WINDOW if progress.began is None else _LEAST_SECONDS
        return seconds >= least or not is_alone

    def _take_turn(self, marker: object, number: int, seconds: float) -> None:
        progress, by_count = self._progress, self._progress.loop.is_distributed
        with progress.working() as running:
            nest = progress.find_nest(progress.loops.follow(running), running, marker)
            if nest is not self._nest:
                self.leave()
            self._nest, [level] = nest, nest.levels
            values, ended = nest.read(running)
            now = progress.make_turn(nest, values)
            now.is_watched, now.is_typical = True, now.is_typical or by_count
            nest.end_turns(now, ended)
            plan = partial(self._plan, level, now, number, seconds)
            is_driven = any(counter.drives_loop for counter in level.find_pace().steps)
            turns = progress.plan_with_device(level, now, plan) if is_driven else 0
            is_trial = progress.settings.trial is not None
            has_skipped = progress.skip(nest, level, turns, now, running, is_exact=is_trial)
            self.has_cut |= has_skipped
            nest.begin_turns(now, 0, has_skipped)
            nest.watch(running, now.values)
        if not by_count and progress.spent_seconds > progress.settings.budget_seconds:
            self._on_budget_spent()

    def _plan(self, level: Level, now: Turn, number: int, seconds: float) -> int:
        progress, by_count = self._progress, self._progress.loop.is_distributed
        if (cuts := progress.settings.trial) is not None:
            return plan_skip_to_last(level, now) if number == cuts.side_turns else 0
        if by_count or progress.settings.is_brief:
            most_seconds = math.inf
        else:
            most_seconds = seconds * _FIRST_SKIP_FACTOR ** (2 if level.has_skipped else 1)
        pressure = 1 if progress.began is None else 2
        return plan_skip(level, Policy(most_seconds, pressure, by_count=by_count), now)
