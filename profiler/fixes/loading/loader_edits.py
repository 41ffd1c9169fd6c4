"""Gives the user's DataLoaders other arguments."""

import ast
from collections.abc import Callable
from typing import Any

from ...changes.edits import NO_EDIT, Edit, add_argument, replace, require_all
from ...changes.origins import equal_to, find_named, find_origin, set_argument
from ...changes.tree import SourceFile, find_argument, last_name
from ..common import frameworks
from ..common.case import Case
from ..common.frameworks import Suggestion
from ..common.loaders import LoaderUse

_POSITIONS = {"batch_size": 1, "num_workers": 5, "pin_memory": 7}
_USUAL_NAMES = {
    "batch_size": r"(train_)?batch(_size)?|bs",
    "num_workers": r"(\w+_)?workers?",
    "persistent_workers": r"(\w+_)?persistent(_workers)?",
    "pin_memory": r"(\w+_)?pin_mem(ory)?",
    "prefetch_factor": r"(\w+_)?prefetch(_factor)?",
}
_RECORDED_AS = {"num_workers": "workers"}


def set_loaders(case: Case, loaders: list[LoaderUse], **options: Any) -> Suggestion:
    if setting := frameworks.set_loader(case, **options):
        return setting
    written = ", ".join(f"{name}={value}" for name, value in options.items())
    edits = [_edit_loader(case, loader, options) for loader in loaders]
    return Suggestion(f"DataLoader(..., {written})", require_all(*edits))


def find_loader_call(case: Case, loader: LoaderUse) -> tuple[SourceFile, ast.Call] | None:
    return case.project.call_in((loader.built,), r"(?i)\w*loader\w*") if loader.built else None


def expect_loader(**settings: Any) -> Callable[[Case], bool]:
    """For `Change.expects`: the training loader of the trial must have these settings."""

    def has_them(case: Case) -> bool:
        loader = case.training_loader
        return not loader or all(getattr(loader.settings, x) == y for x, y in settings.items())

    return has_them


def _edit_loader(case: Case, loader: LoaderUse, options: dict[str, Any]) -> Edit:
    # Each worker may read the whole of an iterable data set.
    made = [each for each in case.calls_of("DataLoader") if each.frame == loader.built]
    if "num_workers" in options and any(each.details.get("is_iterable") for each in made):
        return NO_EDIT
    present = {x: getattr(loader.settings, _RECORDED_AS.get(x, x)) for x in options}
    needed = {name: value for name, value in options.items() if present[name] != value}
    return require_all(*(_edit_option(case, loader, x, y, present[x]) for x, y in needed.items()))


def _edit_option(case: Case, loader: LoaderUse, name: str, value: Any, present: Any) -> Edit:
    found, names = find_loader_call(case, loader), _USUAL_NAMES[name]
    is_torchs = found and last_name(found[1].func).endswith("DataLoader")
    position = _POSITIONS.get(name) if is_torchs else None
    given = found and find_argument(found[1], name, position)
    if not found or not (is_torchs or given):  # A library builds it, and may not take the option.
        setting = find_named(case.project, names, equal_to(present))
        return setting.set(value) if setting else NO_EDIT
    file, call = found
    workers = find_argument(call, "num_workers", _POSITIONS["num_workers"] if is_torchs else None)
    if name == "persistent_workers" and workers and not isinstance(workers, ast.Constant):
        own = find_origin(case.project, file, given, equal_to(present)) if given else None
        if own is None or not own.path:
            # With no workers, True is an error.
            text = ast.unparse(ast.Compare(workers, [ast.Gt()], [ast.Constant(0)]))
            return replace(file, given, text) if given else add_argument(file, call, name, text)
    return set_argument(case.project, file, call, name, value, present, position, f"^({names})$")
