"""Running `for` loops as counters: each gets an iterator of ours in front of its own."""

from __future__ import annotations

import gc
import itertools
import operator
import time
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, GeneratorType
from typing import Any, NamedTuple

from .. import frames
from . import frame_slots
from .counters import Counter, Frames
from .watched import watch

_SIZED_ITERATORS: tuple[type, ...] = (type(iter(range(1))), type(iter([])), type(iter(())))
_MOST_WRAPPER_DEPTH = 3
# A skip takes items in growing runs between two looks at the clock, as long as the runs are quick.
_MOST_RUN_ITEMS, _QUICK_RUN_SECONDS = 4096, 0.01


class _Shape(NamedTuple):
    """What is known of the items that an iterator has yet to give."""

    remaining: int | None = None
    stride: int | None = None  # by which its items, or their first parts, rise
    only_counts: bool = False  # Its items are those numbers alone.


def _find_shape(iterator: Any, depth: int = 0) -> _Shape:
    """It looks through `enumerate`, `zip` and a progress bar, and takes no item."""
    kind = type(iterator)
    if kind in _SIZED_ITERATORS:
        items = iterator.__reduce__()[1][0]
        stride = items.step if isinstance(items, range) else None
        return _Shape(operator.length_hint(iterator), stride, stride is not None)
    if kind is itertools.count:
        return _Shape(None, 1, True) if "," not in repr(iterator) else _Shape()
    is_bar = kind is GeneratorType and iterator.gi_code.co_name in ("__iter__", "track")
    is_bar = is_bar and not frames.is_user_file(iterator.gi_code.co_filename)
    if depth > _MOST_WRAPPER_DEPTH or not (is_bar or kind in (enumerate, zip)):
        return _Shape()
    parts = gc.get_referents(iterator)
    if kind is zip:
        parts = list(iterator.__reduce__()[1])
    parts += [x for each in parts if type(each) is FrameType for x in gc.get_referents(each)]
    shapes = [_find_shape(each, depth + 1) for each in parts]
    if is_bar:
        return next((each for each in shapes if each.only_counts), _Shape())
    remaining = min((x.remaining for x in shapes if x.remaining is not None), default=None)
    if kind is enumerate:
        return _Shape(remaining, stride=1)
    return _Shape(remaining, shapes[0].stride if shapes else None)


class LoopIterator:
    """Takes the place of a running `for` loop's iterator."""

    def __init__(self, inner: Iterator[Any], loop: ForLoop, is_fetching: bool) -> None:
        self.inner = inner
        self.shape = _find_shape(inner)
        self.is_generator = type(inner) is GeneratorType and not self.shape.only_counts
        self.position = 0
        self.is_fetching = is_fetching  # inside the inner iterator's `__next__`
        self.before_next: Callable[[], None] | None = None
        self.exchange: Callable[[Any], Any] | None = None  # replaces each item
        self.error: BaseException | None = None  # met while skipping, and raised at the next item
        self._loop = loop

    def __iter__(self) -> LoopIterator:
        return self

    def __next__(self) -> Any:
        self.is_fetching = False
        if self.before_next is not None:
            callback, self.before_next = self.before_next, None
            callback()
        if self.error is not None:
            raise self.error
        self.is_fetching = True
        item = next(self.inner)
        self.is_fetching = False
        self.position += 1
        if self.exchange is not None:
            item = self.exchange(item)
        if self._loop.is_watched and (stride := self.shape.stride):
            if type(item) is int:
                return watch(item, ((self._loop, stride),))
            if type(item) is tuple and item and type(item[0]) is int:
                return watch(item[0], ((self._loop, stride),)), *item[1:]
        return item


class ForLoop(Counter):
    """One `for` statement. It counts the items of the pass that is under way."""

    drives_loop = True

    def __init__(self, place: tuple[str, int]) -> None:
        self.place = place
        self.is_watched = False
        self.only_counts = False
        self._remaining: int | None = None
        # A loop that is left must drop its iterator, as a loader's workers wait for that.
        self._current: Callable[[], LoopIterator | None] = lambda: None

    @property
    def iterator(self) -> LoopIterator | None:
        return self._current()

    @property
    def is_fetching(self) -> bool:
        return self.iterator is not None and self.iterator.is_fetching

    def follow(self, frame: FrameType, running: frame_slots.RunningLoop) -> None:
        """Put our iterator in front of the loop's own, unless it is there already."""
        found = frame_slots.read_slot(frame, running.slot)
        if type(found) is not LoopIterator and hasattr(type(found), "__next__"):
            is_at_for_iter = frame.f_lasti <= running.offset + 2
            found = LoopIterator(found, self, is_fetching=is_at_for_iter)
            frame_slots.write_slot(frame, running.slot, found, found.is_fetching)
        if type(found) is LoopIterator:
            self._current, self.only_counts = weakref.ref(found), found.shape.only_counts

    def read(self, running: Frames) -> float | None:
        # If the training runs inside a generator, the loop that counts is the generator's own.
        if (iterator := self.iterator) is None or (iterator.is_fetching and iterator.is_generator):
            return None
        remaining = 0 if iterator.error else iterator.shape.remaining
        self._remaining = remaining and remaining - iterator.position
        return iterator.position

    def count_remaining(self) -> float | None:
        return self._remaining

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
            is_quick = time.monotonic() - began < _QUICK_RUN_SECONDS
            size = min(2 * size, _MOST_RUN_ITEMS) if is_quick else 1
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
