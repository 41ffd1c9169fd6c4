"""Gives the user's DataLoaders other arguments."""

import ast
from typing import Any

from ...changes.edits import NO_EDIT, Edit, add_argument, replace, require_all
from ...changes.tree import SourceFile, find_argument, last_name
from ...changes.values import set_argument
from .. import frameworks
from ..frameworks import Setting
from .case import Case
from .loaders import LoaderUse

_POSITIONS = {"batch_size": 1, "num_workers": 5, "pin_memory": 7}
_RECORDED_AS = {"num_workers": "workers"}


def set_loaders(case: Case, loaders: list[LoaderUse], **options: Any) -> Setting:
    if setting := frameworks.set_loader(case, **options):
        return setting
    written = ", ".join(f"{name}={value}" for name, value in options.items())
    edits = [_edit_loader(case, loader, options) for loader in loaders]
    return Setting(f"DataLoader(..., {written})", require_all(*edits))


def find_loader_call(case: Case, loader: LoaderUse) -> tuple[SourceFile, ast.Call] | None:
    return case.project.call_in((loader.built,), r"(?i)\w*loader\w*") if loader.built else None


def _edit_loader(case: Case, loader: LoaderUse, options: dict[str, Any]) -> Edit:
    found = find_loader_call(case, loader)
    if found is None:
        return NO_EDIT
    # Each worker may read the whole of an iterable data set.
    made = [each for each in case.calls_of("DataLoader") if each.frame == loader.built]
    if "num_workers" in options and any(each.details.get("is_iterable") for each in made):
        return NO_EDIT
    file, call = found
    is_torchs = last_name(call.func).endswith("DataLoader")
    workers = find_argument(call, "num_workers", _POSITIONS["num_workers"] if is_torchs else None)
    edits: list[Edit] = []
    for name, value in options.items():
        position = _POSITIONS.get(name) if is_torchs else None
        given = find_argument(call, name, position)
        present = getattr(loader.settings, _RECORDED_AS.get(name, name))
        if present == value or (given is None and not is_torchs and len(options) > 1 and edits):
            continue
        if given is None and not is_torchs:
            return NO_EDIT  # A library's own function may not take it.
        if name == "persistent_workers" and workers and not isinstance(workers, ast.Constant):
            # With no workers, True is an error.
            text = ast.unparse(ast.Compare(workers, [ast.Gt()], [ast.Constant(0)]))
            edits.append(
                replace(file, given, text) if given else add_argument(file, call, name, text)
            )
        else:
            edits.append(set_argument(case.project, file, call, name, value, present, position))
    return require_all(*edits)
