"""One line, loop, function or layer takes a tenth of the run, for a reason that no other fix knows.

`slow-module` and `slow-dataset` use the same search.
"""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import units
from ...analysis.compute.ledger import ComputeCost
from ...analysis.compute.lines import flag_new_runs
from ...analysis.samples.placement import Sample, has_enough_stacks
from ...analysis.schema import OperatorWork
from ...changes.project import Frame
from ...changes.tree import Loop
from ...inside.protocol import Stack
from ...store.facts import LineEvents
from ..common.case import Case
from ..common.effects import sum_by_key, sum_seconds
from ..fix import Change, EarlierFindings, Fix, Order
from ..waste.wastes import quote
from .suspects import MANY_CALLS, Suspect, has_small_operators, list_suspects

_LEAST_SHARE = 0.1  # of the run
_LEAST_SECONDS = 0.5e-3  # in an iteration. Less is the fixed cost of a few calls.
_MOST_SHARE_IN_PLACE = 1 / 3  # Above it, even an update in place is reported.
_MOST_FINDINGS = 3
_MOST_SOURCE_IN_KEY = 80  # characters
_WRAPPER_NAMES = re.compile(r"wrap|inner|decorat|_call_|<")


class _Unit(NamedTuple):
    """A line, a loop or a function of the user's, or a class of layer, a transform or pandas."""

    kind: str
    file: str
    name: int | str


class SlowCode(NamedTuple):
    change: Change  # It has an action only if the evidence shows one.
    main: Suspect  # the largest part of its hottest line
    samples: list[Sample]
    is_one_step: bool  # a line, a layer or a transform, and not a loop or a function
    is_python_loop: bool


def detect(case: Case, earlier: EarlierFindings) -> list[Change]:
    return [each.change for each in find_slow_code(case, earlier)][:_MOST_FINDINGS]


def find_slow_code(case: Case, earlier: EarlierFindings) -> list[SlowCode]:
    """Takes the smallest units that fill a tenth of the run, so a line comes before its loop."""
    suspects = [each for each in list_suspects(case) if case.user_frame(each.sample.stack)]
    suspects = [each for each in suspects if not earlier.explains(each.sample)]
    members: dict[_Unit, set[int]] = defaultdict(set)
    depths: dict[_Unit, int] = defaultdict(int)
    units_of = functools.cache(functools.partial(_list_units, case))
    for number, each in enumerate(suspects):
        stack = case.user_frames(each.sample.stack)
        is_in_model = each.sample.part == "forward"
        found = [_Unit("layer", "", each.layer)] if each.layer else units_of(stack, is_in_model)
        for depth, unit in enumerate(found):
            members[unit].add(number)
            depths[unit] = max(depths[unit], depth)
    least = max(_LEAST_SHARE * case.seconds, _LEAST_SECONDS * case.iterations)
    taken: set[int] = set()
    slow = []
    for unit in sorted(members, key=depths.__getitem__):
        group = [suspects[number] for number in sorted(members[unit] - taken)]
        # A loop or a function is skipped if most of it was reported already, as a line.
        half = sum(suspects[number].sample.seconds for number in members[unit]) / 2
        if sum(each.sample.seconds for each in group) >= max(least, half) and _is_well_measured(
            case, group
        ):
            slow.append(_advise(case, unit, group, is_rest=not taken.isdisjoint(members[unit])))
            taken |= members[unit]
    slow = [each for each in slow if not _is_update_in_place(case, each)]
    return sorted(slow, key=lambda each: -each.change.affected_share)


def _is_update_in_place(case: Case, found: SlowCode) -> bool:
    """Whether it only updates tensors in place, which is the cheapest form of a moving average."""
    operators = _sum_operators(case, found.change.place)
    is_in_place = bool(operators) and all(name.endswith("_") for name, _ in operators)
    return (
        is_in_place
        and found.change.affected_share < _MOST_SHARE_IN_PLACE
        and found.change.phase != "compute"
    )


def _list_units(case: Case, stack: Stack, is_in_model: bool) -> list[_Unit]:
    """Innermost first, up to the training loop. A model's functions are left out."""
    found = []
    for frame in reversed(stack):
        if case.leads_to_backward(frame):
            break
        found.append(_Unit("line", *frame[:2]))
        if (at := case.project.statement_at(frame)) is None:
            continue
        file, statement = at
        for loop in (statement, *file.loops_around(statement)):
            if isinstance(loop, Loop) and not case.contains_backward(file, loop):
                found.append(_Unit("loop", frame[0], loop.lineno))
        is_training = any(frame[::2] == each[::2] for each in case.backward_stack)
        if is_in_model or is_training:
            break
        if not frame[2].endswith(">"):  # A comprehension or a lambda is part of its line.
            found.append(_Unit("function", frame[0], frame[2]))
    return list(dict.fromkeys(found))


def _is_well_measured(case: Case, group: list[Suspect]) -> bool:
    """Whether the trace or the clock timed the group, or else enough stacks were sampled."""
    samples = [each.sample for each in group]
    is_clocked = all(case.user_frame(x.call) == case.user_frame(x.stack) for x in samples)
    return is_clocked or any(each.usage for each in group) or has_enough_stacks(samples)


def _advise(case: Case, unit: _Unit, group: list[Suspect], is_rest: bool) -> SlowCode:
    """`is_rest` says that a part of the unit has a finding of its own, and is not counted."""
    samples = [each.sample for each in group]
    share = min(0.99, sum_seconds(samples) / case.seconds)
    place = case.hottest_frame(samples)
    assert place is not None
    by_phase = sum_by_key((each.phase, each.seconds) for each in samples)
    ranked = list(by_phase)
    phases = " and ".join(x for x in ranked if by_phase[x] >= _LEAST_SHARE * by_phase[ranked[0]])
    main = max(
        (x for x in group if case.user_frame(x.sample.stack) == place),
        key=lambda x: (by_phase[x.sample.phase], x.sample.seconds),
    )
    source = case.measured.code.source(place) or ""
    title = f"One {unit.kind} takes {share:.0%} of the run"
    key = f"{place[2].partition('.<')[0]}:{source[:_MOST_SOURCE_IN_KEY]}"
    what = str(unit.name)
    if unit.kind == "layer":
        title, key = f"{what} is slow for the work that it does", what
    elif unit.kind == "loop":
        what = f"The loop at line {what}"
    elif unit.kind == "line":
        is_quoted = source and unit.name == place[1]
        what = quote(source) if is_quoted else f"Line {what}, with what it calls,"
    if is_rest:
        title = f"The rest of one {unit.kind} takes {share:.0%} of the run"
    calls = main.usage.calls if main.usage else _count_runs(case, place)
    spending = _describe_spending(
        case, main, [x for x in samples if case.user_frame(x.stack) == place]
    )
    warned = case.all_facts("torch_warning", tuple[Frame, str])
    warnings = [text for at, text in warned if at[:2] == place[:2]]
    has_passes = main.usage and main.usage.operator_calls and main.sample.part == "forward"
    sentences = [
        f"{what} takes {share:.0%} of the run, in {phases}"
        f"{', with its backward pass' if has_passes else ''}.",
        "That leaves out its slowest lines, which are counted on their own." if is_rest else None,
        _describe_callers(case, main.sample.stack, calls),
        spending.sentence,
        *_describe_values(case, place),
        *(f"torch warned there: {text}" for text in warnings[:1]),
        f"If it cost nothing, the loop would run {1 / (1 - share):.2f}x as fast.",
    ]
    lines = {case.user_frame(each.stack) for each in samples}
    change = Change(
        title=title,
        key=key,
        place=place,
        evidence=" ".join(filter(None, sentences)),
        action=spending.action,
        params={"share": share, "most_speedup": 1 / (1 - share), "calls_per_iteration": calls},
        affected_share=share,
        phase=ranked[0],
        explains=lambda sample: case.user_frame(sample.stack) in lines,
    )
    is_overhead = main.usage is not None and (
        main.is_repeated or not _is_in_operators(main.usage) or has_small_operators(main.usage)
    )
    is_python_loop = is_overhead and (calls or 0) >= MANY_CALLS
    return SlowCode(change, main, samples, unit.kind in ("line", "layer"), is_python_loop)


def _is_in_operators(usage: ComputeCost) -> bool:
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
    shaped = (step for _, step in steps if step.shape)
    if largest := max(shaped, key=lambda step: step.bytes, default=None):
        shape = "x".join(map(str, largest.shape))
        yield f"The largest value that it makes is {shape}, or {units.size(largest.bytes)}."
    calls = [(step.net_ns, site.name, site.settings) for site, step in steps if site.settings]
    if calls:
        _, name, settings = max(calls, key=lambda each: each[0])
        yield f"It calls `{name}` with {', '.join(f'{x}={y}' for x, y in settings.items())}."


def _describe_callers(case: Case, stack: Stack, calls: float | None) -> str:
    parts = []
    if callers := case.describe_callers(stack):
        parts.append(f"is reached from {callers}")
    if calls and round(calls) > 1:
        parts.append(f"runs {units.count(round(calls), 'time')} an iteration")
    return f"It {', and '.join(parts)}." if parts else ""


def _count_runs(case: Case, line: Frame) -> float | None:
    """How often the line ran in a traced iteration. Lines inside a loader are not counted."""
    noted, ledger = case.fact("lines", LineEvents), case.analysis.compute.ledger
    if noted is None or not noted.events or ledger is None:
        return None
    edges_ns = case.measured.timeline.edges_ns
    first, last = np.interp([noted.events[0][1], noted.end_ns], edges_ns, np.arange(len(edges_ns)))
    places = {number for number, each in enumerate(noted.places) if each[:2] == line[:2]}
    runs = zip(noted.events, flag_new_runs(noted), strict=True)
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
        if rate := usage.share_of_roofline:
            listed += f", at {units.percent(rate)} of the rate that this machine could reach"
        return _Spending(f"Its time goes on {listed}.")
    if main.layer and usage:
        return _Spending(
            "Most of its time is outside any operator: in Python, or in its hooks.",
            "Remove the hooks that it does not need, or compile the model.",
        )
    line = case.user_frame(main.sample.stack)
    if operators := _sum_operators(case, line):
        return _Spending(f"Its time goes on {', '.join(f'{x} ({y:.0%})' for x, y in operators)}.")
    if usage:
        samples = [x for x in case.samples("compute") if case.user_frame(x.stack) == line]
    seconds = sum_by_key((_name_callee(case, each.stack), each.seconds) for each in samples)
    callee = next(iter(seconds), None)
    if not has_enough_stacks(samples):
        return _Spending("")
    if callee is None:
        return _Spending("Its time goes on the line itself: Python, or native code that it calls.")
    return _Spending(f"{seconds[callee] / sum(seconds.values()):.0%} of its time goes on {callee}.")


def _sum_operators(case: Case, place: Frame | None) -> list[tuple[str, float]]:
    """The main operators that the audit saw the line call, with their shares of its time."""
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
    main = ((name, each / whole) for name, each in seconds.most_common(3) if each > whole / 10)
    return [(name.strip("_") if name.startswith("__") else name, share) for name, share in main]


def _describe_operator(operator: OperatorWork, usage: ComputeCost) -> str:
    shapes = f" on {operator.shapes.replace(', ', ' and ')}" if operator.shapes else ""
    name = operator.name.removeprefix("aten::")
    return f"{name}{shapes} ({operator.seconds / usage.seconds:.0%})"


def _name_callee(case: Case, stack: Stack) -> str | None:
    """The library's function that the user's line calls."""
    code = case.measured.code
    beneath = list(itertools.takewhile(lambda frame: not code.is_users(frame[0]), reversed(stack)))
    named = (x for x in reversed(beneath) if not _WRAPPER_NAMES.search(x[2]))
    frame = next(named, None)
    return frame and f"{frame[2]} ({code.shorten(frame[0])})"


FIX = Fix("hot-line", "a faster line", "other", detect_rest=detect, order=Order.UNKNOWN)
