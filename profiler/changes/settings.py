"""Every place where the user could change a value that the run loaded, with the edit for it."""

import ast
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..inside.probes.loaded_settings import FLAG, OVERRIDE, SWITCH
from ..store.facts import LoadedSetting
from .config_files import ConfigFile
from .edits import NO_EDIT, Edit, replace, write_literal
from .project import Project
from .tree import SourceFile, last_name

# A setting's rank: from a word typed on the command line, which wins, to a default in the code.
TYPED, ON_COMMAND, IN_ENVIRONMENT, IN_FILE, IN_CODE = range(5)

_ASSIGNMENT = re.compile(r"((?:--?|\+{0,2})([A-Za-z_][\w.-]*))=(.*)", re.DOTALL)


class Setting(NamedTuple):
    path: str  # such as `data.num_workers`
    value: Any
    rank: int
    write: Callable[[Any], Edit]
    where: str = ""  # a file and its line
    add: Callable[[str, Any], Edit] = lambda _name, _value: NO_EDIT  # another setting beside it

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2].replace("-", "_").lower()

    @property
    def place(self) -> str:
        return f"`{self.path}` in {self.where}" if self.where else f"`{self.path}`"

    def set(self, value: Any) -> Edit:
        edit = self.write(value)
        return edit + Edit(settings=(self.place,)) if edit and self.path else edit


def list_settings(project: Project) -> list[Setting]:
    """Sorted by rank. Of several files, the one that was read last comes first."""
    declared = [x for x in project.given.settings if project.takes_flags or not x.words]
    known = {word.rstrip("=") for each in declared for word in each.words}
    typed = list(_list_typed(project.command[1:], known))
    settings = [*(each for each, _ in typed), *map(_of_declared, declared)]
    paths = dict.fromkeys([*reversed(project.given.files), *project.stored])
    spellers: dict[str, Callable[[str], str]] = {}
    for file in filter(None, map(project.open, paths)):
        own = list(_list_in_file(file, os.path.relpath(file.path, project.directory)))
        # If the command names one of a file's settings, it takes the others in the same way.
        names = {each.path for each in own if each.rank == IN_FILE}
        for spell in (spell for each, spell in typed if each.path in names and project.takes_flags):
            spellers |= dict.fromkeys(names, spell)
        is_users = file.path.startswith(project.directory + os.sep) or file.path in project.stored
        if (is_users or file.path in project.command) and "-packages/" not in file.path:
            settings += own
    for each in [each for each in settings if each.rank == IN_FILE and each.path in spellers]:
        write = partial(_write_flag, (spellers[each.path](each.path),), each.value, str)
        settings.append(Setting(each.path, each.value, ON_COMMAND, write))
    overruled = {each.path for each, _ in typed}
    settings = [x for x in settings if x.rank == TYPED or x.path not in overruled]
    return sorted(settings, key=lambda each: each.rank)


def write_constant(file: SourceFile, node: ast.Constant, value: Any) -> Edit:
    return replace(file, node, (repr if file.text(node).startswith("'") else write_literal)(value))


def _list_typed(
    words: list[str], known: set[str]
) -> Iterator[tuple[Setting, Callable[[str], str]]]:
    """The command's words that no parser took, each with a function that spells another alike."""
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if found := _ASSIGNMENT.fullmatch(word):
            key, name, text, end = *found.groups(), "="
        elif word.startswith("--") and not following.startswith("-"):
            key, name, text, end = word, word[2:], following, ""
        else:
            continue
        if key not in known:
            value, spell = _read_word(text), f"{key.removesuffix(name)}{{}}{end}".format
            yield Setting(name, value, TYPED, partial(_write_flag, (key + end,), value, str)), spell


def _read_word(text: str) -> object:
    if re.fullmatch(r"\d*\.\d+", text):
        return float(text)
    return int(text) if text.isdecimal() else {"true": True, "false": False}.get(text.lower(), text)


def _of_declared(declared: LoadedSetting) -> Setting:
    name, present, words = declared.name, declared.value, declared.words
    if declared.kind == OVERRIDE:

        def add(key: str, value: Any) -> Edit:
            """Hydra refuses a key that its configuration lacks, unless it has a plus."""
            path = name.removesuffix(name.rpartition(".")[2]) + key
            spelled = f"--{path}=" if words[0].startswith("--") else f"+{path}="
            return _write_flag((spelled,), None, _spell_yaml, value)

        write = partial(_write_flag, words, present, _spell_yaml)
        return Setting(name, present, ON_COMMAND, write, add=add)
    words = tuple(sorted(words, key=len, reverse=True))
    if declared.kind == FLAG:
        return Setting(name, present, ON_COMMAND, partial(_write_flag, words, present, str))
    if declared.kind == SWITCH:
        turn = Edit(flags=((words, None),))
        return Setting(name, present, ON_COMMAND, lambda x: turn if x is (not present) else NO_EDIT)
    return Setting(name, present, IN_ENVIRONMENT, lambda x: Edit(variables=((name, str(int(x))),)))


def _write_flag(
    spellings: tuple[str, ...], present: Any, spell: Callable[[Any], str], value: Any
) -> Edit:
    """A plain parser would read "None" as text, and 40 for a fraction as 40.0."""
    is_misread = value is None or (type(value) is int and isinstance(present, float))
    return NO_EDIT if is_misread and spell is str else Edit(flags=((spellings, spell(value)),))


def _spell_yaml(value: Any) -> str:
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


def _list_in_file(file: SourceFile, name: str) -> Iterator[Setting]:
    if isinstance(file, ConfigFile):
        for path, value, line, write, add in file.list_entries():
            yield Setting(path, value, IN_FILE, write, f"{name}:{line}" if line else name, add)
        return
    for label, node in list_bindings(file):
        if label and isinstance(node, ast.Constant):
            statement = file.statement_of(node)
            is_global = statement is file.parent(node) and file.scope_of(node) is file.tree
            is_global &= isinstance(statement, ast.Assign | ast.AnnAssign)
            rank, write = IN_FILE if is_global else IN_CODE, partial(write_constant, file, node)
            yield Setting(label, node.value, rank, write, f"{name}:{node.lineno}")


def list_bindings(file: SourceFile) -> Iterator[tuple[str, ast.expr]]:
    """Each name that is given a value: a variable, a field, a key, a keyword or a parameter."""
    for node in ast.walk(file.tree):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                yield last_name(target), node.value
                if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                    yield from zip(map(last_name, target.elts), node.value.elts, strict=False)
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield last_name(node.target), node.value
        elif isinstance(node, ast.keyword):
            yield node.arg or "", node.value
        elif isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from ((str(a.value), b) for a, b in pairs if isinstance(a, ast.Constant))
        elif isinstance(node, ast.arguments):
            given = zip(node.args[::-1], node.defaults[::-1], strict=False)
            named = zip(node.kwonlyargs, node.kw_defaults, strict=True)
            yield from ((a.arg, b) for a, b in (*given, *named) if b)
