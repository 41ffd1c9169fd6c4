"""Work that is done more often than it is worth: how much rarer to make it, and by what edit."""

import ast
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ... import units
from ...changes.edits import NO_EDIT, Edit, require_all, surround, wrap
from ...changes.origins import Fits, find_origin
from ...changes.project import Frame
from ...changes.settings import Setting
from ...changes.statements import copy_after, gather_alike, gather_users, list_intervals
from ...changes.tree import (
    Loop,
    SourceFile,
    find,
    holds,
    is_simple,
    last_line,
    last_name,
    list_names,
    list_paths,
)
from ...inside.protocol import Stack
from ..common.case import Case
from ..common.effects import Estimate, sum_phase
from ..fix import Change
from .obstacles import Obstacle, find_obstacle

_PERIOD_WITHIN = 0.3  # A counter that restarts with each epoch makes the period uneven.
_MOST_KEPT = 0.9  # of the occasions. A first and a last one may stay as they are.
_USUAL_NAMES = {
    "validation": "val|test",
    "checkpoint": "save|checkpoint|ckpt|snapshot",
    "logging": "log|print|verbose|report",
    "plotting": "plot|draw|vis",
}
_WORK = {"checkpoint": "saving"}
_DEEDS = {"validation": "also validates", "checkpoint": "also saves a checkpoint"}


class Guard(NamedTuple):
    """An `if` whose test holds `counter % interval`."""

    file: SourceFile
    branch: ast.If
    modulo: ast.BinOp


class Rarer(NamedTuple):
    """The edit that makes a block rarer, or what in the block forbids one."""

    edit: Edit = NO_EDIT
    obstacle: Obstacle | None = None
    lines: frozenset[tuple[str, int]] = frozenset()  # of the block


def choose_interval(
    case: Case, phase: str, least: float, target: float, share: float | None = None
) -> int | None:
    """The least round multiple of today's interval that brings the phase under the target share."""
    found, share = case.recurrence(phase), case.share(phase) if share is None else share
    if not least <= share < 1 or not found.every:
        return None
    # Once is a habit only if it came in the midst of a run that was cut short.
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


def keep_every(case: Case, phase: str, every: int) -> Estimate:
    """A run of known length fits a whole number, and may have one more at its end."""
    found = case.recurrence(phase)
    kept = found.every / every
    if not case.measured.has_finished:
        return Estimate.exactly(kept)
    left = case.iterations / every
    fewest, most = math.floor(left) / found.times, math.ceil(left) / found.times
    has_parting = found.iterations[-1] == case.iterations and case.iterations % found.every
    return Estimate(min(1.0, most if has_parting else fewest), min(1.0, most), min(kept, fewest))


def describe_cost(case: Case, phase: str, name: str) -> str:
    found = case.recurrence(phase)
    each = units.duration(sum_phase(case.costs, phase) / found.times)
    return f"{name} takes {case.share(phase):.0%} of the run: {each}, {units.every(found.every)}."


def describe_crash(case: Case, phase: str, every: int) -> str:
    step = sum(sum_phase(case.costs, each) for each in ("data", "compute", "other"))
    more = every - case.recurrence(phase).every
    lost = units.duration(step / case.iterations * more)
    return f"a crash could lose {more} more iterations, or {lost} of training."


def list_guards(case: Case, stack: Stack) -> Iterator[Guard]:
    """Those that the stack's calls stand under, from the training loop inwards."""
    for frame in stack:
        if case.trains_on(frame) or not (found := case.project.statement_at(frame)):
            continue
        file, statement = found
        for branch in (statement, *file.ancestors(statement)):
            if isinstance(branch, ast.If) and not any(
                statement in ast.walk(x) for x in branch.orelse
            ):
                yield from (Guard(file, branch, x) for x in list_intervals(file, branch.test))


def make_rarer(case: Case, phase: str, every: int, stack: Stack) -> Rarer:
    """Multiply the interval that guards the call, whatever it counts. With none, add one."""
    present = case.recurrence(phase).every
    factor, epoch = every // present, case.epoch_iterations
    counted = (1, 1 / case.accumulated_batches, *filter(None, [epoch]))

    def fits(interval: object) -> bool:
        return type(interval) is int and any(
            math.isclose(interval * unit, present, rel_tol=_PERIOD_WITHIN) for unit in counted
        )

    guards = list(list_guards(case, stack))
    for guard in guards:
        file, _, modulo = guard
        if epoch and present < epoch < every and _restarts(case, file, modulo.left):
            continue  # It would never get that far.
        origin = find_interval(case, phase, guard, fits)
        if origin and (edit := origin.set(origin.value * factor)):
            return check_blocks(case, phase, file, list_blocks(guard), edit)
        if len(guards) == 1:
            edit = surround(file, modulo.right, f"({factor} * (", "))")
            if not isinstance(modulo.right, ast.BinOp | ast.IfExp | ast.BoolOp):
                edit = surround(file, modulo.right, f"({factor} * ", ")")
            return check_blocks(case, phase, file, list_blocks(guard), edit)
    if guards:
        return check_blocks(case, phase, guards[0].file, list_blocks(guards[0]), NO_EDIT)
    return _add_guard(case, phase, case.line_in_loop(stack), factor, every)


def find_interval(case: Case, phase: str, guard: Guard, fits: Fits) -> Setting | None:
    if isinstance(guard.modulo.right, ast.BinOp):
        return None  # No setting holds its value.
    return find_origin(case.project, guard.file, guard.modulo.right, fits, _USUAL_NAMES[phase])


def expect_rarer(case: Case, phase: str) -> Callable[[Case], bool]:
    def count(each: Case) -> float:
        return each.recurrence(phase).times * each.job_iterations / each.iterations

    def is_rarer(after: Case) -> bool:
        scale = case.job_iterations / after.job_iterations
        return count(after) * scale < _MOST_KEPT * count(case)

    return is_rarer


def list_blocks(guard: Guard) -> list[list[ast.stmt]]:
    """Its own, and those of any other `if` that takes its interval from the same variable."""
    file, shared = guard.file, list_paths(guard.modulo.right)
    branches = [
        each
        for each in find(file.tree, ast.If)
        if each is guard.branch
        or (shared and shared in (list_paths(x.right) for x in list_intervals(file, each.test)))
    ]
    return [each.body + each.orelse for each in branches]


def check_blocks(
    case: Case, phase: str, file: SourceFile, blocks: list[list[ast.stmt]], edit: Edit
) -> Rarer:
    """The edit stands only if the blocks do nothing else that later code depends on."""
    spans = (range(x.lineno, last_line(x) + 1) for block in blocks for x in block)
    lines = frozenset((file.path, line) for span in spans for line in span)
    obstacles = [find_obstacle(case.project, file, block) for block in blocks]
    for other, deed in _DEEDS.items() if phase != "validation" else ():
        frames = [x for x in case.stack_of(other) if x[:2] in lines and other != phase]
        obstacles += [Obstacle(file, frame[1], deed) for frame in frames]
    obstacle = next(filter(None, obstacles), None)
    return Rarer(NO_EDIT if obstacle else edit, obstacle, lines)


def add_obstacle(change: Change, phase: str, obstacle: Obstacle | None) -> Change:
    """Without its edit, and with the reason in its advice."""
    if obstacle is None:
        return change
    reason = obstacle.describe(_WORK.get(phase, phase), change.place and change.place[0])
    action, snippet = f"{change.action} {reason}", f"# {reason}\n{change.snippet}"
    return dataclasses.replace(change, edit=NO_EDIT, action=action, snippet=snippet)


def find_occasion(case: Case, stack: Stack) -> tuple[SourceFile, list[ast.stmt], Loop] | None:
    """The statements of the training loop that do this work, and the outermost loop around them."""
    found = case.project.statement_at(frame := case.line_in_loop(stack))
    if found is None or frame is None or case.trains_on(frame):
        return None
    file, statement = found
    loops = [each for each in file.loops_around(statement) if case.holds_training(file, each)]
    if not loops:
        return None
    guards = [each.branch for each in list_guards(case, (frame,))]
    outer = next(x for x in (statement, *file.ancestors(statement)) if x in loops[0].body)
    statements = guards[0].body if guards else _gather(case, file, outer)
    return (file, statements, loops[-1]) if all(map(is_simple, statements)) else None


def repeat_at_end(case: Case, stack: Stack, every: int) -> Edit | None:
    """Do the same work once more after the loop, which may end between two intervals.

    None if it will be done at the end anyway.
    """
    guards = list(list_guards(case, stack))
    ends_on_one = guards and (case.total_iterations or 0) % every == 1  # as from 0 through 1000
    if ends_on_one or any(_has_exception(each) for each in guards):
        return None
    if (found := find_occasion(case, stack)) is None:
        return NO_EDIT
    file, statements, loop = found
    inner = file.loops_around(statements[0])[0]
    if not guards and isinstance(inner, ast.For) and _test_last_turn(file, inner):
        return None  # The guard that `make_rarer` adds lets the last turn through.
    return copy_after(file, statements, loop)


def _has_exception(guard: Guard) -> bool:
    """As in `step % every == 0 or step == last`."""
    choices = [x for x in find(guard.branch.test, ast.BoolOp) if isinstance(x.op, ast.Or)]
    tests = [x for choice in choices if guard.modulo in ast.walk(choice) for x in choice.values]
    tests = [x for x in tests if guard.modulo not in ast.walk(x)]
    return any(re.search("last|max|total|len|num_|end|epochs", ast.unparse(x)) for x in tests)


def write_snippet(case: Case, phase: str, every: int, stack: Stack, rarer: Rarer) -> str:
    frame, epochs = case.line_in_loop(stack), case.count_epochs(phase, every)
    if frame is not None and case.trains_on(frame):
        interval = f"{epochs} epochs" if epochs else f"{every} iterations"
        return f"# This line's library runs the loop. Set its {phase} interval to {interval}."
    for file, _, modulo in () if rarer.obstacle else list_guards(case, stack):
        factor = every // case.recurrence(phase).every
        return f"# Make {file.text(modulo.right)} {factor} times as large, wherever it is set."
    test = f"(epoch + 1) % {epochs} == 0:" if epochs else f"iteration % {every} == 0:"
    remark = "" if epochs else "  # counting weight updates from 1"
    return f"if {test}{remark}\n    ...  # the lines that do it now"


def _restarts(case: Case, file: SourceFile, counter: ast.expr) -> bool:
    """Whether it is the index of a loop inside the loop over epochs."""
    loops = file.loops_around(counter)
    targets = [loop.target for loop in loops[:1] if isinstance(loop, ast.For)]
    return bool(list_names([counter], ast.Load) & list_names(targets, ast.Store)) and (
        len(loops) > 1 or file.scope_of(counter) is not file.tree
    )


def _add_guard(case: Case, phase: str, frame: Frame | None, factor: int, every: int) -> Rarer:
    found = case.project.statement_at(frame)
    if found is None or frame is None or case.trains_on(frame):
        return Rarer()
    file, statement = found
    trains = [x for x in file.loops_around(statement) if case.holds_training(file, x)]
    if not trains:
        return Rarer()
    loop = trains[0]
    first = next(x for x in (statement, *file.ancestors(statement)) if x in loop.body)
    guarded = gather_users(file, _gather(case, file, first))
    epoch = case.epoch_iterations or math.inf
    is_past_epoch = every // factor < epoch < every and case.iterations > epoch
    if is_past_epoch or _trains(case, file, guarded) or not isinstance(loop, ast.For):
        return check_blocks(case, phase, file, [guarded], NO_EDIT)
    counter, counting = _find_counter(file, loop)
    # The last score and the last weights are the ones that a user looks for.
    last = _test_last_turn(file, loop) if phase != "logging" else None
    test = " or ".join(filter(None, [f"{counter} % {factor} == 0", last]))
    edit = require_all(wrap(file, guarded, f"if {test}:"), *counting)
    return check_blocks(case, phase, file, [guarded], edit)


def _gather(case: Case, file: SourceFile, statement: ast.stmt) -> list[ast.stmt]:
    """One function or object may both train and validate."""
    alike = gather_alike(file, [statement])
    return [statement] if _trains(case, file, alike) else alike


def _trains(case: Case, file: SourceFile, statements: list[ast.stmt]) -> bool:
    lines = [line for path, line, _ in case.backward_stack if path == file.path]
    return any(holds(each, line) for each in statements for line in lines)


def _test_last_turn(file: SourceFile, loop: ast.For) -> str | None:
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
