"""Numbers that record what they are tested against, as in `step % 500 == 0` or `epoch >= 10`.

One stands in for a counter, and sums and products made from it do the same. So the tests are seen
wherever they are made: in a helper, a callback or a framework.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from .counters import Terms

# A limit in time that is shorter than this is a progress bar's or a log line's.
LEAST_LIMIT_SECONDS = 10
_MOST_LIMITS_A_SITE = 32


class Limit(NamedTuple):
    """A comparison, whose outcome changes when the terms add up to `at`."""

    terms: Terms
    at: float
    is_ordering: bool  # It is `<` or the like, and not `==`, so it could end a loop.
    is_difference: bool  # Something was subtracted, as in `epoch - best_epoch > patience`.

    @property
    def is_on_time(self) -> bool:
        return any(counter.is_clock for counter, _ in self.terms)


class Period(NamedTuple):
    """A test that hits whenever the terms add up to `at` plus a multiple of `every`."""

    terms: Terms
    at: float
    every: float


# By site, which is the instruction that makes the test, and then by what it tests against.
limits: dict[object, dict[float, Limit]] = {}
periods: dict[object, Period] = {}
_latest_bases: dict[object, float] = {}
table_keys: set[int] = set()  # of the small dictionaries and sets that the script holds
is_paused = False  # Inside the `uncut_span`, the script gets plain numbers.


def _add_up(terms: Terms) -> float:
    total = 0.0
    for counter, factor in terms:
        total += counter.value * factor
    return total


def watch(value: Any, terms: Terms, is_difference: bool = False) -> Any:
    if is_paused:
        return value
    number = WatchedInt(value) if isinstance(value, int) else WatchedFloat(value)
    number.terms, number.base, number.is_difference = terms, _add_up(terms), is_difference
    return number


def unwatch(value: Any) -> Any:
    """A copy of lists, tuples and dictionaries with plain numbers, if they hold watched ones."""
    if isinstance(value, (_Watched, Remainder)):
        return value.real
    if type(value) in (list, tuple):
        items = [*map(unwatch, value)]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if isinstance(value, dict) and hasattr(value, "copy"):
        changed = {key: new for key, old in value.items() if (new := unwatch(old)) is not old}
        if changed:
            (value := value.copy()).update(changed)
    return value


def terms_of(value: object) -> Terms:
    """Empty once its counters have moved on: `best_step = step` is a constant from then on."""
    if isinstance(value, _Watched) and _add_up(value.terms) == value.base:
        return value.terms
    return ()


def _combine(ours: Terms, theirs: Terms, sign: int) -> Terms:
    if not theirs:
        return ours
    factors = dict(ours)
    for counter, factor in theirs:
        factors[counter] = factors.get(counter, 0) + sign * factor
    return tuple(each for each in factors.items() if each[1])


def _find_site() -> tuple[CodeType, int]:
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti


def _add_limit(site: object, limit: Limit) -> None:
    known = limits.setdefault(site, {})
    known[limit.at // 1] = limit
    if len(known) > _MOST_LIMITS_A_SITE:
        del known[next(iter(known))]


def _make_adder(name: str, sign: int, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def add(self: Any, other: Any) -> Any:
        result = getattr(self.real, name)(other)
        if type(result) not in (int, float):
            return result
        first, second = (other, self) if is_reflected else (self, other)
        terms = _combine(terms_of(first), terms_of(second), sign)
        return watch(result, terms, self.is_difference or sign < 0) if terms else result

    return add


def _make_scaler(name: str, scale: Callable[[float, float], float]) -> Callable[[Any, Any], Any]:
    def multiply(self: Any, other: Any) -> Any:
        result = getattr(self.real, name)(other)
        if type(result) is not type(self.real) or not other or terms_of(other):
            return result
        terms = tuple((counter, scale(factor, other.real)) for counter, factor in terms_of(self))
        return watch(result, terms, self.is_difference) if terms else result

    return multiply


def _make_comparison(name: str, shift: float) -> Callable[[Any, Any], Any]:
    """Between integers, the outcome flips `shift` from the other: `x < 10` does so at 9.5."""

    def compare(self: Any, other: Any) -> Any:
        if isinstance(other, (int, float)):
            terms = _combine(terms_of(self), terms_of(other), -1)
            is_brief = terms and terms[0][0].is_clock and abs(other.real) < LEAST_LIMIT_SECONDS
            if terms and abs(other.real) < sys.maxsize and not is_brief:
                bound = other.real + (shift if isinstance(self, int) else 0)
                at = _add_up(terms) + bound - self.real
                _add_limit(_find_site(), Limit(terms, at, bool(shift), self.is_difference))
            return getattr(operator, name)(self.real, other.real)
        return getattr(self.real, name)(other)

    return compare


class _Watched:
    terms: Terms
    base: float  # what the terms added up to when it was made
    is_difference: bool
    real: Any

    __add__, __radd__ = _make_adder("__add__", 1), _make_adder("__radd__", 1)
    __sub__, __rsub__ = _make_adder("__sub__", -1), _make_adder("__rsub__", -1, is_reflected=True)
    __mul__ = _make_scaler("__mul__", operator.mul)
    __rmul__ = _make_scaler("__rmul__", operator.mul)
    __lt__, __ge__ = _make_comparison("__lt__", -0.5), _make_comparison("__ge__", -0.5)
    __gt__, __le__ = _make_comparison("__gt__", 0.5), _make_comparison("__le__", 0.5)
    __eq__, __ne__ = _make_comparison("__eq__", 0), _make_comparison("__ne__", 0)

    def __hash__(self) -> int:
        """A look-up, as in `epoch in stages`, does not say in what. So it may find any key."""
        if terms := terms_of(self):
            site = _find_site()
            sets = (each for each in site[0].co_consts if isinstance(each, frozenset))
            ahead = (x for x in table_keys.union(*sets) if type(x) is int and x >= self.real)
            for key in sorted(ahead)[: _MOST_LIMITS_A_SITE // 2]:
                at = self.base + key - self.real
                _add_limit(site, Limit(terms, at, False, self.is_difference))
        return hash(self.real)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return type(self.real), (self.real,)


class WatchedInt(_Watched, int):
    __floordiv__ = _make_scaler("__floordiv__", operator.truediv)

    def __mod__(self, every: Any) -> Any:
        result = self.real.__mod__(every)
        if type(result) is not int or not (terms := terms_of(self)):
            return result
        remainder = Remainder(result)
        remainder.period = Period(terms, _add_up(terms) - self.real, every.real)
        return remainder


class WatchedFloat(_Watched, float):
    __truediv__ = _make_scaler("__truediv__", operator.truediv)


def _make_period_test(name: str, is_against_other: bool) -> Callable[..., Any]:
    def test(self: Any, *other: Any) -> Any:
        terms, at, every = self.period
        wanted = other[0].real if is_against_other and isinstance(other[0], int) else 0
        key = _find_site(), every, wanted
        period, base = Period(terms, at + wanted, every), _add_up(terms)
        # A test may be made both before and after its counter rises, within one turn.
        if _latest_bases.get(key) != base:
            periods[key, "first"], _latest_bases[key] = period, base
        periods[key, "last"] = period
        return getattr(self.real, name)(*other)

    return test


class Remainder(int):
    """The result of `%`. It is a period only if tested: else it may index a ring buffer."""

    period: Period

    __eq__, __ne__ = _make_period_test("__eq__", True), _make_period_test("__ne__", True)
    __lt__, __gt__ = _make_period_test("__lt__", False), _make_period_test("__gt__", False)
    __bool__ = _make_period_test("__bool__", False)
    __hash__ = int.__hash__

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return int, (self.real,)
