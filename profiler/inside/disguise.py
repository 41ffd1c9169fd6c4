"""Makes a wrapper pass for its original: to pickle, TorchScript, `inspect` and `warnings`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .compiler import exempt_code

Function = Callable[..., Any]

# A warning's `stacklevel`, and logging's, do not count frames whose file names hold these words.
_UNCOUNTED = "<uncounted, like importlib._bootstrap>"
_RELAY = """\
def enclose({free}):
    def relay_wrapper(*_args, _trainprof_wrapper, **_kwargs):
        if False: ({free})
        return _trainprof_wrapper(*_args, **_kwargs)
    return relay_wrapper
"""


def hide_frame(wrapper: Function) -> Function:
    if isinstance(wrapper, FunctionType):
        wrapper.__code__ = _hide_code(wrapper.__code__, wrapper.__code__.co_filename)
    return wrapper


@contextlib.contextmanager
def ignoring_warnings(modules: str = "") -> Iterator[None]:
    """`catch_warnings` would make Python forget which warnings it has shown, and repeat them."""
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", None, Warning, re.compile(modules), 0))
    try:
        yield
    finally:
        current: Any = warnings.filters
        for each in (filters, current):
            each[:] = [x for x in each if x is not entry]


def imitate(wrapper: Function, original: Function, owner: Any, name: str) -> Function:
    """What to store as `owner.name` in place of a method or a built-in."""
    stand_in = _Builtin.around(wrapper) if isinstance(original, BuiltinFunctionType) else wrapper
    functools.update_wrapper(stand_in, original)
    _copy_signature(original, stand_in)
    # Pickle looks a function up by these two, and must find the same object.
    is_module = isinstance(owner, ModuleType)
    stand_in.__module__ = owner.__name__ if is_module else owner.__module__
    stand_in.__qualname__ = name if is_module else f"{owner.__qualname__}.{name}"
    return stand_in


def wrap_in_place(
    function: FunctionType, make_wrapper: Callable[[Function], Function]
) -> Callable[[], None]:
    """Exchange the function's code, and return how to undo that.

    It stays the same object with the same globals. So every name for it is wrapped, and tables
    that know it by identity, such as TorchScript's built-ins, still do.
    """
    code, keywords, attributes = function.__code__, function.__kwdefaults__, dict(vars(function))
    original = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    functools.update_wrapper(original, function)
    original.__kwdefaults__, original.__dict__ = keywords, dict(attributes)
    relayed = {"_trainprof_wrapper": hide_frame(make_wrapper(original))}
    _copy_signature(original, function)
    function.__code__, function.__kwdefaults__ = _relay_code(code.co_freevars), relayed
    vars(function)["__wrapped__"] = original

    def undo() -> None:
        if function.__kwdefaults__ is relayed:  # Else ours stays beneath another, passing calls on.
            function.__code__, function.__kwdefaults__ = code, keywords
            for name in ("__wrapped__", "__signature__"):
                vars(function).pop(name, None)
            vars(function).update(attributes)

    return undo


def _copy_signature(original: Function, stand_in: Function) -> None:
    """`inspect.getfullargspec` does not follow `__wrapped__`."""
    with contextlib.suppress(TypeError, ValueError):
        vars(stand_in)["__signature__"] = inspect.signature(original)


@functools.cache
def _hide_code(code: CodeType, file: str) -> CodeType:
    folder, name = os.path.split(file)
    hidden = code.replace(co_filename=os.path.join(folder, _UNCOUNTED, name))
    exempt_code(hidden)
    return hidden


@functools.cache
def _relay_code(free: tuple[str, ...]) -> CodeType:
    """Code that passes a call on, with the free variables of the code that it stands in for."""
    scope: dict[str, Any] = {}
    exec(compile(_RELAY.format(free=", ".join(free)), __file__, "exec"), scope)
    return _hide_code(scope["enclose"](*free).__code__, __file__)


class _Builtin:
    """Stands in for a built-in. Kept in a class, as by `log = print`, it gets no `self`."""

    __qualname__: str
    __wrapped__: Function

    @classmethod
    def around(cls, function: Function) -> Any:
        """The call goes straight to the function, so that its caller's frame is the next one up."""
        return type(cls.__name__, (cls,), {"__call__": staticmethod(function)})()

    def __reduce__(self) -> str:
        return self.__qualname__

    def __eq__(self, other: object) -> bool:
        return other is self or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
