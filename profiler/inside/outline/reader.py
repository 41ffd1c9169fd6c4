"""Finds the job's outline during its first iterations, and notes it."""

from __future__ import annotations

import dataclasses

from ..marks.clock import Clock
from .outline import Outline
from .plain_loop import READINGS, LoopReader
from .trainers import read_trainer


class OutlineReader:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._reader = LoopReader()
        self._is_done = False

    def on_boundary(self, completed: int) -> None:
        if self._is_done:
            return
        with self._clock.overhead():
            try:
                outline = self._read(completed)
            except Exception:  # Another release of a framework may keep its settings elsewhere.
                outline = Outline()
            if outline is not None:
                self._is_done = True
                self._clock.journal.note("fact", name="outline", value=dataclasses.asdict(outline))

    def _read(self, completed: int) -> Outline | None:
        """None until it is known."""
        if completed == 0:
            # A plain loop is not read yet: the names that it sets after an update have no values.
            return read_trainer()
        outline = self._reader.read(completed + 1)
        return outline if completed >= READINGS else None
