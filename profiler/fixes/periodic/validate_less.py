"""Validation that runs more often than it is worth."""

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
from .short_validation import advise_on_length
from .training_scores import advise_on_training_scores

_LEAST_SHARE, _TARGET_SHARE = 0.15, 0.10


def detect(case: Case) -> Iterator[Change]:
    yield from list(advise_on_training_scores(case)) or _on_interval(case)


def _on_interval(case: Case) -> Iterator[Change]:
    every = choose_interval(case, "validation", _LEAST_SHARE, _TARGET_SHARE)
    if every is None:
        return
    kept = {"validation": keep_every(case, "validation", every)}
    trade_off = "The validation curve gets fewer points, and early stopping reacts later."
    saves, validations = case.recurrence("checkpoint"), case.recurrence("validation")
    with_saves = bool(saves.iterations) and not saves.is_final
    with_saves &= set(saves.iterations) <= set(validations.iterations)
    if with_saves:
        kept["checkpoint"] = kept["validation"]
        trade_off += (
            f" Checkpoints follow validation, so {describe_crash(case, 'validation', every)}"
        )
    is_tied = frameworks.ties_saves_to_validation(case)
    if is_tied and not with_saves:
        trade_off += " Each checkpoint must fall on a validation, so they may get rarer too."
    stack = case.stack_of("validation")
    if setting := frameworks.set_interval(case, "validation", every, with_saves):
        snippet, edit, obstacle = setting.snippet, setting.edit, frameworks.find_follower(case)
    else:
        rarer = make_rarer(case, "validation", every, stack)
        snippet = write_snippet(case, "validation", every, stack, rarer)
        if with_saves:
            snippet += "\n    # Save the checkpoint here too." * snippet.startswith("if ")
            rarer = _take_saves_along(case, every, rarer)
        edit, obstacle, _ = rarer
    allowed = [Allowance.VALIDATION, *[Allowance.CHECKPOINT] * (with_saves or is_tied)]
    change = Change(
        title="Validation runs too often",
        place=case.line_in_loop(stack),
        evidence=describe_cost(case, "validation", "Validation"),
        action=f"Validate {units.every(every)}.",
        snippet=setting.snippet if setting else snippet,
        trade_off=trade_off,
        allows=frozenset(allowed),
        params={"every": every},
        effect=keep(kept),
        explains=lambda sample: sample.phase == "checkpoint" and with_saves,
        excludes=("checkpoint-less",) * (with_saves or is_tied),
        edit=edit,
        expects=expect_rarer(case, "validation"),
    )
    yield add_obstacle(change, "validation", obstacle)
    yield from advise_on_length(case, every)


def _take_saves_along(case: Case, every: int, validation: Rarer) -> Rarer:
    stack = case.stack_of("checkpoint")
    is_inside = any(frame[:2] in validation.lines for frame in stack)
    saves = validation if is_inside else make_rarer(case, "checkpoint", every, stack)
    edit = require_all(validation.edit, saves.edit, repeat_at_end(case, stack, every))
    return Rarer(edit, validation.obstacle or saves.obstacle)


FIX = Fix("validate-less", "less validation", "validation", detect, eases=("validation",))
