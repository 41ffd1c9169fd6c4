"""What the wrappers share: the clock, the counter, and which thread is the one that trains."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .. import frames
from ..patches import Patches
from ..phases import is_validation_name
from ..protocol import RETURNED
from .clock import FREE, Clock
from .device_timer import DeviceTimer, EventTimer, open_timer
from .iterations import IterationCounter
from .thinning import Thinning

_FIRST_WITH_BFLOAT16 = 8  # Ampere's compute capability. Earlier cards only emulate it.


class Loop:
    def __init__(
        self,
        torch: Any,
        clock: Clock,
        counter: IterationCounter,
        patches: Patches,
        wake: Callable[[], bool],
    ) -> None:
        self.torch = torch
        self.clock = clock
        self.counter = counter
        self.patches = patches
        self.is_compiling: Callable[[], bool] = torch.compiler.is_compiling
        # Cheaper, and enough for calls that a compiler's later stages never make.
        self.is_traced: Callable[[], bool] = torch.compiler.is_dynamo_compiling
        self.thinning = Thinning(clock, patches, self.is_compiling)
        self.captured_steps: list[int] | None = None  # optimizers, while a graph is captured
        self.backwards = 0  # so far
        self.has_compiled = False  # whether torch.compile has ever begun to
        self.has_ddp = False  # whether a model is a DistributedDataParallel
        self.devices: set[str] = set()
        self.device_timer: DeviceTimer | None = None
        # While the trainer is inside a backward, this holds the autograd thread that may mark.
        self.open_backward: dict[str, int] | None = None
        # For a probe that watches the first few. Each is given the loss or the optimizer.
        self.before_backward: Callable[[Any], None] | None = None
        self.before_step: Callable[[Any], None] | None = None
        self.before_side_forward: Callable[[int], None] | None = None  # It is given the site.
        self.after_pass: Callable[[], None] | None = None  # The function that held one returned.
        self._wake = wake
        self._training_code: set[CodeType] = set()
        self._watched_in = -1
        clock.before_update = patches.guard(self._note_unseen_device)

    @property
    def is_distributed(self) -> bool:
        distributed = self.torch.distributed
        return bool(distributed.is_available() and distributed.is_initialized())

    def is_off(self) -> bool:
        """Whether a probe must note nothing: torch is compiling, or nothing is being recorded."""
        return self.is_compiling() or self.clock.thread is None

    def is_elsewhere(self) -> bool:
        """The same for a probe of the thread that trains."""
        return self.is_compiling() or self.clock.thread != threading.get_ident()

    def owns_thread(self, trains: bool = False) -> bool:
        """Whether this thread's calls are marked. The first sign of training wakes the capture."""
        clock, thread = self.clock, threading.get_ident()
        if clock.thread == thread:
            return True
        if clock.thread is None:
            if not (trains or thread == threading.main_thread().ident) or not self._wake():
                return False
        elif not trains or self.counter.count or clock.level != FREE:
            return False
        clock.thread = thread
        return True

    def is_inside_backward(self) -> bool:
        """Whether this thread runs the trainer's backward, as autograd's own do for a device."""
        return self.open_backward is not None and self.torch._C._current_graph_task_id() != -1

    def may_mark(self) -> bool:
        """Whether this thread trains, or stands in for it. Of several devices' threads, one may."""
        thread, backward = threading.get_ident(), self.open_backward
        if self.clock.thread in (thread, None):
            return self.clock.thread == thread
        if backward is None or not self.is_inside_backward():
            return False
        return backward.setdefault("thread", thread) == thread

    def note_device(self, device: Any) -> None:
        """A model is on this device. The first accelerator is timed from here on."""
        if str(device) in self.devices:
            return
        clock = self.clock
        self.devices.add(str(device))
        clock.journal.note("fact", name="devices", value=sorted(self.devices))
        if self.device_timer or not (
            timer := open_timer(self.torch, device, clock, self.patches.guard)
        ):
            return
        self.device_timer, clock.stamp = timer, timer.stamp
        clock.before_update = self.patches.guard(timer.follow_stream)
        clock.journal.note("fact", name="device_name", value=timer.name)
        clock.journal.note("fact", name="synchronized", value=not isinstance(timer, EventTimer))
        if device.type == "cuda" and self.torch.cuda.is_initialized():
            is_recent = timer.module.get_device_properties(device).major >= _FIRST_WITH_BFLOAT16
            clock.journal.note("fact", name="has_bfloat16", value=is_recent)

    def note_loss_device(self, outputs: Any) -> None:
        """A model that is called inside a compiled function shows its device only by its loss."""
        loss = outputs[0] if isinstance(outputs, (list, tuple)) and outputs else outputs
        if isinstance(loss, self.torch.Tensor):
            self.note_device(loss.device)

    def _note_unseen_device(self) -> None:
        """A step that is one graph, compiled or captured, shows neither its model nor its loss."""
        self.clock.before_update = None
        if not self.devices and self.torch.cuda.is_initialized():
            self.note_device(self.torch.device("cuda", self.torch.cuda.current_device()))

    def note_training_code(self) -> None:
        """The functions now running hold the training loop, so none of them is a validation."""
        self._training_code.update(frame.f_code for frame in frames.walk(sys._getframe()))

    def watch_pass(self, caller: FrameType) -> None:
        """Mark the return of the function that holds this pass: its metrics end there."""
        if self._watched_in == self.counter.count or not self._training_code:
            return
        self._watched_in = self.counter.count
        holders = self._list_holders(caller)
        named = [frame for frame in holders if _is_named_validation(frame)]
        if holders:
            frames.call_on_return((named or holders)[-1], self._mark_return)

    def is_validating(self, caller: FrameType) -> bool:
        """Whether the loop has called a function whose name says so."""
        return any(map(_is_named_validation, self._list_holders(caller)))

    def _list_holders(self, caller: FrameType) -> list[FrameType]:
        """The functions between the training loop and a call, innermost first."""
        holders = []
        for frame in frames.walk(caller):
            if frame.f_code in self._training_code and frame.f_code.co_name != "decorate_context":
                break
            if not frames.is_iterator(frame.f_code):
                holders.append(frame)
        return holders

    def _mark_return(self) -> None:
        self._watched_in = -1
        if self.clock.thread == threading.get_ident():
            self.clock.mark(RETURNED)
            if self.after_pass is not None:
                self.after_pass()


def _is_named_validation(frame: FrameType) -> bool:
    return is_validation_name(frame.f_code.co_name)
