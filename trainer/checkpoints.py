"""The checkpoint format: a dict of tensors and plain values, which loads with `weights_only`."""

import itertools
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import torch

from .config import TrainConfig, name_flag
from .console import list_some, notify
from .data.catalog import Catalog
from .data.statistics import Scale
from .errors import TrainerError
from .files import replace_atomically

FORMAT = 1
FILE_NAME = "checkpoint.pt"
_KIND = "trainprof checkpoint"

# These describe one invocation and its machine, so a resumed run does not inherit them.
_NOT_STORED = ("data", "output", "resume", "device", "workers", "prefetch", "pin_memory")
# A resumed run cannot change these. Another seed would move validation images into training.
_FIXED = ("model", "size", "freeze", "optimizer", "seed")


@dataclass(frozen=True)
class Checkpoint:
    options: dict[str, Any]
    outputs: list[str]  # The names of the classes, or of the regression targets.
    image_scale: dict[str, Any]  # mean and std
    target_scale: dict[str, Any] | None
    model: dict[str, torch.Tensor]
    optimizer: dict[str, Any]
    scaler: dict[str, Any]
    random_states: list[dict[str, torch.Tensor]]  # One for each rank.
    training_images: int
    epoch: int
    images_done: int  # Within that epoch, on all ranks together.
    history: list[tuple[Any, ...]]  # The fields of each iteration's Progress.


def describe_options(config: TrainConfig) -> dict[str, Any]:
    options = {name: value for name, value in asdict(config).items() if name not in _NOT_STORED}
    return options | {"weights": config.weights and str(config.weights)}


def locate_checkpoint(config: TrainConfig) -> Path:
    """The file that `config.resume` refers to."""
    if isinstance(config.resume, bool):
        path = Path(config.output or "", FILE_NAME)
    elif (path := Path(config.resume)).is_dir():
        path /= FILE_NAME
    if not path.is_file():
        raise TrainerError(f"There is no checkpoint {path}. Leave out --resume to start afresh.")
    return path


def save_checkpoint(checkpoint: Checkpoint, path: Path, keep_previous: bool) -> None:
    with replace_atomically(path) as partial:
        with partial.open("wb") as file:
            try:
                torch.save({"kind": _KIND, "format": FORMAT, **vars(checkpoint)}, file)
            except RuntimeError as error:  # How torch's zip writer reports a full disk.
                raise OSError(str(error.__context__ or error)) from error
            file.flush()
            os.fsync(file.fileno())
        if keep_previous and path.exists():
            names = (path.with_suffix(f".{number}.pt") for number in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            notify(f"The checkpoint of an earlier run is now {kept}.")


def read_tensors(path: Path) -> Any:
    """Load a file of tensors and plain values. Nothing in it can run code."""
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except ImportError as error:
        raise explain_missing_package(error) from error
    except Exception as error:  # Zip, pickle and safetensors each have errors of their own.
        reason = getattr(error, "strerror", None) or "it is damaged, or holds more than tensors"
        raise TrainerError(
            f"Cannot load {path}: {reason}. Give a checkpoint or a saved state_dict()."
        ) from error


def load_checkpoint(path: Path) -> Checkpoint:
    stored = read_tensors(path)
    if not isinstance(stored, dict) or stored.get("kind") != _KIND:
        raise TrainerError(f"{path} is no trainprof checkpoint. To start from it, use --weights.")
    if stored.get("format") != FORMAT:
        raise TrainerError(
            f"{path} has format {stored.get('format')}, and this trainprof reads format {FORMAT}. "
            "Upgrade trainprof."
        )
    return Checkpoint(**{field.name: stored[field.name] for field in fields(Checkpoint)})


def find_image_scale(stored: Any) -> Scale | None:
    """The normalisation that these weights were trained with, if they are a checkpoint."""
    is_checkpoint = isinstance(stored, dict) and stored.get("kind") == _KIND
    return Scale(**stored["image_scale"]) if is_checkpoint and "image_scale" in stored else None


def check_resumable(checkpoint: Checkpoint, config: TrainConfig, catalog: Catalog) -> None:
    remedy = "To start a new run from its weights, give it as --weights."
    for name in _FIXED:
        if (stored := checkpoint.options[name]) != (value := getattr(config, name)):
            raise TrainerError(
                f"The checkpoint was made with {name_flag(name)} {stored}, not {value}. {remedy}"
            )
    regression = checkpoint.target_scale is not None
    if (tuple(checkpoint.outputs), regression) != (catalog.outputs, catalog.regression):
        raise TrainerError(
            f"The checkpoint predicts {list_some(checkpoint.outputs)}, "
            f"but the data has {list_some(catalog.outputs)}. {remedy}"
        )
    if (images := len(catalog.training.samples)) != checkpoint.training_images:
        notify(
            f"There are now {images} training images, not {checkpoint.training_images}, "
            "so their order differs from the first run's."
        )


def explain_missing_package(error: ImportError) -> TrainerError:
    return TrainerError(f"These weights need {error.name}: pip install {error.name}")
