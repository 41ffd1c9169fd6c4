"""Notes collecting garbage by hand, leaving figures open, and torch's settings."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any

from .. import frames
from ..marks.clock import CLAIM
from ..marks.loop import Loop
from ..patches import Function
from ..protocol import PERIODIC_STACK, Stack

CLEANUP = "cleanup"  # a kind of site

_CLEANUPS = ("gc:collect", "torch.cuda:empty_cache", "torch.mps:empty_cache")
_MOST_PERIODIC_STACKS = 64
_NOTABLE_GROWTH = 1.02


class HousekeepingProbe:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._figures: dict[str, Any] = {"open": 0, "rises": 0, "stack": ()}
        self._rose_in = -1
        self._written_figures = 0
        self._periodic_stacks: set[Stack] = set()
        self._peak = 0
        self._resource: Any = None

    def install(self) -> None:
        for path in _CLEANUPS:
            self._loop.patches.wrap(path, self._wrap_cleanup(path.replace(":", ".")))
        count = self._loop.patches.before(self._count_figures, self._loop.is_elsewhere)
        self._loop.patches.wrap("matplotlib.pyplot:new_figure_manager", count)
        if sys.platform != "win32":
            import resource

            self._resource = resource

    def note_settings(self) -> None:
        torch = self._loop.torch
        value = {
            "threads": torch.get_num_threads(),
            "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
        }
        self._loop.clock.journal.note("fact", name="settings", value=value)

    def take_periodic_stack(self) -> None:
        """From the background, note the stack of a plot, log or save, or of a new peak of memory.

        Nothing else names the line of work outside the window, or of a process that is killed.
        """
        clock, resource = self._loop.clock, self._resource
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if resource else 0
        is_peak = peak > self._peak * _NOTABLE_GROWTH
        if not is_peak and (
            clock.level != CLAIM or len(self._periodic_stacks) >= _MOST_PERIODIC_STACKS
        ):
            return
        time_ns, frame = clock.now(), sys._current_frames().get(clock.thread or 0)
        stack = frames.stack_of(frame) if frame else ()
        del frame
        own = [at for at, each in enumerate(stack) if each[0].startswith(frames.OWN_FOLDER)]
        call = stack[: own[0]] if own else stack
        if is_peak:
            self._peak = peak
            clock.journal.note("fact", name="peak_stack", value=stack)
        if clock.level == CLAIM and call not in self._periodic_stacks:
            self._periodic_stacks.add(call)
            clock.journal.note("fact", name=PERIODIC_STACK, value=[time_ns, call])

    def write(self) -> None:
        figures = dict(self._figures)
        if figures["open"] > self._written_figures * _NOTABLE_GROWTH:
            self._written_figures = figures["open"]
            self._loop.clock.journal.note("fact", name="figures", value=figures)

    def _wrap_cleanup(self, name: str) -> Callable[[Function], Function]:
        loop, clock = self._loop, self._loop.clock
        find_site = loop.patches.guard(self._find_cleanup_site)

        def make_wrapper(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if loop.is_compiling() or clock.level == CLAIM or clock.thread != get_ident():
                    return original(*args, **kwargs)
                site = find_site(name)
                if site is None:
                    return original(*args, **kwargs)
                outer = clock.enter(site, clock.level)
                try:
                    return original(*args, **kwargs)
                finally:
                    clock.leave(outer)

            return wrapper

        return make_wrapper

    def _find_cleanup_site(self, name: str) -> int:
        clock, caller = self._loop.clock, frames.outside_caller()
        key = (name, caller.f_code, caller.f_lasti)
        is_new = key not in clock.sites and clock.has_room
        site = clock.site(key, CLEANUP, name=name)
        if is_new:
            clock.journal.note("fact", name=f"place:{site}", value=frames.stack_of(caller))
        return site

    def _count_figures(self, *_: object) -> None:
        """Count the iterations in which more figures were open than ever before."""
        figures, iteration = self._figures, self._loop.counter.count
        now_open = len(sys.modules["matplotlib._pylab_helpers"].Gcf.figs) + 1
        if now_open > figures["open"]:
            figures["rises"] += iteration not in (0, self._rose_in)
            figures["stack"] = frames.stack_of(sys._getframe())
            figures["open"], self._rose_in = now_open, iteration
