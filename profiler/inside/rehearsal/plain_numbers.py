"""Gives plain numbers to the libraries that would fail on watched ones."""

from __future__ import annotations

from functools import update_wrapper
from types import FunctionType, ModuleType

from ..compiler import exempt_code
from ..guard.arguments import changing_argument
from ..patches import Function, Patches
from . import watched


def keep_numbers_plain(patches: Patches) -> None:
    # With a watched number in it, a checkpoint could not be loaded with `weights_only`.
    patches.wrap("torch.serialization:save", changing_argument(0, "obj", watched.unwatch))
    patches.wrap("torch._dynamo.eval_frame:_TorchDynamoContext.__call__", _wrap_compiler)
    patches.when_imported("yaml", _add_yaml_representers)


def _wrap_compiler(original: Function) -> Function:
    """torch.compile would trace into a watched number, so a compiled function gets plain ones."""

    def wrapper(context: object, function: object) -> object:
        compiled = original(context, function)
        if not isinstance(compiled, FunctionType) or type(context).__name__ != "OptimizeContext":
            return compiled

        def unwatching_wrapper(*args: object, **kwargs: object) -> object:
            return compiled(*watched.unwatch(args), **watched.unwatch(kwargs))

        exempt_code(unwatching_wrapper.__code__)
        return update_wrapper(unwatching_wrapper, compiled)

    return wrapper


def _add_yaml_representers(yaml: ModuleType) -> None:
    """PyYAML picks a representer by the exact type."""
    for representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
        for kind in (watched.WatchedInt, watched.WatchedFloat, watched.Remainder):
            representer.add_representer(kind, lambda dumper, x: dumper.represent_data(x.real))
