"""Figures are opened and never closed."""

import ast
from collections.abc import Iterator

from ...changes.edits import NO_EDIT, Edit, insert_after
from ...changes.tree import is_movable
from ...inside.protocol import Stack
from ...store.facts import Figures
from ..common.case import Case
from ..fix import Change, Fix

_LEAST_RISES = 3  # of the number that are open. It is reported however little that has cost yet.


def detect(case: Case) -> Iterator[Change]:
    figures = case.fact("figures", Figures)
    if figures is None or figures.rises < _LEAST_RISES:
        return
    growth, saved = case.describe_growth()
    yield Change(
        title="Figures are opened and never closed",
        place=case.user_frame(figures.stack),
        evidence=f"pyplot holds {figures.open} figures, and keeps each until it is closed.{growth}",
        action="Close each figure once it is saved or shown.",
        snippet="plt.close()  # after savefig() or show()",
        trade_off="A closed figure cannot be drawn on again.",
        saved_bytes=saved,
        edit=_close_figure(case, figures.stack),
    )


def _close_figure(case: Case, stack: Stack) -> Edit:
    """Close it after the statement that saves, shows or logs it, unless it is returned."""
    found = case.project.call_in(stack, "figure|subplots")
    if found is None or not isinstance(found[1].func, ast.Attribute):
        return NO_EDIT
    file, call = found
    block = file.block_of(opening := file.statement_of(call))
    later = block[block.index(opening) + 1 :]
    uses = [x for x in later if file.calls(r"savefig|show|draw|\w*_figure|log|Image", x)]
    if not uses or not all(map(is_movable, later)):
        return NO_EDIT
    return insert_after(file, uses[-1], f"{file.text(call.func).rpartition('.')[0]}.close()")


FIX = Fix("figure-leak", "closed figures", None, detect)
