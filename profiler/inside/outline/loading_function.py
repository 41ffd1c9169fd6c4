"""Finds the function that loads the batches of a loop with no DataLoader, where that is plain."""

from __future__ import annotations

import ast
from types import FunctionType
from typing import Any

from ..phases import NAMES_OF_LOADING
from .scopes import LOOPS, Scope, enter_call, list_running_scopes
from .values import evaluate


def find_loading_function(torch: Any) -> FunctionType | None:
    """Called at an update. Of two candidates, neither is guessed at.

    It is a function of the user's with a telling name. Its result goes on into a model, and it
    runs no model itself.
    """
    found = set()
    for scope in list_running_scopes():
        loop = next((node for node in scope.path if isinstance(node, LOOPS)), None)
        for call in _list_sources(torch, loop, scope) if loop else ():
            function = evaluate(call.func, scope.names)
            if type(function) is not FunctionType or not NAMES_OF_LOADING.search(function.__name__):
                continue
            if (inner := enter_call(call, scope)) and not _touches_model(
                torch, inner.path[0], inner
            ):
                found.add(function)
    return found.pop() if len(found) == 1 else None


def _list_sources(torch: Any, loop: ast.AST, scope: Scope) -> list[ast.Call]:
    """The calls whose results reach a model, directly or through the loop's assignments."""
    inputs: list[ast.AST] = [
        each
        for call in _list_calls([loop])
        if _runs_model(torch, call, scope)
        for each in (*call.args, *call.keywords)
    ]
    others = [node for node in ast.walk(loop) if isinstance(node, ast.Assign)]
    for each in inputs:  # It grows as it is read.
        needed = _names(each)
        reached = [node for node in others if needed & _names(node.targets[0])]
        others = [node for node in others if node not in reached]
        inputs += [node.value for node in reached]
    return _list_calls(inputs)


def _list_calls(roots: list[ast.AST]) -> list[ast.Call]:
    return [node for root in roots for node in ast.walk(root) if isinstance(node, ast.Call)]


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _runs_model(torch: Any, call: ast.Call, scope: Scope) -> bool:
    if _touches_model(torch, call.func, scope):
        return True
    inner = enter_call(call, scope)
    return inner is not None and _touches_model(torch, inner.path[0], inner)


def _touches_model(torch: Any, code: ast.AST, scope: Scope) -> bool:
    nodes = (x for x in ast.walk(code) if isinstance(x, (ast.Name, ast.Attribute)))
    return any(issubclass(type(evaluate(x, scope.names)), torch.nn.Module) for x in nodes)
