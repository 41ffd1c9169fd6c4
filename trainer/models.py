"""A torchvision classifier with a new head, and its pretrained weights."""

import difflib
import re
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn

from .checkpoints import explain_missing_package, find_image_scale, read_tensors
from .config import TrainConfig
from .console import list_some
from .data.statistics import IMAGENET, Scale
from .errors import TrainerError

_WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
# Auxiliary heads and batch counters, which a file of weights may have or lack.
_OPTIONAL_TENSORS = re.compile(r"AuxLogits\.|aux[12]\.|.*num_batches_tracked")

_NO_WEIGHTS_REMEDY = (
    "Give a local file with --weights, or --weights none to start from random ones."
)


def build_model(
    config: TrainConfig, outputs: int, load_weights: bool = True
) -> tuple[nn.Module, Scale | None]:
    """Return the model, and the normalisation that its weights expect, if it has any."""
    _check_name(config.model)
    scale = None
    if config.weights is None or not load_weights:
        model = _construct(config, None)
    elif file := _find_weights_file(str(config.weights)):
        model, stored = _construct(config, None), read_tensors(file)
        _load_backbone(model, stored, config)
        scale = find_image_scale(stored) or _find_usual_scale(config.model, None)
    else:
        weights = _find_torchvision_weights(config.model, str(config.weights))
        model = _construct(config, weights)
        scale = _find_usual_scale(config.model, weights)
    model.requires_grad_(not config.freeze)
    _replace_head(model, outputs)
    return model, scale


def set_training_mode(model: nn.Module, config: TrainConfig) -> None:
    """Put the model in training mode. A frozen, pretrained backbone keeps its statistics too."""
    model.train()
    if config.freeze and config.weights is not None:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()


def _check_name(name: str) -> None:
    known = torchvision.models.list_models(torchvision.models)
    if name.lower() not in known:
        close = difflib.get_close_matches(name.lower(), known) or ["resnet18", "resnet50"]
        raise TrainerError(f"torchvision has no classifier {name!r}. Try {' or '.join(close)}.")


def _find_torchvision_weights(model: str, name: str) -> Any:
    known = torchvision.models.get_model_weights(model)
    member = name.upper().removeprefix(f"{known.__name__.upper()}.")
    if member not in known.__members__:
        raise TrainerError(
            f"{model} has no weights {name!r}. Give one of {', '.join(known.__members__)}, "
            "a file, a Hugging Face id, or none."
        )
    return known[member]


def _find_usual_scale(model: str, weights: Any) -> Scale:
    if model.lower() in _WITH_AUXILIARY_HEADS:
        return Scale((0.5,) * 3, (0.5,) * 3)  # What their `transform_input` would convert to.
    if weights is None:
        return IMAGENET
    transform = weights.transforms()
    return Scale(tuple(transform.mean), tuple(transform.std))


def _construct(config: TrainConfig, weights: Any) -> nn.Module:
    name = config.model.lower()
    options: dict[str, Any] = {}
    if name.startswith("vit_"):
        options["image_size"] = config.size
    elif name.startswith("maxvit_"):
        options["input_size"] = (config.size, config.size)
    elif name in _WITH_AUXILIARY_HEADS and weights is None:
        options.update(aux_logits=False, init_weights=True)
    try:
        model: nn.Module = torchvision.models.get_model(name, weights=weights, **options)
    except (ValueError, AssertionError) as error:
        raise TrainerError(f"{name} cannot take --size {config.size}: {error}") from error
    except Exception as error:  # A failed download, or a damaged one in torch's cache.
        if weights is None:
            raise
        message = f"Cannot get the weights {weights} from {weights.url}: {error}."
        raise TrainerError(f"{message} {_NO_WEIGHTS_REMEDY}") from error
    if name in _WITH_AUXILIARY_HEADS:
        for attribute in ("aux_logits", "transform_input", "AuxLogits", "aux1", "aux2"):
            setattr(model, attribute, None)
    return model


def _find_head(model: nn.Module) -> str:
    layers: dict[str, nn.Module] = dict(model.named_modules())
    return [name for name, layer in layers.items() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]


def _replace_head(model: nn.Module, outputs: int) -> None:
    path = _find_head(model)
    old = model.get_submodule(path)
    parent_path, _, name = path.rpartition(".")
    parent = model.get_submodule(parent_path)
    if isinstance(old, nn.Linear):
        setattr(parent, name, nn.Linear(old.in_features, outputs, bias=old.bias is not None))
    elif isinstance(old, nn.Conv2d):
        setattr(parent, name, nn.Conv2d(old.in_channels, outputs, kernel_size=1))
        # SqueezeNet's head ends in a ReLU, which would rule out a negative regression target.
        setattr(parent, str(int(name) + 1), nn.Identity())


def _find_weights_file(name: str) -> Path | None:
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


def _load_backbone(model: nn.Module, stored: Any, config: TrainConfig) -> None:
    """Load all but the head, or refuse: a partial load would leave layers random."""
    head = _find_head(model)
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(stored, dict) and isinstance(stored.get(wrapper), dict):
            stored = stored[wrapper]

    def keep_backbone(state: dict[Any, Any]) -> dict[str, torch.Tensor]:
        named = {re.sub(r"^(module\.|_orig_mod\.)+", "", str(k)): v for k, v in state.items()}
        return {
            name: value
            for name, value in named.items()
            if torch.is_tensor(value)
            and not (name.startswith(f"{head}.") or _OPTIONAL_TENSORS.match(name))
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
            f"The weights {config.weights} do not fit {config.model} ({'; '.join(details)}). "
            "Give the --model that they were trained for."
        )
    model.load_state_dict(given, strict=False)


def _download(repository: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError as error:
        raise explain_missing_package(error) from error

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
        f"Cannot get the weights {repository} from Hugging Face: {reasons[0]}. {_NO_WEIGHTS_REMEDY}"
    )
