"""What is remembered of a loop: its turns, and how each counter moved with them."""

from __future__ import annotations

import math
from collections import Counter as Tally
from dataclasses import dataclass, field
from typing import Any

from .counters import Counter
from .watched import Limit, Period, Terms

Values = dict[Any, float]  # by counter
# The periodic tests that pass in a turn, each with how often. Turns that share one cost alike.
Signature = frozenset[tuple[object, int]]

_LEAST_RISES = 8  # for a counter of uneven steps, such as of tokens
_MOST_PASSES_A_TURN = 4  # A test that passes more often than this is part of every turn's price.
_EPSILON = 1e-6


@dataclass
class Turn:
    """From one boundary of a loop to the next."""

    start_ns: int
    values: Values  # as it began
    lefts: Values  # how much further each counter that has an end could rise
    iterations: float  # of the real job, until then
    epochs: float
    ready: int  # batches in the workers' queues then
    graphs: int  # that had been compiled
    is_fair: bool  # whether it may stand for others: it holds no cost that is paid once
    is_watched: bool
    end_ns: int = 0
    seconds: float = 0.0  # in the real job, so with what was skipped inside it
    made: tuple[float, float] = (0, 0)  # iterations and epochs, likewise
    ready_after: int = 0
    signature: tuple[int, Signature] = field(default=(-1, frozenset()), repr=False)


class Motion:
    """One counter's steps, from turn to turn."""

    def __init__(self, was_still: bool) -> None:
        self.last = self.before = 0.0
        self.even = self.uneven = 0
        self.turns = 0
        self.total = 0.0
        self.always_rises = self.is_steady = not was_still

    def add(self, step: float) -> None:
        if self.turns and step != self.last:
            self.uneven += 1
        elif self.turns and step:
            self.even += 1
        self.before, self.last = self.last, step
        self.turns, self.total = self.turns + 1, self.total + step
        self.always_rises &= step > 0
        self.is_steady &= step != 0  # unlike a count of epochs without progress

    def find_step(self, is_known_counter: bool) -> float | None:
        """None unless it can be foreseen: small random numbers are often even for a turn or two."""
        if self.last and self.last == self.before:
            return self.last if is_known_counter or self.even > self.uneven else None
        if self.always_rises and self.turns >= (2 if is_known_counter else _LEAST_RISES):
            return (self.last + self.before) / 2 if is_known_counter else self.total / self.turns
        return None


@dataclass(frozen=True)
class Pace:
    """How far each counter moves in a turn of one loop, and in a turn of the finest inside it."""

    steps: dict[Counter, float]
    finest: dict[Counter, float]

    def find_turn(self, limit: Limit, values: Values) -> int | None:
        """In how many turns the comparison comes out the other way. 0 is the turn under way."""
        if (line := self._draw(limit.terms, values)) is None:
            return None
        highest, slope = line
        return math.ceil((limit.at - highest) / slope - _EPSILON)

    def count_passes(self, period: Period, values: Values) -> int:
        """In the turn that begins with these values. 0 too if it passes in every turn."""
        if (line := self._draw_period(period, values)) is None:
            return 0
        highest, slope, every = line
        return _floor(highest / every) - _floor((highest - slope) / every)

    def list_passes(self, period: Period, values: Values, turns: int) -> Tally[int]:
        """For each of the next turns, how often the test passes in it."""
        if (line := self._draw_period(period, values)) is None:
            return Tally()
        highest, slope, every = line
        first = _floor((highest - slope) / every) + 1
        last = _floor((highest + (turns - 1) * slope) / every)
        goals = (number * every for number in range(first, last + 1))
        return Tally(math.ceil((goal - highest) / slope - _EPSILON) for goal in goals)

    def measure_period(self, period: Period, values: Values) -> float:
        """In turns."""
        line = self._draw_period(period, values)
        return line[2] / line[1] if line else math.inf

    def _draw(self, terms: Terms, values: Values) -> tuple[float, float] | None:
        """The furthest that the terms get in this turn, and how far they move in each."""
        if any(source not in values for source, _ in terms):
            return None
        steps: Values = self.steps
        finest: Values = self.finest
        if abs(slope := sum(steps.get(source, 0) * factor for source, factor in terms)) < _EPSILON:
            return None
        inner = sum(finest.get(source, 0) * factor for source, factor in terms)
        now = sum(values[source] * factor for source, factor in terms)
        return now + (slope - inner if inner * slope > 0 else 0), slope

    def _draw_period(self, period: Period, values: Values) -> tuple[float, float, float] | None:
        """Turned so that it rises, and passes at the multiples of its period."""
        if (line := self._draw(period.terms, values)) is None:
            return None
        slope, every = abs(line[1]), abs(period.every)
        if every * _MOST_PASSES_A_TURN < slope or slope % every == 0:
            return None
        return math.copysign(1, line[1]) * (line[0] - period.at), slope, every


def _floor(number: float) -> int:
    return math.floor(number + _EPSILON)
