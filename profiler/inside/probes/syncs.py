"""Notes how DistributedDataParallel exchanges gradients in the first iterations."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..marks.loop import Loop

_NOTED_ITERATION = 4  # By then the buckets have been rebuilt.


class SyncProbe:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._syncs: Counter[Any] = Counter()  # in this iteration, by model
        self._is_watching = True
        self._backwards = 0

    def install(self) -> None:
        path = "torch.nn.parallel.distributed:DistributedDataParallel._pre_forward"
        patches = self._loop.patches
        patches.wrap(path, patches.before(self._count, self._loop.is_compiling))

    def end_iteration(self, completed: int) -> None:
        if completed == _NOTED_ITERATION and self._syncs:
            [(model, _)] = self._syncs.most_common(1)
            weights = [each for each in model.parameters() if each.requires_grad]
            value = {
                "exchanges": min(self._syncs[model], self._loop.backwards - self._backwards),
                "bytes": sum(each.numel() * each.element_size() for each in weights),
                "bucket_bytes": model.bucket_bytes_cap,
                "finds_unused": bool(model.find_unused_parameters),
                "has_unused": any(each.grad is None for each in weights),
                "has_hook": bool(model._comm_hooks),
            }
            self._loop.clock.journal.note("fact", name="gradient_syncs", value=value)
        self._syncs.clear()
        self._backwards = self._loop.backwards
        self._is_watching = completed < _NOTED_ITERATION

    def _count(self, model: Any, *_: object) -> None:
        if self._is_watching and self._loop.torch.is_grad_enabled():
            self._syncs[model] += bool(model.require_backward_grad_sync)
