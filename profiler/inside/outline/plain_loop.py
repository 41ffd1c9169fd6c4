"""Reads a plain loop's source: how long it runs, and what it does every N steps or epochs.

The source does not say whether `i` counts batches, updates or epochs. So the loop is read before
three updates in a row, and each counter is known by how fast it moves.
"""

from __future__ import annotations

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ..phases import is_validation_name
from .expressions import (
    evaluate_items,
    evaluate_number,
    evaluate_range,
    is_loader,
    is_switched_off,
    list_calls,
    list_names,
    name_call,
)
from .outline import Outline, Periodic
from .scopes import LOOPS, Scope, enter_call, list_running_scopes

READINGS = 3
_MOST_CALL_DEPTH = 2  # of calls that are followed to find a test
# The first that matches a call's name gives its phase.
_NAMES_OF_PHASES = (
    ("plotting", re.compile(r"plot|savefig|draw|save_image|add_(image|figure)|visuali[sz]e")),
    ("checkpoint", re.compile(r"(^|_)save|checkpoint")),
    ("logging", re.compile(r"^(print|log|info|add_scalars?|add_histogram|set_postfix)($|_)")),
)


class LoopReader:
    def __init__(self) -> None:
        self._values: dict[ast.expr, dict[int, float | None]] = defaultdict(dict)
        self._iteration = 0

    def read(self, iteration: int) -> Outline:
        """Call just before this iteration's update. Only the last reading's outline is whole."""
        self._iteration = iteration
        scopes = list_running_scopes()
        loops = [(node, each) for each in scopes for node in each.path if isinstance(node, LOOPS)]
        outline = Outline()
        if not loops:
            return outline
        running = {node for scope in scopes for node in scope.path}
        first = next(n for n, scope in enumerate(scopes) if scope is loops[0][1])
        tests = list(_find_tests(loops[0][0].body, scopes[first], running))
        for scope in scopes[first + 1 :]:
            tests += _find_tests(scope.path[0].body, scope, running)
        outer_names = self._measure_loops(loops, outline)
        for test, rest, scope in tests:
            if periodic := self._read_period(test, rest, scope, outer_names):
                outline.periodic.append(periodic)
        return outline

    def _measure_loops(self, loops: list[tuple[Any, Scope]], outline: Outline) -> set[str]:
        """Fill in the job's length, and return the names that count its epochs."""
        steps = [self._count_steps(*each) for each in loops]
        counters = [(ast.unparse(_get_target(loop)), id(scope)) for loop, scope in loops]
        for number, (loop, _) in enumerate(loops):
            if isinstance(loop, ast.For) and counters[number] in counters[number + 1 :]:
                steps[number] = None  # An inner loop moves its counter, which may be `_`.
        turns = [self._count_turns(*each) for each in loops]
        unsized = [n for n, x in enumerate(loops) if isinstance(x[0], ast.For) and not turns[n]]
        counted = next((n for n, count in enumerate(steps) if count), None)
        # The loop in which the iterations advance. Those around it count the epochs.
        innermost = unsized[-1] if unsized else len(loops) - 1
        place = innermost if counted is None else counted
        if counted is not None and (place == 0 or isinstance(loops[place][0], ast.While)):
            outline.most_iterations = steps[place]
        elif place or turns[place] or _reads_loader(*loops[place]):  # A generator may never end.
            outline.epochs = math.prod(count or 0 for count in turns[:place]) or None
            outline.epoch_iterations = steps[place] or turns[place]
        for number, (loop, scope) in enumerate(loops):
            for counter, count in self._find_breaks(loop, scope):
                is_index = number and list_names(counter) & list_names(_get_target(loop))
                field = "most_epoch_iterations" if is_index else "most_iterations"
                setattr(outline, field, min(count, getattr(outline, field) or count))
        return {name for loop, _ in loops[:place] for name in list_names(_get_target(loop))}

    def _count_steps(self, loop: ast.For | ast.While, scope: Scope) -> int | None:
        """The iterations in a loop whose counter moves in each."""
        if isinstance(loop, ast.While):
            counts = [self._count_until(test, scope) for test in _split_test(loop.test)]
            return min(filter(None, counts), default=None)
        items = evaluate_range(loop.iter, scope.names)
        target = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
        pace = self._measure_pace(target, scope)
        return math.ceil(len(items) * abs(items.step) / pace) if items and pace else None

    def _count_turns(self, loop: ast.For | ast.While, scope: Scope) -> int | None:
        if isinstance(loop, ast.For):
            return len(evaluate_range(loop.iter, scope.names)) or None
        match loop.test:
            case ast.Compare(counter, [ast.Lt() | ast.LtE() as op], [limit]):
                start, stop = (evaluate_number(each, scope.names) for each in (counter, limit))
                if self._measure_pace(counter, scope) == 0 and start is not None and stop:
                    return max(1, math.ceil(stop - start) + isinstance(op, ast.LtE))
        return None

    def _find_breaks(self, loop: Any, scope: Scope) -> Iterator[tuple[ast.expr, int]]:
        """Each counter that ends the loop, and after how many iterations."""
        for node in _walk(loop.body):
            leaves = isinstance(node, ast.If) and isinstance(node.body[-1], (ast.Break, ast.Return))
            if leaves and not is_switched_off(node.test, scope.names):
                for test in _split_test(node.test):
                    if count := self._count_until(test, scope):
                        yield test.left, count

    def _count_until(self, test: Any, scope: Scope) -> int | None:
        if not isinstance(test, ast.Compare):
            return None
        pace, limit_pace = (self._measure_pace(x, scope) for x in (test.left, test.comparators[0]))
        now, limit = (evaluate_number(x, scope.names) for x in (test.left, test.comparators[0]))
        if not pace or limit_pace != 0 or now is None or limit is None or limit <= now:
            return None
        if isinstance(test.left, ast.BinOp) and isinstance(test.left.op, ast.Mod):
            return None
        is_inclusive = isinstance(test.ops[0], (ast.Gt, ast.LtE))
        return self._iteration - 1 + math.ceil((limit - now + is_inclusive) / pace)

    def _read_period(
        self, node: ast.If, rest: list[ast.stmt], scope: Scope, outer_names: set[str]
    ) -> Periodic | None:
        for test in _split_test(node.test):
            if (found := _match_remainder(test, node, rest)) is None:
                continue
            division, remainder, body = found
            pace, text = self._measure_pace(division.left, scope), ast.unparse(division.left)
            now, every, wanted = (
                evaluate_number(each, scope.names)
                for each in (division.left, division.right, remainder)
            )
            if pace is None or now is None or wanted is None or not every or every <= (pace or 1):
                continue
            if pace:
                due = self._iteration + math.ceil((wanted - now) % every / pace)
            elif list_names(division.left) & outer_names or "epoch" in text.lower():
                due = 1 + int((wanted - now) % every)
            else:
                continue
            is_off = is_switched_off(node.test, scope.names)
            return Periodic(
                every / (pace or 1),
                in_epochs=not pace,
                due=due,
                file=scope.file,
                lines=(body[0].lineno, body[-1].end_lineno or 0),
                phases={} if is_off else _guess_phases(body, scope),
            )
        return None

    def _measure_pace(self, counter: ast.expr, scope: Scope) -> float | None:
        """How much it rises in an iteration, if it does so evenly."""
        self._values[counter][self._iteration] = evaluate_number(counter, scope.names)
        values = [each for each in self._values[counter].values() if each is not None]
        if len(values) < READINGS or values[1] - values[0] != values[2] - values[1]:
            return None
        return values[1] - values[0] if values[1] >= values[0] else None


def _find_tests(
    body: list[ast.stmt], scope: Scope, running: set[Any], depth: int = 0
) -> Iterator[tuple[ast.If, list[ast.stmt], Scope]]:
    """Each `if` that the loop comes to, with the statements after it."""
    for place, node in enumerate(body):
        if isinstance(node, ast.If):
            yield node, body[place + 1 :], scope
        for block in _list_blocks(node, running):
            yield from _find_tests(block, scope, running, depth)
        if isinstance(node, (ast.Expr, ast.Assign)) and depth < _MOST_CALL_DEPTH:
            inner = enter_call(node.value, scope) if isinstance(node.value, ast.Call) else None
            if inner is not None and inner.path[0] not in running:
                yield from _find_tests(inner.path[0].body, inner, running, depth + 1)


def _list_blocks(node: Any, running: set[Any]) -> list[list[ast.stmt]]:
    """A loop that is not running, such as a validation's, counts batches of its own."""
    if isinstance(node, (ast.If, ast.With, ast.Try)) or node in running:
        return [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
    return []


def _walk(body: list[ast.stmt]) -> Iterator[Any]:
    for node in body:
        yield node
        for block in _list_blocks(node, running=set()):
            yield from _walk(block)


def _match_remainder(
    test: ast.expr, node: ast.If, rest: list[ast.stmt]
) -> tuple[ast.BinOp, ast.expr, list[ast.stmt]] | None:
    """The division, the remainder that lets the work run, and that work."""
    skips = rest and isinstance(node.body[-1], (ast.Continue, ast.Return))
    match test:
        case ast.Compare(ast.BinOp(op=ast.Mod()) as division, [ast.Eq()], [remainder]):
            return division, remainder, node.body
        case ast.UnaryOp(ast.Not(), ast.BinOp(op=ast.Mod()) as division):
            return division, ast.Constant(0), node.body
        case ast.Compare(ast.BinOp(op=ast.Mod()) as division, [ast.NotEq()], [remainder]) if skips:
            return division, remainder, rest
        case ast.BinOp(op=ast.Mod()) if skips:
            return test, ast.Constant(0), rest
    return None


def _split_test(test: ast.expr) -> list[Any]:
    if isinstance(test, ast.BoolOp):
        return [part for each in test.values for part in _split_test(each)]
    return [test]


def _guess_phases(body: list[ast.stmt], scope: Scope) -> dict[str, int]:
    """By the names of its calls. This serves only to name work that was not reached."""
    tests = (x for x in _walk(body) if isinstance(x, ast.If))
    off = {y for x in tests if is_switched_off(x.test, scope.names) for y in list_calls(x.body)}
    phases: dict[str, int] = {}
    for call in list_calls(body):
        name = name_call(call)
        phase = next((x for x, names in _NAMES_OF_PHASES if names.search(name.lower())), None)
        if phase is None and name != "eval" and is_validation_name(name):  # not `model.eval()`
            phase = "validation"
        if phase is not None and call not in off:
            phases.setdefault(phase, call.lineno)
    return phases or {"other": body[0].lineno}


def _reads_loader(loop: ast.For | ast.While, scope: Scope) -> bool:
    return isinstance(loop, ast.For) and is_loader(evaluate_items(loop.iter, scope.names))


def _get_target(loop: ast.For | ast.While) -> ast.expr:
    return loop.target if isinstance(loop, ast.For) else ast.Constant(None)
