"""Marks the time that a rank spends waiting for the others."""

from __future__ import annotations

import contextlib
import sys
import weakref
from threading import get_ident
from typing import Any

from ..patches import Function
from ..protocol import COMMUNICATION
from .clock import CLAIM, PASS
from .device_timer import EventTimer
from .loop import Loop

# FSDP makes its own calls through these too.
_COLLECTIVES = (
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "gather",
    "gather_object",
    "monitored_barrier",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter",
)


class Communication:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._site = loop.clock.site(COMMUNICATION, COMMUNICATION)
        self._is_waiting = False
        self._side_streams: set[Any] = set()  # those that collectives were queued on
        self._side_events: weakref.WeakSet[Any] = weakref.WeakSet()  # recorded on them
        self._is_on_the_side = loop.patches.guard(self._watch_side_stream, fallback=True)

    def install(self) -> None:
        patches = self._loop.patches
        for name in _COLLECTIVES:
            patches.wrap(f"torch.distributed:{name}", self._wrap)
        patches.wrap("torch.nn.parallel:DistributedDataParallel._sync_buffers", self._wrap)

    def watch_backward(self, outputs: Any) -> Any:
        """Have a backward's wait for gradients marked, and return the hook to remove after it.

        DDP waits in a callback of the autograd engine. Callbacks run in the order that they were
        queued, so one queued by the backward's first node runs just as the wait begins.
        """
        output = outputs[0] if isinstance(outputs, (list, tuple)) and outputs else outputs
        node = getattr(output, "grad_fn", None)
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        if node is None or getattr(compiled, "compiled_autograd_enabled", False):
            return None
        engine = self._loop.torch.autograd.Variable._execution_engine
        return node.register_prehook(lambda _: engine.queue_callback(self._begin_wait))

    def end_backward(self, hook: Any) -> None:
        hook.remove()
        if self._is_waiting:
            self._is_waiting = False
            self._loop.clock.leave(PASS)

    def _begin_wait(self) -> None:
        # This may be a device's autograd thread, while the trainer's waits for it.
        self._is_waiting = True
        self._enter()

    def _enter(self) -> int:
        clock = self._loop.clock
        enter = clock.enter if clock.thread == get_ident() else clock.enter_plainly
        return enter(self._site, CLAIM)

    def _wrap(self, original: Function) -> Function:
        loop, clock = self._loop, self._loop.clock

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if loop.is_compiling() or clock.level >= CLAIM or not loop.may_mark():
                return original(*args, **kwargs)
            if isinstance(loop.device_timer, EventTimer) and self._is_on_the_side(
                loop.device_timer
            ):
                return original(*args, **kwargs)
            outer = self._enter()
            try:
                return original(*args, **kwargs)
            finally:
                clock.leave(outer)

        return wrapper

    def _watch_side_stream(self, timer: EventTimer) -> bool:
        """Whether a collective goes to a side stream, as FSDP's do, and so overlaps compute.

        It costs time only when the training stream comes to wait for an event of that stream.
        `Stream.wait_stream` is made of the same two calls.
        """
        stream = timer.find_side_stream()
        if stream is None:
            return False
        if not self._side_streams:
            self._loop.patches.wrap("torch.cuda:Stream.record_event", self._wrap_record_event)
            self._loop.patches.wrap("torch.cuda:Stream.wait_event", self._wrap_wait_event)
        self._side_streams.add(stream)
        return True

    def _wrap_record_event(self, original: Function) -> Function:
        loop = self._loop

        def wrapper(stream: Any, /, *args: Any, **kwargs: Any) -> Any:
            event = original(stream, *args, **kwargs)
            if not loop.is_compiling() and stream in self._side_streams:
                with contextlib.suppress(TypeError):  # A `torch.Event` may take no weak reference.
                    self._side_events.add(event)
            return event

        return wrapper

    def _wrap_wait_event(self, original: Function) -> Function:
        loop, clock, timer = self._loop, self._loop.clock, self._loop.device_timer
        assert isinstance(timer, EventTimer)

        def wrapper(stream: Any, /, event: Any) -> Any:
            if loop.is_compiling() or clock.level >= CLAIM or event not in self._side_events:
                return original(stream, event)
            if not (timer.is_training_stream(stream) and loop.may_mark()):
                return original(stream, event)
            outer = clock.enter_plainly(self._site, CLAIM)
            try:
                return original(stream, event)
            finally:
                clock.leave(outer)

        return wrapper
