"""Puts the user's own blocks and functions in a phase."""

from __future__ import annotations

import gc
import os
import types
from collections.abc import Sequence
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from typing import Any

from ..disguise import wrap_in_place
from ..frames import is_user_file
from ..outline.loading_function import find_loading_function
from ..patches import Function
from ..phases import CLAIMS, PHASES
from ..protocol import ASSIGNED
from .clock import CLAIM, PASS
from .loop import Loop


class Phase:
    """Marks a block, or the named function, as one phase. An unknown phase is a part of `other`."""

    def __init__(self, loop: Loop, phase: str, function: str = "") -> None:
        self._loop = loop
        self._is_block = not function
        self._phase, self._name = (phase, function) if phase in PHASES else ("other", str(phase))
        self._outer: list[int | None] = []

    def __enter__(self) -> None:
        loop, phase, name = self._loop, self._phase, self._name
        if loop.is_compiling():
            return
        clock, outer = loop.clock, None
        if loop.owns_thread() and clock.level < CLAIM:
            site = clock.site((phase, name), ASSIGNED, phase=phase, name=name, block=self._is_block)
            level = CLAIM if phase in CLAIMS else PASS if phase == "data" else clock.level
            outer = clock.enter(site, level)
            loop.counter.fetched |= phase == "data"
        self._outer.append(outer)

    def __exit__(self, *_: object) -> None:
        if not self._loop.is_compiling() and (outer := self._outer.pop()) is not None:
            self._loop.clock.leave(outer)


class Assignments:
    """Finds functions by name and times them, whichever reference they are called by."""

    def __init__(self, loop: Loop, assignments: Sequence[Sequence[str]]) -> None:
        self._loop = loop
        self._missing = {name: phase for phase, name in assignments}
        self._is_loading_named = "data" in self._missing.values()

    def install(self) -> None:
        if self._missing:
            patches = self._loop.patches
            patches.wrap("torch.optim:Optimizer.__init__", patches.before(lambda *_: self.search()))

    def on_warm_up(self, completed: int) -> None:
        """An update is about to happen, ahead of the window."""
        if self._missing:
            with self._loop.clock.overhead():
                self.search()

    def assume_loading(self) -> None:
        """The first iteration fetched from no DataLoader. What the user has marked comes first."""
        clock = self._loop.clock
        if self._is_loading_named or ("data", "") in clock.sites:
            return
        with clock.overhead():
            if function := find_loading_function(self._loop.torch):
                self._time(function, "data", function.__qualname__.replace("<locals>.", ""))

    def search(self) -> None:
        """Walk the heap for the functions not yet found. It takes some tens of milliseconds."""
        if not self._missing:
            return
        wanted = {name.rpartition(".")[2] for name in self._missing}
        functions = [
            each
            for each in gc.get_objects()
            if type(each) is types.FunctionType and each.__code__.co_name in wanted
        ]
        for name in list(self._missing):
            matches = [function for function in functions if _is_named(function, name)]
            # A bare name means the user's function, not its namesakes in libraries.
            chosen = [each for each in matches if is_user_file(each.__code__.co_filename)]
            for function in chosen or (matches if "." in name else ()):
                self._time(function, self._missing[name], name)
            if chosen or (matches and "." in name):
                del self._missing[name]

    def _time(self, function: types.FunctionType, phase: str, name: str) -> None:
        loop, flags = self._loop, function.__code__.co_flags
        if flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):
            return

        def make_wrapper(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if loop.is_compiling():
                    return original(*args, **kwargs)
                if flags & CO_GENERATOR:
                    return generator_wrapper(original(*args, **kwargs))
                with Phase(loop, phase, name):
                    return original(*args, **kwargs)

            return wrapper

        def generator_wrapper(generator: Any) -> Any:
            sent = None
            try:
                while True:
                    with Phase(loop, phase, name):
                        item = generator.send(sent)
                    sent = yield item
            except StopIteration as end:
                return end.value
            finally:
                generator.close()

        loop.patches.on_restore(wrap_in_place(function, make_wrapper))


def _is_named(function: types.FunctionType, name: str) -> bool:
    stem = os.path.splitext(os.path.basename(function.__code__.co_filename))[0]
    inner = function.__qualname__.replace("<locals>.", "")
    return any(f".{module}.{inner}".endswith(f".{name}") for module in (function.__module__, stem))
