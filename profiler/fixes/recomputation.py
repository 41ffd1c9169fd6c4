"""Gradient checkpointing, which runs layers twice to save memory that may be free."""

from ..changes.origins import turn
from .common.case import Case
from .fix import Change, Fix

_MOST_USED = 0.5  # of the memory


def experiment(case: Case) -> Change:
    memory = case.report.memory
    footprint = memory and (memory.device or memory.process)
    limit = footprint.limit_bytes if footprint else None
    has_room = footprint and limit and footprint.peak_bytes < _MOST_USED * limit
    edit = turn(case.project, r"(use_)?(grad|gradient|activation)_(checkpointing|ckpt)", False)
    return Change(
        title="no gradient checkpointing",
        edit=edit,
        trade_off="The activations stay in memory, so a batch of longer samples may not fit.",
        skip_reason="The memory that it saves is needed." if edit and not has_room else None,
    )


FIX = Fix("recomputation", "no gradient checkpointing", "compute", experiment=experiment)
