"""Calls that gave a result which had been computed before."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from ...store.facts import Audit, AuditStep, AuditTurn
from .wasted_calls import Repeat, WastedCall

# Shares of a site's time that must be repeated: between turns, and within one. The first is under
# 1 because a call near the shortest recorded length may be missing from a turn.
_LEAST_REPEATED_SHARE = 0.97
_LEAST_DUPLICATE_SHARE = 0.4
_MOST_DISTINCT_SHARE = 0.5  # of a batch's rows
_LEAST_BYTES = 1024  # A smaller result may come out the same by chance.
_LEAST_USES = 4  # of each result in loading, where the input cannot be seen
_CACHED_SPEEDUP = 3  # A load that is this many times as fast the second time came from a cache.

Calls = list[list[AuditStep]]  # by turn


def find_in_loop(audit: Audit, turns: list[AuditTurn], is_replayed: bool) -> Iterator[WastedCall]:
    """If `is_replayed`, the second and third turns had the same batch."""
    duplicates = {step.start_ns for turn in turns for step in _list_duplicates(audit, turn)}
    for number, calls in _group_by_site(turns).items():
        site, steps = audit.sites[number], [step for turn in calls for step in turn]
        kind: Repeat
        if sum(bool(each.length) for each in steps) >= 2:
            length = max(each.length for each in steps)
            yield from (WastedCall.of("growth", site, x, len(steps), 1 / length) for x in steps)
            continue
        if all(each.distinct <= _MOST_DISTINCT_SHARE for each in steps):
            yield from (WastedCall.of("rows", site, x, len(steps), x.distinct) for x in steps)
        if not _is_deterministic(steps):
            continue
        is_known = all(each.given is not None for each in steps)
        duplicate_share = _measure_share(steps, lambda x: x.start_ns in duplicates)
        if is_known and len(calls) > 1 and all(_is_repeated(calls[0], x) for x in calls[1:]):
            kind = "run"
        elif is_known and duplicate_share >= _LEAST_DUPLICATE_SHARE:
            repeated = (each for each in steps if each.start_ns in duplicates)
            yield from (WastedCall.of("turn", site, each, len(steps)) for each in repeated)
            continue
        elif is_replayed and len(calls) == 3 and _depends_only_on_batch(*calls):
            kind = "sample"
        else:
            continue
        yield from (WastedCall.of(kind, site, each, len(steps)) for each in steps)


def find_in_loading(audit: Audit, turns: list[AuditTurn]) -> Iterator[WastedCall]:
    """A sample's index is the input of all that loads it."""
    first = {turn.indices: number for number, turn in reversed(list(enumerate(turns)))}
    pairs = [(first[x.indices], n) for n, x in enumerate(turns) if x.indices is not None]
    reloads = [(a, b) for a, b in pairs if a != b]  # turns that loaded the same samples
    for number, calls in _group_by_site(turns).items():
        site = audit.sites[number]
        steps = [x for n, turn in enumerate(calls) if n not in dict(reloads).values() for x in turn]
        if not steps or not _is_deterministic(steps):
            continue
        kind: Repeat
        is_known = all(each.given is not None or each.bytes >= _LEAST_BYTES for each in steps)
        if is_known and _LEAST_USES * len({(x.given, x.made) for x in steps}) <= len(steps):
            kind = "run"
        elif reloads and all(_is_loaded_again(calls[a], calls[b]) for a, b in reloads):
            kind = "sample"
        else:
            continue
        yield from (
            WastedCall.of(kind, site, x, sum(map(len, calls))) for turn in calls for x in turn
        )


def _group_by_site(turns: list[AuditTurn]) -> dict[int, Calls]:
    groups: dict[int, Calls] = defaultdict(lambda: [[] for _ in turns])
    for number, turn in enumerate(turns):
        for step in turn.steps:
            groups[step.site][number].append(step)
    return groups


def _list_duplicates(audit: Audit, turn: AuditTurn) -> Iterator[AuditStep]:
    """The calls that repeat an earlier call in the turn, from any line."""
    seen = set()
    for step in (x for x in turn.steps if x.given is not None):
        if (key := (audit.sites[step.site].name, step.given, step.made)) in seen:
            yield step
        seen.add(key)


def _is_deterministic(steps: list[AuditStep]) -> bool:
    """Whether each result is known, and no input gave two."""
    results = {each.given: each.made for each in steps}
    return all(
        x.made is not None and (x.given is None or results[x.given] == x.made) for x in steps
    )


def _measure_share(steps: list[AuditStep], counts: Callable[[AuditStep], bool]) -> float:
    """The share of the steps' time that is in those for which `counts` is true."""
    return sum(x.net_ns for x in steps if counts(x)) / max(1, sum(x.net_ns for x in steps))


def _is_repeated(earlier: list[AuditStep], later: list[AuditStep]) -> bool:
    known = {(each.given, each.made) for each in earlier}
    return (
        _measure_share(later, lambda each: (each.given, each.made) in known)
        >= _LEAST_REPEATED_SHARE
    )


def _depends_only_on_batch(
    other: list[AuditStep], first: list[AuditStep], again: list[AuditStep]
) -> bool:
    """`first` and `again` had the same batch, and `other` had another."""
    is_plain = all(each.bytes >= _LEAST_BYTES and not each.has_gradient for each in first)
    is_new = {each.made for each in other}.isdisjoint(each.made for each in first)
    return is_plain and is_new and _is_repeated(first, again)


def _is_loaded_again(first: list[AuditStep], again: list[AuditStep]) -> bool:
    """Whether the same samples gave the same results, and not from a cache."""
    known, before = {each.made for each in first}, sum(each.net_ns for each in first)
    is_slow = _CACHED_SPEEDUP * sum(each.net_ns for each in again) >= before
    return (
        is_slow and _measure_share(again, lambda each: each.made in known) >= _LEAST_REPEATED_SHARE
    )
