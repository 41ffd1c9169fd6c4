"""Notices a loop that runs between two updates, such as a validation, and cuts it short."""

from __future__ import annotations

import math
from collections import Counter as Tally
from collections.abc import Callable
from functools import partial

from .effort import Effort
from .loaders import Loader
from .nest import Nest
from .progress import Progress

_LEAST_REPEATS = 3  # of a model's call from one place, for it to mark a loop with no loader
_LEAST_SECONDS, _LEAST_SECONDS_IN_WINDOW = 0.1, 1.0  # A pass that is over by then is left whole.
_LEARNED_TURNS = 12  # ahead of a trial's cut
_STRIDE = 8  # times the pass so far: what its first skip may stand for
_WHOLE_SHARE = 0.25  # of the budget: the most that a pass gets which is to be left whole


class SidePasses:
    def __init__(self, progress: Progress, on_budget_spent: Callable[[], None]) -> None:
        self.has_cut = False  # since the last update
        self._progress = progress
        self._on_budget_spent = on_budget_spent
        self._now = progress.loop.clock.now
        self._nest: Nest | None = None
        self._fetches: dict[Loader, tuple[int, int]] = {}  # how many in this pass, and since when
        self._calls: Tally[int] = Tally()
        self._anchor: tuple[int, int, int] | None = None  # the call, how many, and since when
        self._has_called = False

    def on_training(self) -> None:
        self._fetches.clear()
        self._calls.clear()
        self._anchor, self.has_cut = None, False
        self.leave()

    def on_fetch(self, loader: Loader) -> None:
        if self._progress.is_working or not self._progress.loop.may_mark():
            return
        has_called, self._has_called, self._anchor = self._has_called, False, None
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
        if self._anchor is not None and self._anchor[0] == call:
            _, count, since_ns = self._anchor
            self._anchor = call, count + 1, since_ns
            self._calls.clear()
            self._on_turn(call, count + 1, since_ns)
            return
        self._calls[call] += 1
        if self._calls[call] >= _LEAST_REPEATS:
            self._anchor = call, 0, self._now()
            self._calls.clear()

    def leave(self) -> None:
        if self._nest is not None:
            if self._progress.settings.trial:  # No pass may be cut by what an earlier one showed.
                self._progress.forget(self._nest)
            [level], self._nest = self._nest.levels, None
            level.settle()
            level.turn = None

    def _on_turn(self, mark: object, number: int, since_ns: int) -> None:
        if number == 1:
            self.leave()
        if not self._may_cut(number, seconds := (self._now() - since_ns) / 1e9):
            return
        with self._progress.working() as running:
            loops = self._progress.loops.follow(running)
            busy = [x.iterator for x in loops if x.iterator and x.is_busy]
        take_turn = self._progress.loop.patches.guard(
            partial(self._take_turn, mark, number, seconds)
        )
        if busy:  # An iterator cannot be moved from within itself.
            busy[-1].before_next = take_turn
        else:
            take_turn()

    def _may_cut(self, number: int, seconds: float) -> bool:
        """Ranks do not confer on this, since one may validate alone. So they go by counts."""
        progress, is_alone = self._progress, not self._progress.loop.is_distributed
        if not progress.iterations or progress.is_working:
            return False
        if (cuts := progress.settings.trial) is not None:
            return cuts.side_turns is not None and 0 <= cuts.side_turns - number <= _LEARNED_TURNS
        if progress.is_in_whole_span:
            return is_alone and seconds > _WHOLE_SHARE * progress.settings.budget_seconds
        if progress.is_past_whole_span and not progress.settings.cuts_side_passes:
            return False
        least = _LEAST_SECONDS_IN_WINDOW if progress.began is None else _LEAST_SECONDS
        return seconds >= least or not is_alone

    def _take_turn(self, mark: object, number: int, seconds: float) -> None:
        progress, by_count = self._progress, self._progress.loop.is_distributed
        with progress.working() as running:
            nest = progress.find_nest(progress.loops.follow(running), running, mark)
            if nest is not self._nest:
                self.leave()
            self._nest, [level] = nest, nest.levels
            values, ended = nest.read(running)
            now = progress.describe_now(nest, values)
            now.is_watched, now.is_fair = True, now.is_fair or by_count
            nest.end_turns(now, ended)
            reach = seconds * _STRIDE ** (1 + level.has_skipped)
            reach = math.inf if by_count or progress.settings.is_brief else reach
            pressure = 1 if progress.began is None else 2
            effort = Effort(reach, pressure, by_count=by_count)
            plan: Callable[[], int] = partial(level.plan, effort, now)
            if (cuts := progress.settings.trial) is not None:
                plan = partial(level.count_to_last, now) if number == cuts.side_turns else lambda: 0
            is_driven = any(counter.drives for counter in level.find_pace().steps)
            turns = progress.plan_with_device(level, now, plan) if is_driven else 0
            has_skipped = progress.skip(nest, level, turns, now, running, cuts is not None)
            self.has_cut |= has_skipped
            nest.begin_turns(now, 0, has_skipped)
            nest.watch(running, now.values)
        if not by_count and progress.spent_seconds > progress.settings.budget_seconds:
            self._on_budget_spent()
