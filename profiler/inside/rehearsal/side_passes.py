"""Notices a loop that runs between two updates, such as a validation, and tells of its turns."""

from __future__ import annotations

from collections import Counter as Tally
from collections.abc import Callable

from .loaders import Loader

_LEAST_REPEATS = 3  # of a model's call from one place, for it to mark a loop with no loader


class SidePasses:
    def __init__(
        self, now: Callable[[], int], on_turn: Callable[[object, int, float], None]
    ) -> None:
        """`on_turn` is given what marks the loop, the turn's number, and the seconds so far."""
        self._now = now
        self._on_turn = on_turn
        self._fetches: dict[Loader, tuple[int, int]] = {}  # how many in this pass, and since when
        self._calls: Tally[int] = Tally()
        self._anchor: tuple[int, int, int] | None = None  # the call, how many, and since when
        self._has_called = False

    def on_training(self) -> None:
        self._fetches.clear()
        self._calls.clear()
        self._anchor = None

    def on_fetch(self, loader: Loader) -> None:
        has_called, self._has_called, self._anchor = self._has_called, False, None
        self._calls.clear()
        if not loader.read({}):
            self._fetches.pop(loader, None)
        count, since_ns = self._fetches.get(loader, (0, self._now()))
        self._fetches[loader] = count + 1, since_ns
        # Transformers fetches all of an update's batches before it calls the model.
        if count and (has_called or not loader.has_trained):
            self._on_turn(loader, count, (self._now() - since_ns) / 1e9)

    def on_forward(self, call: int, has_gradients: bool) -> None:
        self._has_called = True
        if has_gradients:
            return
        if self._anchor is not None and self._anchor[0] == call:
            _, count, since_ns = self._anchor
            self._anchor = call, count + 1, since_ns
            self._calls.clear()
            self._on_turn(call, count + 1, (self._now() - since_ns) / 1e9)
            return
        self._calls[call] += 1
        if self._calls[call] >= _LEAST_REPEATS:
            self._anchor = call, 0, self._now()
            self._calls.clear()
