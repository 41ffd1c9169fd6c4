"""The options of a training run, and the named presets."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from .errors import TrainerError

DEFAULT_EPOCHS = 5

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "model": "resnet50",
        "weights": "timm/resnet50.a1_in1k",
        "size": 224,
        "batch_size": 64,
        "optimizer": "sgd",
        "learning_rate": 0.0005,
        "momentum": 0.9,
        "validate_every": 10,
        "plot_every": 1,
    },
    "light": {
        "model": "resnet18",
        "weights": "timm/resnet18.a1_in1k",
        "freeze": True,
        "size": 64,
        "batch_size": 16,
        "optimizer": "sgd",
        "learning_rate": 0.005,
        "momentum": 0.9,
        "iterations": 100,
        "validate_every": 10,
        "plot_every": 2,
    },
}

CHOICES = {
    "normalize": ("auto", "data", "imagenet"),
    "decimal": ("auto", "point", "comma"),
    "optimizer": ("sgd", "adamw"),
    "schedule": ("constant", "cosine"),
    "amp_dtype": ("auto", "bfloat16", "float16"),
}

_MINIMUMS = {
    "size": 1,
    "batch_size": 1,
    "accumulate": 1,
    "iterations": 1,
    "epochs": 1,
    "learning_rate": 0,
    "momentum": 0,
    "weight_decay": 0,
    "seed": 0,
    "workers": 0,
    "prefetch": 1,
    "validate_every": 0,
    "plot_every": 0,
    "verbose_every": 1,
    "checkpoint_every": 0,
}


@dataclass(frozen=True)
class TrainConfig:
    """What to train and how. Each field is the `trainprof train` flag of the same name.

    `targets` is `--target`. With `resume`, give the run's other options again: only the command
    takes them from the checkpoint.
    """

    data: str | Path
    _: KW_ONLY

    model: str = "resnet18"
    weights: str | Path | None = None
    freeze: bool = False

    size: int = 224
    augment: bool = True
    normalize: str = "auto"
    targets: tuple[str, ...] = ()
    decimal: str = "auto"

    batch_size: int = 32
    accumulate: int = 1
    iterations: int | None = None
    epochs: int | None = None
    optimizer: str = "sgd"
    learning_rate: float = 0.005
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: str = "constant"
    seed: int = 0

    device: str = "auto"
    amp: bool = False
    amp_dtype: str = "auto"
    workers: int | None = None
    prefetch: int = 2
    pin_memory: bool = True

    validate_every: int | None = None
    plot_every: int = 0
    final_plot: bool = False
    verbose: bool = True
    verbose_every: int = 10

    output: str | Path | None = None
    checkpoint: bool = True
    checkpoint_every: int = 0
    resume: bool | str | Path = False

    def __post_init__(self) -> None:
        for name, minimum in _MINIMUMS.items():
            value = getattr(self, name)
            if value is not None and not minimum <= value < math.inf:
                raise TrainerError(f"{name_flag(name)} must be {minimum} or more, not {value}.")
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise TrainerError(
                    f"{name_flag(name)} must be one of {', '.join(choices)}, not {value!r}."
                )
        if self.seed >= 2**63:
            raise TrainerError(f"--seed must be below 2**63, not {self.seed}.")
        if self.iterations is not None and self.epochs is not None:
            raise TrainerError("Give --iterations or --epochs, not both.")
        if self.checkpoint_every and not self.checkpoint:
            raise TrainerError("Give --checkpoint-every or --no-checkpoint, not both.")
        if self.resume is True and self.output is None:
            raise TrainerError("--resume needs a checkpoint: name it, or give its folder with -o.")
        if str(self.weights).lower() == "none":
            object.__setattr__(self, "weights", None)
        targets = (self.targets,) if isinstance(self.targets, str) else tuple(self.targets)
        object.__setattr__(self, "targets", targets)

    @classmethod
    def from_preset(cls, name: str, data: str | Path, **options: Any) -> "TrainConfig":
        """Start from the preset `name`; `options` override it."""
        if name not in PRESETS:
            raise TrainerError(f"There is no preset {name!r}. Choose {' or '.join(PRESETS)}.")
        return cls(data, **merge_options(PRESETS[name], options))


def merge_options(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Let later layers override earlier ones, and clear the options that they contradict."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if "iterations" in layer or "epochs" in layer:
            merged.update(iterations=None, epochs=None)
        if layer.get("amp") is False:
            merged["amp_dtype"] = "auto"
        if layer.get("checkpoint") is False:
            merged["checkpoint_every"] = 0
        merged.update(layer)
    return merged


def name_flag(option: str) -> str:
    return "--" + option.replace("_", "-")
