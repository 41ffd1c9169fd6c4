"""Which images a data set has, what their targets are, and which are held out for validation."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..console import list_some
from ..errors import TrainerError
from .images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES, list_folder, list_images
from .journal import refuse_unfinished
from .sheets import read_sheet
from .splits import find_splits
from .targets import read_targets

_VALIDATION_SHARE = 0.2
_SUFFIXES = re.compile(
    f"({'|'.join(map(re.escape, IMAGE_SUFFIXES + OTHER_IMAGE_SUFFIXES))})+$", re.IGNORECASE
)

# A path with its class index or its regression targets.
Sample = tuple[str, int | tuple[float, ...]]


@dataclass(frozen=True)
class Split:
    root: Path
    samples: list[Sample]


@dataclass(frozen=True)
class Catalog:
    outputs: tuple[str, ...]  # The names of the classes, or of the regression targets.
    regression: bool
    training: Split
    validation: Split


def check_exists(data: Path) -> None:
    if not os.path.exists(data):
        raise TrainerError(f"There is no {data}. Give a folder of class folders, or a CSV file.")


def scan_data(
    data: Path, seed: int = 0, targets: Sequence[str] = (), decimal: str = "auto"
) -> Catalog:
    check_exists(data)
    refuse_unfinished(data)
    if not data.is_dir():
        return _scan_sheet(data, seed, targets, decimal)
    if targets:
        raise TrainerError(f"--target names a column of a CSV, but {data} is a folder.")

    training, validation = find_splits(data)
    return _pair_splits(training, validation) if validation else _split_classes(training, seed)


def _scan_classes(root: Path) -> dict[str, list[Path]]:
    folders, names = list_folder(root)
    if len(folders) < 2:
        sheets = [name for name in names if name.lower().endswith(".csv")]
        hint = f", or give the CSV itself: {root / sheets[0]}" if sheets else "."
        raise TrainerError(
            f"A classifier needs two classes or more, and {root} has {len(folders)} subfolders. "
            f"Put each class's images in a folder of its own{hint}"
        )
    classes = {name: list_images(root / name) for name in folders}
    _refuse_empty(root, classes)
    return classes


def _refuse_empty(root: Path, classes: dict[str, list[Path]]) -> None:
    if empty := [root / name for name, images in classes.items() if not images]:
        raise TrainerError(
            f"Empty class: there are no images in {list_some(empty)}. "
            "Add some, or remove the folder."
        )


def _split_classes(root: Path, seed: int) -> Catalog:
    classes = _scan_classes(root)
    training, validation = Split(root, []), Split(root, [])
    for label, images in enumerate(classes.values()):
        for image, held in zip(images, _hold_out(images, root, seed), strict=True):
            (validation if held else training).samples.append((str(image), label))
    return Catalog(tuple(classes), False, training, validation)


def _pair_splits(training_root: Path, validation_root: Path) -> Catalog:
    training = _scan_classes(training_root)
    labels = {name: label for label, name in enumerate(training)}
    folders = list_folder(validation_root)[0]
    if not folders:
        raise TrainerError(
            f"{validation_root} needs a folder for each class, like {training_root}."
        )
    if unknown := [validation_root / name for name in folders if name not in labels]:
        raise TrainerError(
            f"{training_root} has no class to match {list_some(unknown)}. Rename or remove it."
        )
    validation = {name: list_images(validation_root / name) for name in folders}
    _refuse_empty(validation_root, validation)
    splits = [
        Split(root, [(str(path), labels[name]) for name in classes for path in classes[name]])
        for root, classes in ((training_root, training), (validation_root, validation))
    ]
    return Catalog(tuple(training), False, *splits)


def _scan_sheet(path: Path, seed: int, targets: Sequence[str], decimal: str) -> Catalog:
    sheet = read_sheet(path)
    names, values = read_targets(sheet, targets, decimal)
    base = Path(os.path.commonpath([image.parent for image in sheet.images]))
    held_out = _hold_out(sheet.images, base, seed)
    training, validation = Split(path, []), Split(path, [])
    for image, target, held in zip(sheet.images, values, held_out, strict=True):
        (validation if held else training).samples.append((str(image), target))
    return Catalog(names, True, training, validation)


def _hold_out(images: Sequence[Path], base: Path, seed: int) -> list[bool]:
    """Pick the validation share by a hash of each name, less its suffix.

    Unlike a shuffle, this survives `prepare` and a move, keeps an image that is listed twice on one
    side, and hardly changes when a file comes or goes.
    """
    names = [_SUFFIXES.sub("", image.relative_to(base).as_posix()) for image in images]
    keys = [hashlib.sha256(os.fsencode(f"{seed}/{name}")).digest() for name in names]
    ranked = sorted(set(keys))
    count = max(1, round(len(ranked) * _VALIDATION_SHARE)) if len(ranked) > 1 else 0
    held = set(ranked[:count])
    return [key in held for key in keys]
