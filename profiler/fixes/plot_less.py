"""A plot that is redrawn as training goes."""

import ast
from collections.abc import Iterator

from ..changes.edits import NO_EDIT, Edit, remove, require_all
from ..changes.statements import copy_after, gather_alike
from ..changes.tree import holds, is_simple, list_names
from ..changes.values import follow
from ..inside.protocol import Stack
from . import frameworks
from .common.case import Case
from .common.effects import Estimate, keep
from .common.intervals import describe_cost, find_occasion, list_guards
from .fix import Change, Fix
from .prediction import is_worthwhile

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
    switch = setting.edit if setting else _switch_off(case, stack)
    yield Change(
        title="A plot is redrawn during training",
        place=case.line_in_loop(stack),
        evidence=describe_cost(case, "plotting", "Plotting"),
        action="Turn the live plot off."
        if switch
        else "Keep the numbers as training goes, and plot them once at the end.",
        snippet="# Move the lines that plot out of the training loop, to after it.",
        trade_off="There is no live plot. To watch a run, print the numbers or log them.",
        params={"every": 0},
        effect=effect,
        edit=switch or _move_to_end(case, stack),
    )


def _switch_off(case: Case, stack: Stack) -> Edit:
    """Where the test is `every and step % every == 0`, an interval of 0 switches it off."""
    present = case.recurrence("plotting").every
    for file, branch, modulo in list_guards(case, stack):
        test, interval = branch.test, ast.unparse(modulo.right)
        is_both = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
        first = ast.unparse(test.values[0]) if is_both else ""  # type: ignore[attr-defined]
        if first in (interval, f"{interval} > 0", f"{interval} != 0"):
            origin = follow(case.project, file, modulo.right, lambda each: each == present)
            return origin.set(0) if origin else NO_EDIT
    return NO_EDIT


def _move_to_end(case: Case, stack: Stack) -> Edit:
    """Only statements that do nothing but plot are moved, and only if they hold all the plots."""
    if (found := find_occasion(case, stack)) is None:
        return NO_EDIT
    file, statements, loop = found
    plotted = {case.line_in_loop(each.stack) for each in case.samples("plotting")}
    lines = [frame[1] for frame in plotted if frame and frame[0] == file.path]
    block = file.block_of(statements[0])
    plots = [each for each in block if any(holds(each, line) for line in lines)]
    is_whole = all(any(holds(each, line) for each in plots) for line in lines)
    if not plots or not is_whole:
        return NO_EDIT
    moved = gather_alike(file, plots)
    alike = {each for plot in plots for each in gather_alike(file, [plot])}
    staying = [each for each in block[block.index(moved[-1]) :] if each not in moved]
    is_needed = list_names(moved, ast.Store) & list_names(staying, ast.Load)
    # Between two plots there may be a line that labels them, or one that trains.
    drawing = list_names(alike, ast.Store) | {"plt"}
    is_mixed = any(not drawing & list_names([x], ast.Load) for x in moved if x not in alike)
    is_mixed |= any(isinstance(each, ast.If) for each in moved)
    if is_needed or is_mixed or not all(map(is_simple, moved)):
        return NO_EDIT
    return require_all(remove(file, *moved), copy_after(file, moved, loop))


FIX = Fix("plot-less", "no live plot", "plotting", detect)
