"""Replaces attributes, now or once their module is imported, and puts every one back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from .disguise import hide_frame, imitate, wrap_in_place

Function = Callable[..., Any]
MakeWrapper = Callable[[Function], Function]  # from the original
_INHERITED = object()


class Patches:
    def __init__(self, on_fault: Callable[[Exception], None] = lambda _: None) -> None:
        self._on_fault = on_fault
        self._undo: list[Callable[[], None]] = []
        self._finder = _ImportWatcher()

    def guard(self, function: Function, fallback: object = None) -> Function:
        """A version of `function` whose failure ends the capture, not the user's run."""

        def guarded(*args: Any) -> Any:
            try:
                return function(*args)
            except Exception as error:
                self._on_fault(error)
                return fallback

        return guarded

    def before(self, callback: Function, unless: Callable[[], bool] = bool) -> MakeWrapper:
        """What `wrap` takes, to have a guarded callback get each call's arguments first."""
        guarded = self.guard(callback)

        def make_wrapper(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if not unless():
                    guarded(*args, *kwargs.values())
                return original(*args, **kwargs)

            return wrapper

        return make_wrapper

    def after(self, callback: Function, unless: Callable[[], bool] = bool) -> MakeWrapper:
        """The same once a call has returned. The callback gets the result, then the arguments."""
        guarded = self.guard(callback)

        def make_wrapper(original: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                if not unless():
                    guarded(result, *args, *kwargs.values())
                return result

            return wrapper

        return make_wrapper

    def wrap(self, path: str, make_wrapper: MakeWrapper) -> None:
        """Wrap `module:attribute` if this version of the module has it. Imports nothing."""
        module_name, _, attributes = path.partition(":")

        def apply(owner: Any) -> None:
            *parents, name = attributes.split(".")
            for parent in parents:
                owner = getattr(owner, parent, None)
            original = getattr(owner, name, None)
            if original is None:
                return
            if isinstance(owner, ModuleType) and isinstance(original, FunctionType):
                self.on_restore(wrap_in_place(original, make_wrapper))
            else:
                wrapper = hide_frame(make_wrapper(original))
                stand_in = imitate(wrapper, original, owner, name)
                self._replace(owner, name, stand_in)
                self._tell_torchscript(original, stand_in)

        self.when_imported(module_name, apply)

    def _tell_torchscript(self, original: Function, stand_in: Function) -> None:
        """It knows its built-ins by their ids. A table that is made later finds the stand-in."""
        table = getattr(sys.modules.get("torch.jit._builtins"), "_builtin_table", None) or {}
        if id(original) in table:
            table[id(stand_in)] = table[id(original)]
            self.on_restore(lambda: table.pop(id(stand_in), None))

    def when_imported(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        guarded = self.guard(callback)
        if sys.modules.get(name) is not None:
            guarded(sys.modules[name])
            return
        self._finder.waiting.setdefault(name, []).append(guarded)
        if self._finder not in sys.meta_path:
            sys.meta_path.insert(0, self._finder)

    def on_restore(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def restore(self) -> None:
        self._finder.waiting.clear()
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)
        while self._undo:
            self._undo.pop()()

    def _replace(self, owner: object, name: str, wrapper: Function) -> None:
        own = vars(owner).get(name, _INHERITED)
        setattr(owner, name, wrapper)

        def undo() -> None:
            if vars(owner).get(name) is not wrapper:
                return  # Someone has patched over ours, which stays beneath, passing calls on.
            if own is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, own)

        self._undo.append(undo)


class _ImportWatcher:
    """A finder that lets the others find the module, and calls back once it has run."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Function]] = {}
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next((spec for spec in specs if spec is not None), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchedLoader(spec.loader, self.waiting)  # type: ignore[assignment]
        return spec


class _WatchedLoader:
    def __init__(self, loader: Any, waiting: dict[str, list[Function]]) -> None:
        self._loader = loader
        self._waiting = waiting

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in self._waiting.pop(name, ()):
            callback(sys.modules.get(name, module))
