"""Reads the settings of Lightning's and Transformers' trainers, at their first update."""

from __future__ import annotations

import math
import sys
from typing import Any

from .. import frames
from ..marks.frameworks import LIGHTNINGS
from .outline import Outline, Periodic

_Period = tuple[float, bool]  # its length, and whether that is in epochs

# (phase, the word in its settings, its function)
_TRANSFORMERS_WORK = (
    ("validation", "eval", "evaluate"),
    ("checkpoint", "save", "_save_checkpoint"),
    ("logging", "logging", "log"),
)


def read_trainer() -> Outline | None:
    """None if no trainer is running. Its `self` is the only local that is read."""
    for frame in frames.walk(sys._getframe()):
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "transformers.trainer" and function == "train":
            return _read_transformers(frame.f_locals["self"])
        for package in LIGHTNINGS:
            if module == f"{package}.trainer.trainer" and function == "_run_stage":
                return _read_lightning(frame.f_locals["self"], package)
    return None


def _read_transformers(trainer: Any) -> Outline:
    args, state = trainer.args, trainer.state
    periods = {
        word: getattr(state, f"{word}_steps", None)
        for _, word, _ in _TRANSFORMERS_WORK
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
        for phase, word, function in _TRANSFORMERS_WORK
        if (every := periods.get(word))
    ]
    return Outline(most_iterations=state.max_steps - state.global_step, periodic=periodic)


def _read_lightning(trainer: Any, package: str) -> Outline:
    outline = Outline()
    if (trainer.max_epochs or -1) > 0:
        outline.epochs = trainer.max_epochs - trainer.current_epoch
    if trainer.max_steps > 0:
        steps = trainer.max_steps - trainer.global_step
        outline.most_iterations = steps // _count_optimizers(trainer)
    if math.isfinite(batches := trainer.num_training_batches):
        outline.epoch_iterations = math.ceil(batches / trainer.accumulate_grad_batches)
    periods = (
        ("validation", "loops.evaluation_loop:_EvaluationLoop.run", _find_val_period(trainer)),
        ("checkpoint", "trainer.trainer:Trainer.save_checkpoint", _find_save_period(trainer)),
    )
    outline.periodic = [
        Periodic(*period, function=f"{package}.{function}", phases={phase: 0})
        for phase, function, period in periods
        if period is not None
    ]
    return outline


def _count_optimizers(trainer: Any) -> int:
    """Lightning's `global_step` counts the steps of every optimizer."""
    return max(1, len(trainer.optimizers))


def _find_val_period(trainer: Any) -> _Period | None:
    if not trainer.enable_validation or trainer.val_check_batch is None:
        return None
    epochs = trainer.check_val_every_n_epoch or 1
    if trainer.val_check_batch in (math.inf, trainer.num_training_batches):
        return epochs, True
    return epochs * trainer.val_check_batch / trainer.accumulate_grad_batches, False


def _find_save_period(trainer: Any) -> _Period | None:
    callbacks = trainer.checkpoint_callbacks
    savers = [x for x in callbacks if getattr(x, "save_top_k", 0) or getattr(x, "save_last", 0)]
    if steps := [every for x in savers if (every := getattr(x, "_every_n_train_steps", 0))]:
        return min(steps) / _count_optimizers(trainer), False
    for saver in savers:
        if epochs := getattr(saver, "_every_n_epochs", 0):
            if saver._should_save_on_train_epoch_end(trainer):
                return epochs, True
            if period := _find_val_period(trainer):
                return period[0] * epochs, period[1]
    return None
