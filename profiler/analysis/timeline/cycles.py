"""Cuts the marks into cycles, each from one iteration's last update to the next one's.

A cycle holds the end of one iteration and the start of the next. Most cycles of a run make the
same calls in the same order, so each distinct pattern is judged once.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...inside import protocol
from ...store.records import Site

_REGULAR_SHARE = 0.75
_LEAST_CYCLES = 3


class Pattern(NamedTuple):
    """The marks of a cycle, without their times."""

    open_calls: tuple[int, ...]  # entered before the cycle began, outermost first
    codes: tuple[int, ...]
    is_first: bool
    is_last: bool  # what follows the run's last update


@dataclass(frozen=True)
class Cycles:
    patterns: list[Pattern]
    pattern_of: NDArray[np.int64]  # for each cycle, an index into the patterns
    starts: NDArray[np.int64]  # for each cycle, its first mark
    by_hand: bool  # the user's `step()` calls divide the run
    is_thinned: NDArray[np.bool_]  # for each cycle: its forward and backward may have no marks


def find_cycles(codes: NDArray[np.uint32], sites: dict[int, Site]) -> Cycles:
    codes = _plain_codes(codes, sites)
    steps = np.flatnonzero(codes == protocol.STEP)
    ends = (steps if len(steps) else _last_updates(codes)) + 1
    starts = np.concatenate([[0], ends])
    packed, width = codes.tobytes(), codes.itemsize
    edges = [*(starts * width).tolist(), len(packed)]

    patterns: list[Pattern] = []
    known: dict[object, tuple[int, tuple[int, ...]]] = {}
    pattern_of = []
    open_calls: tuple[int, ...] = ()
    for cycle in range(len(starts)):
        text = packed[edges[cycle] : edges[cycle + 1]]
        key = (open_calls, text, cycle == 0, cycle == len(ends))
        if key not in known:
            pattern = Pattern(
                open_calls, tuple(np.frombuffer(text, codes.dtype).tolist()), *key[2:]
            )
            known[key] = len(patterns), _left_open(pattern)
            patterns.append(pattern)
        number, open_calls = known[key]
        pattern_of.append(number)
    thinned = {code for code, site in sites.items() if site.thinned}
    is_thinned = np.array([not thinned.isdisjoint(each.codes) for each in patterns])[pattern_of]
    return Cycles(patterns, np.array(pattern_of), starts, bool(len(steps)), is_thinned)


def _plain_codes(codes: NDArray[np.uint32], sites: dict[int, Site]) -> NDArray[np.uint32]:
    """Replaces the code of each call stack by its site's. An unknown code becomes a no-op."""
    unknown = max(sites, default=protocol.FIRST_SITE) + 1
    plain = np.full(unknown + 1, protocol.FIRST_SITE - 1, np.uint32)
    plain[: protocol.FIRST_SITE] = np.arange(protocol.FIRST_SITE)
    for code, site in sites.items():
        origin = site.origin or code
        if origin in sites:
            plain[code] = origin
    return plain[np.minimum(codes, unknown)]


def _last_updates(codes: NDArray[np.uint32]) -> NDArray[np.int64]:
    updates = np.flatnonzero((codes == protocol.UPDATE) | (codes == protocol.UPDATE_AGAIN))
    recounts = np.flatnonzero(codes == protocol.RECOUNT)
    if len(recounts):
        updates = updates[updates > recounts[-1]]
    is_last = np.ones(len(updates), bool)
    is_last[:-1] = codes[updates[1:]] == protocol.UPDATE
    return updates[is_last]


def _left_open(pattern: Pattern) -> tuple[int, ...]:
    calls = list(pattern.open_calls)
    for code in pattern.codes:
        if code >= protocol.FIRST_SITE:
            calls.append(code)
        elif code == protocol.EXIT and calls:
            calls.pop()
    return tuple(calls)


@dataclass(frozen=True)
class RegularCalls:
    """The calls that a run makes in nearly every iteration. These are training."""

    sites: frozenset[int]
    trained_modules: frozenset[int | None]
    has_forwards: bool  # False for a model of bare tensors, or one inside a compiled function


def find_regular_calls(cycles: Cycles, sites: dict[int, Site]) -> RegularCalls:
    finished = cycles.pattern_of[:-1] if len(cycles.pattern_of) > 1 else cycles.pattern_of
    regular = _find_frequent(finished, cycles.patterns) & sites.keys()
    # A thinned cycle shows a forward that takes no gradients, but may not show one that does.
    in_full = _find_frequent(finished[~cycles.is_thinned[: len(finished)]], cycles.patterns)
    forwards = [site for site in sites.values() if site.kind == protocol.FORWARD and site.grad]
    learning = [site for site in forwards if site.code in regular or site.code in in_full]
    regular |= {site.code for site in learning}
    trained = frozenset(site.module for site in learning if site.training)
    return RegularCalls(frozenset(regular), trained, has_forwards=bool(learning))


def _find_frequent(finished: NDArray[np.int64], patterns: list[Pattern]) -> set[int]:
    """The codes that are in most of these cycles, from their own first to their own last.

    They need not span the run, since training may have several stages.
    """
    numbers, firsts, counts = np.unique(finished, return_index=True, return_counts=True)
    lasts = len(finished) - 1 - np.unique(finished[::-1], return_index=True)[1]
    seen = defaultdict(list)
    for number, first, last, count in zip(numbers, firsts, lasts, counts, strict=True):
        for code in set(patterns[number].codes):
            seen[code].append((int(first), int(last), int(count)))

    regular = set()
    for code, rows in seen.items():
        first_cycles, last_cycles, cycle_counts = zip(*rows, strict=True)
        span = max(last_cycles) - min(first_cycles) + 1
        if sum(cycle_counts) >= max(_REGULAR_SHARE * span, min(_LEAST_CYCLES, len(finished))):
            regular.add(code)
    return regular
