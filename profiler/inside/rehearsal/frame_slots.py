"""Reads and replaces what a running frame holds: its variables, and the iterators of its loops.

Python has no call for the iterators, so they are reached through the frame's memory. Its layout is
found by experiment, and `is_supported` tries it out before any pointer is followed.
"""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import dis
import functools
import inspect
import sys
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

MISSING: Any = object()

_WORD = ctypes.sizeof(ctypes.c_void_p)
_MOST_HEADER_WORDS = 64
_TAG_BITS = 3  # the low bits of a pointer, which newer Pythons use as flags
# From 3.13 on, a frame's `f_locals` is a true view. Before, it is a copy that the script shares.
_HAS_LIVE_LOCALS = sys.version_info >= (3, 13)
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


class RunningLoop(NamedTuple):
    offset: int  # of its FOR_ITER
    slot: int


def list_loops(frame: FrameType) -> tuple[RunningLoop, ...]:
    """The `for` loops that the frame is in, outermost first."""
    offsets, loops = _map_loops(frame.f_code)
    return loops[bisect.bisect_right(offsets, frame.f_lasti) - 1]


def read_slot(frame: FrameType, slot: int) -> Any:
    pointer = _word_at(_find_slots(frame) + slot * _WORD) & ~_TAG_BITS
    return ctypes.cast(pointer, ctypes.py_object).value if pointer else MISSING


def write_slot(frame: FrameType, slot: int, value: object, is_in_use: bool = False) -> None:
    """The slot must hold an object that the frame owns.

    A loop that is waiting for its iterator has it in use. If that wait ends the loop, the
    interpreter releases the old iterator and not the new, so the old is held as long as the new.
    """
    old = ctypes.py_object(read_slot(frame, slot))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    ctypes.c_size_t.from_address(_find_slots(frame) + slot * _WORD).value = id(value)
    if is_in_use:
        weakref.finalize(value, ctypes.pythonapi.Py_DecRef, old).atexit = False
    else:
        ctypes.pythonapi.Py_DecRef(old)


class _LocalVariables:
    """The variables of a function's frame, as a mapping that can be assigned to."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._slots = _map_variables(frame.f_code)

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((name, self.get(name)) for name in self._slots)

    def get(self, name: str, default: Any = MISSING) -> Any:
        if _HAS_LIVE_LOCALS:
            return self._frame.f_locals.get(name, default)
        slot, is_cell = self._slots[name]
        value = read_slot(self._frame, slot)
        with contextlib.suppress(ValueError, AttributeError):  # An empty cell.
            return value.cell_contents if is_cell else value
        return default

    def __setitem__(self, name: str, value: object) -> None:
        slot, is_cell = self._slots[name]
        if _HAS_LIVE_LOCALS:
            self._frame.f_locals[name] = value
        elif is_cell:
            read_slot(self._frame, slot).cell_contents = value
        else:
            write_slot(self._frame, slot, value)


def open_variables(frame: FrameType) -> Any:
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    return _LocalVariables(frame) if is_function else frame.f_locals


@functools.cache
def is_supported() -> bool:
    """Whether the slots of two known iterators are found, in a frame that is hard to map."""

    def probe(outer: Iterator[int], inner: Iterator[int]) -> Iterator[bool]:
        for _ in outer:
            with contextlib.nullcontext(lambda: inner):
                try:
                    raise ValueError
                except ValueError:
                    for _ in inner:
                        start = _find_slots(sys._getframe())
                        slots = [start + x.slot * _WORD for x in list_loops(sys._getframe())]
                        yield list(map(_word_at, slots)) == [id(outer), id(inner)]

    if sys.implementation.name != "cpython":
        return False
    try:
        return next(probe(iter(range(1)), iter(range(1))))
    except Exception:
        return False


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _find_header(frame: FrameType) -> int:
    """From 3.11 on, the frame object only points to the frame, just after its `f_back`."""
    if sys.version_info < (3, 11):
        return id(frame)
    return _word_at(id(frame) + object.__basicsize__ + _WORD)


def _find_slots(frame: FrameType) -> int:
    return _find_header(frame) + _measure_header()


@functools.cache
def _measure_header() -> int:
    """The bytes ahead of a frame's first slot, which holds its first argument."""

    def probe(first: object) -> int:
        header, wanted = _find_header(sys._getframe()), id(first)
        offsets = range(0, _MOST_HEADER_WORDS * _WORD, _WORD)
        return next(x for x in offsets if _word_at(header + x) & ~_TAG_BITS == wanted)

    return probe(object())


@functools.cache
def _map_variables(code: CodeType) -> dict[str, tuple[int, bool]]:
    """Each name's slot, and whether that holds a cell."""
    cells = (*code.co_cellvars, *code.co_freevars)
    return {name: (slot, name in cells) for slot, name in enumerate(_list_slot_names(code))}


def _list_slot_names(code: CodeType) -> list[str]:
    """From 3.11 on, an argument that is a cell too has one slot."""
    shared = code.co_varnames if sys.version_info >= (3, 11) else ()
    cells = (name for name in code.co_cellvars if name not in shared)
    return [*code.co_varnames, *cells, *code.co_freevars]


@functools.cache
def _map_loops(code: CodeType) -> tuple[list[int], list[tuple[RunningLoop, ...]]]:
    """Follow the bytecode's every path, keeping count of the stack and of the loops on it."""
    bytecode = dis.Bytecode(code)
    instructions, first = list(bytecode), len(_list_slot_names(code))
    offsets = [each.offset for each in instructions]
    handlers = getattr(bytecode, "exception_entries", ())
    found: dict[int, tuple[RunningLoop, ...]] = {}
    waiting: list[tuple[int, int, tuple[RunningLoop, ...]]] = [(0, 0, ())]
    while waiting:
        offset, depth, loops = waiting.pop()
        if offset in found:
            continue
        number = bisect.bisect_left(offsets, offset)
        instruction = instructions[number]
        depth = max(0, depth)  # A generator begins by dropping a value.
        loops = tuple(each for each in loops if each.slot < first + depth)
        if instruction.opname == "FOR_ITER":
            loops = tuple(dict.fromkeys((*loops, RunningLoop(offset, first + depth - 1))))
        found[offset] = loops
        for entry in handlers:
            if entry.start <= offset < entry.end:
                kept = tuple(each for each in loops if each.slot < first + entry.depth)
                waiting.append((entry.target, entry.depth + 1 + entry.lasti, kept))
        if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=True)
            waiting.append((instruction.argval, depth + effect, loops))
        if instruction.opname not in (*_EXITS, *_ALWAYS_JUMPS) and number + 1 < len(instructions):
            effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
            waiting.append((offsets[number + 1], depth + effect, loops))
    return offsets, [found.get(offset, ()) for offset in offsets]
