"""The source of the running functions as syntax trees, with the values of their names."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Mapping
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from .. import frames
from ..disguise import ignoring_warnings
from .expressions import UNKNOWN, evaluate

LOOPS = (ast.For, ast.While)


class Scope(NamedTuple):
    file: str
    path: list[Any]  # the function or module, then the statements around the running line
    names: Mapping[str, Any]


def list_running_scopes() -> list[Scope]:
    """The user's own, outermost first."""
    scopes = []
    for frame in frames.walk(sys._getframe()):
        file = frame.f_code.co_filename
        if frames.is_user_file(file) and (path := _find_path(file, frame.f_lineno)):
            scopes.append(Scope(file, path, ChainMap(_copy_locals(frame), frame.f_globals)))
    return scopes[::-1]


def enter_call(call: ast.Call, scope: Scope) -> Scope | None:
    """The scope that a call of the user's own function would have."""
    function = evaluate(call.func, scope.names)
    if type(function) is FunctionType:
        function = function.__dict__.get("__wrapped__", function)
    if type(function) is not FunctionType or not frames.is_user_file(function.__code__.co_filename):
        return None
    code = function.__code__
    path = _find_path(code.co_filename, code.co_firstlineno)
    if not path or getattr(path[0], "name", None) != code.co_name:
        return None
    parameters, arguments = code.co_varnames[: code.co_argcount], list(call.args)
    if isinstance(call.func, ast.Attribute) and parameters[:1] == ("self",):
        arguments.insert(0, call.func.value)
    names = dict.fromkeys(code.co_varnames, UNKNOWN)
    names.update(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
    given = [*zip(parameters, arguments, strict=False), *((x.arg, x.value) for x in call.keywords)]
    names.update((name, evaluate(value, scope.names)) for name, value in given if name)
    return Scope(code.co_filename, path[:1], ChainMap(names, function.__globals__))


def _find_path(file: str, line: int) -> list[Any]:
    """The function or module that holds a line, then the statements around it. Empty if unread."""
    node: Any = _parse(file)
    path: list[Any] = []
    while node is not None:
        path = [node] if isinstance(node, ast.FunctionDef) else [*path, node]
        inner = (x for x in ast.iter_child_nodes(node) if _holds(x, line))
        node = next(inner, None)
    return path


def _holds(node: Any, line: int) -> bool:
    if not isinstance(node, (ast.stmt, ast.ExceptHandler)):
        return False
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return bool(first <= line <= (node.end_lineno or 0))


@functools.lru_cache(maxsize=64)
def _parse(file: str) -> ast.Module | None:
    try:
        with open(file, "rb") as source, ignoring_warnings():  # Python has given them once.
            return ast.parse(source.read())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _copy_locals(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    if sys.version_info >= (3, 13) or not code.co_flags & inspect.CO_OPTIMIZED:
        return dict(frame.f_locals)
    # Before 3.13, `f_locals` refills the very dictionary that `locals()` gave the script, and the
    # frame keeps it, with every tensor in it.
    if {"locals", "vars", "exec", "eval"} & _list_globals_used(code):
        return dict.fromkeys(code.co_varnames, UNKNOWN)
    snapshot = frame.f_locals
    names = dict(snapshot)
    snapshot.clear()
    return names


@functools.lru_cache(maxsize=64)
def _list_globals_used(code: Any) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
