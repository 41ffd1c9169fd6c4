"""Follows a value to where its user would change it: a flag, a literal or a constant."""

import ast
import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .edits import NO_EDIT, Edit, add_argument, replace, write_literal
from .project import Project
from .tree import Function, SourceFile, find, find_argument, last_name

_MOST_STEPS = 6
_UNKNOWN = object()


class Origin(NamedTuple):
    """One place that may set the value."""

    value: Any
    set: Callable[[Any], Edit]


class Flag(NamedTuple):
    spellings: tuple[str, ...]  # the longest first
    name: str  # on argparse's namespace
    default: Any
    is_switch: bool


def follow(
    project: Project, file: SourceFile, node: ast.expr, fits: Callable[[Any], bool]
) -> Origin | None:
    """The one origin whose value fits what the run was seen to do.

    A configuration system can override anything, and then none fits.
    """
    found = [each for each in _list_origins(project, file, node, _MOST_STEPS) if fits(each.value)]
    return found[0] if len(found) == 1 else None


def set_argument(
    project: Project,
    file: SourceFile,
    call: ast.Call,
    name: str,
    value: Any,
    present: Any = _UNKNOWN,
    position: int | None = None,
) -> Edit:
    """Give a call this argument. If it has one, change that where it comes from."""
    given = find_argument(call, name, position) or _find_unpacked(file, call, name)
    if given is None:
        return add_argument(file, call, name, write_literal(value))
    origin = follow(project, file, given, lambda x: present is _UNKNOWN or x == present)
    return origin.set(value) if origin else NO_EDIT


def set_switch(project: Project, name: str) -> Edit:
    """Turn on the script's own flag of this name, if it has one."""
    flags = [flag for flag in list_flags(project) if flag.is_switch and flag.name == name]
    return Edit(flags=((flags[0].spellings, None),)) if flags else NO_EDIT


def find_paths(project: Project, fits: Callable[[str], bool]) -> list[Origin]:
    """The words of the command, or else the defaults and literals, that name a fitting path."""

    def names_it(origin: Origin) -> bool:
        is_text = isinstance(origin.value, str) and origin.value
        path = is_text and os.path.join(project.directory, os.path.expanduser(origin.value))
        return bool(path) and fits(os.path.normpath(str(path)))

    words = [_in_word(word, word.rpartition("=")[2]) for word in project.command[1:]]
    defaults = [_in_flag(flag, flag.default) for flag in list_flags(project) if flag.spellings]
    literals = [
        _in_literal(file, node)
        for file in project.files
        for node in find(file.tree, ast.Constant)
        if not _is_label(file, node)
    ]
    return next(filter(None, ([*filter(names_it, x)] for x in (words, defaults, literals))), [])


def list_flags(project: Project) -> list[Flag]:
    flags = []
    for file in project.files if project.takes_flags else ():
        for call in file.calls("add_argument|option"):
            words = [word for word in map(_evaluate, call.args) if isinstance(word, str)]
            spellings = sorted((x for x in words if x.startswith("-")), key=len, reverse=True)
            options = {keyword.arg: _evaluate(keyword.value) for keyword in call.keywords}
            if words:
                name = options.get("dest") or (spellings or words)[0].lstrip("-").replace("-", "_")
                is_switch = options.get("action") == "store_true" or options.get("is_flag") is True
                default = options.get("default", False if is_switch else None)
                flags.append(Flag(tuple(spellings), str(name), default, is_switch))
    return flags


def _find_unpacked(file: SourceFile, call: ast.Call, name: str) -> ast.expr | None:
    """The entry of `options = {...}` that a call gets as `**options`."""
    unpacked = [each.value for each in call.keywords if each.arg is None]
    made = [x for each in unpacked for x in _list_assigned(file.scope_of(call), each)]
    entries = [find_argument(x, name) for x in made if isinstance(x, ast.Call)]
    for each in made:
        pairs = zip(each.keys, each.values, strict=True) if isinstance(each, ast.Dict) else ()
        entries += [value for key, value in pairs if key and _evaluate(key) == name]
    return entries[0] if len(entries) == 1 else None


def _is_label(file: SourceFile, node: ast.Constant) -> bool:
    """Whether it is a key, a name or a part of a longer text, however like a path it looks."""
    parent = file.parent(node)
    if isinstance(parent, ast.Call):
        return last_name(parent.func) in ("add_argument", "get", "print")
    if isinstance(parent, ast.Dict):
        return node in parent.keys
    return isinstance(parent, ast.JoinedStr | ast.BinOp | ast.Subscript | ast.Compare | ast.Expr)


def _is_overridable(file: SourceFile, node: ast.expr) -> bool:
    """Whether the module goes on to set its variables from elsewhere, as from a file."""
    calls = [x for x in file.calls("exec|globals") if file.scope_of(x) is file.tree]
    return file.scope_of(node) is file.tree and any(x.lineno > node.lineno for x in calls)


def _list_origins(
    project: Project, file: SourceFile, node: ast.expr, steps: int
) -> Iterator[Origin]:
    if isinstance(node, ast.Constant):
        yield _in_literal(file, node)
        return
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        sides = ([*_list_origins(project, file, x, steps)] for x in (node.left, node.right))
        for pair in itertools.product(*sides):
            if all(type(each.value) is int and each.value for each in pair):
                yield _in_product(*pair[:: -1 if isinstance(node.right, ast.Constant) else 1])
        return
    name = last_name(node)
    flags = [flag for flag in list_flags(project) if flag.name == name and flag.spellings]
    sources = list(_list_sources(project, file, node)) if steps else []
    if name and (given := _read_command(project, name, flags)):
        yield given
    elif flags and not sources:
        yield _in_flag(flags[0], flags[0].default)
    else:
        for source in sources:
            yield from _list_origins(project, *source, steps - 1)


def _list_sources(
    project: Project, file: SourceFile, node: ast.expr
) -> Iterator[tuple[SourceFile, ast.expr]]:
    """The expressions that this one takes its value from."""
    if isinstance(node, ast.IfExp):
        yield from ((file, branch) for branch in (node.body, node.orelse))
    elif isinstance(node, ast.Call) and last_name(node.func) in ("int", "Path") and node.args:
        yield file, node.args[0]
    elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
        owners = [each for each in find(file.tree, ast.ClassDef) if node in ast.walk(each)]
        yield from ((file, each) for owner in owners for each in _list_assigned(owner, node))
    elif isinstance(node, ast.Name):
        scope = file.scope_of(node)
        if isinstance(scope, Function) and node.id in {x.arg for x in find(scope.args, ast.arg)}:
            yield from _list_passed(project, file, scope, node.id)
            return
        assigned = _list_assigned(scope, node) or [
            each for each in _list_assigned(file.tree, node) if file.scope_of(each) is file.tree
        ]
        yield from ((file, each) for each in assigned if not _is_overridable(file, each))


def _list_assigned(scope: ast.AST, target: ast.expr) -> list[ast.expr]:
    pairs: list[tuple[ast.expr, ast.expr | None]] = [
        (each, node.value) for node in find(scope, ast.Assign) for each in node.targets
    ]
    pairs += [(node.target, node.value) for node in find(scope, ast.AnnAssign)]
    for left, right in pairs:  # It grows.
        if isinstance(left, ast.Tuple) and isinstance(right, ast.Tuple):
            pairs += zip(left.elts, right.elts, strict=False)
    return [right for left, right in pairs if right and ast.unparse(left) == ast.unparse(target)]


def _list_passed(
    project: Project, file: SourceFile, function: Function, name: str
) -> Iterator[tuple[SourceFile, ast.expr]]:
    owner, signature = file.parent(function), function.args
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    defaults: dict[str, ast.expr | None] = dict(
        zip(names[::-1], signature.defaults[::-1], strict=False)
    )
    defaults |= zip((x.arg for x in signature.kwonlyargs), signature.kw_defaults, strict=True)
    called = function.name
    if isinstance(owner, ast.ClassDef):
        names, called = names[1:], owner.name if called == "__init__" else called
    position = names.index(name) if name in names else None
    passed = [(f, find_argument(x, name, position)) for f in project.files for x in f.calls(called)]
    chosen = [(each, node) if node else (file, defaults.get(name)) for each, node in passed]
    yield from ((each, node) for each, node in dict.fromkeys(chosen) if node)


def _read_command(project: Project, name: str, flags: list[Flag]) -> Origin | None:
    """Whatever parses it, a setting of this name on the command line has the last word."""
    spellings = flags[0].spellings if flags else (f"--{name}", f"--{name.replace('_', '-')}")
    words = project.command
    for word, following in reversed(list(zip(words, [*words[1:], ""], strict=True))):
        key, equals, value = word.partition("=")
        if equals and (key in spellings or key.rpartition(".")[2] == name):
            return _in_word(word, value)
        if word in spellings and not (flags and flags[0].is_switch):
            return _in_flag(Flag(spellings, name, None, False), _read_number(following))
    return None


def _in_literal(file: SourceFile, node: ast.Constant) -> Origin:
    write = repr if file.text(node).startswith("'") else write_literal
    return Origin(node.value, lambda value: replace(file, node, write(value)))


def _in_flag(flag: Flag, present: Any) -> Origin:
    def set_flag(value: Any) -> Edit:
        if flag.is_switch:
            return Edit(flags=((flag.spellings, None),)) if value is True else NO_EDIT
        return Edit(flags=((flag.spellings, str(value)),)) if _can_type(value, present) else NO_EDIT

    return Origin(present, set_flag)


def _in_product(changed: Origin, kept: Origin) -> Origin:
    """As in `2 * steps_per_epoch`."""

    def set_factor(value: Any) -> Edit:
        is_multiple = type(value) is int and value % kept.value == 0
        return changed.set(value // kept.value) if is_multiple else NO_EDIT

    return Origin(changed.value * kept.value, set_factor)


def _in_word(word: str, text: str) -> Origin:
    head, present = word.removesuffix(text), _read_number(text)

    def set_word(value: Any) -> Edit:
        return Edit(words=((word, f"{head}{value}"),)) if _can_type(value, present) else NO_EDIT

    return Origin(present, set_word)


def _can_type(value: Any, present: Any) -> bool:
    """A parser would read "None" and "False" as text, and 40 for a fraction as 40.0."""
    is_count_for_fraction = type(value) is int and isinstance(present, float)
    return value is not None and value is not False and not is_count_for_fraction


def _read_number(text: str) -> object:
    if re.fullmatch(r"\d*\.\d+", text):
        return float(text)
    return int(text) if text.isdecimal() else text


def _evaluate(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and last_name(node.func) == "Path" and node.args:
        node = node.args[0]
    return node.value if isinstance(node, ast.Constant) else None
