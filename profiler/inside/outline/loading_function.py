"""Finds the function that loads the batches of a loop with no DataLoader, where that is plain."""

from __future__ import annotations

import ast
from types import FunctionType
from typing import Any

from ..phases import NAMES_OF_LOADING
from .expressions import evaluate, list_calls, list_names
from .scopes import LOOPS, Scope, enter_call, list_running_scopes


def find_loading_function(torch: Any) -> FunctionType | None:
    """Called at an update. None unless there is exactly one candidate.

    A candidate is a function of the user's with a name such as `get_batch`. Its result goes into a
    model, and it runs no model itself.
    """
    found = set()
    for scope in list_running_scopes():
        loop = next((node for node in scope.path if isinstance(node, LOOPS)), None)
        for call in _list_sources(torch, loop, scope) if loop else ():
            function = evaluate(call.func, scope.names)
            if type(function) is not FunctionType or not NAMES_OF_LOADING.search(function.__name__):
                continue
            inner = enter_call(call, scope)
            if inner is not None and not _touches_model(torch, inner.path[0], inner):
                found.add(function)
    return found.pop() if len(found) == 1 else None


def _list_sources(torch: Any, loop: ast.AST, scope: Scope) -> list[ast.Call]:
    """The calls whose results reach a model, directly or through the loop's assignments."""
    inputs: list[ast.AST] = [
        each
        for call in list_calls([loop])
        if _runs_model(torch, call, scope)
        for each in (*call.args, *call.keywords)
    ]
    others = [node for node in ast.walk(loop) if isinstance(node, ast.Assign)]
    for each in inputs:  # It grows as it is read.
        needed = list_names(each)
        reached = [node for node in others if needed & list_names(node.targets[0])]
        others = [node for node in others if node not in reached]
        inputs += [node.value for node in reached]
    return list_calls(inputs)


def _runs_model(torch: Any, call: ast.Call, scope: Scope) -> bool:
    if _touches_model(torch, call.func, scope):
        return True
    inner = enter_call(call, scope)
    return inner is not None and _touches_model(torch, inner.path[0], inner)


def _touches_model(torch: Any, code: ast.AST, scope: Scope) -> bool:
    nodes = (x for x in ast.walk(code) if isinstance(x, (ast.Name, ast.Attribute)))
    return any(issubclass(type(evaluate(x, scope.names)), torch.nn.Module) for x in nodes)
