"""Telling splits, such as training and validation folders, from class folders."""

import re
from collections import Counter
from pathlib import Path

from ..console import list_some, notify
from ..errors import TrainerError
from .images import list_folder

_TRAINING = ("train", "training", "trn")
_TESTING = ("test", "testing")
# In order of preference.
_VALIDATION = ("val", "valid", "validation", "dev", "eval", "evaluation", "holdout", *_TESTING)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_GENERIC_ENDING = re.compile(r"(data|dataset|set|split|images?|imgs?)$")


def find_splits(data: Path) -> tuple[Path, Path | None]:
    """Return the folders of classes to train on and, if `data` has one, to validate on.

    A split is known by a word in its name, in any case: `Training`, `seg_train`, `train2017`.
    """
    folders = {name: _skip_doubled_folder(data / name) for name in list_folder(data)[0]}
    classes = {name: list_folder(folder)[0] for name, folder in folders.items()}
    alike = _find_same_classes(classes)
    validations = _find_named(list(folders), _VALIDATION)
    trainings = {
        name: rest
        for name, rest in _find_named(list(folders), _TRAINING).items()
        # Among vehicles, "train" and "freight_train" are classes like any other.
        if name in alike
        or rest in validations.values()
        or (classes[name] and (not rest or len(folders) == 1))
    }
    plain = [name for name in trainings if name.lower() == "train"]
    if len(candidates := plain or list(trainings)) != 1:
        is_split = _find_named([data.resolve().name], _TRAINING)
        if unclear := candidates or ([] if is_split else alike):
            raise TrainerError(
                f"In {data}, {list_some(unclear)} look like splits of the same classes, but their "
                "names do not say which one to train on. Rename them to train and val, or give one "
                "of them as DATA. If they are the classes, move them into a folder named train."
            )
        return data, None

    training = candidates[0]
    usable = [
        name
        for name in validations
        # A test folder often holds images without labels.
        if name != training
        and (set(classes[name]) & set(classes[training]) or _must_validate(name, classes[name]))
    ]
    # The partner of fold2_train is fold2_val.
    validation = min(usable, key=lambda n: validations[n] != trainings[training], default=None)
    if unused := [name for name in folders if name not in (training, validation)]:
        held_out = validation or "a part of it, as no folder of classes is named val"
        notify(f"Training on {training}, validating on {held_out}. Not used: {list_some(unused)}.")
    return folders[training], folders[validation] if validation else None


def _find_named(names: list[str], roles: tuple[str, ...]) -> dict[str, str]:
    """Map each name that holds one of `roles` to its other words: seg_train to "seg"."""
    found: dict[str, str] = {}
    for role in roles:
        for name in names:
            words = [_GENERIC_ENDING.sub("", word.lower()) for word in _WORDS.findall(name)]
            if role in words:
                found.setdefault(name, "".join(word for word in words if word != role))
    return found


def _must_validate(name: str, classes: list[str]) -> bool:
    """Whether the name is so plain that a mismatch of classes is a fault, not another purpose."""
    return name.lower() in ("val", "valid", "validation") or (
        name.lower() in _TESTING and len(classes) > 1
    )


def _find_same_classes(classes: dict[str, list[str]]) -> list[str]:
    """The folders that hold two or more of the subfolders that most folders hold."""
    holders = Counter(name for names in classes.values() for name in names)
    common = {name for name, count in holders.items() if count >= max(2, len(classes) / 2)}
    return [folder for folder, names in classes.items() if len(common.intersection(names)) > 1]


def _skip_doubled_folder(folder: Path) -> Path:
    """Unpacking an archive often doubles its folder, as in seg_train/seg_train."""
    inner = folder / folder.name
    is_doubled = inner.is_dir() and list_folder(folder)[0] == [folder.name]
    return inner if is_doubled else folder
