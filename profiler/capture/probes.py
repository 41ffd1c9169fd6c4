"""Notes what the advice needs to know of the program's state."""

from __future__ import annotations

from typing import Any

from .loop import Loop


class Probes:
    """The session guards every call here, and makes all but `on_tick` in the training thread."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def install(self) -> None:
        """torch has been imported. Nothing may ever train in this process."""

    def on_model(self, module: Any, site: int) -> None:
        """A module with weights is about to be called from a new site."""

    def on_loader(self, loader: Any, site: int) -> None:
        """A loader is about to be opened from a new site, perhaps by a background thread."""

    def on_boundary(self, completed: int, stage: str) -> None:
        """An iteration's first update is about to happen, or the user has called `step()`."""

    def on_tick(self) -> None:
        """Called a few times a second in the background thread, ahead of each flush."""

    def on_end(self) -> None:
        """The process is ending, or the block is being left."""
