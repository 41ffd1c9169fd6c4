"""Convolutions on weights and activations whose channels lie last in memory."""

import ast

from ...changes.edits import Edit
from ...changes.origins import turn
from ...changes.tree import find
from ..common.case import Case
from ..common.loop import insert_before_training
from ..fix import Change, Fix


def experiment(case: Case) -> Change:
    return Change(
        title="channels-last weights",
        edit=use_channels_last(case),
        trade_off="Results differ in the last digits, and `view` on an activation may fail.",
        skip_reason=None if case.has_convolutions else "The model has no convolution.",
    )


def use_channels_last(case: Case) -> Edit:
    functions = (x for file in case.project.files for x in find(file.tree, ast.FunctionDef))
    # A module's own `to` seldom expects a memory format.
    call = (
        "torch.nn.Module.to({model}, " if any(x.name == "to" for x in functions) else "{model}.to("
    )
    code = f"{call}memory_format=torch.channels_last)"
    return turn(case.project, r"(use_)?channels_last", True) or insert_before_training(case, code)


FIX = Fix(
    "channels-last", "channels-last weights", "compute", experiment=experiment, alters_numbers=True
)
