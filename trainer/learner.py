"""The model with its optimizer: one weight update, and one validation pass."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from .config import TrainConfig
from .data.loaders import Batch
from .data.statistics import Scale
from .devices import World, choose_precision
from .errors import TrainerError
from .models import set_training_mode


class Learner:
    def __init__(
        self, model: nn.Module, config: TrainConfig, world: World, target_scale: Scale | None
    ) -> None:
        self.model = model.to(world.device)
        self._config = config
        self._world = world
        self._target_scale = target_scale
        self._criterion = functional.mse_loss if target_scale else functional.cross_entropy
        self._precision = choose_precision(config, world.device)
        self._has_run = False
        self._parallel = DistributedDataParallel(model) if world.size > 1 else None
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.AdamW(parameters)
            if config.optimizer == "adamw"
            else torch.optim.SGD(parameters, momentum=config.momentum)
        )
        self.scaler = torch.amp.GradScaler(
            world.device.type, enabled=self._precision == torch.float16
        )
        self._set_options()
        set_training_mode(model, config)

    def restore(self, optimizer: dict[str, Any], scaler: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(optimizer)
        self._set_options()
        if scaler:
            self.scaler.load_state_dict(scaler)

    def update(self, batches: Sequence[Batch], learning_rate: float) -> float:
        """Make one weight update from the batches together, and return the mean loss."""
        self.optimizer.param_groups[0]["lr"] = learning_rate
        losses = []
        for number, batch in enumerate(batches, 1):
            images, targets = self._move(batch)
            # Ranks need to exchange gradients only once, after the last batch.
            parallel = self._parallel if number < len(batches) else None
            with parallel.no_sync() if parallel else nullcontext():
                with self._autocast():
                    loss = self._criterion(self._forward(images), targets) / len(batches)
                self.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
            losses.append(loss.detach())
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        (total,) = self._world.sum_over_ranks(sum(loss.item() for loss in losses))
        return total / self._world.size

    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        """Score the model on every rank's batches. The keys are fields of `Progress`."""
        self._world.share_buffers(self.model)
        self.model.eval()
        device, scale = self._world.device, self._target_scale
        target_std = torch.tensor(scale.std, dtype=torch.float32, device=device) if scale else None
        # Summed on the device, so that it is waited for once rather than at every batch.
        loss, score, count = torch.zeros((), device=device), torch.zeros((), device=device), 0
        with torch.no_grad(), self._autocast():
            for batch in batches:
                images, targets = self._move(batch)
                outputs = self.model(images).float()
                loss += self._criterion(outputs, targets) * len(targets)
                if target_std is None:
                    score += (outputs.argmax(dim=1) == targets).sum()
                else:
                    score += ((outputs - targets) * target_std).square().mean(dim=1).sum()
                count += len(targets)
        set_training_mode(self.model, self._config)
        loss_sum, score_sum, total = self._world.sum_over_ranks(loss.item(), score.item(), count)
        if scale:
            rmse = math.sqrt(score_sum / total)
            return {"validation_loss": loss_sum / total, "validation_rmse": rmse}
        return {"validation_loss": loss_sum / total, "validation_accuracy": score_sum / total}

    def _set_options(self) -> None:
        group = self.optimizer.param_groups[0]
        group.update(lr=self._config.learning_rate, weight_decay=self._config.weight_decay)
        if "momentum" in group:
            group["momentum"] = self._config.momentum

    def _move(self, batch: Batch) -> Batch:
        images, targets = batch
        device, overlap = self._world.device, self._world.device.type == "cuda"
        return images.to(device, non_blocking=overlap), targets.to(device, non_blocking=overlap)

    def _autocast(self) -> AbstractContextManager[Any]:
        if self._precision is None:
            return nullcontext()
        return torch.autocast(self._world.device.type, self._precision)

    def _forward(self, images: torch.Tensor) -> torch.Tensor:
        try:
            outputs: torch.Tensor = (self._parallel or self.model)(images)
        except (RuntimeError, ValueError, AssertionError) as error:
            if self._has_run or isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            raise TrainerError(
                f"{self._config.model} cannot train on batches of {len(images)} at "
                f"{self._config.size} px. Change --size or --batch-size. torch says: {error}"
            ) from error
        self._has_run = True
        return outputs
