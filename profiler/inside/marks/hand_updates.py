"""Sees weight updates where no optimizer steps, by watching one parameter after each backward."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .. import frames
from ..patches import Function
from ..protocol import RETURNED
from .loop import Loop

_WATCHED_VALUES = 32


class HandUpdates:
    """An update is the parameter changing, or its gradient being reset."""

    def __init__(self, loop: Loop) -> None:
        self.is_needed = True
        self._loop = loop
        self._parameter: Callable[[], Any] = lambda: None
        self._weight_state: object = None
        self._grad_state: object = None
        self._has_changed_weights = False
        self._idle_backwards = 0
        self._check = loop.patches.guard(self._count_if_changed)
        loop.patches.wrap("torch.utils:swap_tensors", loop.patches.before(self._forget_parameter))

    def retire(self) -> None:
        """An optimizer has stepped, and speaks for the updates from now on."""
        self.is_needed = False
        self._loop.clock.before_call = None
        if not self._has_changed_weights:
            self._loop.counter.recount()

    def watch(self, outputs: Any) -> None:
        """Remember the parameter as this backward left it."""
        parameter = self._parameter()
        self._idle_backwards += 1
        # If nothing changes, training may have moved on to another model. Look ever more seldom.
        if parameter is None or (
            self._idle_backwards > 1 and self._idle_backwards.bit_count() == 1
        ):
            parameter = self._find_parameter(outputs)
            if parameter is None:
                return
            self._parameter = weakref.ref(parameter)
        self._weight_state, self._grad_state = _weight_state(parameter), _grad_state(parameter)
        self._loop.clock.before_call = self._check
        # An optimizer inside a compiled function is not seen to step, but the function's end is.
        compiled = [
            frame
            for frame in frames.walk(sys._getframe())
            if frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"
        ]
        if compiled:
            frames.call_on_return(compiled[-1], self._loop.patches.guard(self._mark_if_changed))

    def _mark_if_changed(self) -> None:
        parameter = self._parameter()
        is_watching = self._loop.clock.before_call is not None and parameter is not None
        if is_watching and _weight_state(parameter) != self._weight_state:
            self._loop.clock.mark(RETURNED)

    def _count_if_changed(self) -> None:
        loop, parameter = self._loop, self._parameter()
        if parameter is not None:  # else it was replaced, as in a functional update
            if _weight_state(parameter) != self._weight_state:
                self._has_changed_weights = True
            elif _grad_state(parameter) == self._grad_state:
                return
        loop.clock.before_call = None
        self._idle_backwards = 0
        if loop.counter.count == 1:
            loop.patches.wrap("torch:no_grad.__exit__", self._wrap_block_exit)
        loop.counter.begin_update(0)
        loop.counter.end_update()

    def _wrap_block_exit(self, original: Function) -> Function:
        """Most updates by hand end with a `no_grad` block, which dates them exactly."""
        loop = self._loop

        def wrapper(*args: Any) -> Any:
            result = original(*args)
            if not loop.is_compiling() and loop.clock.before_call and loop.owns_thread():
                self._check()
            return result

        return wrapper

    def _forget_parameter(self, *_: object) -> None:
        """A swap refuses a tensor that has a weak reference."""
        self._parameter = lambda: None

    def _find_parameter(self, outputs: Any) -> Any:
        """The weight nearest to the loss, or failing that the nearest leaf of any kind."""
        tensors = outputs if isinstance(outputs, (list, tuple)) else (outputs,)
        nodes = deque(getattr(tensor, "grad_fn", None) for tensor in tensors)
        seen, leaf = set(), None
        while nodes:
            node = nodes.popleft()
            if node is None or node in seen:
                continue
            seen.add(node)
            if type(node).__name__ == "AccumulateGrad":
                if isinstance(node.variable, self._loop.torch.nn.Parameter):
                    return node.variable
                leaf = node.variable if leaf is None else leaf
            nodes.extend(following for following, _ in node.next_functions)
        return leaf


def _grad_state(parameter: Any) -> object:
    return None if parameter.grad is None else parameter.grad._version


def _weight_state(parameter: Any) -> object:
    """`p.data -= ...` leaves the version alone. Off the CPU, reading values would force a sync."""
    sample = None
    # A weight may have no values to read: FSDP frees them, and torch.func wraps them.
    with contextlib.suppress(RuntimeError):
        values = parameter.detach()
        is_plain = type(values).__name__ == "Tensor" and values.is_cpu
        if is_plain and values.untyped_storage().nbytes() >= values.nbytes:
            values = values.view(-1)
            sample = values[:: max(1, len(values) // _WATCHED_VALUES)].tolist()
    return parameter._version, repr(sample)  # As text, NaN equals itself.
