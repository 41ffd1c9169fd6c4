"""Runs a trial's patched source in place of the user's files, which stay as they are.

The overlay serves the patched text to `open`. Python reads code in three other ways.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import SourceFileLoader
from typing import Any

from ...patches import Function, Patches
from ..arguments import changing_argument
from ..overlay import Overlay


def run_patched_code(files: list[str], overlay: Overlay, patches: Patches) -> None:
    """`files` are real paths, whose patched versions are in the overlay."""
    names = {os.path.basename(file) for file in files}

    def is_patched(path: Any) -> bool:
        return os.path.basename(path) in names and os.path.realpath(path) in files

    def wrap_import(original: Function) -> Function:
        def wrapper(loader: Any, name: str) -> Any:
            # Bytecode that was cached for the real file would pass as up to date.
            return _compile(loader.path) if is_patched(loader.path) else original(loader, name)

        return wrapper

    def run_script(event: str, args: tuple[Any, ...]) -> None:
        """The interpreter opens the main script in C, just after this event."""
        if event == "cpython.run_file" and is_patched(args[0]):
            scope = vars(sys.modules["__main__"])
            loader = SourceFileLoader("__main__", args[0])
            scope.update(__file__=args[0], __cached__=None, __loader__=loader)
            exec(_compile(args[0]), scope)
            raise SystemExit

    patches.wrap("importlib.machinery:SourceFileLoader.get_code", wrap_import)
    # runpy reads a script by this, as in a spawned worker.
    divert = changing_argument(0, "path", lambda x: overlay.find(x) if is_patched(x) else x)
    patches.wrap("io:open_code", divert)
    sys.addaudithook(run_script)


def _compile(path: str) -> Any:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)
