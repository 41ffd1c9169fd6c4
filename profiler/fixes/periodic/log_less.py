"""Logging, or preparing what is logged, that is done more often than it is worth."""

from collections.abc import Iterator

from ... import units
from ...analysis.samples.placement import Sample, is_well_seen
from ...changes.tree import last_line
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Estimate, keep
from ..fix import Allowance, Change, Fix
from .intervals import (
    Rarer,
    add_obstacle,
    choose_interval,
    describe_cost,
    expect_rarer,
    keep_every,
    list_guards,
    make_rarer,
    write_snippet,
)

_LEAST_SHARE, _TARGET_SHARE = 0.05, 0.01


def detect(case: Case) -> Iterator[Change]:
    preparing = _find_preparation(case)
    other = sum(each.seconds for each in case.samples("other"))
    part = sum(each.seconds for each in preparing) / other if is_well_seen(preparing) else 0.0
    prepared, logged = part * case.share("other"), case.share("logging")
    every = choose_interval(case, "logging", _LEAST_SHARE, _TARGET_SHARE, logged + prepared)
    if every is None:
        return
    kept = keep_every(case, "logging", every)
    evidence, stack = describe_cost(case, "logging", "Logging"), case.stack_of("logging")
    place = case.line_in_loop(stack)
    if prepared > logged:
        place, stack = case.hottest_frame(preparing), max(preparing, key=lambda x: x.seconds).stack
        often = units.every(case.recurrence("logging").every)
        evidence = (
            f"Preparing what is logged takes {prepared:.0%} of the run, and writing it "
            f"{units.percent(logged)}. It happens {often}."
        )
    setting = None if prepared > logged else frameworks.set_interval(case, "logging", every)
    rarer = Rarer() if setting else make_rarer(case, "logging", every, stack)
    stacks = {each.stack for each in preparing}
    change = Change(
        title="Logging slows the loop",
        place=place,
        evidence=evidence,
        action=f"Log {units.every(every)}.",
        snippet=setting.snippet if setting else write_snippet(case, "logging", every, stack, rarer),
        trade_off="The log gets coarser, and a brief spike may fall between two entries.",
        allows=frozenset({Allowance.LOGGING}),
        expects=expect_rarer(case, "logging"),
        params={"every": every},
        effect=keep({"logging": kept, "other": Estimate(*(1 - part * (1 - x) for x in kept))}),
        explains=lambda sample: sample.phase == "other" and sample.stack in stacks,
        edit=setting.edit if setting else rarer.edit,
    )
    yield add_obstacle(change, "logging", rarer.obstacle)


def _find_preparation(case: Case) -> list[Sample]:
    """Time in `other` under a line of the loop that logs, or under the same `if` as one."""
    logs = {case.line_in_loop(each.stack) for each in case.samples("logging")}
    lines = {frame[:2] for frame in logs if frame and not case.trains_on(frame)}
    for frame in filter(None, logs):
        for file, branch, _ in list_guards(case, (frame,)):
            lines |= {(file.path, line) for line in range(branch.lineno, last_line(branch) + 1)}
    others = case.samples("other")
    return [each for each in others if (case.line_in_loop(each.stack) or ())[:2] in lines]


FIX = Fix("log-less", "less logging", "logging", detect)
