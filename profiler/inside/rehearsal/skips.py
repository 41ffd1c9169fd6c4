"""Notes a skip: how many turns of each kind it left out, and which real turns stand for them."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Callable

from .level import EXAMPLE_TURNS, Level
from .planning import MOST_PREDICTED_HITS
from .turns import PLAIN, Turn


class Skip:
    """It is noted at once, and again when the turns that follow it are known too."""

    def __init__(
        self, level: Level, turns: int, now: Turn, note: Callable[..., None], is_rest: bool = False
    ) -> None:
        """`now` is from before the skip. With `is_rest`, the rehearsal never came to the turns."""
        self.iterations, self.epochs = (turns * each for each in level.measure_turn())
        self._level, self._note, self._is_rest = level, note, is_rest
        self._time_ns = now.start_ns
        self._before = level.list_steady_turns() or level.recent
        predicted = min(turns, MOST_PREDICTED_HITS)
        kinds = level.predict_kinds(level.find_pace(), now.values, predicted)
        counts = collections.Counter(kinds.values())
        counts[PLAIN] = predicted - counts.total()
        self._counts = {kind: count * turns / predicted for kind, count in counts.items() if count}
        level.end_stretch()
        level.has_skipped, level.after_skip = True, self._write
        self.seconds = self._write(after=[])

    def _write(self, after: list[Turn]) -> float:
        """Returns the seconds that the skipped turns would have taken."""
        level, pace = self._level, self._level.find_pace()
        seen_by_kind, parts, seconds = level.group_by_kind(pace), [], 0.0
        for kind, count in self._counts.items():
            sides = [
                [turn for turn in side if level.find_kind(turn, pace) == kind]
                for side in (self._before, after)
            ]
            if not any(sides):
                # The first of its kind fills caches that the others find ready.
                seen = seen_by_kind[kind][1:] or seen_by_kind[kind]
                sides = [seen[-EXAMPLE_TURNS:] or self._before or list(level.turns)[-1:]]
            sides = [side for side in sides if side]
            parts.append((count, [[(x.start_ns, x.end_ns) for x in side] for side in sides]))
            means = [statistics.fmean(turn.seconds for turn in side) for side in sides]
            seconds += count * statistics.fmean(means or [0])
        self._note(
            "skip",
            time_ns=self._time_ns,
            iterations=self.iterations,
            epochs=self.epochs,
            parts=parts,
            is_rest=self._is_rest,
        )
        return seconds
