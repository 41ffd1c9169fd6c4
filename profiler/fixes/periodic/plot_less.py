"""A plot that is redrawn as training goes."""

import ast
from collections.abc import Iterator

from ...changes.edits import NO_EDIT, remove, require_all
from ...changes.origins import equal_to
from ...changes.statements import copy_after, gather_alike
from ...changes.tree import holds, list_names
from ...inside.protocol import Stack
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Estimate, keep
from ..fix import Allowance, Change, Fix
from ..prediction import is_worthwhile
from .intervals import (
    Rarer,
    add_obstacle,
    check_blocks,
    describe_cost,
    expect_rarer,
    find_interval,
    find_occasion,
    list_blocks,
    list_guards,
)

_LEAST_PLOTS = 3


def detect(case: Case) -> Iterator[Change]:
    plots = case.recurrence("plotting")
    is_foreseen = case.analysis.costs.is_preview and plots.is_regular
    if len(plots.iterations) < _LEAST_PLOTS and not is_foreseen:
        return
    # The one plot that is left pays for the fonts and caches that the others found ready.
    times = max(plots.times, (case.total_iterations or 0) / plots.period)
    effect = keep({"plotting": Estimate(1 / times, 2 / times, 0.0)})
    if not is_worthwhile(case, effect):
        return
    stack = case.stack_of("plotting")
    setting = frameworks.set_interval(case, "plotting", 0)
    switch = Rarer(setting.edit) if setting else _switch_off(case, stack)
    rarer = switch if switch.edit else _move_to_end(case, stack)
    change = Change(
        title="A plot is redrawn during training",
        place=case.line_in_loop(stack),
        evidence=describe_cost(case, "plotting", "Plotting"),
        action="Turn the live plot off."
        if switch.edit
        else "Keep the numbers as training goes, and plot them once at the end.",
        snippet="# Move the lines that plot out of the training loop, to after it.",
        trade_off="There is no live plot. To watch a run, print the numbers or log them.",
        allows=frozenset({Allowance.PLOTTING}),
        expects=expect_rarer(case, "plotting"),
        params={"every": 0},
        effect=effect,
        edit=rarer.edit,
    )
    yield add_obstacle(change, "plotting", rarer.obstacle)


def _switch_off(case: Case, stack: Stack) -> Rarer:
    """Where the test is `every and step % every == 0`, an interval of 0 switches it off."""
    present = case.recurrence("plotting").every
    for guard in list_guards(case, stack):
        file, branch, modulo = guard
        test, interval = branch.test, ast.unparse(modulo.right)
        is_both = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
        first = ast.unparse(test.values[0]) if is_both else ""  # type: ignore[attr-defined]
        if first in (interval, f"{interval} > 0", f"{interval} != 0"):
            origin = find_interval(case, "plotting", guard, equal_to(present))
            edit = origin.set(0) if origin else NO_EDIT
            return check_blocks(case, "plotting", file, list_blocks(guard), edit)
    return Rarer()


def _move_to_end(case: Case, stack: Stack) -> Rarer:
    """Only statements that do nothing but plot are moved, and only if they hold all the plots."""
    if (found := find_occasion(case, stack)) is None:
        return Rarer()
    file, statements, loop = found
    plotted = {case.line_in_loop(each.stack) for each in case.samples("plotting")}
    lines = [frame[1] for frame in plotted if frame and frame[0] == file.path]
    block = file.block_of(statements[0])
    plots = [each for each in block if any(holds(each, line) for line in lines)]
    is_whole = all(any(holds(each, line) for each in plots) for line in lines)
    if not plots or not is_whole:
        return Rarer()
    moved = gather_alike(file, plots)
    alike = {each for plot in plots for each in gather_alike(file, [plot])}
    staying = [each for each in block[block.index(moved[-1]) :] if each not in moved]
    is_needed = list_names(moved, ast.Store) & list_names(staying, ast.Load)
    # Between two plots there may be a line that labels them, or one that trains.
    drawing = list_names(alike, ast.Store) | {"plt"}
    is_mixed = any(not drawing & list_names([x], ast.Load) for x in moved if x not in alike)
    is_mixed |= any(isinstance(each, ast.If) for each in moved)
    edit = require_all(remove(file, *moved), copy_after(file, moved, loop))
    return check_blocks(case, "plotting", file, [moved], NO_EDIT if is_needed or is_mixed else edit)


FIX = Fix("plot-less", "no live plot", "plotting", detect)
