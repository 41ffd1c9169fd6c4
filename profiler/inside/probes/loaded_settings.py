"""Notes the settings that a script is given, as it loads them: its flags, variables and files.

It starts before torch is imported, and takes its wrappers off at the first update. Of a file it
notes only the name.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .. import frames
from ..hiding.command import hide_value
from ..hiding.known import MASK, is_number
from ..journal import Journal
from ..patches import Patches

# How a setting is typed: `--name VALUE`, `--name` alone, `name=VALUE` in YAML, or `NAME=VALUE`.
FLAG, SWITCH, OVERRIDE, VARIABLE = "flag", "switch", "override", "variable"

_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".py")
_MOST_FILES, _MOST_SETTINGS = 100, 2000


class SettingsProbe:
    def __init__(self, folder: str, keep_text: bool) -> None:
        self._folder = folder
        self._keep_text = keep_text
        self._patches = Patches()
        self._settings: dict[tuple[str, str], dict[str, Any]] = {}
        self._files: dict[str, None] = {}
        self._is_watching = True

    def install(self) -> None:
        for path, see in (
            ("argparse:ArgumentParser.parse_known_args", self._see_argparse),
            ("jsonargparse:ArgumentParser.parse_args", self._see_jsonargparse),
            ("click.core:Command.parse_args", self._see_click),
            ("hydra._internal.hydra:Hydra.compose_config", self._see_hydra),
            ("os:_Environ.get", self._see_variable),
            ("builtins:open", self._see_open),
            ("io:open", self._see_open),
            # A child that trains has not seen what its parent loaded.
            ("multiprocessing.context:SpawnProcess.start", lambda *_: self._write()),
        ):
            self._patches.wrap(path, self._patches.after(see, unless=lambda: not self._is_watching))

    def finish(self) -> None:
        if self._is_watching:
            self._patches.guard(self._write)()
        self.restore()

    def restore(self) -> None:
        self._is_watching = False
        self._patches.restore()

    def _write(self) -> None:
        modules = (getattr(each, "__dict__", {}) for each in list(sys.modules.values()))
        for file in (each.get("__file__") for each in modules):
            if isinstance(file, str) and file.endswith(".py") and frames.is_user_file(file):
                self._add_file(file)
        journal = Journal(self._folder)
        value = {"settings": [*map(self._hide, self._settings.values())], "files": [*self._files]}
        journal.note("fact", name="given", value=value)
        journal.flush()

    def _hide(self, setting: dict[str, Any]) -> dict[str, Any]:
        """As a command's value would be."""
        is_plain = self._keep_text or hide_value(setting["name"], str(setting["value"])) != MASK
        return setting if is_plain else {**setting, "value": MASK}

    def _add(self, kind: str, name: str, value: Any, *words: str) -> None:
        if not isinstance(value, (bool, int, float, type(None))):
            value = os.fspath(value) if isinstance(value, (str, os.PathLike)) else MASK
        if len(self._settings) < _MOST_SETTINGS and value == value:
            self._settings[kind, name] = {
                "kind": kind,
                "name": name,
                "value": value,
                "words": words,
            }

    def _see_argparse(self, result: Any, parser: Any, words: Any = None, *_: Any) -> None:
        if isinstance(words, list) and not set(words) <= set(sys.argv):
            return
        for action in (each for each in parser._actions if each.option_strings):
            if (value := vars(result[0]).get(action.dest, self)) is self or action.type is bool:
                continue  # `bool` takes any word for true.
            if action.nargs == 0 and action.const == (not value):
                self._add(SWITCH, action.dest, value, *action.option_strings)
            elif type(action).__name__ == "BooleanOptionalAction":
                self._add(SWITCH, action.dest, value, action.option_strings[bool(value)])
            elif action.nargs == "?" and value is None and action.const:
                self._add(SWITCH, action.dest, False, *action.option_strings)
            elif action.nargs in (None, "?") and (SWITCH, action.dest) not in self._settings:
                self._add(FLAG, action.dest, value, *action.option_strings)

    def _see_jsonargparse(self, result: Any, _parser: Any, *_: Any) -> None:
        command = f"{result.get('subcommand')}."
        for name, value in result.items():
            name = name.removeprefix(command)
            self._settings.pop((FLAG, name), None)
            self._add(OVERRIDE, name, value, f"--{name}=")

    def _see_click(self, _: Any, command: Any, context: Any, *__: Any) -> None:
        for option in (each for each in command.params if each.param_type_name == "option"):
            value = context.params.get(option.name)
            if not option.is_flag:
                self._add(FLAG, option.name, value, *option.opts)
            elif words := option.secondary_opts if value else option.opts:
                self._add(SWITCH, option.name, bool(value), *words)

    def _see_hydra(self, config: Any, *_: Any) -> None:
        table = sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False)
        for name, value in _flatten({x: y for x, y in table.items() if x != "hydra"}):
            self._add(OVERRIDE, name, value, f"{name}=", f"+{name}", f"++{name}")

    def _see_variable(self, value: Any, _environ: Any, name: Any, *_: Any) -> None:
        """A whole number, that the user's own line asks for."""
        if str(value).isdecimal() and is_number(str(value)):
            callers = (each.f_code.co_filename for each in frames.walk(frames.outside_caller()))
            if frames.is_user_file(next(x for x in callers if not x.endswith(("os.py", "os>")))):
                self._add(VARIABLE, name, int(value))

    def _see_open(self, file: Any, *_: Any) -> None:
        name = file.name
        is_read = isinstance(name, str) and name.endswith(_SUFFIXES) and not file.writable()
        # A library's own YAML may list the settings that its command takes.
        if is_read and (frames.is_user_file(name) or name.endswith(".yaml")):
            self._add_file(name)

    def _add_file(self, name: str) -> None:
        if len(self._files) < _MOST_FILES:
            self._files[os.path.abspath(name)] = None


def _flatten(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif str(key).isidentifier():
            yield f"{prefix}{key}", value
