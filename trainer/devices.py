"""The device, its precision, and this process's place among those that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .config import TrainConfig
from .errors import TrainerError

_Value = TypeVar("_Value")

# The other ranks wait while the first measures the whole data set.
_COLLECTIVE_TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class World:
    """One process among `size`. Every rank must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum_over_ranks(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(totals)
        return totals.tolist()

    def gather(self, value: _Value) -> list[_Value]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def compute_once(self, compute: Callable[[], _Value]) -> _Value:
        """Give every rank the first one's result, or its error."""
        outcome: Any = None
        if self.is_first:
            try:
                outcome = compute()
            except TrainerError as error:
                outcome = error
        shared: _Value | TrainerError = self.gather(outcome)[0]
        if isinstance(shared, TrainerError):
            raise shared
        return shared

    def share_buffers(self, model: torch.nn.Module) -> None:
        """Give every rank the first one's batch-norm statistics, which are the ones saved."""
        if self.size > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, src=0)

    def get_random_state(self) -> dict[str, torch.Tensor]:
        state = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            state[self.device.type] = getattr(torch, self.device.type).get_rng_state(self.device)
        return state

    def set_random_state(self, state: dict[str, torch.Tensor]) -> None:
        torch.set_rng_state(state["cpu"])
        if self.device.type != "cpu" and self.device.type in state:
            getattr(torch, self.device.type).set_rng_state(state[self.device.type], self.device)


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    joined = dist.is_available() and dist.is_initialized()
    if not joined and _count_ranks() == 1:
        yield World(device)
        return
    if not joined:
        try:
            dist.init_process_group(
                "nccl" if device.type == "cuda" else "gloo", timeout=_COLLECTIVE_TIMEOUT
            )
        except ValueError as error:
            message = f"WORLD_SIZE is set, so start with torchrun or unset it: {error}"
            raise TrainerError(message) from error
    try:
        yield World(device, dist.get_rank(), dist.get_world_size())
        if not joined:
            # A rank that exits while gloo's threads are still at work can abort.
            dist.barrier()
    finally:
        if not joined:
            dist.destroy_process_group()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        can_use_mps = torch.backends.mps.is_available() and _count_ranks() == 1
        name = "cuda" if torch.cuda.is_available() else ("mps" if can_use_mps else "cpu")
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (number and not number.isdecimal()):
        raise TrainerError(f"There is no device {name!r}. Choose auto, cpu, cuda, cuda:N or mps.")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise TrainerError("torch finds no Apple GPU here. Use --device cpu.")
    if kind != "cuda":
        return torch.device(kind)
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= (count := torch.cuda.device_count()):
        remedy = "Choose another, or start fewer processes." if count else "Use --device cpu."
        raise TrainerError(f"Cannot use cuda:{index}: torch finds {count} CUDA devices. {remedy}")
    return torch.device("cuda", index)


def choose_precision(config: TrainConfig, device: torch.device) -> torch.dtype | None:
    """The type that autocast computes in, or None for full precision."""
    if not config.amp and config.amp_dtype == "auto":
        return None
    if config.amp_dtype != "auto":
        return torch.float16 if config.amp_dtype == "float16" else torch.bfloat16
    # bfloat16 needs no loss scaling, but GPUs before Ampere only emulate it.
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        return torch.float16
    return torch.bfloat16


def _count_ranks() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1)
