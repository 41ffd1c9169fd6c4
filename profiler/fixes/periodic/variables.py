"""Where a script changes a variable or an object, and whether other code depends on that."""

import ast
import re
from collections.abc import Collection, Iterator

from ...changes.tree import Function, Loop, SourceFile, dotted_name, find, last_name, list_names

# These are matched against the words of a name, such as `tb_writer` or `plotLosses`.
_REPORTERS = (
    "log|logger|logging|writer|wandb|mlflow|p?bar|progress|tqdm|plt|fig|figure|ax[ei]?s?"
    "|stopwatch|timer"
)
_REPORTING = rf"{_REPORTERS}|p?print|echo|write\w*|dump|csv|\w*plots?|\w*draw|show|savetxt"
_SUMMARISING = "min|max|sum|len|mean|round|float|int|str|list|format|item|items|dict|array"
ADDING = "append|extend|add|update|reset|clear|setdefault"


def is_reporter(file: SourceFile, path: str) -> bool:
    """Whether it is a logger, writer, bar, figure or timer: by its name, or by what made it."""
    makers = [
        ast.unparse(each.value.func).removesuffix(".log")  # which makes a logarithm
        for each in find(file.tree, ast.Assign)
        if isinstance(each.value, ast.Call)
        and path in (dotted_name(x) for x in find(each.targets[0], ast.expr))
    ]
    parts = (part for name in (path, *makers) for part in name.split("."))
    return any(re.fullmatch(_REPORTERS, word) for part in parts for word in _split_words(part)[-1:])


def is_reporting(file: SourceFile, call: ast.Call) -> bool:
    is_named = any(re.fullmatch(_REPORTING, word) for word in _split_words(last_name(call.func)))
    return is_named or is_reporter(file, dotted_name(call))


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def overlaps(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def find_owner(file: SourceFile, node: ast.AST, name: str) -> ast.AST:
    """The function, class, comprehension or module in which the name means what it does here."""
    for each in file.all_ancestors(node):
        if name == "self":
            is_own = isinstance(each, ast.ClassDef)
        elif isinstance(each, Function):
            shared = (x.names for x in ast.walk(each) if isinstance(x, ast.Global | ast.Nonlocal))
            own = list_names([each], ast.Store) | {x.arg for x in find(each.args, ast.arg)}
            is_own = name in own.difference(*shared)
        else:
            is_own = name in list_names(getattr(each, "generators", []), ast.Store)
        if is_own:
            return each
    return file.tree


def list_uses(
    file: SourceFile, change: ast.AST, path: str, skipped: Collection[ast.AST]
) -> Iterator[ast.expr]:
    """The places, other than the skipped ones, that may see what `change` does to `path`."""
    root = path.partition(".")[0]
    owner = find_owner(file, change, root)
    for name in find(owner, ast.Name):
        if name.id != root or name in skipped or find_owner(file, name, root) is not owner:
            continue
        use: ast.expr = name
        while isinstance(parent := file.parent(use), ast.Attribute):
            use = parent
        is_read = isinstance(getattr(use, "ctx", None), ast.Load)
        is_read |= isinstance(parent, ast.AugAssign)
        is_called = isinstance(parent, ast.Call) and parent.func is use
        seen = dotted_name(parent if parent and is_called and use is not name else use)
        # An object may have been handed on before it changes, and a variable's value cannot.
        is_reached = not isinstance(change, ast.Name) or _reaches(file, change, name)
        if is_read and seen != "self" and overlaps(seen, path) and is_reached:
            yield use


def _reaches(file: SourceFile, change: ast.Name, use: ast.Name) -> bool:
    """Whether the assigned value can get to the use without being assigned again."""
    if file.scope_of(change) is not file.scope_of(use):
        return True
    holders = {*file.ancestors(change)}
    for each in file.ancestors(use):
        if isinstance(each, ast.For) and use.id in list_names([each.target], ast.Store):
            return use in ast.walk(each.iter)
        if isinstance(each, Loop) and each in holders:
            return True
        if isinstance(each, ast.stmt) and not isinstance(each, Function):
            block = file.block_of(each)
            for earlier in reversed(block[: block.index(each)]):
                if earlier in holders or _assigns(earlier, use.id):
                    return earlier in holders
    return False


def _assigns(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.If):
        branches = statement.body, statement.orelse
        return all(any(_assigns(each, name) for each in branch) for branch in branches)
    if isinstance(statement, ast.With | ast.For):
        return any(_assigns(each, name) for each in statement.body)
    return isinstance(statement, ast.Assign) and name in list_names(statement.targets, ast.Store)


def is_needed(
    file: SourceFile, use: ast.expr, skipped: Collection[ast.AST], methods: set[str]
) -> bool:
    """Whether the value is used for more than a print, a log or a plot.

    Adding to an object, or calling one of `methods` on it, does not count as using its contents.
    """
    statement, skipped = file.statement_of(use), {*skipped, *ast.walk(use)}
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Expr) and isinstance(value, ast.Call):
        name = last_name(value.func)
        is_adding = (name in methods or re.fullmatch(ADDING, name)) and use in ast.walk(value.func)
        if is_adding or is_reporting(file, value):
            return False
    calls = [x for x in file.ancestors(use) if isinstance(x, ast.Call)]
    if not all(re.fullmatch(f"{_SUMMARISING}|append", last_name(x.func)) for x in calls):
        return True
    if isinstance(statement, ast.Return):
        name = getattr(file.scope_of(use), "name", "")
        callers = [x for x in file.calls(name) if x not in skipped]
        return not file.calls(name) or any(is_needed(file, x, skipped, methods) for x in callers)
    targets: list[ast.expr]
    if isinstance(statement, ast.Assign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        targets = [each for target in targets for each in getattr(target, "elts", [target])]
    elif isinstance(statement, ast.Expr):
        targets = [each for each in calls if last_name(each.func) == "append"]
    else:
        return True
    later = (x for each in targets for x in list_uses(file, each, dotted_name(each), skipped))
    return any(is_needed(file, each, skipped, methods) for each in later)
