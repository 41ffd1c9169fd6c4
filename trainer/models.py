"""Any torchvision classifier, with a new head and optionally a frozen backbone."""

import difflib
from typing import Any

import torchvision
from torch import nn

from .checkpoints import find_image_scale
from .config import TrainConfig
from .data.statistics import IMAGENET, Scale
from .errors import TrainerError
from .weights import NO_WEIGHTS_REMEDY, find_weights_file, load_backbone, read_tensors

_WITH_SIDE_HEADS = ("googlenet", "inception_v3")


def build_model(
    config: TrainConfig, outputs: int, load_weights: bool = True
) -> tuple[nn.Module, Scale | None]:
    """Return the model, and the normalisation that its weights expect, if it has any."""
    _check_name(config.model)
    scale = None
    if config.weights is None or not load_weights:
        model = _construct(config, None)
    elif file := find_weights_file(str(config.weights)):
        model, stored = _construct(config, None), read_tensors(file)
        misfit = f"The weights {config.weights} do not fit {config.model}"
        load_backbone(model, _find_head(model), stored, misfit)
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
    if model.lower() in _WITH_SIDE_HEADS:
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
    elif name in _WITH_SIDE_HEADS and weights is None:
        options.update(aux_logits=False, init_weights=True)
    try:
        model: nn.Module = torchvision.models.get_model(name, weights=weights, **options)
    except (ValueError, AssertionError) as error:
        raise TrainerError(f"{name} cannot take --size {config.size}: {error}") from error
    except Exception as error:  # A failed download, or a damaged one in torch's cache.
        if weights is None:
            raise
        message = f"Cannot get the weights {weights} from {weights.url}: {error}."
        raise TrainerError(f"{message} {NO_WEIGHTS_REMEDY}") from error
    if name in _WITH_SIDE_HEADS:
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
