"""Reads and changes the arguments of wrapped calls, above all those that name files."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from ..patches import Function

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def changing_argument(
    position: int | None, name: str, change: Callable[[Any], Any], is_forced: bool = False
) -> Callable[[Function], Function]:
    """A wrapper that passes one argument through `change`; if forced, even when it is not given."""

    def make_wrapper(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if position is not None and len(args) > position:
                args = (*args[:position], change(args[position]), *args[position + 1 :])
            elif name in kwargs or is_forced:
                kwargs[name] = change(kwargs.get(name))
            return original(*args, **kwargs)

        return wrapper

    return make_wrapper


def name_arguments(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Unlike `Signature.bind`, this accepts the old keywords that a decorator would take out."""
    return {**dict(zip(inspect.signature(function).parameters, args, strict=False)), **kwargs}


def as_path(value: object, dir_fd: int | None = None) -> str | None:
    """The path that an argument names. None for a descriptor, a file object or a mistake."""
    if not isinstance(value, (str, bytes, os.PathLike)) or not (path := os.fsdecode(value)):
        return None
    return path if dir_fd is None else os.path.join(_folder_of(dir_fd), path)


def _folder_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    import posix  # Without a supervisor, `os.readlink` leads back here.

    return posix.readlink(f"/proc/self/fd/{descriptor}")
