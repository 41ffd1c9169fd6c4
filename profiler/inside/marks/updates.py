"""Marks backward, the optimizer's step and `zero_grad`, and tells the counter of each update."""

from __future__ import annotations

from collections.abc import Iterator
from threading import get_ident
from types import CodeType, FunctionType
from typing import Any

from ..disguise import hide_frame, wrap_in_place
from ..patches import Function
from ..protocol import BACKWARD, EXIT, OPTIMIZER, UPDATE, ZERO_GRAD
from .clock import FREE, MODULE, PASS
from .communication import Communication
from .hand_updates import HandUpdates
from .loop import Loop

_DEVICE_SEARCH_ITERATIONS = 2


class Updates:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._clock = loop.clock
        self._hand_updates = HandUpdates(loop)
        self._communication = Communication(loop)
        self._step_site = loop.clock.site(OPTIMIZER, OPTIMIZER)
        self._thinned_site = loop.clock.site((OPTIMIZER, "thinned"), OPTIMIZER, thinned=True)
        self._is_stepping = False  # A step may call others, and only the outermost counts.
        self._hooked_optimizers: list[object] = []  # those that stepped inside this backward
        self._is_stepping_in_backward = False

    def install(self) -> None:
        patches = self._loop.patches
        self._loop.thinning.wrap(self._loop.torch.autograd.backward, self._wrap_backward)
        patches.wrap("torch.autograd:grad", self._wrap_backward)
        patches.wrap("torch.nn:Module.zero_grad", self._wrap_zero_grad)
        patches.wrap("torch.optim:Optimizer.zero_grad", self._wrap_zero_grad)
        # A scaler skips the optimizer when gradients overflow, and that is still an iteration.
        patches.wrap("torch.amp:GradScaler.step", self._wrap_scaler_step)
        see_new = patches.before(self._loop.counter.see_new_optimizer, self._loop.is_elsewhere)
        patches.wrap("torch.optim:Optimizer.__init__", see_new)
        self._wrap_every_step()
        self._communication.install()

    def _wrap_every_step(self) -> None:
        """torch puts a function of its own around the `step` of each class of optimizer.

        That one is wrapped in place, so a scheduler that has bound it calls the wrapper too.
        """
        patches, base = self._loop.patches, self._loop.torch.optim.Optimizer

        def wrap_step(step: FunctionType) -> None:
            patches.on_restore(wrap_in_place(step, self._wrap_step))

        for step in set(_list_steps(base, base.profile_hook_step(print).__code__)):
            wrap_step(step)
        wrap_new_step = patches.after(lambda step, *_: wrap_step(step))
        patches.on_restore(wrap_in_place(base.profile_hook_step, wrap_new_step))

    def _wrap_backward(self, original: Function) -> Function:
        loop, clock, hand_updates = self._loop, self._clock, self._hand_updates
        is_traced, counter, site = loop.is_traced, loop.counter, clock.site(BACKWARD, BACKWARD)
        watch = loop.patches.guard(hand_updates.watch)
        note_loss_device = loop.patches.guard(loop.note_loss_device)
        communication, hooked_optimizers = self._communication, self._hooked_optimizers
        watch_wait = loop.patches.guard(communication.watch_backward)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_traced() or clock.level >= PASS or (loop.has_compiled and loop.is_compiling()):
                return original(*args, **kwargs)
            if clock.thread != get_ident() and not loop.owns_thread(trains=True):
                return original(*args, **kwargs)
            outputs = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
            if loop.before_backward is not None:
                loop.before_backward(outputs)
            if counter.count < _DEVICE_SEARCH_ITERATIONS and loop.device_timer is None:
                note_loss_device(outputs)
            counter.has_new_gradients = True
            loop.backwards += 1
            hook = watch_wait(outputs) if loop.has_ddp else None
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
                clock.leave(outer)
            if hooked_optimizers:
                self._count_hooked_steps()
            return result

        return wrapper

    def _wrap_zero_grad(self, original: Function) -> Function:
        loop, clock = self._loop, self._clock
        is_traced, site = loop.is_traced, clock.site(ZERO_GRAD, ZERO_GRAD)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_traced() or (loop.thinning.is_on and loop.counter.fetched):
                return original(*args, **kwargs)
            if clock.level or clock.thread != get_ident():
                return original(*args, **kwargs)
            outer = clock.enter(site, MODULE)
            try:
                return original(*args, **kwargs)
            finally:
                clock.leave(outer)

        return wrapper

    def _wrap_scaler_step(self, original: Function) -> Function:
        def step_wrapper(optimizer: Any, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
            return original(scaler, optimizer, *args, **kwargs)

        loop, marked_step = self._loop, hide_frame(self._wrap_step(hide_frame(step_wrapper)))

        def wrapper(scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if loop.is_compiling():
                return original(scaler, optimizer, *args, **kwargs)
            return marked_step(optimizer, scaler, *args, **kwargs)

        return wrapper

    def _wrap_step(self, original: Function) -> Function:
        loop, clock, counter = self._loop, self._clock, self._loop.counter
        is_traced, thinning = loop.is_traced, loop.thinning
        after_step = loop.patches.guard(thinning.after_step)

        def wrapper(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            """Takes a thinned iteration's step itself, with no call that it can do without."""
            if is_traced():
                return original(optimizer, *args, **kwargs)
            is_usual = thinning.is_on and counter.fetched and counter.count < thinning.until
            if not is_usual or args or kwargs or clock.level or clock.thread != get_ident():
                return full_wrapper(optimizer, *args, **kwargs)
            counter.count += 1
            counter.fetched = False
            stamp, marks = clock.stamp, clock.marks
            marks += (self._thinned_site, stamp())
            try:
                self._is_stepping = True
                result = original(optimizer)
            except BaseException:
                clock.leave(FREE)
                raise
            finally:
                self._is_stepping = False
            end_ns = stamp()
            marks += (EXIT, end_ns, UPDATE, end_ns)
            return result

        @hide_frame
        def full_wrapper(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if loop.captured_steps is not None:
                loop.captured_steps.append(id(optimizer))
                return original(optimizer, *args, **kwargs)
            if loop.open_backward is not None and loop.is_inside_backward():
                return in_backward_wrapper(optimizer, *args, **kwargs)
            if self._is_stepping or (
                clock.thread != get_ident() and not loop.owns_thread(trains=True)
            ):
                return original(optimizer, *args, **kwargs)
            is_plain = self._begin_step(optimizer) and not (args or kwargs)
            site = self._thinned_site if thinning.is_in_iteration else self._step_site
            outer = clock.enter(site, clock.level)
            try:
                self._is_stepping = True
                result = original(optimizer, *args, **kwargs)
            finally:
                self._is_stepping = False
                clock.leave(outer)
            counter.end_update()
            if thinning.is_allowed:
                after_step(counter.count, is_plain)
            return result

        @hide_frame
        def in_backward_wrapper(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._hooked_optimizers.append(optimizer)
            if self._is_stepping_in_backward or not loop.may_mark():
                return original(optimizer, *args, **kwargs)
            clock.enter_plainly(self._step_site, PASS)
            try:
                self._is_stepping_in_backward = True
                return original(optimizer, *args, **kwargs)
            finally:
                self._is_stepping_in_backward = False
                clock.leave(PASS)

        return wrapper

    def _begin_step(self, optimizer: Any) -> bool:
        """Returns whether a fetch and a backward have led to it, as in a plain loop."""
        loop, counter = self._loop, self._loop.counter
        if self._hand_updates.is_needed:
            self._hand_updates.retire()
        if loop.before_step is not None:
            loop.before_step(optimizer)
        counter.has_new_gradients |= loop.thinning.is_in_iteration  # Its backward had no wrapper.
        is_plain = counter.fetched and counter.has_new_gradients and not counter.by_hand
        weights = 0 if counter.has_new_gradients else _identify_weights(optimizer)
        counter.begin_update(id(optimizer), weights)
        return is_plain and not self._clock.level

    def _count_hooked_steps(self) -> None:
        """All steps from the gradient hooks of one backward are one update.

        It is counted once the backward is over: a boundary may start torch.profiler, whose state
        belongs to a thread, and autograd resets that state after each node.
        """
        loop, optimizers = self._loop, self._hooked_optimizers[:]
        self._hooked_optimizers.clear()
        if self._is_stepping or self._clock.thread is None:
            return  # The step whose closure this is counts, or capture has ended.
        if self._hand_updates.is_needed:
            self._hand_updates.retire()
        for optimizer in optimizers:
            if loop.before_step is not None:
                loop.before_step(optimizer)
        loop.counter.begin_update(id(optimizers[0]))
        loop.counter.end_update()


def _list_steps(kind: type[Any], code: CodeType) -> Iterator[FunctionType]:
    """The functions with this code that the class and its subclasses have around their `step`."""
    step = vars(kind).get("step")
    while isinstance(step, FunctionType):
        if step.__code__ is code:
            yield step
        step = getattr(step, "__wrapped__", None)
    for subclass in kind.__subclasses__():
        yield from _list_steps(subclass, code)


def _identify_weights(optimizer: Any) -> int:
    """Tells one part of an optimizer's weights from another, by the first that has a gradient."""
    try:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    return id(weight)
    except Exception:  # Not everything that a scaler steps is a torch optimizer.
        pass
    return 0
