"""Keeps capture out of torch.compile's way.

Dynamo meets a wrapper in two ways. Inlined in a function that it traces, the wrapper sees
`is_compiling()` and steps aside, so graphs are unchanged. Called between graphs, the wrapper would
be compiled as a frame of its own and record nothing, unless it is marked to be skipped.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .frames import OWN_FOLDER


def count_graphs() -> int:
    """How many graphs torch.compile has made in this process."""
    statistics = read_dynamo("counters", {}).get("stats")
    return statistics.get("unique_graphs", 0) if statistics else 0


def read_dynamo(name: str, default: Any) -> Any:
    return getattr(sys.modules.get("torch._dynamo.utils"), name, default)


def exempt_capture() -> None:
    """Tell dynamo to run every function of this package as plain Python."""
    for code in _own_code():
        exempt_code(code)


def exempt_code(code: CodeType) -> None:
    native = getattr(sys.modules.get("torch._C"), "_dynamo", None)
    evaluator: Any = getattr(native, "eval_frame", None)
    if hasattr(evaluator, "set_code_exec_strategy"):
        # A wrapper's callee is the user's code, which must still be compiled.
        action = evaluator._FrameAction
        callees = action.DEFAULT if code.co_name.endswith("wrapper") else action.SKIP
        evaluator.set_code_exec_strategy(code, evaluator._FrameExecStrategy(action.SKIP, callees))
    elif evaluator is not None:
        evaluator.skip_code(code)


def _own_code() -> Iterator[CodeType]:
    for name, module in list(sys.modules.items()):
        if not name.startswith(f"{__package__}."):
            continue
        for member in vars(module).values():
            if getattr(member, "__module__", None) != name:
                continue
            for function in vars(member).values() if isinstance(member, type) else (member,):
                code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
                if code is not None and code.co_filename.startswith(OWN_FOLDER):
                    yield from _with_nested(code)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
