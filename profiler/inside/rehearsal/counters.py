"""Whatever may rise with a loop's turns: how to read it, move it on, and watch it."""

from __future__ import annotations

import contextlib
import gc
import itertools
import operator
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from .. import frames
from . import frame_slots
from .frame_slots import MISSING
from .watched import Remainder, Source, table_keys, watch

_GLOBALS = "<globals>"
_MOST_DEPTH, _MOST_HOLDERS, _MOST_NAMES = 6, 3000, 2000
_PLAIN_HOLDERS = ("argparse", "types", "collections", "torch.optim.lr_scheduler")
_SIZED_ITERATORS: tuple[type, ...] = (type(iter(range(1))), type(iter([])), type(iter(())))
_PULLED_AT_ONCE, _MOST_TABLE_KEYS = 4096, 32

Frames = dict[CodeType, FrameType]  # outermost first


class Counter(Source):
    drives = False  # Its end is the loop's end.

    def read(self, running: Frames) -> float | None:
        raise NotImplementedError

    def count_left(self) -> float | None:
        """How much further it can rise, if that is known."""
        return None

    def move(self, running: Frames, start: float, amount: float, deadline: float) -> float:
        """Make it `start + amount`, or as near as it gets, and return the amount that it made."""
        raise NotImplementedError

    def watch(self, running: Frames, value: float) -> None:
        self.value = value


def is_script(frame: FrameType) -> bool:
    """Whether it is the user's or a framework's, and not Python's, torch's or ours."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package == "torch":
        return frames.is_user_file(frame.f_code.co_filename)
    return not frame.f_code.co_filename.startswith(frames.OWN_FOLDER)


class Variable(Counter):
    """A whole number or a list, at a path of names from a running function."""

    def __init__(self, code: CodeType, names: tuple[Any, ...]) -> None:
        self._code, self._names = code, names

    def read(self, running: Frames) -> float | None:
        return _measure(self._find_holder(running).get(self._names[-1]))

    def move(self, running: Frames, start: float, amount: float, deadline: float) -> float:
        holder, name, goal = self._find_holder(running), self._names[-1], round(start + amount)
        old = holder.get(name)
        if type(old) is list:
            # What a loop collects is there in full, so that the code which reads it finds it so.
            if old and (missing := goal - len(old)) > 0:
                old += itertools.islice(itertools.cycle(old[-min(missing, len(old)) :]), missing)
        elif isinstance(old, Remainder):
            holder[name] = goal % int(old.period.every)
        elif isinstance(old, int):
            holder[name] = goal
        elif hasattr(old, "fill_"):
            old.data.fill_(goal)
        elif _measure(old) is not None:
            holder[name] = type(old)(goal)
        return amount

    def watch(self, running: Frames, value: float) -> None:
        self.value = value
        holder, name = self._find_holder(running), self._names[-1]
        old = holder.get(name)
        # Compiled code would trace into a watched attribute of its module.
        is_compiled = "_compiled_call_impl" in vars_of(holder) or "_forward_hooks" in vars_of(
            holder
        )
        if isinstance(old, int) and not (is_compiled and has_compiled()):
            holder[name] = watch(old.real, ((self, 1),))

    def _find_holder(self, running: Frames) -> Any:
        if (frame := running.get(self._code)) is None:
            return {}
        first, *rest = self._names
        holder = frame.f_globals if first == _GLOBALS else frame_slots.open_variables(frame)
        for name in (rest if first == _GLOBALS else self._names)[:-1]:
            holder = _open(holder.get(name))
        return holder


def vars_of(holder: Any) -> Any:
    return holder if isinstance(holder, dict) else ()


def has_compiled() -> int:
    """The number of graphs that torch.compile has made."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _measure(value: Any) -> int | None:
    kind = type(value)
    if kind is list:
        return len(value)
    if issubclass(kind, int):
        return (
            value.real if kind is not bool and kind.__module__ in ("builtins", _WATCHED) else None
        )
    if kind.__module__ == "numpy" and kind.__name__.startswith("int"):
        return int(value)
    if kind.__name__ == "Tensor" and not value.is_floating_point() and value.numel() == 1:
        with contextlib.suppress(Exception):
            return int(value.item())
    return None


_WATCHED = Remainder.__module__


def _open(value: Any) -> Any:
    """Its entries or attributes, without running any code of its own."""
    if isinstance(value, dict):
        return value
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}


class Variables:
    """Finds every variable within reach of the running functions."""

    def __init__(self) -> None:
        self._known: dict[tuple[CodeType, tuple[Any, ...]], Variable] = {}

    def scan(self, running: Frames) -> dict[Counter, float]:
        packages = {str(x.f_globals.get("__name__")).partition(".")[0] for x in running.values()}
        waiting: deque[tuple[CodeType, tuple[Any, ...], Any]] = deque()
        for code, frame in running.items():
            if frames.is_user_file(code.co_filename):
                waiting.append((code, (_GLOBALS,), frame.f_globals))
            waiting.append((code, (), frame_slots.open_variables(frame)))
        values: dict[Counter, float] = {}
        seen: dict[int, object] = {}  # It holds each, so that no id is used again.
        while waiting and len(seen) < _MOST_HOLDERS:
            code, path, holder = waiting.popleft()
            if id(holder) in seen or len(vars_of(holder)) > _MOST_NAMES:
                continue
            seen[id(holder)] = holder
            for name, value in list(holder.items()):
                if type(name) is not str or name.startswith("__") or value is MISSING:
                    continue
                if isinstance(value, (dict, set, frozenset)) and len(value) <= _MOST_TABLE_KEYS:
                    table_keys.update(key for key in list(value) if type(key) is int)
                if (number := _measure(value)) is not None:
                    key = code, (*path, name)
                    values[self._known.get(key) or self._add(*key)] = number
                elif len(path) < _MOST_DEPTH and _may_count(type(value), packages):
                    waiting.append((code, (*path, name), _open(value)))
        return values

    def _add(self, code: CodeType, names: tuple[Any, ...]) -> Variable:
        return self._known.setdefault((code, names), Variable(code, names))


def _may_count(kind: type, running_packages: set[str]) -> bool:
    """The script's own objects, and those of the frameworks that drive it. Not a queue's count."""
    module = str(kind.__module__)
    if kind is dict or module in _PLAIN_HOLDERS or module.partition(".")[0] in running_packages:
        return not issubclass(kind, (type, ModuleType))
    return frames.is_user_file(getattr(sys.modules.get(module), "__file__", None) or "<built-in>")


class _Shape(NamedTuple):
    left: int | None = None
    stride: int | None = None  # by which its items, or their first parts, rise
    only_counts: bool = False  # Its items are those numbers alone.


def _look_into(iterator: Any, depth: int = 0) -> _Shape:
    """Through `enumerate`, `zip` and a progress bar, without taking an item."""
    kind = type(iterator)
    if kind in _SIZED_ITERATORS:
        items = iterator.__reduce__()[1][0]
        stride = items.step if isinstance(items, range) else None
        return _Shape(operator.length_hint(iterator), stride, stride is not None)
    if kind is itertools.count:
        return _Shape(None, 1, True) if "," not in repr(iterator) else _Shape()
    is_bar = kind is GeneratorType and iterator.gi_code.co_name in ("__iter__", "track")
    is_bar = is_bar and not frames.is_user_file(iterator.gi_code.co_filename)
    if depth > 3 or not (is_bar or kind in (enumerate, zip)):
        return _Shape()
    parts = gc.get_referents(iterator)
    if kind is zip:
        parts = list(iterator.__reduce__()[1])
    parts += [x for each in parts if type(each) is FrameType for x in gc.get_referents(each)]
    shapes = [_look_into(each, depth + 1) for each in parts]
    if is_bar:
        return next((each for each in shapes if each.only_counts), _Shape())
    left = min((each.left for each in shapes if each.left is not None), default=None)
    return _Shape(left, 1 if kind is enumerate else shapes[0].stride if shapes else None)


class LoopIterator:
    """Takes the place of a running `for` loop's iterator."""

    def __init__(self, inner: Iterator[Any], loop: ForLoop, is_busy: bool) -> None:
        self.inner = inner
        self.shape = _look_into(inner)
        self.position = 0
        self.is_busy = is_busy  # in the midst of giving an item
        self.before_next: Callable[[], None] | None = None
        self.error: BaseException | None = None  # met while skipping, and raised in its turn
        self._loop = loop

    def __iter__(self) -> LoopIterator:
        return self

    def __next__(self) -> Any:
        self.is_busy = False
        if self.before_next is not None:
            callback, self.before_next = self.before_next, None
            callback()
        if self.error is not None:
            raise self.error
        self.is_busy = True
        item = next(self.inner)
        self.is_busy = False
        self.position += 1
        if self._loop.is_watched and (stride := self.shape.stride):
            if type(item) is int:
                return watch(item, ((self._loop, stride),))
            if type(item) is tuple and item and type(item[0]) is int:
                return watch(item[0], ((self._loop, stride),)), *item[1:]
        return item


class ForLoop(Counter):
    """One `for` statement. It counts the items of the pass that is under way."""

    drives = True

    def __init__(self, place: tuple[str, int]) -> None:
        self.place = place
        self.is_watched = False
        self.only_counts = False
        self._left: int | None = None
        # A loop that is left must drop its iterator, as a loader's workers wait for that.
        self._current: Callable[[], LoopIterator | None] = lambda: None

    @property
    def iterator(self) -> LoopIterator | None:
        return self._current()

    def follow(self, frame: FrameType, running: frame_slots.RunningLoop) -> None:
        found = frame_slots.read_slot(frame, running.slot)
        if type(found) is not LoopIterator and hasattr(type(found), "__next__"):
            found = LoopIterator(found, self, is_busy=frame.f_lasti <= running.offset + 2)
            frame_slots.write_slot(frame, running.slot, found)
        if type(found) is LoopIterator:
            self._current, self.only_counts = weakref.ref(found), found.shape.only_counts

    def read(self, running: Frames) -> float | None:
        if (iterator := self.iterator) is None:
            return None
        left = 0 if iterator.error else iterator.shape.left
        self._left = left and left - iterator.position
        return iterator.position

    def count_left(self) -> float | None:
        return self._left

    def move(self, running: Frames, start: float, amount: float, deadline: float) -> float:
        iterator, size, goal = self.iterator, 1, round(start + amount)
        while iterator and iterator.position < goal and not iterator.error:
            began = time.monotonic()
            if began > deadline:
                break
            try:
                for _ in range(min(size, goal - iterator.position)):
                    next(iterator.inner)
                    iterator.position += 1
            except Exception as error:
                iterator.error = error
            size = min(2 * size, _PULLED_AT_ONCE) if time.monotonic() - began < 0.01 else 1
        return iterator.position - start if iterator else 0

    def watch(self, running: Frames, value: float) -> None:
        self.value, self.is_watched = value, True


class Loops:
    def __init__(self) -> None:
        self._known: dict[tuple[CodeType, int], ForLoop] = {}

    def follow(self, running: Frames) -> tuple[ForLoop, ...]:
        """Those that are running now, outermost first."""
        found = []
        for code, frame in running.items():
            for each in frame_slots.list_loops(frame):
                if (code, each.offset) not in self._known:
                    lines = (x for start, end, x in code.co_lines() if start <= each.offset < end)
                    place = code.co_filename, next(lines, None) or frame.f_lineno
                    self._known[code, each.offset] = ForLoop(place)
                found.append(self._known[code, each.offset])
                found[-1].follow(frame, each)
        return tuple(found)
