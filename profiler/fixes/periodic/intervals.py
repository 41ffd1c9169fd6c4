"""Chooses how much rarer some periodic work should be, and finds the edit that makes it so."""

import ast
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from ... import units
from ...changes.edits import NO_EDIT, Edit, require_all, surround, wrap
from ...changes.origins import Fits, find_origin
from ...changes.project import Frame
from ...changes.settings import Setting
from ...changes.statements import (
    copy_after,
    extend_to_readers,
    extend_to_similar_calls,
    list_intervals,
)
from ...changes.tree import (
    Loop,
    SourceFile,
    find,
    is_movable,
    last_line,
    last_name,
    list_dotted_names,
    list_names,
    spans_line,
)
from ...inside.protocol import Stack
from ..common.case import Case
from ..common.effects import Estimate, sum_phase
from ..fix import Allowance, Change
from .obstacles import Obstacle, find_obstacle

_PERIOD_TOLERANCE = 0.3  # A counter that restarts with each epoch makes the period uneven.
_MOST_KEPT = 0.9  # of the occurrences, in a trial. The first and the last may stay as they are.
_USUAL_NAMES = {
    "validation": "val|test",
    "checkpoint": "save|checkpoint|ckpt|snapshot",
    "logging": "log|print|verbose|report",
    "plotting": "plot|draw|vis",
}
_END_WORDS = re.compile("last|max|total|len|num_|end|epochs")
_OTHER_WORK = {"validation": "also validates", "checkpoint": "also saves a checkpoint"}


class IntervalGuard(NamedTuple):
    """An `if` whose test holds `counter % interval`."""

    file: SourceFile
    branch: ast.If
    modulo: ast.BinOp


class IntervalEdit(NamedTuple):
    """The edit that makes a block rarer, or the obstacle in the block that forbids one."""

    edit: Edit = NO_EDIT
    snippet: str = ""
    obstacle: Obstacle | None = None
    lines: frozenset[tuple[str, int]] = frozenset()  # of the block


def choose_interval(
    case: Case, phase: str, least: float, target: float, share: float | None = None
) -> int | None:
    """The least round multiple of today's interval that brings the phase under the target share."""
    found, share = case.recurrence(phase), case.share(phase) if share is None else share
    if not least <= share < 1 or not found.every:
        return None
    # A single occurrence counts as periodic only in the midst of a run that was cut short.
    if len(found.iterations) == 1 and (case.measured.has_finished or found.only_at == 1):
        return None
    needed = share / (1 - share) * (1 - target) / target
    rounds = (digit * 10**power for power in itertools.count() for digit in (2, 5, 10))
    # At least one must be left in a run whose length is known.
    most = (case.total_iterations or math.inf) / found.every
    factor = 1
    while factor < needed and (following := next(rounds)) <= most:
        factor = following
    return found.every * factor if factor > 1 else None


def estimate_kept_share(case: Case, phase: str, every: int) -> Estimate:
    """The share of the occurrences that a new interval keeps. A finished run has a whole number."""
    found = case.recurrence(phase)
    kept = found.every / every
    if not case.measured.has_finished:
        return Estimate.exactly(kept)
    left = case.iterations / every
    fewest, most = math.floor(left) / found.times, math.ceil(left) / found.times
    has_extra_at_end = found.iterations[-1] == case.iterations and case.iterations % found.every
    return Estimate(
        min(1.0, most if has_extra_at_end else fewest), min(1.0, most), min(kept, fewest)
    )


def _name_work(phase: str) -> str:
    return "saving" if phase == "checkpoint" else phase


def describe_cost(case: Case, phase: str) -> str:
    found, name = case.recurrence(phase), _name_work(phase).capitalize()
    each = units.duration(sum_phase(case.costs, phase) / found.times)
    return f"{name} takes {case.share(phase):.0%} of the run: {each}, {units.every(found.every)}."


def describe_crash(case: Case, phase: str, every: int) -> str:
    step = sum(sum_phase(case.costs, each) for each in ("data", "compute", "other"))
    more = every - case.recurrence(phase).every
    lost = units.duration(step / case.iterations * more)
    return f"a crash could lose {more} more iterations, or {lost} of training."


def list_guards(case: Case, stack: Stack) -> Iterator[IntervalGuard]:
    """The `if`s with an interval around the stack's calls, from the training loop inwards."""
    for frame in stack:
        if case.leads_to_backward(frame) or not (found := case.project.statement_at(frame)):
            continue
        file, statement = found
        for branch in (statement, *file.ancestors(statement)):
            if isinstance(branch, ast.If) and not any(
                statement in ast.walk(x) for x in branch.orelse
            ):
                yield from (
                    IntervalGuard(file, branch, x) for x in list_intervals(file, branch.test)
                )


def edit_interval(case: Case, phase: str, every: int, stack: Stack) -> IntervalEdit:
    found = _edit_guard(case, phase, every, stack)
    return found._replace(snippet=_write_snippet(case, phase, every, stack, found.obstacle))


def _edit_guard(case: Case, phase: str, every: int, stack: Stack) -> IntervalEdit:
    """Multiply the interval that guards the call, whatever it counts. With none, add one."""
    present = case.recurrence(phase).every
    factor, epoch = every // present, case.epoch_iterations
    counted = (1, 1 / case.accumulated_batches, *filter(None, [epoch]))

    def fits(interval: object) -> bool:
        return type(interval) is int and any(
            math.isclose(interval * unit, present, rel_tol=_PERIOD_TOLERANCE) for unit in counted
        )

    guards = list(list_guards(case, stack))
    for guard in guards:
        file, _, modulo = guard
        if epoch and present < epoch < every and _restarts_each_epoch(file, modulo.left):
            continue  # The counter would never reach the new interval.
        origin = find_interval(case, phase, guard, fits)
        if origin and (edit := origin.set(origin.value * factor)):
            return check_guard(case, phase, guard, edit)
        if len(guards) == 1:
            edit = surround(file, modulo.right, f"({factor} * ", ")")
            if isinstance(modulo.right, ast.BinOp | ast.IfExp | ast.BoolOp):
                edit = surround(file, modulo.right, f"({factor} * (", "))")
            return check_guard(case, phase, guard, edit)
    if guards:
        return check_guard(case, phase, guards[0], NO_EDIT)
    return _add_guard(case, phase, case.line_in_loop(stack), factor, every)


def find_interval(case: Case, phase: str, guard: IntervalGuard, fits: Fits) -> Setting | None:
    if isinstance(guard.modulo.right, ast.BinOp):
        return None  # No setting holds its value.
    return find_origin(case.project, guard.file, guard.modulo.right, fits, _USUAL_NAMES[phase])


def complete_change(
    case: Case, phase: str, every: int, how: IntervalEdit, change: Change
) -> Change:
    """Give the change the fields that every rarer interval has. 0 is for no interval at all."""

    def is_rarer(after: Case) -> bool:
        old, new = (x.recurrence(phase).times / x.iterations for x in (case, after))
        return new < _MOST_KEPT * old

    change = dataclasses.replace(
        change,
        edit=how.edit,
        snippet=change.snippet or how.snippet,
        allows=change.allows | {Allowance(phase)},
        every=every,
        params={"every": every},
        expects=is_rarer,
    )
    return add_obstacle(change, phase, how.obstacle)


def check_guard(case: Case, phase: str, guard: IntervalGuard, edit: Edit) -> IntervalEdit:
    """Check the guard's block, and that of any other `if` whose interval is the same variable."""
    file, shared = guard.file, list_dotted_names(guard.modulo.right)
    blocks = []
    for each in find(file.tree, ast.If):
        intervals = [list_dotted_names(x.right) for x in list_intervals(file, each.test)]
        if each is guard.branch or (shared and shared in intervals):
            blocks.append(each.body + each.orelse)
    return check_blocks(case, phase, file, blocks, edit)


def check_blocks(
    case: Case, phase: str, file: SourceFile, blocks: list[list[ast.stmt]], edit: Edit
) -> IntervalEdit:
    """The edit stands only if the blocks do nothing else that later code depends on."""
    spans = (range(x.lineno, last_line(x) + 1) for block in blocks for x in block)
    lines = frozenset((file.path, line) for span in spans for line in span)
    obstacles = [find_obstacle(case.project, file, block) for block in blocks]
    for other, problem in _OTHER_WORK.items():
        if phase not in (other, "validation"):
            frames = (x for x in case.stack_of(other) if x[:2] in lines)
            obstacles += [Obstacle(file, frame[1], problem) for frame in frames]
    obstacle = next(filter(None, obstacles), None)
    return IntervalEdit(NO_EDIT if obstacle else edit, obstacle=obstacle, lines=lines)


def add_obstacle(change: Change, phase: str, obstacle: Obstacle | None) -> Change:
    """If there is an obstacle, drop the change's edit and put the reason in its advice."""
    if obstacle is None:
        return change
    reason = obstacle.describe(_name_work(phase), change.place and change.place[0])
    action, snippet = f"{change.action} {reason}", f"# {reason}\n{change.snippet}"
    return dataclasses.replace(change, edit=NO_EDIT, action=action, snippet=snippet)


def find_statements(case: Case, stack: Stack) -> tuple[SourceFile, list[ast.stmt], Loop] | None:
    """The statements of the training loop that do this work, and the outermost loop around them."""
    frame = case.line_in_loop(stack)
    if frame is None or (found := _find_in_training_loop(case, frame)) is None:
        return None
    file, statement, loops = found
    guard = next(list_guards(case, (frame,)), None)
    statements = guard.branch.body if guard else _list_similar(case, file, statement)
    return (file, statements, loops[-1]) if all(map(is_movable, statements)) else None


def _find_in_training_loop(
    case: Case, frame: Frame
) -> tuple[SourceFile, ast.stmt, list[Loop]] | None:
    """The statement of the training loop's body that holds the line, and the loops around it."""
    if case.leads_to_backward(frame) or (found := case.project.statement_at(frame)) is None:
        return None
    file, statement = found
    loops = [each for each in file.loops_around(statement) if case.contains_backward(file, each)]
    outer = [x for x in (statement, *file.ancestors(statement)) if loops and x in loops[0].body]
    return (file, file.statement_of(outer[0]), loops) if outer else None


def repeat_at_end(case: Case, stack: Stack, every: int) -> Edit | None:
    """Do the same work once more after the loop, which may end between two intervals.

    None if it will be done at the end anyway.
    """
    guards = list(list_guards(case, stack))
    ends_on_one = guards and (case.total_iterations or 0) % every == 1  # as from 0 through 1000
    if ends_on_one or any(_also_runs_at_end(each) for each in guards):
        return None
    if (found := find_statements(case, stack)) is None:
        return NO_EDIT
    file, statements, loop = found
    inner = file.loops_around(statements[0])[0]
    if not guards and isinstance(inner, ast.For) and _write_last_turn_test(inner):
        return None  # The guard that `edit_interval` adds lets the last turn through.
    return copy_after(file, statements, loop)


def _also_runs_at_end(guard: IntervalGuard) -> bool:
    """Whether the test is like `step % every == 0 or step == last`."""
    choices = [x for x in find(guard.branch.test, ast.BoolOp) if isinstance(x.op, ast.Or)]
    tests = [x for choice in choices if guard.modulo in ast.walk(choice) for x in choice.values]
    tests = [x for x in tests if guard.modulo not in ast.walk(x)]
    return any(_END_WORDS.search(ast.unparse(x)) for x in tests)


def _write_snippet(
    case: Case, phase: str, every: int, stack: Stack, obstacle: Obstacle | None
) -> str:
    frame, epochs = case.line_in_loop(stack), case.interval_in_epochs(phase, every)
    if frame is not None and case.leads_to_backward(frame):
        interval = f"{epochs} epochs" if epochs else f"{every} iterations"
        return f"# This line's library runs the loop. Set its {phase} interval to {interval}."
    if not obstacle and (guard := next(list_guards(case, stack), None)):
        name, factor = guard.file.text(guard.modulo.right), every // case.recurrence(phase).every
        return f"# Make {name} {factor} times as large, wherever it is set."
    test = f"(epoch + 1) % {epochs} == 0:" if epochs else f"iteration % {every} == 0:"
    remark = "" if epochs else "  # counting weight updates from 1"
    return f"if {test}{remark}\n    ...  # the lines that do it now"


def _restarts_each_epoch(file: SourceFile, counter: ast.expr) -> bool:
    """Whether the counter is the index of a loop inside the loop over epochs."""
    loops = file.loops_around(counter)
    targets = [loop.target for loop in loops[:1] if isinstance(loop, ast.For)]
    return bool(list_names([counter], ast.Load) & list_names(targets, ast.Store)) and (
        len(loops) > 1 or file.scope_of(counter) is not file.tree
    )


def _add_guard(
    case: Case, phase: str, frame: Frame | None, factor: int, every: int
) -> IntervalEdit:
    if frame is None or (found := _find_in_training_loop(case, frame)) is None:
        return IntervalEdit()
    file, statement, (loop, *_) = found
    guarded = extend_to_readers(file, _list_similar(case, file, statement))
    epoch = case.epoch_iterations or math.inf
    is_past_epoch = every // factor < epoch < every and case.iterations > epoch
    if is_past_epoch or _contains_backward(case, file, guarded) or not isinstance(loop, ast.For):
        return check_blocks(case, phase, file, [guarded], NO_EDIT)
    counter, counting = _find_counter(file, loop)
    # The last score and the last weights are the ones that a user looks for.
    last = _write_last_turn_test(loop) if phase != "logging" else None
    test = " or ".join(filter(None, [f"{counter} % {factor} == 0", last]))
    edit = require_all(wrap(file, guarded, f"if {test}:"), *counting)
    return check_blocks(case, phase, file, [guarded], edit)


def _list_similar(case: Case, file: SourceFile, statement: ast.stmt) -> list[ast.stmt]:
    """The statement with its similar neighbours, unless one of those trains."""
    alike = extend_to_similar_calls(file, [statement])
    return [statement] if _contains_backward(case, file, alike) else alike


def _contains_backward(case: Case, file: SourceFile, statements: list[ast.stmt]) -> bool:
    lines = [line for path, line, _ in case.backward_stack if path == file.path]
    return any(spans_line(each, line) for each in statements for line in lines)


def _write_last_turn_test(loop: ast.For) -> str | None:
    call, index = loop.iter, loop.target
    if not isinstance(call, ast.Call) or last_name(call.func) not in ("range", "trange"):
        return None
    if not isinstance(index, ast.Name) or index.id == "_" or len(call.args) not in (1, 2):
        return None
    stop = ast.unparse(call.args[-1])
    if not re.fullmatch(r"[\w.]+( \+ [\w.]+)*", stop):
        return None
    last = stop.removesuffix(" + 1") if stop.endswith(" + 1") else f"{stop} - 1"
    return f"{index.id} == {int(stop) - 1 if stop.isdecimal() else last}"


def _find_counter(file: SourceFile, loop: ast.For) -> tuple[str, list[Edit]]:
    """An expression that counts the loop's turns from 1, and the edits that provide it."""
    call, target = loop.iter, loop.target
    if isinstance(call, ast.Call) and last_name(call.func) in ("range", "trange", "enumerate"):
        is_range = last_name(call.func) != "enumerate"
        index = target.elts[0] if isinstance(target, ast.Tuple) else target
        starts = call.args[:1] if is_range and len(call.args) > 1 else call.args[1:]
        starts += [keyword.value for keyword in call.keywords if keyword.arg == "start"]
        if isinstance(index, ast.Name) and index.id != "_" and len(call.args) < 3:
            return index.id if [*map(ast.unparse, starts)] == ["1"] else f"({index.id} + 1)", []
    name = file.unused_name("step")
    is_bare = isinstance(target, ast.Tuple) and not file.text(target).startswith("(")
    opening, closing = (f"{name}, (", ")") if is_bare else (f"{name}, ", "")
    return name, [
        surround(file, target, opening, closing),
        surround(file, call, "enumerate(", ", 1)"),
    ]
