"""Notes what the advice needs to know of the program's state."""

from __future__ import annotations

import sys
from typing import Any

from .. import frames
from ..marks.loop import Loop
from ..protocol import CAPTURED, REHEARSING, WINDOW_CLOSED
from .calls import CallProbe
from .clues import ClueProbe
from .datasets import describe_dataset
from .fetches import FetchProbe
from .graphs import GraphProbe
from .housekeeping import HousekeepingProbe
from .memory import MemoryProbe
from .modules import ModuleProbe
from .shapes import ShapeProbe
from .syncs import SyncProbe

# By then the optimizer has its state, and the split of memory has settled.
_SPLIT_ITERATIONS = 2
_MOST_PLACES = 256


class Probes:
    """The session guards every call here, and makes all but `on_tick` in the training thread."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._places = 0
        self._is_capturing = True
        self._memory = MemoryProbe(loop)
        self._shapes = ShapeProbe(loop)
        self._fetches = FetchProbe(loop, self._shapes, self._memory.read_device)
        self._graphs = GraphProbe(loop, self._memory)
        self._housekeeping = HousekeepingProbe(loop)
        self._modules = ModuleProbe(loop)
        self._calls = CallProbe(loop)
        self._clues = ClueProbe(loop)
        self._syncs = SyncProbe(loop)

    def install(self) -> None:
        """torch has been imported. Nothing may ever train in this process."""
        for probe in (self._memory, self._fetches, self._graphs, self._housekeeping, self._calls):
            probe.install()
        self._clues.install()
        self._syncs.install()

    def on_model(self, module: Any, site: int) -> None:
        """A module with weights is about to be called from a new site."""
        if self._note_place(site):
            self._shapes.see_call(sys._getframe())
            self._memory.add_model(module)

    def on_loader(self, loader: Any, site: int) -> None:
        """A loader is about to be opened from a new site, perhaps by a background thread."""
        if self._note_place(site):
            journal = self._loop.clock.journal
            value = describe_dataset(loader.dataset, journal.hide)
            journal.note("fact", name=f"loader:{site}", value=value)
            self._calls.note_loader(loader, site)
            self._fetches.add_loader(loader, site)

    def on_boundary(self, completed: int, stage: str) -> None:
        """An iteration's first update is about to happen, or the user has called `step()`."""
        if self._is_capturing and self._shapes.is_watching:
            self._shapes.end_iteration()
        if self._is_capturing:
            self._syncs.end_iteration(completed)
        if completed <= _SPLIT_ITERATIONS:
            with self._loop.clock.overhead():
                self._memory.note_split(is_final=completed == _SPLIT_ITERATIONS)
                self._housekeeping.note_settings()
        if self._is_capturing and stage == WINDOW_CLOSED:
            self._modules.start()
        elif self._is_capturing and stage in (REHEARSING, CAPTURED):
            self._is_capturing = False
            with self._loop.clock.overhead():
                self._modules.finish()
                self._fetches.finish()
                self._write()

    def end_trace(self) -> None:
        with self._loop.clock.overhead():
            self._modules.finish()
            self._memory.note_traced()

    def on_tick(self) -> None:
        """Called a few times a second in the background thread, ahead of each flush."""
        self._memory.read_device()
        if self._loop.counter.count:
            self._graphs.check_anomaly_mode()
            self._clues.take_stack()
        self._housekeeping.take_periodic_stack()
        self._write(is_last=False)

    def take_stack(self) -> None:
        """Between ticks. A rehearsal is weighed by these stacks, since samples have no times."""
        self._clues.take_stack()

    def on_end(self) -> None:
        """The process is ending, or the block is being left."""
        self._modules.finish()
        self._memory.note_ending()
        self._write()

    def _write(self, is_last: bool = True) -> None:
        self._fetches.write(is_last)
        self._shapes.write()
        self._housekeeping.write()

    def _note_place(self, site: int) -> bool:
        """The clock records stacks in the window only, and advice must name lines outside it."""
        self._places += 1
        if self._places > _MOST_PLACES:
            return False
        stack = frames.stack_of(sys._getframe())
        self._loop.clock.journal.note("fact", name=f"place:{site}", value=stack)
        return True
