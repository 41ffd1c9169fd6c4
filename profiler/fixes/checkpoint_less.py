"""Checkpoints that are saved more often than they are worth."""

from collections.abc import Iterator

from .. import units
from ..changes.edits import require_all
from . import frameworks
from .common.case import Case
from .common.effects import keep
from .common.intervals import (
    choose_interval,
    describe_cost,
    describe_crash,
    keep_every,
    make_rarer,
    repeat_at_end,
    write_snippet,
)
from .fix import Change, Fix

_LEAST_SHARE, _TARGET_SHARE = 0.05, 0.02


def detect(case: Case) -> Iterator[Change]:
    every = choose_interval(case, "checkpoint", _LEAST_SHARE, _TARGET_SHARE)
    if every is None:
        return
    stack = case.stack_of("checkpoint")
    setting = frameworks.set_interval(case, "checkpoint", every)
    snippet = write_snippet(case, "checkpoint", every, stack) + "\n# Save once more after the loop."
    edit = require_all(make_rarer(case, "checkpoint", every, stack), repeat_at_end(case, stack))
    yield Change(
        title="Checkpoints are saved too often",
        place=case.line_in_loop(stack),
        evidence=describe_cost(case, "checkpoint", "Saving"),
        action=f"Save {units.every(every)}, and at the end.",
        snippet=setting.snippet if setting else snippet,
        trade_off=describe_crash(case, "checkpoint", every).capitalize(),
        params={"every": every},
        effect=keep({"checkpoint": keep_every(case, "checkpoint", every)}),
        edit=setting.edit if setting else edit,
    )


FIX = Fix("checkpoint-less", "fewer checkpoints", "checkpoint", detect)
