"""A nest of loops: reads its counters, tells its levels of each turn, and makes their skips."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from .counters import Counter, Frames, Values, list_remaining
from .for_loops import ForLoop
from .level import Level
from .loaders import Loader, Loaders
from .script_clock import ScriptClock
from .skips import Skip
from .turns import Turn
from .variables import Variables

_TRAINING_LEVELS = 4  # such as iterations, epochs, stages and folds
_ALWAYS_SCANNED_TURNS = 4
_MOST_MOVE_SECONDS = 2.0  # in one skip, on items that have to be made in full
# A stream with no length is read for this long, before it is taken to outlast the loop's limit.
_MOST_STREAM_SECONDS = 5.0


class Nest:
    def __init__(
        self,
        loops: tuple[ForLoop, ...],
        trains: bool,
        variables: Variables,
        loaders: Loaders,
        clock: ScriptClock,
        note: Callable[..., None],
    ) -> None:
        self.loops = loops
        self.levels = [Level(None, trains, clock)]  # innermost first
        while trains and len(self.levels) < _TRAINING_LEVELS:
            self.levels.append(Level(self.levels[-1], trains, clock))
        self._variables, self._loaders, self._clock, self._note = variables, loaders, clock, note

    @property
    def loaders(self) -> list[Loader]:
        return self.levels[0].loaders

    @property
    def is_running(self) -> bool:
        """Whether its innermost loop is known not to have ended."""
        return bool(self.loops) and self.loops[-1].iterator is not None

    def count_queued(self) -> int:
        return sum(loader.count_queued() for loader in self.loaders)

    def read(self, running: Frames) -> tuple[Values, int]:
        """The counters now, and `ended`: how many levels, from the innermost, have ended a pass."""
        counters: set[Counter] = {*self.loops, *self._loaders.all, self._clock}
        counters.update(counter for level in self.levels for counter in level.histories)
        values: Values = {x: value for x in counters if (value := x.read(running)) is not None}
        ended = 0
        for level in self.levels:
            if level.turn is None or not level.has_restarted(values):
                break
            ended += 1
        if any(_is_scanned(level.count + 1) for level in self.levels[: ended + 1]):
            values = {**self._variables.scan(running), **values}
        return values, ended

    def end_turns(self, now: Turn, ended: int) -> None:
        for number, level in enumerate(self.levels[: ended + 1]):
            if level.turn is not None:
                level.end_turn(now, ends_pass=number < ended)

    def begin_turns(self, now: Turn, ended: int, has_skipped: bool) -> None:
        for number, level in enumerate(self.levels):
            if number <= ended or level.turn is None:
                # The first turns warm up, and the iteration after a skip finds the caches cold.
                is_warm = level.count > 0 if level.inner else level.count > 1 and not has_skipped
                level.turn = replace(now, is_typical=now.is_typical and is_warm)

    def watch(self, running: Frames, values: Values) -> None:
        """Watch the loops, the time, and each variable that moves like a counter."""
        counters: set[Counter] = {self._clock, *self.loops} if self.levels[0].trains else set()
        for level in self.levels:
            for counter, history in level.histories.items():
                is_regular = history.repeats >= history.changes or history.always_rises
                if is_regular and history.has_just_moved and counter is not self._clock:
                    counters.add(counter)
        for counter in counters & values.keys():
            counter.watch(running, values[counter])

    def skip(
        self, level: Level, turns: int, now: Turn, running: Frames, is_exact: bool
    ) -> Skip | None:
        """None if the loop turned out to have no more turns. `now` gets the new values.

        Unless `is_exact`, it skips fewer turns where their items are slow to make.
        """
        steps = self._find_steps(level, now, running)
        streams = [x for x in steps if isinstance(x, Loader) and not x.can_skip]
        began = time.monotonic()
        deadline = math.inf if is_exact else began + _MOST_MOVE_SECONDS
        with self._loaders.skipping():
            for number, (counter, step) in enumerate(steps.items()):
                moved = counter.move(running, now.values[counter], turns * step, deadline)
                if number == 0 and counter.drives_loop and (turns := round(moved / step)) <= 0:
                    return None
        for stream in streams:
            stream.read_seconds += time.monotonic() - began
            if stream.read_seconds > _MOST_STREAM_SECONDS and level.has_limit_ahead(now):
                stream.is_assumed_endless = True
                self._note("unseen", reason="stream")
        skip = Skip(level, turns, now, self._note)
        self._clock.skipped_seconds += skip.seconds
        fresh = ((counter, counter.read(running)) for counter in (*steps, self._clock))
        now.values = now.values | {counter: value for counter, value in fresh if value is not None}
        now.remaining = list_remaining(now.values)
        return skip

    def _find_steps(self, level: Level, now: Turn, running: Frames) -> Values:
        """The step of each counter that a skip moves, in the order in which to move them."""
        measured = {x: step for x, step in level.find_pace().steps.items() if x in now.values}
        measured.pop(self._clock, None)
        steps = dict(measured)
        for counter in steps:  # A count such as `batch + epoch * batches` must stay exactly that.
            if (terms := counter.find_terms(running)) and any(x in steps for x, _ in terms):
                steps[counter] = sum(measured.get(x, 0) * factor for x, factor in terms)
        return {counter: steps[counter] for counter in sorted(steps, key=_rank_for_moving)}


def _rank_for_moving(counter: Counter) -> tuple[bool, bool, bool]:
    """A driver whose end is not known goes first, since it decides how many turns there are."""
    has_end = counter.count_remaining() is not None
    return not counter.drives_loop, isinstance(counter, Loader), has_end


def _is_scanned(turn: int) -> bool:
    """Two scans in a row show a counter. They get rarer: turns 4 and 5, 16 and 17, 64 and 65..."""
    even = turn - turn % 2
    is_power_of_four = even.bit_count() == 1 and even.bit_length() % 2 == 1
    return turn <= _ALWAYS_SCANNED_TURNS or is_power_of_four
