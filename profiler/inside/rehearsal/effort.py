"""How much care the budget allows, and how many turns it takes to know a loop's pace."""

from __future__ import annotations

from typing import NamedTuple

from .loaders import Loader
from .turns import Turn

PROBE_SECONDS = 0.1  # The turns that show a pace last at least this long.

_MOST_PROBE_TURNS, _COUNTED_TURNS = 40, 8
_LIKE = 1.25  # Two passes within this ratio look alike.


class Effort(NamedTuple):
    reach: float  # One skip may stand for this many seconds of the job.
    pressure: float  # above 1: more has been spent than the job so far is worth
    lands_on_all: bool = False  # rare work is never skipped
    by_count: bool = False  # Ranks must agree without conferring, so no time may decide.


def choose_steady(turns: list[Turn], loaders: list[Loader], effort: Effort | None) -> list[Turn]:
    """The latest of these iterations that show the pace. With `effort`, none unless enough."""
    workers = max((each.workers for each in loaders), default=0)
    if effort is not None and effort.by_count:
        return turns if len(turns) >= max(_COUNTED_TURNS, 2 * workers) else []
    full = sum(each.capacity - each.workers for each in loaders)
    for start in range(len(turns)):
        run = turns[start:]
        # While a queue drains, the loop runs faster than its workers can feed it. Once it is
        # low, they deliver in rounds.
        is_low = workers and min(each.ready_after for each in run) < full
        if run[-1].ready_after < run[0].ready or (is_low and len(run) % workers):
            continue
        if is_low and len(run) < 2 * workers:
            return []
        if effort is None or len(run) >= _MOST_PROBE_TURNS:
            return run
        seconds = sum(each.seconds for each in run)
        is_enough = len(run) > 1 or (effort.pressure > 1 and seconds > 4 * PROBE_SECONDS)
        return run if is_enough and seconds >= PROBE_SECONDS else []
    return []


def look_alike(turns: list[Turn]) -> bool:
    seconds = [each.seconds for each in turns[-2:]]
    return max(seconds) <= _LIKE * min(seconds)
