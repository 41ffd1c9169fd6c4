"""Makes a fast loop cheaper to follow once capture is done, by marking only its phases.

All that lies between a batch's arrival and the update is compute. So a thinned iteration marks its
fetches and its step, and forward and backward have torch's own code again. Any sign of a validation
brings their wrappers back at once. Some iterations are marked in full, and analysis divides the
compute of the others as it was divided in those.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from threading import get_ident
from types import CodeType, FunctionType

from .. import frames
from ..disguise import wrap_in_place
from ..patches import MakeWrapper, Patches
from .clock import Clock

# In a longer iteration, marking in full costs under 0.4%.
_LONGEST_ITERATION_NS = 10**7
_LEAST_PLAIN_STEPS = 8  # in a row
# From one full iteration to the next. It varies, so that it keeps step with nothing in the script.
_GAPS = (24, 48)
# Beside these, `train(False)` and another loader are signs.
_SIGNS_OF_VALIDATION = (
    "torch.nn:Module.eval",
    "torch:no_grad.__enter__",
    "torch:inference_mode.__enter__",
)


class Thinning:
    def __init__(self, clock: Clock, patches: Patches, is_compiling: Callable[[], bool]) -> None:
        self.is_on = False  # whether forward and backward are unwrapped at this moment
        self.is_in_iteration = False  # whether they have been since the last update
        self.until = 0  # the count of iterations at which one is marked in full again
        self.is_allowed = False  # not before capture is done
        self._is_forbidden = False
        self._clock = clock
        self._patches = patches
        self._is_compiling = is_compiling
        self._codes: list[tuple[FunctionType, CodeType, CodeType]] = []  # plain, then wrapped
        self._plain_steps = 0
        self._last_step = (0, 0)  # its count and its time
        self._chance = random.Random(0)

    def wrap(self, function: FunctionType, make_wrapper: MakeWrapper) -> None:
        """Wrap a function in place, except in thinned iterations."""
        plain = function.__code__
        self._patches.on_restore(wrap_in_place(function, make_wrapper))
        self._patches.on_restore(self.forbid)
        self._codes.append((function, plain, function.__code__))

    def forbid(self) -> None:
        """For the rest of the run, as when code is compiled that is guarded on the wrappers."""
        self._is_forbidden = True
        self.pause()

    def pause(self) -> None:
        """Mark all that comes before the next update."""
        if self.is_on:
            self.is_on = False
            for function, _, wrapped in self._codes:
                function.__code__ = wrapped

    def after_step(self, count: int, is_plain: bool) -> None:
        """A plain step has no closure, and is the only one after a fetch and a backward."""
        if self._is_forbidden:
            self.is_in_iteration = False
            return
        (last_count, last_ns), now_ns = self._last_step, self._clock.now()
        self._last_step = count, now_ns
        self._plain_steps = self._plain_steps + 1 if is_plain else 0
        is_fast = now_ns - last_ns < _LONGEST_ITERATION_NS * (count - last_count)
        is_due = self.is_in_iteration and count >= self.until
        self.is_in_iteration = is_fast and self._plain_steps >= _LEAST_PLAIN_STEPS and not is_due
        if self.is_in_iteration:
            self._start(count)
        else:
            self.pause()

    def _start(self, count: int) -> None:
        if not self.until:
            see_sign = self._patches.before(self._see_sign, self._is_compiling)
            for path in _SIGNS_OF_VALIDATION:
                self._patches.wrap(path, see_sign)
            see_mode = self._patches.before(self._see_mode, self._is_compiling)
            self._patches.wrap("torch.nn:Module.train", see_mode)
        if count >= self.until:
            self.until = count + self._chance.randint(*_GAPS)
        self.is_on = True
        for function, plain, _ in self._codes:
            function.__code__ = plain

    def _see_mode(self, _module: object, is_training: object = True, *_: object) -> None:
        if is_training is False:
            self._see_sign()

    def _see_sign(self, *_: object) -> None:
        """One inside a model's own forward is no sign, and its later layers are no models."""
        if self.is_on and self._clock.thread == get_ident() and not self._clock.level:
            callers = (each.f_code.co_name for each in frames.walk(sys._getframe()))
            if "_call_impl" not in callers:
                self.pause()
