"""The records of a loop's turns and steps, and the arithmetic that looks ahead from them."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field

from .counters import Terms, Values
from .watched import Limit, Period

Kind = frozenset[tuple[object, int]]  # the key of each period that hits, and how often it does
PLAIN: Kind = frozenset()  # of a turn in which no period hits

_LEAST_UNEVEN_RISES = 8  # before a counter with uneven steps, such as of tokens, is trusted
_MOST_HITS_A_TURN = 4  # A period that hits more often than this is part of every turn's cost.
_EPSILON = 1e-6


@dataclass
class Turn:
    """The first fields are as it began. Those with defaults are set when it ends."""

    start_ns: int
    values: Values
    remaining: Values  # how much further each counter that has an end could rise
    iterations: float  # of the real job, so far
    epochs: float
    queued: int  # batches that waited in the workers' queues
    graphs: int  # that torch.compile had made
    is_typical: bool
    is_watched: bool
    end_ns: int = 0
    seconds: float = 0.0  # in the real job, so including what was skipped inside it
    length: tuple[float, float] = (0, 0)  # in the real job's iterations and epochs
    queued_at_end: int = 0
    cached_kind: tuple[int, Kind] = field(default=(-1, PLAIN), repr=False)  # with its version

    def list_ends(self, steps: Values) -> list[int]:
        """In how many turns each counter that has an end reaches it."""
        return [
            int(self.remaining[counter] // step)
            for counter, step in steps.items()
            if step > 0 and counter in self.remaining
        ]


class StepHistory:
    """One counter's steps, from turn to turn."""

    def __init__(self, has_stood_still: bool) -> None:
        self.last = self.previous = 0.0
        self.repeats = self.changes = 0  # how often a step equalled the one before, or did not
        self.count = 0
        self.total = 0.0
        # A count of epochs without progress, for one, stands still now and then.
        self.always_rises = self.always_moves = not has_stood_still

    @property
    def has_just_moved(self) -> bool:
        return bool(self.last or self.previous)

    def add(self, step: float) -> None:
        if self.count and step != self.last:
            self.changes += 1
        elif self.count and step:
            self.repeats += 1
        self.previous, self.last = self.last, step
        self.count, self.total = self.count + 1, self.total + step
        self.always_rises &= step > 0
        self.always_moves &= step != 0

    def predict(self, is_known_counter: bool) -> float | None:
        """The next step, if it can be foreseen. Small random numbers often repeat once or twice."""
        if self.last and self.last == self.previous:
            return self.last if is_known_counter or self.repeats > self.changes else None
        if not self.always_rises:
            return None
        if is_known_counter:
            return (self.last + self.previous) / 2 if self.count >= 2 else None
        return self.total / self.count if self.count >= _LEAST_UNEVEN_RISES else None


@dataclass(frozen=True)
class Pace:
    """Each method looks ahead from the turn that begins with `values`, which is turn 0."""

    steps: Values  # in a turn of this level
    inner_steps: Values  # in a turn of the innermost level below it in which each counter moves

    def find_flip(self, limit: Limit, values: Values) -> int | None:
        """The turn in which the comparison comes out the other way."""
        if (line := self._fit_line(limit.terms, values)) is None:
            return None
        furthest, slope = line
        return math.ceil((limit.at - furthest) / slope - _EPSILON)

    def count_hits(self, period: Period, values: Values) -> int:
        """In turn 0. A period that hits in every turn counts as 0 too."""
        if (line := self._fit_period(period, values)) is None:
            return 0
        furthest, slope, every = line
        return _floor(furthest / every) - _floor((furthest - slope) / every)

    def list_hits(self, period: Period, values: Values, turns: int) -> collections.Counter[int]:
        """How often the period hits in each of the next turns."""
        if (line := self._fit_period(period, values)) is None:
            return collections.Counter()
        furthest, slope, every = line
        first = _floor((furthest - slope) / every) + 1
        last = _floor((furthest + (turns - 1) * slope) / every)
        multiples = (number * every for number in range(first, last + 1))
        return collections.Counter(math.ceil((x - furthest) / slope - _EPSILON) for x in multiples)

    def measure_period(self, period: Period, values: Values) -> float:
        """The turns from one hit to the next."""
        if (line := self._fit_period(period, values)) is None:
            return math.inf
        _, slope, every = line
        return every / slope

    def _fit_line(self, terms: Terms, values: Values) -> tuple[float, float] | None:
        """The furthest that the sum gets in turn 0, and how far it moves in each turn."""
        if any(counter not in values for counter, _ in terms):
            return None
        if abs(slope := _add_up(terms, self.steps)) < _EPSILON:
            return None
        inner = _add_up(terms, self.inner_steps)
        return _add_up(terms, values) + (slope - inner if inner * slope > 0 else 0), slope

    def _fit_period(self, period: Period, values: Values) -> tuple[float, float, float] | None:
        """The line and the period, shifted and flipped so that it rises and hits at multiples."""
        if (line := self._fit_line(period.terms, values)) is None:
            return None
        furthest, slope = line
        every = abs(period.every)
        if every * _MOST_HITS_A_TURN < abs(slope) or abs(slope) % every == 0:
            return None
        return math.copysign(1, slope) * (furthest - period.at), abs(slope), every


def _add_up(terms: Terms, values: Values) -> float:
    return sum(values.get(counter, 0) * factor for counter, factor in terms)


def _floor(number: float) -> int:
    return math.floor(number + _EPSILON)
