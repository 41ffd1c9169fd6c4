"""Pairs the runs that were made in turn, since runs close in time share the machine's noise."""

from collections.abc import Sequence
from statistics import fmean, linear_regression
from typing import NamedTuple


class Round(NamedTuple):
    """Neighbouring runs of both sides. Each run is given by its index in its own side."""

    before: list[int]
    after: list[int]
    moment: float  # the middle, counted in runs
    lag: float  # how many runs later `after` came than `before`; below 0 if it came first


def find_rounds(is_after: Sequence[bool]) -> list[Round]:
    """`is_after` gives the side of each run, in the order that they ran.

    A round ends as soon as it holds both sides, and the last takes what is left over. So a run
    whose partner failed joins its neighbours, and two blocks make only one round.
    """
    groups: list[list[int]] = [[]]
    for moment in range(len(is_after)):
        groups[-1].append(moment)
        if is_after[moment] != is_after[groups[-1][0]]:
            groups.append([])
    left_over = groups.pop()
    if groups:
        groups[-1] += left_over
    return [_describe_round(group, is_after) for group in groups]


def _describe_round(moments: list[int], is_after: Sequence[bool]) -> Round:
    sides = [[each for each in moments if is_after[each] == side] for side in (False, True)]
    before, after = ([is_after[:each].count(is_after[each]) for each in side] for side in sides)
    first, second = map(fmean, sides)
    return Round(before, after, (first + second) / 2, second - first)


def list_pairs(
    rounds: Sequence[Round], before: Sequence[float], after: Sequence[float]
) -> list[tuple[float, float]]:
    """Each round's mean before, and its mean after."""
    return [
        (fmean(before[n] for n in each.before), fmean(after[n] for n in each.after))
        for each in rounds
    ]


def measure_trend(rounds: Sequence[Round], pairs: Sequence[tuple[float, float]]) -> float:
    """What a machine that steadily slows or speeds up would add to `after`, by the order alone."""
    slope = linear_regression([each.moment for each in rounds], list(map(fmean, pairs))).slope
    return slope * fmean(each.lag for each in rounds)
