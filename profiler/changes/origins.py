"""Picks the setting that a value most likely came from. A trial then shows whether it did."""

import ast
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from .edits import NO_EDIT, Edit, add_argument, replace, write_literal
from .project import Project
from .settings import IN_CODE, TYPED, Setting, list_bindings, list_settings, write_constant
from .tree import SourceFile, find, find_argument, last_name

Fits = Callable[[Any], bool]

_ALIAS_STEPS = 3  # assignments through which a name is followed
_UNKNOWN = object()


def equal_to(present: Any) -> Fits:
    """A test for equality in which 0 is not False."""
    return lambda each: each == present and isinstance(each, bool) == isinstance(present, bool)


def find_named(project: Project, names: str, fits: Fits = lambda _: True) -> Setting | None:
    """One of the project's own settings, outside its functions, whose name matches."""
    settings = (x for x in _list_allowed(project) if x.rank < IN_CODE and fits(x.value))
    return next((each for each in settings if re.fullmatch(names, each.name)), None)


def flip_switch(project: Project, names: str, value: bool) -> Edit:
    """Set the project's own boolean setting to `value`, if it has the opposite value now."""
    setting = find_named(project, names, equal_to(not value))
    return setting.set(value) if setting else NO_EDIT


def find_origin(
    project: Project, file: SourceFile, node: ast.expr, fits: Fits, usual_names: str = ""
) -> Setting | None:
    """Of the settings whose value fits what the run did, the one whose name is nearest.

    Nearest is a name in the expression, then a name that is assigned to one of those, then one of
    `usual_names`. Failing all three, any setting will do whose value is unlikely to fit by chance.
    """
    literals = [x for x in find(node, ast.Constant) if fits(x.value)]
    if len(literals) == 1 and not isinstance(node, ast.BinOp):
        return _of_literal(file, literals[0])
    tiers = [_list_names(node)]
    for _ in range(_ALIAS_STEPS):
        bindings = (each for other in project.files for each in list_bindings(other))
        given = (value for name, value in bindings if name.lower() in tiers[-1])
        tiers.append({name for value in given for name in _list_names(value)})

    def count_steps(setting: Setting) -> int:
        is_usual = usual_names and re.search(usual_names, setting.name)
        unrelated = len(tiers) if is_usual else len(tiers) + 1
        return next((n for n, names in enumerate(tiers) if setting.name in names), unrelated)

    def sort_key(setting: Setting) -> tuple[int, ...]:
        """A name that leads here counts for more in a setting than in a default in the code."""
        steps, keys = count_steps(setting), set(setting.path.lower().split("."))
        shared = len(keys & set().union(*tiers))
        return max(0, steps - _ALIAS_STEPS), setting.rank == IN_CODE, steps, -shared, setting.rank

    def is_likely(setting: Setting) -> bool:
        steps, is_distinctive = (
            count_steps(setting),
            type(setting.value) is int and setting.value > 1,
        )
        return steps < len(tiers) or (
            setting.rank < IN_CODE and (steps == len(tiers) or is_distinctive)
        )

    settings = (each for each in _list_allowed(project) if fits(each.value) and is_likely(each))
    return min(settings, key=sort_key, default=None)


def set_argument(
    project: Project,
    file: SourceFile,
    call: ast.Call,
    name: str,
    value: Any,
    present: Any = _UNKNOWN,
    position: int | None = None,
    usual_names: str = "",
) -> Edit:
    """Give a call this argument. If it has one, change that where it comes from."""
    given = find_argument(call, name, position)
    is_unpacked = any(each.arg is None for each in call.keywords)
    if given is None and not is_unpacked:
        return add_argument(file, call, name, write_literal(value))
    if isinstance(given, ast.BinOp):  # None of its names stands for the whole.
        return replace(file, given, write_literal(value))
    if present is _UNKNOWN:  # Only the name can tell.
        names = "|".join(map(re.escape, _list_names(given) if given else [name]))
        named = (each for each in _list_allowed(project) if re.fullmatch(names, each.name))
        origin = _of_literal(file, given) if isinstance(given, ast.Constant) else next(named, None)
    else:
        origin = find_origin(project, file, given or ast.Name(name), equal_to(present), usual_names)
    if origin is None and given is None:
        return add_argument(file, call, name, write_literal(value))
    return origin.set(value) if origin else NO_EDIT


def find_paths(project: Project, fits: Callable[[str], bool]) -> list[Setting]:
    """The words of the command, or else the settings or the literals, that name a fitting path."""

    def names_it(setting: Setting) -> bool:
        is_text = isinstance(setting.value, str) and setting.value
        path = is_text and os.path.join(project.directory, os.path.expanduser(setting.value))
        return bool(path) and fits(os.path.normpath(str(path)))

    def of_word(word: str) -> Setting:
        head, equals, text = word.rpartition("=")
        return Setting("", text, TYPED, lambda x: Edit(words=((word, f"{head}{equals}{x}"),)))

    settings = [each for each in _list_allowed(project) if each.rank < IN_CODE and names_it(each)]
    literals = [
        _of_literal(file, node)
        for file, node in project.find(ast.Constant)
        if not _is_name_or_fragment(file, node)
    ]
    first = [each for each in settings if each.rank == settings[0].rank]
    groups = map(of_word, project.command[1:]), first, literals
    return next(filter(None, ([*filter(names_it, each)] for each in groups)), [])


def _of_literal(file: SourceFile, node: ast.Constant) -> Setting:
    return Setting("", node.value, IN_CODE, partial(write_constant, file, node))


def _list_allowed(project: Project) -> list[Setting]:
    if project.settings is None:
        project.settings = list_settings(project)
    return [each for each in project.settings if each.place not in project.ruled_out]


def _list_names(node: ast.expr) -> set[str]:
    """The names and keys in it, such as `data` and `workers` of `config["data"].get("workers")`."""
    texts = (x.value for x in find(node, ast.Constant) if isinstance(x.value, str))
    return {each.lower() for each in (*map(last_name, find(node, ast.expr)), *texts) if each}


def _is_name_or_fragment(file: SourceFile, node: ast.Constant) -> bool:
    """Whether it is a key, a name or a part of a longer text, however like a path it looks."""
    parent = file.parent(node)
    if isinstance(parent, ast.Call):
        return last_name(parent.func) in ("add_argument", "get", "print")
    if isinstance(parent, ast.Dict):
        return node in parent.keys
    return isinstance(parent, ast.JoinedStr | ast.BinOp | ast.Subscript | ast.Compare | ast.Expr)
