"""The search for slow code: the line, loop or layer that takes the time, and the facts about it."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import units
from ...analysis.compute.ledger import Usage
from ...analysis.compute.lines import list_runs
from ...analysis.samples.placement import Sample, is_well_seen
from ...analysis.schema import OperatorWork
from ...changes.project import Frame
from ...changes.tree import Loop
from ...inside.protocol import Stack
from ...store.facts import LineEvents
from ..fix import Change, Given
from .case import Case
from .slow_compute import Suspect, has_small_operators
from .stack_costs import list_suspects
from .waste import quote

_LEAST_SHARE = 0.1
_MANY_RUNS = 8
_MOST_IN_PLACE = 1 / 3
_LEAST_SECONDS = 0.5e-3  # in an iteration. Less is the fixed cost of a few calls.


class _Unit(NamedTuple):
    """A line, a loop or a function of the user's, or a class of layer, a transform or pandas."""

    kind: str
    file: str
    name: int | str


class SlowCode(NamedTuple):
    change: Change  # with the facts, and an action only where they show one
    main: Suspect  # the largest part of its hottest line
    samples: list[Sample]
    is_one_step: bool  # a line, a layer or a transform, and not a loop or a function
    is_python_loop: bool


def find_slow_code(case: Case, given: Given) -> list[SlowCode]:
    """Takes the smallest units that fill a tenth of the run, so a line comes before its loop."""
    suspects = [
        each
        for each in list_suspects(case)
        if case.user_frame(each.sample.stack) and not given.explains(each.sample)
    ]
    members: dict[_Unit, set[int]] = defaultdict(set)
    depths: dict[_Unit, int] = defaultdict(int)
    units_of = functools.cache(functools.partial(_list_units, case))
    for number, each in enumerate(suspects):
        stack = case.user_frames(each.sample.stack)
        found = (
            [_Unit("layer", "", each.layer)]
            if each.layer
            else units_of(stack, each.sample.part == "forward")
        )
        for depth, unit in enumerate(found):
            members[unit].add(number)
            depths[unit] = max(depths[unit], depth)
    least = max(_LEAST_SHARE * case.seconds, _LEAST_SECONDS * case.iterations)
    taken: set[int] = set()
    advice = []
    for unit in sorted(members, key=depths.__getitem__):
        group = [suspects[number] for number in sorted(members[unit] - taken)]
        # What is left beneath a line that has been named is no finding of its own.
        half = sum(suspects[number].sample.seconds for number in members[unit]) / 2
        if sum(each.sample.seconds for each in group) >= max(least, half) and _is_sure(case, group):
            taken |= members[unit]
            advice.append(_advise(case, unit, group))
    advice = [each for each in advice if not _is_update_in_place(case, each)]
    return sorted(advice, key=lambda each: -each.change.stake)


def _is_update_in_place(case: Case, found: SlowCode) -> bool:
    """As of a moving average. It is the cheapest form that such work has."""
    operators = _sum_operators(case, found.change.place)
    is_in_place = bool(operators) and all(name.endswith("_") for name, _ in operators)
    return is_in_place and found.change.stake < _MOST_IN_PLACE and found.change.phase != "compute"


def _list_units(case: Case, stack: Stack, is_in_model: bool) -> list[_Unit]:
    """Innermost first, up to the training loop. A model's functions are no units: it is all one."""
    found = []
    for frame in reversed(stack):
        if case.trains_on(frame):
            break
        found.append(_Unit("line", *frame[:2]))
        if (at := case.project.statement_at(frame)) is None:
            continue
        loops = [at[1]] * isinstance(at[1], Loop) + [*at[0].loops_around(at[1])]
        own = [
            each
            for each in loops
            if isinstance(each, Loop) and not case.holds_training(at[0], each)
        ]
        found += [_Unit("loop", frame[0], each.lineno) for each in own]
        is_training = any(frame[::2] == each[::2] for each in case.backward_stack)
        if is_in_model or is_training:
            break
        if not frame[2].endswith(">"):  # A comprehension or a lambda is part of its line.
            found.append(_Unit("function", frame[0], frame[2]))
    return list(dict.fromkeys(found))


def _is_sure(case: Case, group: list[Suspect]) -> bool:
    """Whether the trace timed it, or the clock did as a call of its own, or many stacks show it."""
    samples = [each.sample for each in group]
    is_clocked = all(case.user_frame(x.call) == case.user_frame(x.stack) for x in samples)
    return is_clocked or any(each.usage for each in group) or is_well_seen(samples)


def _advise(case: Case, unit: _Unit, group: list[Suspect]) -> SlowCode:
    samples = [each.sample for each in group]
    share = min(0.99, sum(each.seconds for each in samples) / case.seconds)
    place = case.hottest_frame(samples)
    assert place is not None
    by_phase: dict[str, float] = defaultdict(float)
    for each in samples:
        by_phase[each.phase] += each.seconds
    ranked = sorted(by_phase, key=by_phase.__getitem__, reverse=True)
    phases = " and ".join(x for x in ranked if by_phase[x] >= _LEAST_SHARE * by_phase[ranked[0]])
    main = max(
        (x for x in group if case.user_frame(x.sample.stack) == place),
        key=lambda x: (by_phase[x.sample.phase], x.sample.seconds),
    )
    source = case.measured.code.source(place) or ""
    what = {
        "layer": f"{unit.name}",
        "line": quote(source)
        if source and unit.name == place[1]
        else f"Line {unit.name}, with what it calls,",
        "loop": f"The loop at line {unit.name}",
        "function": f"{unit.name}",
    }[unit.kind]
    calls = main.usage.calls if main.usage else _count_runs(case, place)
    spending = _describe_spending(
        case, main, [x for x in samples if case.user_frame(x.stack) == place]
    )
    warnings = [
        text
        for at, text in case.all_facts("torch_warning", tuple[Frame, str])
        if at[:2] == place[:2]
    ]
    has_passes = main.usage and main.usage.operator_calls and main.sample.part == "forward"
    sentences = [
        f"{what} takes {share:.0%} of the run, in {phases}"
        f"{', with its backward pass' if has_passes else ''}.",
        _describe_way(case, main.sample.stack, calls),
        spending.sentence,
        *_describe_values(case, place),
        *(f"torch warned there: {text}" for text in warnings[:1]),
        f"If it cost nothing, the loop would run {1 / (1 - share):.2f}x as fast.",
    ]
    change = Change(
        title=f"{unit.name} is slow for the work that it does"
        if unit.kind == "layer"
        else f"One {unit.kind} takes {share:.0%} of the run",
        key=str(unit.name)
        if unit.kind == "layer"
        else f"{place[2].partition('.<')[0]}:{source[:80]}",
        place=place,
        evidence=" ".join(filter(None, sentences)),
        action=spending.action,
        params={"share": share, "most_speedup": 1 / (1 - share), "calls_per_iteration": calls},
        stake=share,
        phase=ranked[0],
        explains=lambda sample: case.user_frame(sample.stack) in lines,
    )
    lines = {case.user_frame(each.stack) for each in samples}
    is_light = main.usage is not None and (main.is_repeated or not _is_in_operators(main.usage))
    is_light |= main.usage is not None and has_small_operators(main.usage)
    return SlowCode(
        change,
        main,
        samples,
        unit.kind in ("line", "layer"),
        is_light and (calls or 0) >= _MANY_RUNS,
    )


def _is_in_operators(usage: Usage) -> bool:
    return bool(usage.operators) and usage.operator_seconds >= usage.seconds / 3


def _describe_values(case: Case, place: Frame) -> Iterator[str]:
    """What the audit saw the line make, and the settings of the function that it calls."""
    steps = [
        (audit.sites[step.site], step)
        for audit in case.audited.audits
        for turn in audit.turns
        for step in turn.steps
        if audit.sites[step.site].place[:2] == place[:2]
    ]
    if largest := max(
        (step for _, step in steps if step.shape), key=lambda x: x.bytes, default=None
    ):
        shape = "x".join(map(str, largest.shape))
        yield f"The largest value that it makes is {shape}, or {units.size(largest.bytes)}."
    calls = [(step.net_ns, site.name, site.settings) for site, step in steps if site.settings]
    if calls:
        _, name, settings = max(calls, key=lambda each: each[0])
        yield f"It calls `{name}` with {', '.join(f'{x}={y}' for x, y in settings.items())}."


def _describe_way(case: Case, stack: Stack, calls: float | None) -> str:
    way = case.describe_callers(stack)
    often = calls and calls >= 1.5 and f"runs {units.count(round(calls), 'time')} an iteration"
    parts = [part for part in (way and f"is reached from {way}", often) if part]
    return f"It {', and '.join(parts)}." if parts else ""


def _count_runs(case: Case, line: Frame) -> float | None:
    """In an iteration, while the trace ran. Lines inside a loader are not counted."""
    noted, ledger = case.fact("lines", LineEvents), case.analysis.compute.ledger
    if noted is None or not noted.events or ledger is None:
        return None
    edges_ns = case.measured.timeline.edges_ns
    first, last = np.interp([noted.events[0][1], noted.end_ns], edges_ns, np.arange(len(edges_ns)))
    places = {number for number, each in enumerate(noted.places) if each[:2] == line[:2]}
    runs = zip(noted.events, list_runs(noted), strict=True)
    count = sum(is_run for event, is_run in runs if event[0] in places)
    return count / float(last - first) if count and last > first else None


class _Spending(NamedTuple):
    sentence: str
    action: str = ""


def _describe_spending(case: Case, main: Suspect, samples: list[Sample]) -> _Spending:
    usage = main.usage
    if usage and _is_in_operators(usage):
        listed = ", ".join(_describe_operator(each, usage) for each in usage.operators)
        if main.is_repeated:
            return _Spending(
                f"Its time goes on {listed}, at {units.percent(usage.share_of_peak)} of this "
                "machine's peak.",
                "Call it once on all the steps together, or move out of the loop what does not "
                "depend on the step before.",
            )
        if has_small_operators(usage):
            return _Spending(
                f"Its time goes on {usage.operator_calls:,.0f} small operators: {listed}.",
                "Do the same work with a few operators on whole tensors.",
            )
        rate = usage.share_of_roofline
        return _Spending(
            f"Its time goes on {listed}"
            + (
                f", at {units.percent(rate)} of the rate that this machine could reach."
                if rate
                else "."
            ),
        )
    if main.layer and usage:
        return _Spending(
            "Most of its time is outside any operator: in Python, or in its hooks.",
            "Remove the hooks that it does not need, or compile the model.",
        )
    if operators := _sum_operators(case, case.user_frame(main.sample.stack)):
        return _Spending(f"Its time goes on {', '.join(f'{x} ({y:.0%})' for x, y in operators)}.")
    if usage:
        samples = [
            x
            for x in case.samples("compute")
            if case.user_frame(x.stack) == case.user_frame(main.sample.stack)
        ]
    seconds: dict[str | None, float] = defaultdict(float)
    for sample in samples:
        seconds[_name_callee(case, sample.stack)] += sample.seconds
    callee = max(seconds, key=seconds.__getitem__, default=None)
    if not is_well_seen(samples):
        return _Spending("")
    if callee is None:
        return _Spending(
            "Its time goes on the line itself: Python, or native code that it calls.",
        )
    return _Spending(
        f"{seconds[callee] / sum(seconds.values()):.0%} of its time goes on {callee}.",
    )


def _sum_operators(case: Case, place: Frame | None) -> list[tuple[str, float]]:
    """The main ones that the audit saw a line call, with their shares of the line's large ones."""
    seconds: Counter[str] = Counter()
    turns = 0
    for audit in case.audited.audits:
        for turn in audit.turns:
            own = [x for x in turn.operators if x.site >= 0 and audit.sites[x.site].place == place]
            turns += bool(own)
            for each in own:
                seconds[audit.sites[each.site].name] += each.net_ns
    if (whole := seconds.total()) < _LEAST_SECONDS * 1e9 * max(1, turns):
        return []
    return [
        (x.strip("_") if x[:2] == "__" else x, y / whole)
        for x, y in seconds.most_common(3)
        if y > whole / 10
    ]


def _describe_operator(operator: OperatorWork, usage: Usage) -> str:
    shapes = f" on {operator.shapes.replace(', ', ' and ')}" if operator.shapes else ""
    name = operator.name.removeprefix("aten::")
    return f"{name}{shapes} ({operator.seconds / usage.seconds:.0%})"


def _name_callee(case: Case, stack: Stack) -> str | None:
    """The library's function that the user's line calls."""
    code = case.measured.code
    beneath = list(itertools.takewhile(lambda frame: not code.is_users(frame[0]), reversed(stack)))
    named = (x for x in reversed(beneath) if not re.search(r"wrap|inner|decorat|_call_|<", x[2]))
    frame = next(named, None)
    return frame and f"{frame[2]} ({code.shorten(frame[0])})"
