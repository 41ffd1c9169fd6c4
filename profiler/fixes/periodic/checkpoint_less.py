"""Checkpoints that are saved more often than they are worth."""

from collections.abc import Iterator

from ... import units
from ...changes.edits import require_all
from ..common import frameworks
from ..common.case import Case
from ..common.effects import keep
from ..fix import Allowance, Change, Fix
from .intervals import (
    Rarer,
    add_obstacle,
    choose_interval,
    describe_cost,
    describe_crash,
    expect_rarer,
    keep_every,
    make_rarer,
    repeat_at_end,
    write_snippet,
)

_LEAST_SHARE, _TARGET_SHARE = 0.05, 0.02


def detect(case: Case) -> Iterator[Change]:
    every = choose_interval(case, "checkpoint", _LEAST_SHARE, _TARGET_SHARE)
    if every is None:
        return
    stack = case.stack_of("checkpoint")
    setting = frameworks.set_interval(case, "checkpoint", every)
    rarer = Rarer() if setting else make_rarer(case, "checkpoint", every, stack)
    snippet = write_snippet(case, "checkpoint", every, stack, rarer)
    snippet += "\n# Save once more after the loop."
    change = Change(
        title="Checkpoints are saved too often",
        place=case.line_in_loop(stack),
        evidence=describe_cost(case, "checkpoint", "Saving"),
        action=f"Save {units.every(every)}, and at the end.",
        snippet=setting.snippet if setting else snippet,
        trade_off=describe_crash(case, "checkpoint", every).capitalize(),
        allows=frozenset({Allowance.CHECKPOINT}),
        expects=expect_rarer(case, "checkpoint"),
        params={"every": every},
        effect=keep({"checkpoint": keep_every(case, "checkpoint", every)}),
        edit=setting.edit
        if setting
        else require_all(rarer.edit, repeat_at_end(case, stack, every)),
    )
    yield add_obstacle(change, "checkpoint", rarer.obstacle)


FIX = Fix("checkpoint-less", "fewer checkpoints", "checkpoint", detect)
