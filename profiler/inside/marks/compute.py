"""Marks forward, backward and the optimizer, and tells the counter of each update."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

from .. import frames
from ..patches import Function
from ..protocol import BACKWARD, FORWARD, OPTIMIZER, ZERO_GRAD
from .clock import MODULE, PASS
from .communication import Communication
from .hand_updates import HandUpdates
from .loop import Loop

_UNMARKED = -1
_DEVICE_SEARCH_ITERATIONS = 2


class Compute:
    def __init__(self, loop: Loop, on_model: Callable[[Any, int], None]) -> None:
        self._loop = loop
        self._on_model = on_model
        self._clock = loop.clock
        self._hand_updates = HandUpdates(loop)
        self._communication = Communication(loop)
        self._forwards: dict[object, int] = {}
        self._steps: list[FrameType] = []  # the open `step()` calls, outermost first
        self._step_site = loop.clock.site(OPTIMIZER, OPTIMIZER)
        self._level_outside_step = 0
        self._hooked_optimizers: list[object] = []  # those that stepped inside this backward
        self._hooked_step: FrameType | None = None  # the one that is open there

    def install(self) -> None:
        patches = self._loop.patches
        patches.wrap("torch.nn:Module.__call__", self._wrap_forward)
        patches.wrap("torch.autograd:backward", self._wrap_backward)
        patches.wrap("torch.autograd:grad", self._wrap_backward)
        patches.wrap("torch.nn:Module.zero_grad", self._wrap_zero_grad)
        patches.wrap("torch.optim:Optimizer.zero_grad", self._wrap_zero_grad)
        # A scaler skips the optimizer when gradients overflow, and that is still an iteration.
        patches.wrap("torch.amp:GradScaler.step", self._wrap_scaler_step)
        self._hook_optimizers()
        self._communication.install()

    def _wrap_forward(self, original: Function) -> Function:
        loop, clock, forwards = self._loop, self._clock, self._forwards
        is_traced, is_compiling = loop.is_traced, loop.is_compiling
        is_grad_enabled = loop.torch.is_grad_enabled
        name_site = loop.patches.guard(self._name_forward, fallback=_UNMARKED)
        watch_pass = loop.patches.guard(loop.watch_pass)

        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_traced() or clock.level:  # Every layer of a model comes this way.
                return original(module, *args, **kwargs)
            if is_compiling() or (clock.thread != get_ident() and not loop.owns_thread()):
                return original(module, *args, **kwargs)
            caller = sys._getframe(1)
            grad, training = is_grad_enabled(), getattr(module, "training", True)
            key = (id(caller.f_code), caller.f_lasti, type(module), grad, training)
            site = forwards.get(key) or name_site(key, module, caller)
            if site == _UNMARKED:
                return original(module, *args, **kwargs)
            if not (grad and training):
                watch_pass(caller)
                if loop.before_side_forward is not None:
                    loop.before_side_forward(site)
            outer = clock.enter(site, MODULE)
            try:
                return original(module, *args, **kwargs)
            finally:
                clock.leave(outer)

        return wrapper

    def _name_forward(self, key: tuple[Any, ...], module: Any, caller: FrameType) -> int:
        """Losses, metrics and transforms have no weights, and say nothing of what a pass is for."""
        parameter = next(self._loop.torch.nn.Module.parameters(module), None)
        site = _UNMARKED
        if parameter is not None:
            self._loop.note_device(parameter.device)
            site = self._clock.site(
                (caller.f_code, *key),  # holds the code object, so that its id is never reused
                FORWARD,
                name=type(module).__name__,
                module=id(module),
                grad=key[-2],
                training=bool(key[-1]),
            )
            ddp = self._loop.torch.nn.parallel.DistributedDataParallel
            self._communication.has_ddp |= isinstance(getattr(module, "_orig_mod", module), ddp)
            self._on_model(module, site)
        if self._clock.has_room:
            self._forwards[key] = site
        return site

    def _wrap_backward(self, original: Function) -> Function:
        loop, clock, hand_updates = self._loop, self._clock, self._hand_updates
        site = clock.site(BACKWARD, BACKWARD)
        watch = loop.patches.guard(hand_updates.watch)
        note_loss_device = loop.patches.guard(loop.note_loss_device)
        communication, hooked_optimizers = self._communication, self._hooked_optimizers
        watch_wait = loop.patches.guard(communication.watch_backward)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if loop.is_compiling() or clock.level >= PASS:
                return original(*args, **kwargs)
            if clock.thread != get_ident() and not loop.owns_thread(trains=True):
                return original(*args, **kwargs)
            outputs = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
            if loop.before_backward is not None:
                loop.before_backward(outputs)
            if loop.counter.count < _DEVICE_SEARCH_ITERATIONS and loop.device_timer is None:
                note_loss_device(outputs)
            loop.counter.has_new_gradients = True
            loop.backwards += 1
            hook = watch_wait(outputs) if communication.has_ddp else None
            outer = clock.enter(site, PASS)
            loop.open_backward = {}
            try:
                result = original(*args, **kwargs)
                if hand_updates.is_needed and not hooked_optimizers:
                    watch(outputs)
            finally:
                loop.open_backward = None
                if hook is not None:
                    communication.end_backward(hook)
                if self._hooked_step is not None:  # It raised.
                    self._end_step(self._hooked_step)
                clock.leave(outer)
            if hooked_optimizers:
                self._count_hooked_steps()
            return result

        return wrapper

    def _wrap_zero_grad(self, original: Function) -> Function:
        loop, clock = self._loop, self._clock
        site = clock.site(ZERO_GRAD, ZERO_GRAD)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if loop.is_traced() or clock.level or clock.thread != get_ident():
                return original(*args, **kwargs)
            outer = clock.enter(site, MODULE)
            try:
                return original(*args, **kwargs)
            finally:
                clock.leave(outer)

        return wrapper

    def _wrap_scaler_step(self, original: Function) -> Function:
        loop = self._loop

        def wrapper(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if loop.is_compiling():
                return original(scaler, optimizer, *args, **kwargs)
            self._begin_step(optimizer, sys._getframe())
            result = original(scaler, optimizer, *args, **kwargs)
            self._end_step(sys._getframe())
            return result

        return wrapper

    def _hook_optimizers(self) -> None:
        """Hooks reach what a patch cannot: a `step` that a scheduler has bound on the instance."""
        loop, is_traced = self._loop, self._loop.is_traced
        hooks = sys.modules["torch.optim.optimizer"]

        def before_step(optimizer: Any, _args: object, _kwargs: object) -> None:
            if not is_traced():
                self._begin_step(optimizer, sys._getframe(1))

        def after_step(_optimizer: object, _args: object, _kwargs: object) -> None:
            if not is_traced():
                self._end_step(sys._getframe(1))

        loop.patches.on_restore(hooks.register_optimizer_step_pre_hook(before_step).remove)
        loop.patches.on_restore(hooks.register_optimizer_step_post_hook(after_step).remove)

    def _begin_step(self, optimizer: object, frame: FrameType) -> None:
        loop, clock = self._loop, self._clock
        if loop.captured_steps is not None:
            loop.captured_steps.append(id(optimizer))
            return
        if loop.open_backward is not None and loop.is_inside_backward():
            self._hooked_optimizers.append(optimizer)
            if self._hooked_step is None and loop.may_mark():
                self._hooked_step = frame
                clock.enter_plainly(self._step_site, PASS)
            return
        if clock.thread != get_ident() and not loop.owns_thread(trains=True):
            return
        if self._steps and self._steps[0] not in frames.walk(frame):
            self._steps.clear()  # That step raised, so no hook reported its end.
            clock.leave(self._level_outside_step)
        if not self._steps:
            if self._hand_updates.is_needed:
                self._hand_updates.retire()
            if loop.before_step is not None:
                loop.before_step(optimizer)
            loop.counter.begin_update(id(optimizer), _name_weights(optimizer))
            self._level_outside_step = clock.enter(self._step_site, clock.level)
        self._steps.append(frame)

    def _end_step(self, frame: FrameType) -> None:
        if self._steps and self._steps[0] is frame:
            self._steps.clear()
            self._clock.leave(self._level_outside_step)
            self._loop.counter.end_update()
            if self._clock.recode is not None:
                self._clock.postpone_to_return(frame)
        elif self._hooked_step is frame:
            self._hooked_step = None
            self._clock.leave(PASS)

    def _count_hooked_steps(self) -> None:
        """All steps from the gradient hooks of one backward are one update.

        It is counted once the backward is over: a boundary may start torch.profiler, whose state
        belongs to a thread, and autograd resets that state after each node.
        """
        loop, optimizers = self._loop, self._hooked_optimizers[:]
        self._hooked_optimizers.clear()
        if self._steps or self._clock.thread is None:
            return  # The step whose closure this is counts, or capture has ended.
        if self._hand_updates.is_needed:
            self._hand_updates.retire()
        for optimizer in optimizers:
            if loop.before_step is not None:
                loop.before_step(optimizer)
        loop.counter.begin_update(id(optimizers[0]))
        loop.counter.end_update()


def _name_weights(optimizer: Any) -> int:
    """Tells one part of an optimizer's weights from another, by the first that has a gradient."""
    try:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    return id(weight)
    except Exception:  # Not everything that a scaler steps is a torch optimizer.
        pass
    return 0
