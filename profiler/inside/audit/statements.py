"""What each of the user's statements reads and writes, and the values that those names have."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from ..rehearsal.frame_slots import MISSING, open_variables

Path = tuple[str, ...]  # such as `self.mask`


class Statement(NamedTuple):
    line: int
    reads: list[Path]
    writes: list[Path]  # none for a `return`


@functools.lru_cache(maxsize=256)
def map_statements(file: str) -> dict[int, Statement]:
    """The statements that assign or return, by each of their lines."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, Statement] = {}
    for node in nodes:
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.Return)) and node.value:
            targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
            writes = [path for each in filter(None, targets) for path in _list_paths(each)]
            statement = Statement(node.lineno, list(_list_paths(node.value)), writes)
            found |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), statement)
    return found


def read_values(frame: FrameType, paths: list[Path]) -> list[Any]:
    """It runs none of the script's code. A method or a property stands for its object."""
    variables, code = open_variables(frame), frame.f_code
    own = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    values = []
    for first, *rest in paths:
        value = (variables if first in own else frame.f_globals).get(first, MISSING)
        for name in rest if not isinstance(value, ModuleType) else ():
            if (member := _read_attribute(value, name)) is MISSING:
                break
            value = member
        if value is not MISSING:
            values.append(value)
    return values


def read_arguments(frame: FrameType) -> dict[str, Any]:
    """The function must be just beginning."""
    variables = open_variables(frame)
    found = ((name, variables.get(name)) for name in frame.f_code.co_varnames)
    return {name: value for name, value in found if value is not MISSING}


def _read_attribute(holder: Any, name: str) -> Any:
    try:
        own = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return MISSING
    tables = own, *(own.get(each, {}) for each in ("_modules", "_parameters", "_buffers"))
    return next((table[name] for table in tables if name in table), MISSING)


def _list_paths(node: ast.AST) -> Iterator[Path]:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id, *reversed(names)
    for child in ast.iter_child_nodes(node):
        yield from _list_paths(child)
