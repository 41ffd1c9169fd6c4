"""Reads a block that is to run less often, for anything else that later code depends on.

A short rehearsal cannot set off an early stop or a plateau, so these must be ruled out by reading.
"""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...changes.project import Project
from ...changes.statements import changes_in_loop, list_changed, list_intervals
from ...changes.tree import (
    Function,
    SourceFile,
    dotted_name,
    find,
    find_argument,
    last_name,
    list_dotted_names,
    list_names,
)
from .variables import ADDING, find_owner, is_needed, is_reporter, is_reporting, list_uses, overlaps

_MOST_DEPTH = 3  # of the user's functions that call one another
_SAVING = r"save(?!fig|_image)\w*|copyfile|copy2"
_HARMLESS_METHODS = rf"{_SAVING}|eval|train|to|cpu|cuda|mkdir|flush|close|barrier|wait\w*|model|net"
_BAD_ARGUMENT = "(Value|Type|Key|NotImplemented)Error"
_SEPARATE = "make only the {} rarer"
_ADJUST = "change that along with the interval"
_REMOVING = ("remove", "unlink", "rmtree", "rename", "replace", "move")


class Obstacle(NamedTuple):
    file: SourceFile
    line: int
    problem: str
    remedy: str = _SEPARATE

    def describe(self, work: str, beside: str | None) -> str:
        """`beside` is the file that the finding names."""
        name = "" if self.file.path == beside else f" of {os.path.basename(self.file.path)}"
        return f"Line {self.line}{name} {self.problem}, so {self.remedy.format(work)}."


@dataclass(frozen=True)
class _Code:
    """The block itself, or one of the user's functions as the block calls it."""

    file: SourceFile
    body: list[ast.stmt]
    calls: tuple[tuple["_Code", ast.Call], ...] = ()  # that lead here, the innermost first
    arguments: tuple[tuple[str, ast.expr], ...] = ()


def find_obstacle(project: Project, file: SourceFile, block: list[ast.stmt]) -> Obstacle | None:
    return next(_Reader(project, _Code(file, block)).list_obstacles(), None)


class _Reader:
    def __init__(self, project: Project, block: _Code) -> None:
        self._project, self._block = project, block
        self._nodes = [*self._walk(block)]
        self._inside = {node for _, node in self._nodes}
        self._own = {node for each in block.body for node in ast.walk(each)}
        self._methods = {last_name(x.func) for x in self._own if isinstance(x, ast.Call)}

    def list_obstacles(self) -> Iterator[Obstacle]:
        for code, node in self._nodes:
            if _leaves_loop(code, node):
                yield Obstacle(code.file, getattr(node, "lineno", 0), "can also cut the loop short")
            elif isinstance(node, ast.Call):
                yield from self._read_call(code, node)
        for code, node in self._nodes:
            if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store):
                method = "add" if isinstance(node, ast.Subscript) else ""
                yield from self._read_change(code, node, dotted_name(node), method)

    def _walk(self, code: _Code) -> Iterator[tuple[_Code, ast.AST]]:
        """The nodes in the order of the text, less the branches that arguments rule out."""
        waiting: list[ast.AST] = [*reversed(code.body)]
        while waiting:
            yield code, (node := waiting.pop())
            inner = [*ast.iter_child_nodes(node)]
            if (
                isinstance(node, ast.If)
                and (is_taken := _evaluate_test(node.test, code)) is not None
            ):
                inner = [*(node.body if is_taken else node.orelse)]
            waiting += reversed(inner)
            for helper in self._find_helpers(code, node) if isinstance(node, ast.Call) else ():
                yield from self._walk(helper)

    def _find_helpers(self, code: _Code, call: ast.Call) -> Iterator[_Code]:
        name, owner = last_name(call.func), getattr(call.func, "value", None)
        if len(code.calls) == _MOST_DEPTH or (owner and name in ("train", "eval")):
            return
        is_method = owner is not None and not _is_imported(code.file, dotted_name(call))
        for file in self._project.files:
            is_named = not owner or is_method or file.path.endswith(f"/{last_name(owner)}.py")
            for each in find(file.tree, ast.FunctionDef) if is_named else ():
                if each.name == name and isinstance(file.parent(each), ast.ClassDef) == is_method:
                    names = [x.arg for x in each.args.args]
                    given = dict(zip(names[::-1], each.args.defaults[::-1], strict=False))
                    for at, x in enumerate(names, -is_method):
                        if value := find_argument(call, x, at) if at >= 0 else owner:
                            given[x] = value
                    yield _Code(file, each.body, ((code, call), *code.calls), (*given.items(),))

    def _read_call(self, code: _Code, call: ast.Call) -> Iterator[Obstacle]:
        file, name, path = code.file, last_name(call.func), dotted_name(call)
        is_average = "update" in name and re.search(r"(?i)(\b|_)(ema|swa)", ast.unparse(call.func))
        if is_reporter(file, path):
            return
        if name in ("step", "backward") or is_average:
            verb = "backpropagates" if name == "backward" else "steps"
            yield Obstacle(file, call.lineno, f"also {verb} `{path or name}`")
        if name in _REMOVING and _has_subtraction(code, call):
            yield Obstacle(file, call.lineno, "works out an old file's name from the step", _ADJUST)
        if re.fullmatch(_SAVING, name) and (condition := self._find_save_condition(code, call)):
            remedy = "keep that state in memory, and write it out less often"
            yield Obstacle(
                file, call.lineno, f"saves only for some values of `{condition}`", remedy
            )
        if any(self._find_helpers(code, call)) or is_reporting(file, call):
            return
        is_statement = isinstance(file.parent(call), ast.Expr)
        is_for_effect = is_statement or name.startswith("pop") or name.endswith("_")
        if name in ("next", "setattr", "shuffle") or name.endswith("_"):
            for each in call.args[:1]:
                yield from self._read_change(code, call, dotted_name(each), "")
        if is_for_effect and not re.fullmatch(_HARMLESS_METHODS, name):
            yield from self._read_change(code, call, path or name, name)

    def _read_change(
        self, code: _Code, node: ast.expr, path: str, method: str, origin: Obstacle | None = None
    ) -> Iterator[Obstacle]:
        """`node` assigns to `path`, or calls `method` on it."""
        file, (root, dot, rest) = code.file, path.partition(".")
        if not path or _is_imported(file, path) or is_reporter(file, path):
            return
        is_variable, owner = isinstance(node, ast.Name), find_owner(file, node, root)
        containers = [] if is_variable or origin else [*_list_containers(code, root)]
        origin = origin or Obstacle(file, node.lineno, "")
        found = origin._replace(problem=f"also changes `{path}`, which other code uses")
        for whole in containers:
            yield from self._read_change(code, node, whole, method, origin)
        if code.calls and (root == "self" or owner is file.scope_of(node)):
            if not is_variable and (given := dict(code.arguments).get(root)) and dotted_name(given):
                passed = dotted_name(given) + dot + rest
                yield from self._read_change(*code.calls[0], passed, method, origin)
            return
        uses = [*list_uses(file, node, path, self._inside if code.calls else self._own)]
        parameters = find(owner.args, ast.arg) if isinstance(owner, Function) else []
        is_parameter = not is_variable and root in (each.arg for each in parameters)
        if is_parameter and not re.fullmatch(ADDING, method):
            yield found
        if any(is_needed(file, each, self._inside, self._methods) for each in uses):
            yield found
        is_reset = not method and isinstance(file.statement_of(node), ast.Assign)
        if is_reset and any(isinstance(file.parent(each), ast.AugAssign) for each in uses):
            yield from self._read_running_sum(path)

    def _read_running_sum(self, path: str) -> Iterator[Obstacle]:
        """Find the sum's division by a fixed count. The interval's own variable is not fixed."""
        file, body = self._block.file, self._block.body
        guard = getattr(file.parent(body[0]), "test", None)
        intervals = [x.right for x in (list_intervals(file, guard) if guard else ())]
        following = {path for each in intervals for path in list_dotted_names(each)}
        for code, node in self._nodes:
            if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Div):
                sides = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
                is_fixed = not changes_in_loop(file, sides[1]) and following.isdisjoint(
                    list_dotted_names(sides[1])
                )
                if path in list_dotted_names(sides[0]) and is_fixed:
                    problem = f"divides the running sum `{path}` by a fixed count"
                    yield Obstacle(code.file, node.lineno, problem, _ADJUST)

    def _find_save_condition(self, code: _Code, node: ast.AST) -> str | None:
        """A variable in the call's conditions that the loop sets elsewhere, and is no counter."""
        tests = [x.test for x in code.file.ancestors(node) if isinstance(x, ast.If)]
        paths = [path for test in tests for path in list_dotted_names(test)]
        for caller, call in code.calls:
            given = [value for name, value in code.arguments if name in paths]
            tests = [x.test for x in caller.file.ancestors(call) if isinstance(x, ast.If)]
            code, node, paths = (
                caller,
                call,
                [x for y in given + tests for x in list_dotted_names(y)],
            )
        file = code.file
        loops = file.loops_around(node)
        counters = [x.left for test in tests for x in list_intervals(file, test)]
        counters += [x.target for x in loops if isinstance(x, ast.For)]
        known = {path for each in counters for path in list_dotted_names(each)}
        changed = list_changed(file, loops or [file.scope_of(node)], self._own) - known
        if not loops and isinstance(function := file.scope_of(node), Function):
            changed |= {x.arg for x in function.args.args if "best" in x.arg}
        return next((x for x in paths if any(overlaps(x, each) for each in changed)), None)


def _leaves_loop(code: _Code, node: ast.AST) -> bool:
    if isinstance(node, ast.Raise):
        return not (code.calls and node.exc and re.match(_BAD_ARGUMENT, ast.unparse(node.exc)))
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("exit", "_exit", "quit")
    is_break = isinstance(node, ast.Break | ast.Continue)
    if code.calls or not (is_break or isinstance(node, ast.Return | ast.Yield | ast.YieldFrom)):
        return False
    left = next(iter(code.file.loops_around(node)), code.file.tree)
    return not is_break or not any(left in ast.walk(each) for each in code.body)


def _evaluate_test(test: ast.expr, code: _Code) -> bool | None:
    """The value of the test `x` or `x is not None`, if the function is given a constant for x."""
    name, _, rest = ast.unparse(test).partition(" ")
    given = dict(code.arguments).get(name)
    if not isinstance(given, ast.Constant) or name in list_names(code.body, ast.Store):
        return None
    return {"": bool(given.value), "is not None": given.value is not None}.get(rest)


def _is_imported(file: SourceFile, path: str) -> bool:
    names = ((x.asname or x.name).partition(".")[0] for x in find(file.tree, ast.alias))
    return path.partition(".")[0] in names


def _list_containers(code: _Code, name: str) -> Iterator[str]:
    """What the variable is a part of, as in `for group in optimizer.param_groups`."""
    for each in (x for statement in code.body for x in ast.walk(statement)):
        if isinstance(each, ast.For) and name in list_names([each.target], ast.Store):
            yield from list_dotted_names(each.iter)
        elif isinstance(each, ast.Assign) and name in map(ast.unparse, each.targets):
            yield from [] if find(each.value, ast.Call) else [dotted_name(each.value)]


def _has_subtraction(code: _Code, call: ast.Call) -> bool:
    """Whether the call is given something like `step - 10`, directly or through variables."""
    assigned = [x for each in code.body for x in find(each, ast.Assign)]
    parts: list[ast.AST] = [call]
    for part in parts:  # The loop adds to the list.
        read = list_names([part], ast.Load)
        parts += [x for x in assigned if x not in parts and read & list_names([x], ast.Store)]
    return any(find(each, ast.Sub) for each in parts)
