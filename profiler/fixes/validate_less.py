"""Validation that runs more often than it is worth."""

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
    stack = case.stack_of("validation")
    setting = frameworks.set_interval(case, "validation", every, with_saves)
    snippet = write_snippet(case, "validation", every, stack)
    edit = make_rarer(case, "validation", every, stack)
    if with_saves:
        snippet += "\n    # Save the checkpoint here too." * snippet.startswith("if ")
        saving = case.stack_of("checkpoint")
        rarer = make_rarer(case, "checkpoint", every, saving)
        edit = require_all(edit, rarer, repeat_at_end(case, saving))
    yield Change(
        title="Validation runs too often",
        place=case.line_in_loop(stack),
        evidence=describe_cost(case, "validation", "Validation"),
        action=f"Validate {units.every(every)}.",
        snippet=setting.snippet if setting else snippet,
        trade_off=trade_off,
        params={"every": every},
        effect=keep(kept),
        explains=lambda sample: sample.phase == "checkpoint" and with_saves,
        excludes=("checkpoint-less",) * (with_saves or frameworks.ties_saves_to_validation(case)),
        edit=setting.edit if setting else edit,
    )


FIX = Fix("validate-less", "less validation", "validation", detect)
