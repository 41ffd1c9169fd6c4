"""The model may be faster under `torch.compile`."""

from ...changes.origins import flip_switch
from ..common import frameworks
from ..common.case import Case
from ..common.loop import insert_before_training
from ..fix import Change, Fix

_COMPILE_SECONDS = 600.0  # that a trial allows for compiling


def experiment(case: Case) -> Change:
    is_compiled = any(graphs for _, _, graphs in case.input_shapes)
    suggestion = frameworks.turn_on(case, "compile")
    edit = flip_switch(case.project, r"(use_)?(torch_?)?compile(_model)?", True) or (
        suggestion.edit if suggestion else insert_before_training(case, "{model}.compile()")
    )
    return Change(
        title="torch.compile",
        edit=edit,
        trade_off="Compiling takes time at each start, and results differ in the last digits.",
        skip_reason="The model is compiled already." if is_compiled else None,
        warm_up_seconds=_COMPILE_SECONDS,
    )


FIX = Fix("compile", "torch.compile", "compute", experiment=experiment, alters_numbers=True)
