"""A plot is drawn again and again during training."""

import ast
from collections.abc import Iterator

from ...changes.edits import NO_EDIT, remove, require_all
from ...changes.origins import equal_to
from ...changes.statements import copy_after, extend_to_similar_calls
from ...changes.tree import list_names, spans_line
from ...inside.protocol import Stack
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Estimate, keep_share
from ..fix import Change, Fix
from ..prediction import is_worthwhile
from . import intervals
from .intervals import IntervalEdit

_LEAST_PLOTS = 3


def detect(case: Case) -> Iterator[Change]:
    plots = case.recurrence("plotting")
    is_scheduled = case.analysis.costs.is_preview and plots.is_regular
    if len(plots.iterations) < _LEAST_PLOTS and not is_scheduled:
        return
    # The one plot that is left pays for the fonts and caches that the others found ready.
    times = max(plots.times, (case.total_iterations or 0) / plots.period)
    effect = keep_share({"plotting": Estimate(1 / times, 2 / times, 0.0)})
    if not is_worthwhile(case, effect):
        return
    stack = case.stack_of("plotting")
    suggestion = frameworks.set_interval(case, "plotting", 0)
    switch = IntervalEdit(suggestion.edit) if suggestion else _switch_off(case, stack)
    how = switch if switch.edit else _move_to_end(case, stack)
    change = Change(
        title="A plot is redrawn during training",
        place=case.line_in_loop(stack),
        evidence=intervals.describe_cost(case, "plotting"),
        action="Turn the live plot off."
        if switch.edit
        else "Keep the numbers as training goes, and plot them once at the end.",
        snippet="# Move the lines that plot out of the training loop, to after it.",
        trade_off="There is no live plot. To watch a run, print the numbers or log them.",
        effect=effect,
    )
    yield intervals.complete_change(case, "plotting", 0, how, change)


def _switch_off(case: Case, stack: Stack) -> IntervalEdit:
    """Where the test is `every and step % every == 0`, an interval of 0 switches it off."""
    present = case.recurrence("plotting").every
    for guard in intervals.list_guards(case, stack):
        test, interval = guard.branch.test, ast.unparse(guard.modulo.right)
        if not (isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)):
            continue
        if ast.unparse(test.values[0]) in (interval, f"{interval} > 0", f"{interval} != 0"):
            origin = intervals.find_interval(case, "plotting", guard, equal_to(present))
            edit = origin.set(0) if origin else NO_EDIT
            return intervals.check_guard(case, "plotting", guard, edit)
    return IntervalEdit()


def _move_to_end(case: Case, stack: Stack) -> IntervalEdit:
    """Only statements that do nothing but plot are moved, and only if they hold all the plots."""
    if (found := intervals.find_statements(case, stack)) is None:
        return IntervalEdit()
    file, statements, loop = found
    plotted = {case.line_in_loop(each.stack) for each in case.samples("plotting")}
    lines = [frame[1] for frame in plotted if frame and frame[0] == file.path]
    block = file.block_of(statements[0])
    plots = [each for each in block if any(spans_line(each, line) for line in lines)]
    is_whole = all(any(spans_line(each, line) for each in plots) for line in lines)
    if not plots or not is_whole:
        return IntervalEdit()
    moved = extend_to_similar_calls(file, plots)
    alike = {each for plot in plots for each in extend_to_similar_calls(file, [plot])}
    staying = [each for each in block[block.index(moved[-1]) :] if each not in moved]
    is_needed = list_names(moved, ast.Store) & list_names(staying, ast.Load)
    # Between two plots there may be a line that labels them, or one that trains.
    drawing = list_names(alike, ast.Store) | {"plt"}
    is_mixed = any(not drawing & list_names([x], ast.Load) for x in moved if x not in alike)
    is_mixed |= any(isinstance(each, ast.If) for each in moved)
    edit = require_all(remove(file, *moved), copy_after(file, moved, loop))
    return intervals.check_blocks(
        case, "plotting", file, [moved], NO_EDIT if is_needed or is_mixed else edit
    )


FIX = Fix("plot-less", "no live plot", "plotting", detect)
