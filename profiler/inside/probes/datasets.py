"""Describes a data set from its attributes. It runs no property and loads no sample."""

from __future__ import annotations

import contextlib
import enum
import math
import os
import re
import types
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

from .object_lists import describe_records

MOST_FILES = 32
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

_NAMES_OF_ROOTS = re.compile(r"root|dir|folder|path", re.IGNORECASE)
_NAMES_OF_TRANSFORMS = re.compile(r"(?!_*(target|label|mask)).*(transform|tfm|aug|preproc)|_*tf$")
_LIBRARIES = ("torchvision.", "torchaudio.", "albumentations.", "kornia.", "timm.")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# These count in pixels, so what they do depends on the size of the stored image.
_IN_PIXELS = re.compile(r"Crop|Pad")
_MOST_CHARACTERS = 300
_MOST_DEPTH = 4
# A crop of a quarter of the area keeps its detail. Sizing for smaller ones would gain nothing.
_MOST_CROP_MARGIN = 2.0


def describe_dataset(dataset: Any, hide: Callable[[str, str], str]) -> dict[str, Any]:
    layers = list(_unwrap(dataset, _MOST_DEPTH))
    found: dict[str, Any] = {"package": type(layers[-1]).__module__, "transforms": [], "root": None}
    # The user's objects may do anything when looked at, and the rest of the profile still stands.
    with contextlib.suppress(Exception):
        found["root"] = next(filter(None, map(_find_root, layers)), None)
        steps = [step for layer in reversed(layers) for step in _find_steps(layer)]
        found["transforms"] = [
            hide(_describe_step(step), " ".join(_list_names(step, _MOST_DEPTH)))[:_MOST_CHARACTERS]
            for step in steps
        ]
        found["resize"] = find_resize(steps)
        found["crops_first"] = _crops_first(steps)
        lists = (_find_files(layer, found["root"]) for layer in layers)
        found["files"] = next(filter(None, lists), [])
        found["kind"] = type(layers[-1]).__name__
        found["wrappers"] = [type(layer).__name__ for layer in layers[:-1]]
        found["arrays"] = [name for name, x in _attributes(layers[-1]).items() if _is_in_memory(x)]
        found["records"] = describe_records((type(x).__name__, _attributes(x)) for x in layers)
    return found


def find_resize(steps: list[Any]) -> dict[str, Any] | None:
    """What the first resize makes, and the least size at which images could be stored for it."""
    for step in steps:
        name, fields = type(step).__name__, _attributes(step)
        size = fields.get("size") or fields.get("max_size") or _height_and_width(fields)
        given: list[Any] = [size] if isinstance(size, Integral) else list(size or ())
        if not given or not all(isinstance(side, Integral) for side in given):
            continue
        sides = [int(side) for side in given]
        if name == "RandomResizedCrop":
            least, most = map(float, fields["scale"])
            margin = min(_MOST_CROP_MARGIN, max(least, 1e-6) ** -0.5)
            stored = math.ceil(max(sides) * margin)
            return describe_resize(name, [sides[0], sides[-1]], stored, (least + most) / 2)
        if name in ("Resize", "SmallestMaxSize"):
            return describe_resize(name, sides, max(sides))
    return None


def describe_resize(
    name: str, sides: list[int], stored: int, crop_area: float | None = None
) -> dict[str, Any]:
    """`sides` is the height and width, or the shorter side alone."""
    is_square = len(sides) == 2 and sides[0] == sides[1]
    return {
        "name": name,
        "sides": sides,
        "size": stored,
        "keep_aspect": crop_area is not None or not is_square,
        "crop_area": crop_area,
    }


def _describe_step(step: Any) -> str:
    """The user's own is shown by its numbers alone: its text could hold a password."""
    if type(step).__module__.startswith(_LIBRARIES) and "Lambda" not in type(step).__name__:
        return _ADDRESS.sub("", repr(step))
    name = step.__name__ if isinstance(step, types.FunctionType) else type(step).__name__
    fields = _attributes(step).items()
    numbers = [f"{key}={x}" for key, x in fields if type(x) in (int, float) and key[0] != "_"]
    return f"{name}({', '.join(numbers)})"


def _list_names(step: Any, depth: int) -> Iterator[str]:
    """The names that code gives to a transform, its attributes and the transforms inside it."""
    kind = type(step)
    yield step.__name__ if kind is types.FunctionType else kind.__name__
    if isinstance(step, enum.Enum):
        yield f"{kind.__name__}.{step.name} {step.value}"
    elif kind.__module__ == "torch" and kind.__name__ == "dtype":
        yield str(step)
    elif depth:
        fields = _attributes(step)
        yield from (name.lstrip("_") for name in fields)
        inner = step[:MOST_FILES] if kind in (list, tuple) else fields.values()
        for each in [*inner, *fields.get("_modules", {}).values()]:
            yield from _list_names(each, depth - 1)


def _crops_first(steps: list[Any]) -> bool:
    for step in steps:
        if find_resize([step]):
            return False
        if _IN_PIXELS.search(type(step).__name__):
            return True
    return False


def _height_and_width(fields: dict[str, Any]) -> tuple[Any, Any] | None:
    return (fields["height"], fields["width"]) if {"height", "width"} <= fields.keys() else None


def _attributes(holder: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except AttributeError:
        return {}


def _unwrap(dataset: Any, depth: int) -> Iterator[Any]:
    """The data set and those inside it, as in a Subset. The first of several stands for all."""
    yield dataset
    for name, value in _attributes(dataset).items() if depth else ():
        inner = value[0] if name == "datasets" and type(value) is list and value else value
        if any(base.__name__ == "Dataset" for base in type(inner).__mro__):
            yield from _unwrap(inner, depth - 1)
            return


def _is_in_memory(value: Any) -> bool:
    kinds = {base.__name__ for base in type(value).__mro__}
    return bool(kinds & {"Tensor", "ndarray"}) and "memmap" not in kinds


def _find_root(dataset: Any) -> str | None:
    for name, value in _attributes(dataset).items():
        is_path = isinstance(value, (str, os.PathLike))
        if is_path and _NAMES_OF_ROOTS.search(name) and os.path.isdir(value):
            return str(os.path.abspath(value))
    return None


def _find_steps(dataset: Any) -> list[Any]:
    attributes = _attributes(dataset)
    names = [name for name in attributes if _NAMES_OF_TRANSFORMS.match(name)]
    names += [name for name, value in attributes.items() if type(value).__name__ == "Compose"]
    # torchvision's data sets also hold `transforms`, which only wraps `transform`.
    names.sort(key=lambda name: name != "transform")
    chosen = next((attributes[name] for name in names if callable(attributes[name])), None)
    return [] if chosen is None else list(_flatten(chosen))


def _flatten(step: Any) -> Iterator[Any]:
    name, fields = type(step).__name__, _attributes(step)
    if name not in ("Compose", "Sequential"):
        yield step
        return
    for inner in fields.get("transforms") or fields.get("_modules", {}).values():
        yield from _flatten(inner)


def _find_files(dataset: Any, root: str | None) -> list[str]:
    """Some of the images that a list names, evenly spaced."""
    for value in _attributes(dataset).values():
        if type(value) in (list, tuple) and value and _image_path(value[0]):
            spaced = value[:: max(1, len(value) // MOST_FILES)][:MOST_FILES]
            paths = [path for path in map(_image_path, spaced) if path]
            base = "" if os.path.exists(paths[0]) else root or ""
            whole = (os.path.abspath(os.path.join(base, path)) for path in paths)
            return list(filter(os.path.exists, whole))
    return []


def _image_path(entry: Any) -> str | None:
    for field in entry[:4] if type(entry) in (list, tuple) else (entry,):
        is_path = isinstance(field, (str, os.PathLike)) and "://" not in str(field)
        if is_path and os.path.splitext(field)[1].lower() in IMAGE_SUFFIXES:
            return str(field)
    return None
