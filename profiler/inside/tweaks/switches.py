"""The tweaks to torch's global settings, and those to the model."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import Any

from ..guard.log import GuardLog
from ..patches import Function, Patches
from .names import AUTOCAST, CHANNELS_LAST, COMPILE, CUDNN, NO_ANOMALY, TF32, THREADS

# The first two wait for the model's first call, which comes after the script's own settings.
_AT_FIRST_CALL = (CUDNN, TF32, CHANNELS_LAST, COMPILE, AUTOCAST)


def tweak_torch(tweaks: dict[str, Any], patches: Patches, log: GuardLog) -> None:
    def wrap_anomaly(original: Function) -> Function:
        def wrapper(enabled: bool, *args: Any, **kwargs: Any) -> None:
            if enabled:
                log.note_applied(NO_ANOMALY)
            original(False, *args, **kwargs)

        return wrapper

    def wrap_threads(original: Function) -> Function:
        original(tweaks[THREADS])
        log.note_applied(THREADS)

        def wrapper(count: int) -> None:
            # torch gives one thread to a loader's worker, and to the thread that pins memory.
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and not sys.modules["torch.utils.data"].get_worker_info():
                count = tweaks[THREADS]
            original(count)

        return wrapper

    if NO_ANOMALY in tweaks:
        patches.wrap("torch:set_anomaly_enabled", wrap_anomaly)
    if THREADS in tweaks:
        patches.wrap("torch:set_num_threads", wrap_threads)
    if tweaks.keys() & _AT_FIRST_CALL:
        # This module is imported before capture patches it, so capture's wrapper stays outermost.
        patches.wrap("torch.nn.modules.module:Module.__call__", _Models(tweaks, log).wrap_call)


class _Models:
    """Tweaks each module with weights that is called from outside any other."""

    def __init__(self, tweaks: dict[str, Any], log: GuardLog) -> None:
        self._tweaks = tweaks
        self._log = log
        self._devices: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
        self._inside: set[int] = set()  # threads

    def wrap_call(self, original: Function) -> Function:
        torch = sys.modules["torch"]

        def widen(tensor: Any) -> Any:
            return tensor.float() if tensor.dtype == torch.bfloat16 else tensor

        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or threading.get_ident() in self._inside:
                return original(module, *args, **kwargs)
            if module not in self._devices:
                self._devices[module] = self._adopt(torch, module)
            if (device := self._devices[module]) is None:
                return original(module, *args, **kwargs)
            self._inside.add(threading.get_ident())
            try:
                if AUTOCAST not in self._tweaks:
                    return original(module, *args, **kwargs)
                with torch.autocast(device, dtype=torch.bfloat16):
                    outputs = original(module, *args, **kwargs)
                # The loss is computed outside the block, and expects the usual type.
                return torch.utils._pytree.tree_map_only(torch.Tensor, widen, outputs)
            finally:
                self._inside.discard(threading.get_ident())

        return wrapper

    def _adopt(self, torch: Any, module: Any) -> str | None:
        """Apply what is applied once, and return the type of the module's device."""
        parameter = next(module.parameters(), None)
        if parameter is None:
            return None
        tweaks, applied = self._tweaks, self._tweaks.keys() & _AT_FIRST_CALL
        if CUDNN in tweaks:
            torch.backends.cudnn.benchmark = True
        if TF32 in tweaks:
            torch.set_float32_matmul_precision("high")
        if CHANNELS_LAST in tweaks:
            torch.nn.Module.to(module, memory_format=torch.channels_last)
        if COMPILE in tweaks:
            if type(module).__name__ == "OptimizedModule" or module._compiled_call_impl:
                applied.remove(COMPILE)
            else:
                module.compile()
        for tweak in applied:
            self._log.note_applied(tweak)
        return str(parameter.device.type)
