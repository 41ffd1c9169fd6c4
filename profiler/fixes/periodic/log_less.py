"""Logging, or preparing what is logged, is done more often than it is worth."""

from collections.abc import Iterator

from ... import units
from ...analysis.samples.placement import Sample, has_enough_stacks
from ...changes.tree import last_line
from ..common import frameworks
from ..common.case import Case
from ..common.effects import keep_share, sum_seconds
from ..fix import Change, Fix
from . import intervals
from .intervals import IntervalEdit

_LEAST_SHARE, _TARGET_SHARE = 0.05, 0.01  # of the run, before and after


def detect(case: Case) -> Iterator[Change]:
    preparing = _find_preparation(case)
    other = sum_seconds(case.samples("other"))
    part = sum_seconds(preparing) / other if has_enough_stacks(preparing) else 0.0
    prepared, logged = part * case.share("other"), case.share("logging")
    every = intervals.choose_interval(
        case, "logging", _LEAST_SHARE, _TARGET_SHARE, logged + prepared
    )
    if every is None:
        return
    kept = intervals.estimate_kept_share(case, "logging", every)
    evidence, stack = intervals.describe_cost(case, "logging"), case.stack_of("logging")
    place = case.line_in_loop(stack)
    if prepared > logged:
        place, stack = case.hottest_frame(preparing), max(preparing, key=lambda x: x.seconds).stack
        often = units.every(case.recurrence("logging").every)
        evidence = (
            f"Preparing what is logged takes {prepared:.0%} of the run, and writing it "
            f"{units.percent(logged)}. It happens {often}."
        )
    if prepared <= logged and (suggestion := frameworks.set_interval(case, "logging", every)):
        how = IntervalEdit(suggestion.edit, suggestion.snippet)
    else:
        how = intervals.edit_interval(case, "logging", every, stack)
    stacks = {each.stack for each in preparing}
    change = Change(
        title="Logging slows the loop",
        place=place,
        evidence=evidence,
        action=f"Log {units.every(every)}.",
        trade_off="The log gets coarser, and a brief spike may fall between two entries.",
        effect=keep_share({"logging": kept, "other": kept.map(lambda x: 1 - part * (1 - x))}),
        explains=lambda sample: sample.phase == "other" and sample.stack in stacks,
    )
    yield intervals.complete_change(case, "logging", every, how, change)


def _find_preparation(case: Case) -> list[Sample]:
    """Time in `other` under a line of the loop that logs, or under the same `if` as one."""
    logs = {case.line_in_loop(each.stack) for each in case.samples("logging")}
    lines = {frame[:2] for frame in logs if frame and not case.leads_to_backward(frame)}
    for frame in filter(None, logs):
        for file, branch, _ in intervals.list_guards(case, (frame,)):
            lines |= {(file.path, line) for line in range(branch.lineno, last_line(branch) + 1)}
    others = case.samples("other")
    return [each for each in others if (case.line_in_loop(each.stack) or ())[:2] in lines]


FIX = Fix("log-less", "less logging", "logging", detect)
