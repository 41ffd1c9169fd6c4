"""The settings of Lightning, Transformers, Accelerate and our own trainer, and edits to them."""

import ast
import math
from typing import Any, NamedTuple

from ...changes.edits import (
    NO_EDIT,
    Edit,
    add_argument,
    import_name,
    insert_after,
    replace,
    require_all,
    surround,
    write_literal,
)
from ...changes.origins import find_named, set_argument
from ...changes.tree import SourceFile, find_argument
from .case import OWN_TRAINER, Case

_TRAINER, _ARGUMENTS = "Trainer", "TrainingArguments"
# A configuration that has one of these keys can take the same class's other arguments too.
_USUAL_KEYS = {
    _TRAINER: "max_epochs|max_steps",
    _ARGUMENTS: "per_device_train_batch_size|num_train_epochs|output_dir",
    "ModelCheckpoint": "save_top_k|save_last",
}
_OWN_FLAGS = {
    "validation": "--validate-every",
    "plotting": "--plot-every",
    "logging": "--verbose-every",
    "checkpoint": "--checkpoint-every",
    "num_workers": "--workers",
    "batch_size": "--batch-size",
}
# For each switch: a framework's call and its arguments, or our own trainer's flag and its value.
_SWITCHES: dict[str, dict[str, tuple[str, Any]]] = {
    "gpu": {
        "lightning": (_TRAINER, {"accelerator": "gpu"}),
        "transformers": (_ARGUMENTS, {"use_cpu": False}),
        OWN_TRAINER: ("--device", "cuda"),
    },
    "bfloat16": {
        "lightning": (_TRAINER, {"precision": "bf16-mixed"}),
        "transformers": (_ARGUMENTS, {"bf16": True}),
        "accelerate": ("Accelerator", {"mixed_precision": "bf16"}),
        OWN_TRAINER: ("--amp", None),
    },
    "float16": {
        "lightning": (_TRAINER, {"precision": "16-mixed"}),
        "transformers": (_ARGUMENTS, {"fp16": True}),
        "accelerate": ("Accelerator", {"mixed_precision": "fp16"}),
    },
    "no anomaly detection": {"lightning": (_TRAINER, {"detect_anomaly": False})},
    "compile": {"transformers": (_ARGUMENTS, {"torch_compile": True})},
    "fused optimizer": {"transformers": (_ARGUMENTS, {"optim": "adamw_torch_fused"})},
}


class Suggestion(NamedTuple):
    """A snippet to paste, and an edit that does the same where one can be made."""

    snippet: str
    edit: Edit = NO_EDIT


def turn_on(case: Case, name: str) -> Suggestion | None:
    if (row := _SWITCHES[name].get(case.framework or "")) is None:
        return None
    return _own_flag(*row) if case.framework == OWN_TRAINER else _set_arguments(case, *row)


def find_switch(case: Case, name: str) -> tuple[SourceFile, ast.Call] | None:
    """The user's call of a framework that gives one of the switch's arguments."""
    for framework, (function, arguments) in _SWITCHES[name].items():
        found = case.find_call(function) if framework != OWN_TRAINER else None
        if found and any(find_argument(found[1], each) for each in arguments):
            return found
    return None


def set_loader(case: Case, **options: Any) -> Suggestion | None:
    """None unless the framework builds the DataLoader."""
    if case.framework == OWN_TRAINER:
        flags = [(_OWN_FLAGS[name], x) for name, x in options.items() if name in _OWN_FLAGS]
        return _own_flag(*flags[0]) if flags else None
    if case.framework != "transformers":
        return None
    names = {name: f"dataloader_{name}" for name in options}
    names["batch_size"] = "per_device_train_batch_size"
    return _set_arguments(case, _ARGUMENTS, {names[name]: value for name, value in options.items()})


def group_by_length(case: Case) -> str | None:
    made = case.calls_of(_ARGUMENTS)
    if case.framework != "transformers" or not made:
        return None
    if made[-1].details.get("train_sampling_strategy"):  # from version 5
        return f'{_ARGUMENTS}(..., train_sampling_strategy="group_by_length")'
    return f"{_ARGUMENTS}(..., group_by_length=True)"


def set_interval(case: Case, phase: str, every: int, with_saves: bool = False) -> Suggestion | None:
    """`every` counts weight updates. `with_saves`: checkpoints are to follow each validation."""
    if case.framework == OWN_TRAINER:
        return _own_flag(_OWN_FLAGS[phase], every)
    if case.framework == "lightning" and phase != "plotting":
        return _set_lightning_interval(case, phase, every, with_saves)
    if case.framework == "transformers" and phase != "plotting":
        return _set_transformers_interval(case, phase, every, with_saves)
    return None


def _set_lightning_interval(case: Case, phase: str, every: int, with_saves: bool) -> Suggestion:
    """Validation and the progress bar count batches. The logger and checkpoints count updates."""
    batches, epochs = every * case.accumulated_batches, case.interval_in_epochs(phase, every)
    if phase == "logging":
        logger = _set_arguments(case, _TRAINER, {"log_every_n_steps": every})
        if (
            getattr(_find_argument_of(case, _TRAINER, "enable_progress_bar"), "value", None)
            is False
        ):
            return logger
        return _join(logger, _set_callback(case, "TQDMProgressBar", {"refresh_rate": batches}))
    if phase == "checkpoint":
        # ModelCheckpoint refuses to be given both.
        is_by_epoch = epochs and not _find_argument_of(
            case, "ModelCheckpoint", "every_n_train_steps"
        )
        interval = {"every_n_epochs": epochs} if is_by_epoch else {"every_n_train_steps": every}
        return _join(_set_callback(case, "ModelCheckpoint", interval), _save_at_end(case))
    arguments = {"val_check_interval": batches, "check_val_every_n_epoch": None}
    if epochs and not _find_argument_of(case, _TRAINER, "val_check_interval"):
        arguments = {"check_val_every_n_epoch": epochs}
    setting = _set_arguments(case, _TRAINER, arguments)
    return _join(setting, _save_at_end(case)) if with_saves else setting


def _save_at_end(case: Case) -> Suggestion:
    """ModelCheckpoint saves only on its schedule, and so would lose the last updates."""
    code, edit = '{}.save_checkpoint("final.ckpt")', NO_EDIT
    if fit := case.find_training_call("fit"):
        file, call = fit
        if (trainer := file.text(call.func).removesuffix(".fit")).replace(".", "").isidentifier():
            edit = insert_after(file, file.statement_of(call), code.format(trainer))
    return Suggestion(f"{code.format('trainer')}  # after trainer.fit(...)", edit)


def _set_callback(case: Case, name: str, arguments: dict[str, Any]) -> Suggestion:
    """Change the user's callback, or else give the Trainer one in place of its default."""
    own = _set_arguments(case, name, arguments)
    made = own.snippet.replace("..., ", "")
    snippet, found = f"Trainer(..., callbacks=[{made}])", case.find_call(_TRAINER)
    kind = rf"\w*{name.removeprefix('TQDM').removeprefix('Model')}"
    if found is None or case.project.calls(kind):
        return Suggestion(snippet, own.edit)
    file, call = found
    given = find_argument(call, "callbacks")
    if given is None and all(each.arg for each in call.keywords):
        edit = add_argument(file, call, "callbacks", f"[{made}]")
    elif isinstance(given, ast.List) and given.elts:
        edit = surround(file, given.elts[-1], "", f", {made}")
    elif isinstance(given, ast.List):
        edit = replace(file, given, f"[{made}]")
    else:
        return Suggestion(snippet)
    package = "pytorch_lightning" if b"pytorch_lightning" in file.data else "lightning.pytorch"
    return Suggestion(snippet, import_name(file, f"{package}.callbacks", name) + edit)


def _find_argument_of(case: Case, name: str, argument: str) -> ast.expr | None:
    found = case.find_call(name, rf"\w*{name}")
    return found and find_argument(found[1], argument)


def _join(*settings: Suggestion) -> Suggestion:
    snippet = "\n".join(each.snippet for each in settings)
    return Suggestion(snippet, require_all(*(each.edit for each in settings)))


def _set_transformers_interval(case: Case, phase: str, every: int, with_saves: bool) -> Suggestion:
    """A count of steps is ignored unless its strategy is "steps". The last step always saves."""
    intervals = {{"validation": "eval", "logging": "logging", "checkpoint": "save"}[phase]: every}
    if phase == "validation" and (with_saves or ties_saves_to_validation(case)):
        # To load the best model, it needs each save to fall on a validation.
        intervals["save"] = every * max(1, math.ceil(case.period_of("checkpoint") / every))
    elif phase == "checkpoint" and ties_saves_to_validation(case):
        intervals["eval"] = period = case.period_of("validation") or every
        intervals["save"] = math.ceil(every / period) * period
    arguments: dict[str, Any] = {}
    for name, steps in intervals.items():
        strategy = "evaluation" if name == "eval" and _is_before_4_41(case) else name
        arguments |= {f"{strategy}_strategy": "steps", f"{name}_steps": steps}
    return _set_arguments(case, _ARGUMENTS, arguments)


def _is_before_4_41(case: Case) -> bool:
    """That version of Transformers renamed `evaluation_strategy`."""
    made = [each.details for each in case.calls_of(_ARGUMENTS)]
    return any(x.get("evaluation_strategy") and not x.get("eval_strategy") for x in made)


def ties_saves_to_validation(case: Case) -> bool:
    return any(each.details.get("load_best_model_at_end") for each in case.calls_of(_ARGUMENTS))


def _own_flag(flag: str, value: object) -> Suggestion:
    text = None if value is None else str(value)
    edit = Edit(flags=(((flag,), text),))
    return Suggestion(f"trainprof train ... {flag} {text or ''}".strip(), edit)


def _set_arguments(case: Case, name: str, arguments: dict[str, Any]) -> Suggestion:
    written = ", ".join(f"{key}={write_literal(value)}" for key, value in arguments.items())
    edits = [_set_option(case, name, key, value) for key, value in arguments.items()]
    return Suggestion(f"{name}(..., {written})", require_all(*edits))


def _set_option(case: Case, name: str, key: str, value: Any) -> Edit | None:
    """None if the option has that value already."""
    found = case.find_call(name, rf"\w*{name}")
    given = found and find_argument(found[1], key)
    if not found or not (given or all(each.arg for each in found[1].keywords)):
        # A parser or a configuration hands the framework its arguments.
        if setting := find_named(case.project, key):
            return None if setting.value == value else setting.set(value)
        neighbour = find_named(case.project, _USUAL_KEYS.get(name, ""))
        if edit := neighbour and neighbour.add(key, value):
            return edit
    if given and getattr(given, "value", ...) == value:
        return None
    return set_argument(case.project, *found, key, value) if found else NO_EDIT
