"""Checkpoints are saved more often than they are worth."""

from collections.abc import Iterator

from ... import units
from ...changes.edits import require_all
from ..common import frameworks
from ..common.case import Case
from ..common.effects import keep_share
from ..fix import Change, Fix
from . import intervals
from .intervals import IntervalEdit

_LEAST_SHARE, _TARGET_SHARE = 0.05, 0.02  # of the run, before and after


def detect(case: Case) -> Iterator[Change]:
    every = intervals.choose_interval(case, "checkpoint", _LEAST_SHARE, _TARGET_SHARE)
    if every is None:
        return
    stack = case.stack_of("checkpoint")
    if suggestion := frameworks.set_interval(case, "checkpoint", every):
        how = IntervalEdit(suggestion.edit, suggestion.snippet)
    else:
        how = intervals.edit_interval(case, "checkpoint", every, stack)
        edit = require_all(how.edit, intervals.repeat_at_end(case, stack, every))
        how = how._replace(edit=edit, snippet=f"{how.snippet}\n# Save once more after the loop.")
    change = Change(
        title="Checkpoints are saved too often",
        place=case.line_in_loop(stack),
        evidence=intervals.describe_cost(case, "checkpoint"),
        action=f"Save {units.every(every)}, and at the end.",
        trade_off=intervals.describe_crash(case, "checkpoint", every).capitalize(),
        effect=keep_share({"checkpoint": intervals.estimate_kept_share(case, "checkpoint", every)}),
    )
    yield intervals.complete_change(case, "checkpoint", every, how, change)


FIX = Fix("checkpoint-less", "fewer checkpoints", "checkpoint", detect)
