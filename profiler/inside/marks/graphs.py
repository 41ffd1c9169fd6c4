"""Keeps out of a CUDA graph's capture, and counts a replay of a captured update as an iteration."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary

from ..patches import Function
from ..protocol import GRAPH
from .clock import CLAIM, PASS
from .loop import Loop

_GRAPH = "torch.cuda.graphs:CUDAGraph"


class Graphs:
    def __init__(self, loop: Loop, before_capture: Callable[[], None]) -> None:
        self._loop = loop
        self._before_capture = loop.patches.guard(before_capture)
        self._updaters: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # a graph's optimizer
        self._outer = 0

    def install(self) -> None:
        self._loop.patches.wrap(f"{_GRAPH}.capture_begin", self._wrap_begin)
        self._loop.patches.wrap(f"{_GRAPH}.capture_end", self._wrap_end)
        self._loop.patches.wrap(f"{_GRAPH}.replay", self._wrap_replay)

    def _wrap_begin(self, original: Function) -> Function:
        loop, clock = self._loop, self._loop.clock

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if clock.thread == get_ident():
                self._before_capture()
            result = original(*args, **kwargs)
            # What is captured does not run, so none of it is marked.
            loop.captured_steps, self._outer, clock.level = [], clock.level, CLAIM
            return result

        return wrapper

    def _wrap_end(self, original: Function) -> Function:
        loop = self._loop

        def wrapper(graph: Any, /) -> Any:
            steps, loop.captured_steps = loop.captured_steps, None
            if steps is not None:
                loop.clock.level = self._outer
            self._updaters.pop(graph, None)
            if steps:
                self._updaters[graph] = steps[0]
            return original(graph)

        return wrapper

    def _wrap_replay(self, original: Function) -> Function:
        loop, clock = self._loop, self._loop.clock

        def wrapper(graph: Any, /) -> Any:
            updater = self._updaters.get(graph)
            if updater is None or clock.level or not loop.owns_thread(trains=True):
                return original(graph)
            loop.counter.has_new_gradients = True
            loop.counter.begin_update(updater)
            outer = clock.enter(clock.site(GRAPH, GRAPH), PASS)
            try:
                return original(graph)
            finally:
                clock.leave(outer)
                loop.counter.end_update()

        return wrapper
