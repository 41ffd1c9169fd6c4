"""torch.compile on the model."""

from ...changes.origins import turn
from ..common import frameworks
from ..common.case import Case
from ..common.loop import insert_before_training
from ..fix import Change, Fix

_COMPILE_SECONDS = 600.0


def experiment(case: Case) -> Change:
    shapes = case.all_facts("shapes", list[tuple[int, list[int], int]])
    is_compiled = any(graphs for rows in shapes for _, _, graphs in rows)
    setting = frameworks.switch(case, "compile")
    edit = turn(case.project, r"(use_)?(torch_?)?compile(_model)?", True) or (
        setting.edit if setting else insert_before_training(case, "{model}.compile()")
    )
    return Change(
        title="torch.compile",
        edit=edit,
        trade_off="Compiling takes time at each start, and results differ in the last digits.",
        skip_reason="The model is compiled already." if is_compiled else None,
        warm_up_seconds=_COMPILE_SECONDS,
    )


FIX = Fix("compile", "torch.compile", "compute", experiment=experiment, alters_numbers=True)
