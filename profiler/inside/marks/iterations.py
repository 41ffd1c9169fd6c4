"""Counts iterations as they happen."""

from __future__ import annotations

from collections.abc import Callable

from ..protocol import RECOUNT, STEP, UPDATE, UPDATE_AGAIN
from .clock import Clock


class IterationCounter:
    """An update opens an iteration unless it is a further turn on the same batch.

    That is another optimizer's, or the same one's on other weights with no backward in between, as
    when ZeRO steps once for each parameter group. In a loop with no loader, an optimizer that was
    built since the last update opens one too, as when each picture is optimised by its own.

    Only the next iteration's update shows that one is over, with its validation and plots. So
    that is when `on_boundary` hears how many are complete, unless the user marks steps by hand.
    """

    def __init__(self, clock: Clock, on_boundary: Callable[[int], None]) -> None:
        self.count = 0
        self.by_hand = False
        self.fetched = True
        self.has_new_gradients = False
        self._has_loader = self._has_new_optimizer = False
        self._clock = clock
        self.on_boundary: Callable[[int], None] | None = on_boundary
        self._stepped: set[object] = set()  # in this iteration: updaters, alone and with weights
        self._mark = UPDATE

    def begin_update(self, updater: int, weights: int = 0) -> None:
        """`weights` tells parts of a model apart. It matters only with no new gradients."""
        step = updater if self.has_new_gradients else (updater, weights)
        is_new = self.fetched or step in self._stepped or self._has_new_optimizer
        self.has_new_gradients = self._has_new_optimizer = False
        if self.by_hand or not is_new:
            self._mark = UPDATE_AGAIN
            self._stepped |= {updater, step}
            return
        self._mark = UPDATE
        self._stepped = {updater, step}
        self._has_loader = self.fetched and self.count > 0  # The first counts as fetched anyway.
        if self.on_boundary is not None:
            self.on_boundary(self.count)
        self.count += 1

    def see_new_optimizer(self, *_: object) -> None:
        self._has_new_optimizer = self.count > 1 and not self._has_loader

    def end_update(self) -> None:
        self.fetched = False
        self._clock.mark(self._mark)

    def recount(self) -> None:
        if self.count and not self.by_hand:
            self.count = 0
            self.fetched = True
            self._clock.mark(RECOUNT)

    def step(self) -> None:
        """End an iteration at the user's word. From the first call on, updates do not count."""
        if not self.by_hand:
            self.by_hand = True
            self.count = 0
        self.count += 1
        self._clock.mark(STEP)
        if self.on_boundary is not None:
            self.on_boundary(self.count)
