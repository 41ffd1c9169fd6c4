"""Chooses how many turns of a level to skip. `now` is always the turn that is about to begin."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple

from .counters import Values
from .level import Level
from .loaders import Loader
from .turns import PLAIN, Pace, Turn

MOST_PREDICTED_HITS = 100_000  # of periods, in one skip

# What it takes to know the speed of iterations: two or more that last this long together, or many.
_ENOUGH_SECONDS, _ENOUGH_TURNS = 0.1, 40
_ENOUGH_SECONDS_OF_ONE_TURN = 0.4  # under pressure
_ENOUGH_TURNS_BY_COUNT = 8
_MOST_MARGIN_TURNS = 8  # that are run ahead of a landing, a flip or an end
_ALIKE_RATIO = 1.25  # Under pressure, two passes this close in length stand for the next ones.
_NO_MARGIN_PRESSURE, _HIGH_PRESSURE = 1.5, 2
_STALE_SKIPS = 3  # A kind of turn is measured again after the time of this many longest skips.
_NO_END_TURNS = 10**15


class Policy(NamedTuple):
    """How bold a skip may be."""

    most_seconds: float  # of the real job, that one skip may stand for
    pressure: float  # the time that the rehearsal has taken, over the time that it is worth
    lands_on_rare_work: bool = False  # every time
    by_count: bool = False  # Ranks must agree without conferring, so no timing may decide.


_BOLDEST = Policy(math.inf, math.inf)


def plan_skip(level: Level, policy: Policy, now: Turn) -> int:
    pace, evidence = level.find_pace(), _list_evidence(level, policy)
    if not evidence or not level.turns[-1].is_watched:
        return 0
    if not _can_move(level, pace) or _has_irregular_counter(level, pace):
        return 0
    turn_seconds = max(statistics.fmean(turn.seconds for turn in evidence), 1e-6)
    if (margin := _choose_margin(level, policy, evidence, turn_seconds)) is None:
        return 0
    stops = now.list_ends(pace.steps) + _list_flips(level, pace, now)
    if not (stops or any(counter.drives_loop for counter in pace.steps)):
        return 0  # Nothing that a skip moves is known to bring the loop nearer to its end.
    hits_a_turn = sum(1 / pace.measure_period(x, now.values) for x in level.periods.values())
    predictable = MOST_PREDICTED_HITS / hits_a_turn if hits_a_turn else _NO_END_TURNS
    room = min([*stops, _NO_END_TURNS]) - margin
    turns = int(min(policy.most_seconds / turn_seconds, predictable, room))
    if turns <= 0:
        return 0
    landing = _find_landing(level, pace, now.values, turns, policy, turn_seconds)
    if level.inner is not None:
        return turns if landing is None else landing
    turns = turns if landing is None else landing - margin
    # The iteration after a skip is not typical, so skipping just one gains nothing.
    return turns if turns > 1 else 0


def plan_skip_to_last(level: Level, now: Turn) -> int:
    """Skip all but the last turn of the pass."""
    turns = min(now.list_ends(level.find_pace().steps), default=0) - 1
    return turns if turns > 1 and can_skip(level, turns, now, minds_tests=False) else 0


def can_skip(level: Level, turns: int, now: Turn, minds_tests: bool) -> bool:
    """With `minds_tests`, the skip may pass over neither a flip nor a new kind of turn."""
    pace = level.find_pace()
    stops = now.list_ends(pace.steps) + (_list_flips(level, pace, now) if minds_tests else [])
    margin = 1 if level.inner is None else 0
    if not 1 <= turns <= min(stops, default=_NO_END_TURNS) - margin or not _can_move(level, pace):
        return False
    return not (minds_tests and _has_new_kind(level, pace, now, turns))


def has_seen_every_kind(level: Level, now: Turn) -> bool:
    """Of the turns that are still to come."""
    if not (level.recent and level.turns[-1].is_watched):
        return False
    # Only the loop's own end counts, since the nearest limit may end only a warm-up.
    turns, is_own_end = level.count_turns_left(now, by_loader=False)
    return not _has_new_kind(level, level.find_pace(), now, turns if is_own_end else _NO_END_TURNS)


def _list_evidence(level: Level, policy: Policy) -> list[Turn]:
    """The turns that give the loop's speed, or none if there are too few yet."""
    if level.inner is not None:
        return level.list_steady_turns()
    if policy.by_count:
        is_enough = len(level.recent) >= max(_ENOUGH_TURNS_BY_COUNT, 2 * level.workers)
        return level.recent if is_enough else []
    turns = level.list_steady_turns()
    seconds = sum(turn.seconds for turn in turns)
    if len(turns) > 1:
        is_enough = seconds >= _ENOUGH_SECONDS or len(turns) >= _ENOUGH_TURNS
    else:
        is_enough = policy.pressure > 1 and seconds > _ENOUGH_SECONDS_OF_ONE_TURN
    return turns if is_enough else []


def _choose_margin(
    level: Level, policy: Policy, evidence: list[Turn], turn_seconds: float
) -> int | None:
    """The turns to leave ahead of where the skip has to stop. None if there is to be no skip."""
    if level.inner is None:
        turns = min(_MOST_MARGIN_TURNS, math.ceil(_ENOUGH_SECONDS / 2 / turn_seconds))
        return 1 if policy.by_count else max(1, turns)
    # Whole passes are skipped only under pressure.
    seconds = [turn.seconds for turn in evidence[-2:]]
    are_alike = max(seconds) <= _ALIKE_RATIO * min(seconds)
    if policy.pressure > (1 if are_alike else _HIGH_PRESSURE):
        return 1 if policy.pressure < _NO_MARGIN_PRESSURE else 0
    return None


def _can_move(level: Level, pace: Pace) -> bool:
    """Whether a skip could move each loop and loader that advances in a turn."""
    for loop in level.loops:
        if loop not in pace.steps or loop.iterator is None or loop.is_fetching:
            return False
        # A loop over stages or folds gives each pass its own settings, which a skip would miss.
        if level.inner is not None and not (loop.only_counts or loop in pace.inner_steps):
            return False
    return level.inner is not None or all(loader in pace.steps for loader in level.loaders)


def _has_irregular_counter(level: Level, pace: Pace) -> bool:
    """Whether a mostly even counter has just taken an odd step. A skip would leave it behind."""
    return level.inner is None and any(
        counter not in pace.steps
        and 2 * history.changes < history.repeats
        and history.has_just_moved
        for counter, history in level.histories.items()
        if counter is not level.clock and not isinstance(counter, Loader)
    )


def _list_flips(level: Level, pace: Pace, now: Turn) -> list[int]:
    return [turns for _, turns in level.list_limits(pace, now.values) if turns >= 0]


def _has_new_kind(level: Level, pace: Pace, now: Turn, turns: int) -> bool:
    turns = min(turns, MOST_PREDICTED_HITS)
    return _find_landing(level, pace, now.values, turns, _BOLDEST, turn_seconds=0) is not None


def _find_landing(
    level: Level, pace: Pace, values: Values, turns: int, policy: Policy, turn_seconds: float
) -> int | None:
    """The first of the next turns whose kind has been seen too seldom, or too long ago."""
    seen_by_kind, kinds = level.group_by_kind(pace), level.predict_kinds(pace, values, turns)
    first_plain = next(turn for turn in range(turns + 1) if turn not in kinds)
    if first_plain < turns:
        kinds[first_plain] = PLAIN
    needed = 1 if level.inner is not None or policy.pressure > _HIGH_PRESSURE else 2
    for turn, kind in sorted(kinds.items()):
        seen = seen_by_kind[kind]
        if len(seen) < needed or not any(each.is_watched for each in seen):
            return turn
        if kind == PLAIN:
            continue
        age = values[level.clock] + turn * turn_seconds - seen[-1].values[level.clock]
        if age > _STALE_SKIPS * policy.most_seconds:
            return turn
        if policy.lands_on_rare_work and level.is_rare(seen[-1], pace):
            return turn
    return None
