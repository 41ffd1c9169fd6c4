"""`train` and its result. This module can be imported without torch."""

import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config import TrainConfig
from .console import notify
from .errors import TrainerError
from .hooks import Hooks, Progress

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class TrainResult:
    """`outputs` names the classes or the targets. `history` starts at 1, also after a resume."""

    model: "nn.Module" = field(repr=False)  # In evaluation mode, on the training device.
    outputs: tuple[str, ...]
    history: tuple[Progress, ...] = field(repr=False)
    stopped_early: bool
    checkpoint: Path | None
    plot: Path | None


def train(config: TrainConfig, hooks: Iterable[object] = ()) -> TrainResult:
    """Train a classifier or a regression. `hooks` are objects with any of `Hook`'s methods."""
    require_torch()
    from .devices import join_world
    from .loop import Loop
    from .run import Run

    all_hooks = Hooks(hooks)
    with all_hooks.training(), join_world(config.device) as world:
        run = Run(config, world)
        if len(run.history) >= run.iterations:
            notify(
                f"{run.checkpoint} has reached iteration {len(run.history)} already. "
                "To go further, raise --iterations or --epochs."
            )
        elif config.verbose:
            notify(run.describe())
        loop = Loop(run, all_hooks)
        loop.train()
    return TrainResult(
        model=run.learner.model.eval(),
        outputs=run.catalog.outputs,
        history=tuple(run.history),
        stopped_early=len(run.history) < run.iterations,
        checkpoint=run.checkpoint if config.checkpoint else None,
        plot=loop.plot_path,
    )


def read_stored_options(config: TrainConfig) -> dict[str, Any]:
    """Return the options of the run that `config` resumes."""
    require_torch()
    from .checkpoints import load_checkpoint, locate_checkpoint

    return load_checkpoint(locate_checkpoint(config)).options


def require_torch() -> None:
    if missing := [name for name in ("torch", "torchvision") if not importlib.util.find_spec(name)]:
        raise TrainerError(f"Training needs {' and '.join(missing)}: pip install torch torchvision")
