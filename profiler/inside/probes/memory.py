"""Notes what training holds in memory, the device's counters, and a death for want of memory."""

from __future__ import annotations

import contextlib
import re
import sys
import traceback
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from .. import frames
from ..marks.loop import Loop
from .held import describe_held, list_nodes, list_saved, storage_of

_MOST_SHAPES = 1000
_MOST_CAUSES = 8  # of an error, that are searched for a want of memory
_MOST_CHARACTERS = 400
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    r"|DataLoader worker .* (Killed|exited unexpectedly)",
    re.IGNORECASE,
)
# Device readings thin out as the run goes on: the next is due when it is this much older.
_READING_GROWTH = 0.02


class MemoryProbe:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._models: dict[int, weakref.ref[Any]] = {}
        self._optimizers: dict[int, weakref.ref[Any]] = {}
        self._is_settled = False
        self._split: dict[str, int] = {}
        self._earlier_error = id(getattr(sys, "last_value", None))
        self._started_ns = self._looked_ns = self._due_ns = loop.clock.now()
        self._device_peak = 0

    def install(self) -> None:
        self._loop.before_step = self._add_optimizer

    def _add_optimizer(self, optimizer: Any) -> None:
        if self._is_settled:
            self._loop.before_step = None
            return
        with contextlib.suppress(TypeError):
            self._optimizers[id(optimizer)] = weakref.ref(optimizer)

    def add_model(self, module: Any) -> None:
        if self._is_settled or id(module) in self._models:
            return
        self._models[id(module)] = weakref.ref(module)
        if len(self._models).bit_count() == 1:  # A model may be called as hundreds of parts.
            with self._loop.clock.overhead():
                self.note_split()

    def note_split(self, is_final: bool = False) -> None:
        """Written at once, since the next allocation may be the process's last."""
        if self._is_settled:
            return
        self._is_settled = is_final
        with contextlib.suppress(Exception):  # An odd model costs this fact, and no more.
            self._weigh_state()
        self._loop.clock.journal.note("fact", name="memory_split", value=self._split)
        self.read_device()
        self._loop.clock.journal.flush()

    def _weigh_state(self) -> None:
        weights = self._list_weights()
        states = [
            value
            for optimizer in _living(self._optimizers)
            for state in list(getattr(optimizer, "state", {}).values())
            if isinstance(state, dict)
            for value in state.values()
        ]
        if weights:
            self._keep_largest("parameters", self._count_bytes(weights))
            gradients = [each.grad for each in weights if each.is_leaf and each.requires_grad]
            self._keep_largest("gradients", self._count_bytes(gradients))
            self._keep_largest("optimizer", self._count_bytes(states))

    def weigh_graph(self, roots: list[Any]) -> None:
        """Count what these nodes and those below them have saved for the backward pass."""
        weights = {storage_of(each)[0] for each in self._list_weights()}
        # Before torch 2.7 or so, a saved tensor cannot be seen without running its unpack hook.
        if roots and hasattr(self._loop.torch._C._autograd.SavedTensor, "data"):
            names: dict[type, list[str]] = {}
            saved = (each for node in list_nodes(roots) for each in list_saved(node, names))
            storages = dict(map(storage_of, self._tensors_among(saved)))
            self._keep_largest(
                "activations", sum(n for at, n in storages.items() if at not in weights)
            )
        self.note_split()

    def note_traced(self) -> None:
        """What the trace's memory events are read with."""
        note, timer = self._loop.clock.journal.note, self._loop.device_timer
        with contextlib.suppress(Exception):
            shapes = {(*each.shape,) for each in self._list_weights()}
            note("fact", name="weight_shapes", value=[*shapes][:_MOST_SHAPES])
            if timer is not None:
                counters = timer.module.memory_stats(timer.device)
                free, total = timer.module.mem_get_info(timer.device)
                reserved = counters["reserved_bytes.all.current"]
                value = {
                    "cached_bytes": reserved - counters["allocated_bytes.all.current"],
                    "fragmented_bytes": counters["inactive_split_bytes.all.current"],
                    "outside_bytes": max(0, total - free - reserved),
                }
                note("fact", name="device_cache", value=value)

    def read_device(self) -> None:
        # Other allocators keep no counters, and a CUDA error is raised again by every later call.
        with contextlib.suppress(Exception):
            self._read_device()

    def _read_device(self) -> None:
        """The allocator's counters live on the host, so reading them waits for no kernel."""
        cuda, clock = self._loop.torch.cuda, self._loop.clock
        device = min((d for d in tuple(self._loop.devices) if d.startswith("cuda")), default=None)
        if device is None or not cuda.is_initialized():
            return
        counters = cuda.memory_stats_as_nested_dict(device).get("allocated_bytes", {}).get("all")
        since_ns, now_ns = self._looked_ns, clock.now()
        self._looked_ns = now_ns
        if not counters or (counters["peak"] <= self._device_peak * 1.01 and now_ns < self._due_ns):
            return
        self._device_peak = max(self._device_peak, counters["peak"])
        self._due_ns = now_ns + int((now_ns - self._started_ns) * _READING_GROWTH)
        limit = cuda.get_device_properties(device).total_memory
        reading = [since_ns, now_ns, counters["current"], counters["peak"], limit]
        clock.journal.note("fact", name="device_memory", value=reading)

    def note_ending(self) -> None:
        self._due_ns = 0
        self.read_device()
        last = getattr(sys, "last_value", None)
        error = sys.exc_info()[1] or (last if id(last) != self._earlier_error else None)
        for _ in range(_MOST_CAUSES):
            if error is None:
                return
            if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(_first_line(error)):
                with contextlib.suppress(Exception):
                    self._note_failure(error)
                return
            error = error.__cause__ or error.__context__

    def _note_failure(self, error: BaseException) -> None:
        steps = list(traceback.walk_tb(error.__traceback__))
        stack = [(f.f_code.co_filename, line, frames.function_name(f.f_code)) for f, line in steps]
        message = self._loop.clock.journal.hide(_first_line(error))
        value = {"message": f"{type(error).__name__}: {message}", "stack": stack}
        self._loop.clock.journal.note("fact", name="out_of_memory", value=value)
        # The frames of a failed forward pass still hold what it had built.
        held = [value for frame, _ in steps for value in list(frame.f_locals.values())]
        held += [each for value in held if type(value) is tuple for each in value[:16]]
        self._is_settled = False
        self.note_split()
        roots = [each.grad_fn for each in self._tensors_among(held) if each.grad_fn]
        self.weigh_graph(roots)
        rows = describe_held(self._loop.torch, _living(self._models), roots, steps)
        self._loop.clock.journal.note("fact", name="held", value=rows)

    def _keep_largest(self, name: str, size_bytes: int) -> None:
        self._split[name] = max(self._split.get(name, 0), size_bytes)

    def _list_weights(self) -> list[Any]:
        base = self._loop.torch.nn.Module
        weights = [
            each
            for model in _living(self._models)
            for each in (*base.parameters(model), *base.buffers(model))
        ]
        for optimizer in _living(self._optimizers):
            groups = getattr(optimizer, "param_groups", ())
            weights += [each for group in groups for each in group.get("params", ())]
        return list({id(each): each for each in weights}.values())

    def _tensors_among(self, values: Iterable[Any]) -> Iterator[Any]:
        return (each for each in values if issubclass(type(each), self._loop.torch.Tensor))

    def _count_bytes(self, values: Iterable[Any]) -> int:
        return sum(dict(map(storage_of, self._tensors_among(values))).values())


def _living(references: dict[int, weakref.ref[Any]]) -> list[Any]:
    return [each for reference in list(references.values()) if (each := reference()) is not None]


def _first_line(error: BaseException) -> str:
    """Without `str`, which would run the code of the user's own exception."""
    text = next((each for each in error.args if isinstance(each, str)), "")
    return text.partition("\n")[0][:_MOST_CHARACTERS]
