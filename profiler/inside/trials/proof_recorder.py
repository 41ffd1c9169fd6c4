"""Notes what a proof compares: each update's batches, loss, gradients and rates, and the weights.

These are made from the user's data, so they go to scratch space and never into a run folder. A
number on a device is read only at the end, since the host would have to wait for it.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..guard.settings import GUARD_VARIABLE, GuardSettings
from ..patches import Function
from ..rehearsal.loaders import LOADER_ITERATOR
from ..rehearsal.progress import Progress
from ..rehearsal.settings import PROOF_FOLDER, Jump

SAMPLED_WEIGHTS = 64  # of each tensor, here and in a checkpoint
_SAMPLED_VALUES = 16_384  # of each tensor of a batch
_MOST_TENSORS, _MOST_DEPTH = 8, 3  # in a batch
_SAVERS = ("torch:save", "torch.jit:save", "safetensors.torch:save_file")
# What these log is in no text that the job leaves. Each takes a name and a number, or a mapping.
_TRACKERS = (
    "torch.utils.tensorboard.writer:SummaryWriter.add_scalar",
    "tensorboardX.writer:SummaryWriter.add_scalar",
    "wandb.sdk.wandb_run:Run.log",
    "mlflow:log_metric",
    "mlflow:log_metrics",
)


def choose_stride(size: int, samples: int) -> int:
    """It is odd, so that it does not keep to one column of a table."""
    return size // samples | 1


class ProofRecorder:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._loop = progress.loop
        self._torch = progress.loop.torch
        self._updates: list[dict[str, Any]] = []
        self._losses: list[Any] = []  # these three since the latest update
        self._fetched: list[tuple[Any, list[Any]]] = []
        self._batches: list[Any] = []
        self._saves: list[int] = []  # the iteration of each
        self._tracked: dict[str, list[Any]] = defaultdict(list)
        self._weights: list[Any] = []  # of each optimizer or model, in the order of first use
        self._holders: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._models: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._is_low_precision = False  # It trains in less than float32.
        self._rank = 0

    def install(self) -> None:
        patches = self._loop.patches
        patches.wrap("torch.autograd:backward", self._preceded_by(self._record_backward))
        autocast = "torch.amp.autocast_mode:autocast.__enter__"
        patches.wrap(autocast, self._preceded_by(self._record_autocast))
        patches.wrap(f"{LOADER_ITERATOR}.__next__", self._wrap_fetch)
        for path in _SAVERS:
            patches.wrap(path, self._preceded_by(self._record_save))
        for path in _TRACKERS:
            patches.wrap(path, self._preceded_by(self._record_tracked))

        def after_step(optimizer: Any, _args: object, _kwargs: object) -> None:
            if not self._loop.is_compiling():
                self._call_untimed(self._record_step, optimizer)

        hooks = sys.modules["torch.optim.optimizer"]
        patches.on_restore(hooks.register_optimizer_step_post_hook(after_step).remove)

    def on_model(self, module: Any) -> None:
        self._models[module] = None

    def on_update(self, position: float, epoch: float) -> None:
        """`position` is from before any skip that this update makes."""
        update = {"iteration": round(position) + 1, "epoch": round(epoch) + 1}
        self._updates.append({**update, "losses": self._losses, "batches": self._batches})
        self._losses, self._batches = [], []
        if not self._weights and len(self._updates) == 2:  # No optimizer steps.
            for model in list(self._models):
                self._follow_weights(model, list(self._torch.nn.Module.parameters(model)))

    def write(self, jumps: list[Jump]) -> None:
        if not self._updates:
            return
        self._updates[-1]["losses"] += self._losses
        for sample_weights in list(self._holders.values()):
            sample_weights()
        record = {
            "rank": self._rank,
            "updates": self._updates,
            "jumps": jumps,
            "iterations": round(self._progress.iterations),
            "has_epochs": self._progress.epochs > 0,
            "has_repeated": any(each.has_repeated for each in self._progress.loaders.all),
            "has_few_bits": self._is_low_precision,
            "is_on_cpu": self._loop.devices <= {"cpu"},
            "saves": self._saves,
            "tracked": self._tracked,
            "weights": [each for group in self._weights for each in group],
        }
        folder = os.path.join(
            GuardSettings.decode(os.environ[GUARD_VARIABLE]).scratch, PROOF_FOLDER
        )
        os.makedirs(folder, exist_ok=True)
        name = f"{self._loop.clock.now():020}-{os.getpid()}.json"
        with open(os.path.join(folder, name), "w") as file:
            file.write(json.dumps(record, default=lambda tensor: tensor.tolist()))

    def _preceded_by(self, record: Function) -> Callable[[Function], Function]:
        def make_wrapper(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if not self._loop.is_compiling():
                    self._call_untimed(record, *args, *kwargs.values())
                return original(*args, **kwargs)

            return wrapper

        return make_wrapper

    def _call_untimed(self, record: Function, *args: Any) -> None:
        """Errors are ignored: a shard, or a tensor that torch.func wraps, has no values to read."""
        clock = self._loop.clock
        started_ns = clock.now()
        with contextlib.suppress(Exception):
            record(*args)
        if clock.thread == threading.get_ident():
            clock.discount(started_ns)

    def _wrap_fetch(self, original: Function) -> Function:
        def record(iterator: Any, batch: Any) -> None:
            tensors = itertools.islice(self._find_tensors(batch), _MOST_TENSORS)
            summaries = [self._summarize(each) for each in tensors]
            self._fetched.append((iterator._trainprof_loader, summaries))

        def wrapper(iterator: Any) -> Any:
            batch = original(iterator)
            if not (self._loop.is_compiling() or self._progress.is_working):
                self._call_untimed(record, iterator, batch)
            return batch

        return wrapper

    def _find_tensors(self, batch: Any, depth: int = _MOST_DEPTH) -> Iterator[Any]:
        if type(batch) is self._torch.Tensor and batch.numel():
            yield batch
        elif depth and isinstance(batch, (list, tuple, Mapping)):
            for member in batch.values() if isinstance(batch, Mapping) else batch:
                yield from self._find_tensors(member, depth - 1)

    def _summarize(self, tensor: Any) -> dict[str, Any]:
        """Its shape, mean, root mean square, and a weighted mean that shows the values' order."""
        values = self._sample(tensor, _SAMPLED_VALUES)
        ramp = self._torch.linspace(0, 2, len(values), device=values.device)
        sums = values.mean(), values.square().mean().sqrt(), (values * ramp).mean()
        is_image = tensor.ndim > 3 and (tensor.is_floating_point() or tensor.element_size() == 1)
        return {"shape": [*tensor.shape], "is_image": is_image, "sums": self._keep(*sums)}

    def _sample(self, tensor: Any, samples: int) -> Any:
        """In the order of its indices, however it lies in memory."""
        return tensor.detach().reshape(-1)[:: choose_stride(tensor.numel(), samples)].float()

    def _keep(self, *numbers: Any) -> Any:
        """A list, or on a device a tensor that `write` reads."""
        kept = self._torch.stack(numbers)
        return kept.tolist() if kept.is_cpu else kept

    def _record_backward(self, outputs: Any, *_: Any) -> None:
        if self._torch._C._current_graph_task_id() != -1:
            return  # A checkpointed layer is being run again.
        self._batches += [
            summaries
            for loader, summaries in self._fetched
            if loader.has_trained or loader is self._fetched[-1][0]
        ]
        self._fetched = []
        losses = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        self._losses.append(self._keep(*(each.detach().float().sum() for each in losses)))

    def _record_step(self, optimizer: Any) -> None:
        torch, groups, update = self._torch, optimizer.param_groups, self._updates[-1]
        weights = [weight for group in groups for weight in group["params"]]
        if optimizer not in self._holders:
            self._follow_weights(optimizer, weights)
        rates = (group["lr"] for group in groups if "lr" in group)
        kept = (x.detach().clone() if torch.is_tensor(x) else float(x) for x in rates)
        update.setdefault("rates", []).extend(kept)
        gradients = [x.grad for x in weights if type(x.grad) is torch.Tensor]
        with torch.no_grad():
            norms = torch._foreach_norm([each for each in gradients if not each.is_sparse])
            norm = torch.stack([each.float() for each in norms]).norm()
        update.setdefault("gradients", []).append(self._keep(norm))

    def _follow_weights(self, holder: Any, weights: list[Any]) -> None:
        """The weights are sampled when their holder is freed, or else at the end."""
        samples: list[Any] = []

        def read() -> None:
            samples.extend(self._sample(x, SAMPLED_WEIGHTS).tolist() for x in weights)

        self._weights.append(samples)
        self._holders[holder] = finalizer = weakref.finalize(holder, self._call_untimed, read)
        finalizer.atexit = False
        self._is_low_precision |= any(each.element_size() < 4 for each in weights)
        if self._loop.is_distributed:
            self._rank = self._torch.distributed.get_rank()

    def _record_autocast(self, context: Any) -> None:
        self._is_low_precision |= bool(context._enabled)

    def _record_save(self, *_: Any) -> None:
        self._saves.append(round(self._progress.iterations))

    def _record_tracked(self, *arguments: Any) -> None:
        for number, each in enumerate(arguments):
            if isinstance(each, (str, Mapping)):
                table = each if isinstance(each, Mapping) else {each: arguments[number + 1]}
                for name, value in table.items():
                    if hasattr(value, "__float__") and not getattr(value, "ndim", 0):
                        self._tracked[str(name)].append(float(value))
                return
