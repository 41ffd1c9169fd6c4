"""Marks the call of a model, and lets the calls of its layers pass at no cost."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

from ..compiler import count_graphs
from ..patches import Function
from ..protocol import FORWARD
from .clock import MODULE
from .loop import Loop

_UNMARKED = -1
_START_OF_COMPILING = "torch._dynamo.output_graph:OutputGraph.__init__"


class Forward:
    """`Module.__call__` has torch's own code again for as long as a marked call lasts.

    Compiled code may be guarded on that code, so it stays wrapped once anything is compiled.
    """

    def __init__(self, loop: Loop, on_model: Callable[[Any, int], None]) -> None:
        self._loop = loop
        self._on_model = on_model
        self._sites: dict[object, int] = {}
        self._call = loop.torch.nn.Module._wrapped_call_impl  # which is also its `__call__`
        self._plain_code = self._code_for_layers = self._code_for_models = self._call.__code__

    def install(self) -> None:
        patches = self._loop.patches
        self._loop.thinning.wrap(self._call, self._wrap)
        patches.on_restore(self._unwrap_for_good)
        self._code_for_models = self._call.__code__
        if count_graphs():
            self._wrap_layers_too()
        patches.wrap(_START_OF_COMPILING, patches.before(self._wrap_layers_too))

    def _wrap_layers_too(self, *_: object) -> None:
        self._loop.has_compiled = True
        self._loop.thinning.forbid()
        self._call.__code__ = self._code_for_layers = self._code_for_models

    def _unwrap_for_good(self) -> None:
        """A marked call that is still open must not bring the wrapper back as it ends."""
        self._code_for_layers = self._code_for_models = self._plain_code

    def _wrap(self, original: Function) -> Function:
        loop, clock, sites, call = self._loop, self._loop.clock, self._sites, self._call
        is_traced, is_grad_enabled = loop.is_traced, loop.torch.is_grad_enabled
        name_site = loop.patches.guard(self._name_site, fallback=_UNMARKED)
        watch_pass = loop.patches.guard(loop.watch_pass)

        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_traced() or clock.level:
                return original(module, *args, **kwargs)
            if clock.thread != get_ident() and not loop.owns_thread():
                return original(module, *args, **kwargs)
            caller = sys._getframe(2)  # past the frame that `wrap_in_place` adds
            grad, training = is_grad_enabled(), getattr(module, "training", True)
            key = (id(caller.f_code), caller.f_lasti, type(module), grad, training)
            site = sites.get(key) or name_site(key, module, caller)
            if site == _UNMARKED:
                return original(module, *args, **kwargs)
            if not (grad and training):
                watch_pass(caller)
                if loop.before_side_forward is not None:
                    loop.before_side_forward(site)
            outer = clock.enter(site, MODULE)
            try:
                call.__code__ = self._code_for_layers
                return original(module, *args, **kwargs)
            finally:
                call.__code__ = self._code_for_models
                clock.leave(outer)

        return wrapper

    def _name_site(self, key: tuple[Any, ...], module: Any, caller: FrameType) -> int:
        """Losses, metrics and transforms have no weights, and say nothing of what a pass is for."""
        loop = self._loop
        if loop.is_compiling():  # An export runs the model as plain Python.
            return _UNMARKED
        parameter = next(loop.torch.nn.Module.parameters(module), None)
        site = _UNMARKED
        if parameter is not None:
            loop.note_device(parameter.device)
            site = loop.clock.site(
                (caller.f_code, *key),  # holds the code object, so that its id is never reused
                FORWARD,
                name=type(module).__name__,
                module=id(module),
                grad=key[-2],
                training=bool(key[-1]),
            )
            ddp = loop.torch.nn.parallel.DistributedDataParallel
            if isinstance(getattr(module, "_orig_mod", module), ddp):
                loop.has_ddp = True
                loop.thinning.forbid()  # The wait for other ranks is marked by backward's wrapper.
            self._on_model(module, site)
        if loop.clock.has_room:
            self._sites[key] = site
        return site
