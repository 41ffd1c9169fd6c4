"""Pretrained weights from a local file or Hugging Face."""

import re
from pathlib import Path
from typing import Any

import torch

from .console import list_some
from .errors import TrainerError

_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_DISPENSABLE = re.compile(r"AuxLogits\.|aux[12]\.|.*num_batches_tracked")

NO_WEIGHTS_REMEDY = "Give a local file with --weights, or --weights none to start from random ones."


def find_weights_file(name: str) -> Path | None:
    """Return the file that `name` means, downloading it if need be. None: a torchvision name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        for file in _HUB_FILES:
            if (path / file).is_file():
                return path / file
        raise TrainerError(f"{name} is a folder. Give --weights the weights file itself.")
    if not name.endswith(_FILE_SUFFIXES):
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            return _download(name)
        if re.fullmatch(r"[\w.]+", name):
            return None
    raise TrainerError(f"There is no weights file {name}. Check the path.")


def read_tensors(path: Path) -> Any:
    """Load a file of tensors and plain values. Nothing in it can run code."""
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except ImportError as error:
        raise _explain_missing(error) from error
    except Exception as error:  # Zip, pickle and safetensors each have errors of their own.
        reason = getattr(error, "strerror", None) or "it is damaged, or holds more than tensors"
        raise TrainerError(
            f"Cannot load {path}: {reason}. Give a checkpoint or a saved state_dict()."
        ) from error


def load_backbone(model: torch.nn.Module, head: str, stored: Any, misfit: str) -> None:
    """Load all but the layer `head`, or refuse: a partial load would leave layers random."""
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(stored, dict) and isinstance(stored.get(wrapper), dict):
            stored = stored[wrapper]

    def keep_backbone(state: dict[Any, Any]) -> dict[str, torch.Tensor]:
        named = {re.sub(r"^(module\.|_orig_mod\.)+", "", str(k)): v for k, v in state.items()}
        return {
            name: value
            for name, value in named.items()
            if torch.is_tensor(value)
            and not (name.startswith(f"{head}.") or _DISPENSABLE.match(name))
        }

    wanted = keep_backbone(model.state_dict())
    given = keep_backbone(stored if isinstance(stored, dict) else {})
    faults = {
        "missing": [name for name in wanted if name not in given],
        "of another shape": [n for n in wanted if n in given and given[n].shape != wanted[n].shape],
        "unexpected": [name for name in given if name not in wanted],
    }
    if details := [f"{kind}: {list_some(n, limit=2)}" for kind, n in faults.items() if n]:
        raise TrainerError(
            f"{misfit} ({'; '.join(details)}). Give the --model that they were trained for."
        )
    model.load_state_dict(given, strict=False)


def _download(repository: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError as error:
        raise _explain_missing(error) from error

    reasons = []
    try:
        for file in _HUB_FILES:
            # With a cached copy, a start neither needs the network nor waits for it.
            if isinstance(cached := try_to_load_from_cache(repository, file), str):
                return Path(cached)
    except ValueError as error:
        raise TrainerError(f"{repository} is no file and no Hugging Face id: {error}") from error
    for file in _HUB_FILES:
        try:
            return Path(hf_hub_download(repository, file))
        except Exception as error:  # The types depend on the hub's version and its HTTP library.
            reasons.append(str(error).strip().partition("\n")[0].rstrip("."))
            if getattr(getattr(error, "response", None), "status_code", None) != 404:
                break
    raise TrainerError(
        f"Cannot get the weights {repository} from Hugging Face: {reasons[0]}. {NO_WEIGHTS_REMEDY}"
    )


def _explain_missing(error: ImportError) -> TrainerError:
    return TrainerError(f"These weights need {error.name}: pip install {error.name}")
