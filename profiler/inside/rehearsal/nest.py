"""A nest of loops around one call, such as the update: follows its levels, and skips in them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from .counters import Counter, Frames
from .for_loops import ForLoop
from .level import Level, Skip
from .loaders import Loader, Loaders
from .script_clock import ScriptClock
from .turns import Turn, Values
from .variables import Variables

_LEVELS = 4
_FIRST_SCANS = 4
_MOST_PULL_SECONDS = 2.0  # in one skip, on items that have to be made in full
# A stream with no length is read for this long, before it is taken to outlast the loop's limit.
_MOST_STREAM_SECONDS = 5.0


class Nest:
    def __init__(
        self,
        loops: tuple[ForLoop, ...],
        trains: bool,
        sources: tuple[Variables, Loaders, ScriptClock],
        note: Callable[..., None],
    ) -> None:
        self.loops = loops
        self.levels: list[Level] = []  # innermost first
        self._variables, self._loaders, self._clock = sources
        self._note = note
        for _ in range(_LEVELS if trains else 1):
            self.levels.append(
                Level(self.levels[-1] if self.levels else None, trains, sources[2], note)
            )

    @property
    def loaders(self) -> list[Loader]:
        return self.levels[0].loaders

    @property
    def is_running(self) -> bool:
        """Whether its innermost loop is known not to have ended."""
        return bool(self.loops) and self.loops[-1].iterator is not None

    def count_ready(self) -> int:
        return sum(loader.count_ready() for loader in self.loaders)

    def read(self, running: Frames) -> tuple[Values, int]:
        """The counters now, and the number of levels whose pass has ended."""
        counters: set[Counter] = {*self.loops, *self._loaders.all, self._clock}
        counters.update(counter for level in self.levels for counter in level.motions)
        values: Values = {x: value for x in counters if (value := x.read(running)) is not None}
        ended = 0
        for level in self.levels:
            if level.turn is None or not level.has_restarted(values):
                break
            ended += 1
        # Two scans in a row show a counter. They get rarer as the loop goes on.
        counts = (level.count + 1 for level in self.levels[: ended + 1])
        if any(x <= _FIRST_SCANS or _is_power_of_four(x - x % 2) for x in counts):
            values = {**self._variables.scan(running), **values}
        return values, ended

    def end_turns(self, now: Turn, ended: int) -> None:
        for number, level in enumerate(self.levels[: ended + 1]):
            if level.turn is not None:
                level.end_turn(now, restarts=number < ended)

    def begin_turns(self, now: Turn, ended: int, has_skipped: bool) -> None:
        for number, level in enumerate(self.levels):
            if number <= ended or level.turn is None:
                # The first turns warm up, and the one after a skip finds the caches cold.
                is_warm = level.count > (number == 0) and not (has_skipped and number == 0)
                level.turn = replace(now, is_fair=now.is_fair and is_warm)

    def watch(self, running: Frames, values: Values) -> None:
        counters: set[Counter] = {self._clock, *self.loops} if self.levels[0].trains else set()
        for level in self.levels:
            for counter, motion in level.motions.items():
                is_likely = motion.even >= motion.uneven or motion.always_rises
                if is_likely and (motion.last or motion.before) and counter is not self._clock:
                    counters.add(counter)
        for counter in counters & values.keys():
            counter.watch(running, values[counter])

    def skip(
        self, level: Level, turns: int, now: Turn, running: Frames, must_arrive: bool
    ) -> Skip | None:
        """None if the loop turned out to have no more turns. `now` gets the new values."""
        steps = {x: step for x, step in level.find_pace().steps.items() if x in now.values}
        steps.pop(self._clock, None)
        measured: Values = dict(steps)
        for counter in steps:  # A count such as `batch + epoch * batches` must stay exactly that.
            if (terms := counter.find_terms(running)) and any(x in steps for x, _ in terms):
                steps[counter] = sum(measured.get(x, 0) * factor for x, factor in terms)
        # One whose end is not known goes first, since it decides how many turns there are.
        order = sorted(
            steps, key=lambda x: (not x.drives, isinstance(x, Loader), x.count_left() is not None)
        )
        streams = [x for x in order if isinstance(x, Loader) and not x.can_skip]
        began = time.monotonic()
        deadline = math.inf if must_arrive else began + _MOST_PULL_SECONDS
        for loader in self._loaders.all:
            loader.is_skipping = True
        try:
            for counter in order:
                made = counter.move(running, now.values[counter], turns * steps[counter], deadline)
                if (
                    counter is order[0]
                    and counter.drives
                    and (turns := round(made / steps[counter])) <= 0
                ):
                    return None
        finally:
            for loader in self._loaders.all:
                loader.is_skipping, loader.stand_in = False, None
        for stream in streams:
            stream.read_seconds += time.monotonic() - began
            if stream.read_seconds > _MOST_STREAM_SECONDS and level.has_limit_ahead(now):
                stream.is_assumed_endless = True
                self._note("unseen", reason="stream")
        skip = level.note_skip(turns, now)
        self._clock.skipped_seconds += skip.seconds
        fresh = ((counter, counter.read(running)) for counter in (*order, self._clock))
        now.values = now.values | {counter: value for counter, value in fresh if value is not None}
        now.lefts = list_lefts(now.values)
        return skip


def list_lefts(values: Values) -> Values:
    return {x: left for x in values if x.drives and (left := x.count_left()) is not None}


def _is_power_of_four(number: int) -> bool:
    return number.bit_count() == 1 and number.bit_length() % 2 == 1
