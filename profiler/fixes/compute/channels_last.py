"""Convolutions may be faster if the channels lie last in memory."""

import ast

from ...changes.edits import Edit
from ...changes.origins import flip_switch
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
    code = "{model}.to(memory_format=torch.channels_last)"
    if any(each.name == "to" for _, each in case.project.find(ast.FunctionDef)):
        # The user's own `to` seldom takes a memory format.
        code = "torch.nn.Module.to({model}, memory_format=torch.channels_last)"
    return flip_switch(case.project, r"(use_)?channels_last", True) or insert_before_training(
        case, code
    )


FIX = Fix(
    "channels-last", "channels-last weights", "compute", experiment=experiment, alters_numbers=True
)
