"""Reads the settings of Lightning's and Transformers' trainers."""

from __future__ import annotations

import math
import sys
from typing import Any, Protocol

from .. import frames
from ..marks.frameworks import LIGHTNINGS
from .outline import Outline, Periodic


class Trainer(Protocol):
    def read(self) -> Outline: ...


def find_trainer() -> Trainer | None:
    """That of the running frames. Its `self` is the only local that is read."""
    for frame in frames.walk(sys._getframe()):
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "transformers.trainer" and function == "train":
            return _Transformers(frame.f_locals["self"])
        for package in LIGHTNINGS:
            if module == f"{package}.trainer.trainer" and function == "_run_stage":
                return _Lightning(frame.f_locals["self"], package)
    return None


class _Transformers:
    # (phase, the word in its settings, its function)
    _WORK = (
        ("validation", "eval", "evaluate"),
        ("checkpoint", "save", "_save_checkpoint"),
        ("logging", "logging", "log"),
    )

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._first_step = trainer.state.global_step

    def read(self) -> Outline:
        args, state = self._trainer.args, self._trainer.state
        periods = {
            word: getattr(state, f"{word}_steps", None)
            for _, word, _ in self._WORK
            if getattr(args, f"{word}_strategy", None) == "steps"
        }
        if args.save_strategy == "best":
            periods["save"] = periods.get("eval")
        periodic = [
            # The last step is validated and saved whatever the period.
            Periodic(
                min(every, state.max_steps),
                function=f"transformers.trainer:Trainer.{function}",
                phases={phase: 0},
            )
            for phase, word, function in self._WORK
            if (every := periods.get(word))
        ]
        return Outline(most_iterations=state.max_steps - self._first_step, periodic=periodic)


class _Lightning:
    def __init__(self, trainer: Any, package: str) -> None:
        self._trainer = trainer
        self._package = package
        self._first_epoch, self._first_step = trainer.current_epoch, trainer.global_step

    def read(self) -> Outline:
        trainer, outline = self._trainer, Outline()
        if (trainer.max_epochs or -1) > 0:
            outline.epochs = trainer.max_epochs - self._first_epoch
        if trainer.max_steps > 0:
            outline.most_iterations = (trainer.max_steps - self._first_step) // self._steps_at_once
        if math.isfinite(batches := trainer.num_training_batches):
            outline.epoch_iterations = math.ceil(batches / trainer.accumulate_grad_batches)
        validation = self._find_validation_period() if trainer.enable_validation else None
        periods = (
            ("validation", "loops.evaluation_loop:_EvaluationLoop.run", validation),
            ("checkpoint", "trainer.trainer:Trainer.save_checkpoint", self._find_save_period()),
        )
        outline.periodic = [
            Periodic(*period, function=f"{self._package}.{function}", phases={phase: 0})
            for phase, function, period in periods
            if period is not None
        ]
        return outline

    @property
    def _steps_at_once(self) -> int:
        """`global_step` counts the steps of every optimizer."""
        return max(1, len(self._trainer.optimizers))

    @property
    def _validates_by_steps(self) -> bool:
        trainer = self._trainer
        return trainer.val_check_batch not in (None, math.inf, trainer.num_training_batches)

    def _find_validation_period(self) -> tuple[float, bool] | None:
        trainer = self._trainer
        epochs = trainer.check_val_every_n_epoch or 1
        if self._validates_by_steps:
            return epochs * trainer.val_check_batch / trainer.accumulate_grad_batches, False
        return None if trainer.val_check_batch is None else (epochs, True)

    def _find_save_period(self) -> tuple[float, bool] | None:
        if steps := [x._every_n_train_steps for x in self._list_savers("_every_n_train_steps")]:
            return min(steps) / self._steps_at_once, False
        for callback in self._list_savers("_every_n_epochs"):
            if callback._should_save_on_train_epoch_end(self._trainer):
                return callback._every_n_epochs, True
            if self._trainer.enable_validation and (period := self._find_validation_period()):
                return period[0] * callback._every_n_epochs, period[1]
        return None

    def _list_savers(self, setting: str) -> list[Any]:
        callbacks = self._trainer.checkpoint_callbacks
        saving = [x for x in callbacks if getattr(x, "save_top_k", 0) or getattr(x, "save_last", 0)]
        return [callback for callback in saving if getattr(callback, setting, 0)]
