"""What capture learns from the interpreter's frames, without ever turning tracing on."""

from __future__ import annotations

import dis
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

from .protocol import Stack

OWN_FOLDER = os.path.dirname(__file__) + os.sep

# Code that is generated or downloaded as the script runs.
_WRITTEN_BY_LIBRARIES = re.compile(
    r"^<(?!ipython|stdin)|/torchinductor_|/torch_geometric\.[^/]*$|/transformers_modules/|/torch/hub/"
)


def is_user_file(
    file: str, libraries: tuple[str, ...] = (OWN_FOLDER, os.path.dirname(os.__file__))
) -> bool:
    """Whether the file is the user's own code. `libraries` are folders besides site-packages."""
    if "site-packages" in file or "dist-packages" in file:
        return "/trainprof/trainer/" in file  # The reference trainer stands for a user's script.
    return not _WRITTEN_BY_LIBRARIES.search(file) and not file.startswith(libraries)


def walk(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def find_users_line(frame: FrameType | None) -> tuple[str, int] | None:
    """The innermost, among the frame and its callers."""
    places = ((each.f_code.co_filename, each.f_lineno) for each in walk(frame))
    return next((place for place in places if is_user_file(place[0])), None)


def stack_of(frame: FrameType) -> Stack:
    return tuple(
        (each.f_code.co_filename, each.f_lineno or 0, function_name(each.f_code))
        for each in walk(frame)
    )[::-1]


def function_name(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name)


def outside_caller() -> FrameType:
    """The innermost frame that is not capture's own."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(OWN_FOLDER):
        frame = frame.f_back
    return frame


class _ReturnSignal:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def __call__(self, *_: object) -> None:
        """Do nothing, should a debugger turn tracing on later."""

    def __del__(self) -> None:
        self._callback()


def call_on_return(frame: FrameType, callback: Callable[[], None]) -> None:
    """Call back when the frame's function returns.

    A frame's trace slot is unused while tracing is off, and is released with the frame.
    """
    if frame.f_trace is None and sys.gettrace() is None:
        frame.f_trace = _ReturnSignal(callback)


def is_iterator(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name == "__next__"


@functools.lru_cache(maxsize=256)
def works_before_yielding(code: CodeType, offset: int) -> bool:
    """Whether an iterator, now at `offset`, does more than hand on what it is fetching."""
    later = [each.opname for each in dis.get_instructions(code) if each.offset > offset]
    for name in later:
        if name.startswith(("YIELD", "RETURN")):
            return False
        if name.startswith(("CALL", "BINARY")):
            return True
    return False
