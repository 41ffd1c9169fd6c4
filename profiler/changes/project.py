"""The user's files and command, as they were when the run was made."""

import ast
import hashlib
import os
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..inside.hiding.known import MASK
from ..inside.protocol import Stack
from ..store.facts import LoadedSettings
from ..store.private import keyed_hash
from .commands import Command
from .config_files import ConfigFile
from .tree import N, SourceFile, find

if TYPE_CHECKING:
    from .settings import Setting

Frame = tuple[str, int, str]
_MOST_BYTES = 2**21  # A larger file is data, and is not read.


@dataclass
class Project:
    stored: dict[str, list[str]]  # the lines of the user's files, with their text hidden
    hashes: dict[str, str]  # of the real files
    launched: Command
    directory: str
    main_file: str | None
    keep_text: bool = False
    given: LoadedSettings = field(default_factory=LoadedSettings)
    settings: "list[Setting] | None" = None  # once they have been listed
    ruled_out: Collection[str] = ()  # the settings that a trial has shown not to be the origin
    _opened: dict[str, SourceFile | None] = field(default_factory=dict)

    def open(self, path: str) -> SourceFile | None:
        """The real file if it is still the one that ran, and else the stored copy."""
        if path not in self._opened:
            self._opened[path] = (
                self._parse(path) if path in self.stored or path in self.hashes else None
            )
        return self._opened[path]

    @property
    def command(self) -> list[str]:
        return self.launched.real

    def hide_quotes(self, text: str) -> str:
        """Mask the strings that a sentence or a snippet quotes from the real files."""
        for file in filter(None, self._opened.values()) if re.search("[\"']", text) else ():
            for each in file.hidden_texts:
                text = text.replace(f'"{each}"', f'"{MASK}"').replace(f"'{each}'", f"'{MASK}'")
        return text

    @property
    def files(self) -> list[SourceFile]:
        return [file for path in self.stored if (file := self.open(path))]

    def statement_at(self, frame: Frame | None) -> tuple[SourceFile, ast.stmt] | None:
        file = frame and self.open(frame[0])
        statement = file.statement_at(frame[1]) if file and frame else None
        return (file, statement) if file and statement else None

    def call_in(self, stack: Stack, name: str) -> tuple[SourceFile, ast.Call] | None:
        """The call that a recorded stack made, if the user's innermost line has just one such."""
        for path, line, _ in reversed(stack):
            if file := self.open(path):
                calls = file.calls_at(line, name)
                return (file, calls[0]) if len(calls) == 1 else None
        return None

    def find(self, kind: type[N]) -> list[tuple[SourceFile, N]]:
        return [(file, node) for file in self.files for node in find(file.tree, kind)]

    def calls(self, name: str) -> list[tuple[SourceFile, ast.Call]]:
        return [(file, call) for file in self.files for call in file.calls(name)]

    def only_call(self, name: str) -> tuple[SourceFile, ast.Call] | None:
        """The project's only call of this name, for a call that the run did not record."""
        calls = self.calls(name)
        return calls[0] if len(calls) == 1 else None

    def methods_of(self, *classes: str) -> list[ast.FunctionDef]:
        holders = (node for _, node in self.find(ast.ClassDef) if node.name in classes)
        return [method for each in holders for method in find(each, ast.FunctionDef)]

    @property
    def takes_flags(self) -> bool:
        """Whether words added to the command reach the script, and not a shell wrapper."""
        main = Path(self.main_file or "")
        modules = [word.replace(".", "/") for word in self.command[1:]]
        ends = [f"/{name}{end}" for name in modules for end in (".py", "/__main__.py")]
        return main.name in map(os.path.basename, self.command) or str(main).endswith(tuple(ends))

    def _parse(self, path: str) -> SourceFile | None:
        real = self._read_real(path)
        copy = "\n".join(self.stored.get(path, ())).encode() + b"\n"
        kind = ConfigFile if path.endswith((".yaml", ".yml", ".json", ".toml")) else SourceFile
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The user has seen those of their own file.
                whole = os.path.join(self.directory, path)
                return kind(whole, real or copy, bool(real), self.keep_text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def _read_real(self, path: str) -> bytes | None:
        real = Path(self.directory, path)
        try:
            if path not in self.hashes or not real.is_file() or real.stat().st_size > _MOST_BYTES:
                return None
            data = real.read_bytes()
        except OSError:
            return None
        digest = hashlib.sha256(data).hexdigest()
        return (
            data
            if self.hashes[path] == (digest if path in self.stored else keyed_hash(digest))
            else None
        )


def frame_of(file: SourceFile, node: ast.expr | ast.stmt) -> Frame:
    return file.path, node.lineno, getattr(file.scope_of(node), "name", "<module>")
