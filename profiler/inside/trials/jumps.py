"""Makes a trial skip where an earlier one did, and remembers where it skipped itself."""

from __future__ import annotations

from ..rehearsal.level import Level
from ..rehearsal.planning import can_skip
from ..rehearsal.settings import Jump, TrialCuts
from ..rehearsal.turns import Turn


class Jumps:
    def __init__(self, cuts: TrialCuts) -> None:
        self.made: list[Jump] = []
        self.is_following = cuts.jumps is not None
        self._cuts = cuts

    def is_at_stop(self, now: Turn) -> bool:
        stop = self._cuts.stop
        return self.is_following and stop is not None and now.iterations >= stop

    def follow(self, level: Level, now: Turn) -> int | None:
        """The turns to skip. None once one of the earlier trial's jumps could not be made."""
        given, done = self._cuts.jumps or (), len(self.made)
        if self.is_following and done:
            self.is_following = list(self.made[-1]) == list(given[done - 1])
        if not self.is_following:
            return None
        if done == len(given) or round(now.iterations) < given[done][0]:
            return 0
        start, goal = given[done]
        turns = round((goal - start) / level.measure_turn()[0])
        if start == round(now.iterations) and can_skip(level, turns, now, self._cuts.may_diverge):
            return turns
        self.is_following = False
        return None

    def add(self, start: float, goal: float) -> None:
        self.made.append((round(start), round(goal)))
