"""Which statements of a loop belong together, and how to run them after it."""

import ast
import re
import textwrap
from collections.abc import Collection, Iterable

from .edits import NO_EDIT, Edit, copy_code, insert_after
from .tree import Loop, SourceFile, dotted_name, find, list_dotted_names, list_names

# Two calls on one of these are similar only if they call the same function.
_GENERAL_OWNERS = ("", "torch", "self", "np", "os")
_COUNTER = r"(?i)step|iter|epoch|batch|update|idx|index|count|\b[ijkn]\b"


def extend_to_similar_calls(file: SourceFile, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Add the neighbours that call the same function or object, such as `torch.save` or `plt`.

    The samples can miss a quick call, and a pair of checkpoints must stay a pair.
    """
    block, called = file.block_of(statements[0]), {*map(_name_called, statements)} - {None}
    first, last = block.index(statements[0]), block.index(statements[-1])
    while first and _name_called(block[first - 1]) in called:
        first -= 1
    while last + 1 < len(block) and _name_called(block[last + 1]) in called:
        last += 1
    return block[first : last + 1]


def extend_to_readers(file: SourceFile, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Add the later statements, through the last that reads what these assign."""
    block = file.block_of(statements[0])
    later, chosen = block[block.index(statements[0]) :], statements
    for place, statement in enumerate(later[len(statements) :], len(statements) + 1):
        if list_names(chosen, ast.Store) & list_names([statement], ast.Load):
            chosen = later[:place]
    return chosen


def list_changed(
    file: SourceFile, within: Iterable[ast.AST], skipped: Collection[ast.AST] = ()
) -> set[str]:
    """The variables and attributes that are assigned, or are added to as by `append`."""
    nodes = [x for each in within for x in ast.walk(each) if x not in skipped]
    added = [x for each in within for x in file.calls("append|update", each) if x not in skipped]
    stored = [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)]
    return {*map(dotted_name, stored + added)} - {"", "self"}


def changes_in_loop(file: SourceFile, node: ast.expr) -> bool:
    """Whether it changes as the loop goes on, as a step's number does and a rank does not."""
    loops = file.loops_around(node)
    changed = list_changed(file, loops) | {
        dotted_name(x.target) for x in find(file.tree, ast.AugAssign)
    }
    # What a caller or a library counts can be told only by its name.
    names = [x for x in list_dotted_names(node) if "." in x or not loops]
    is_counter = any(re.search(_COUNTER, x.rpartition(".")[2]) for x in names)
    is_rank = re.search(r"(?i)rank|process|gpu", ast.unparse(node))
    return not is_rank and (is_counter or not changed.isdisjoint(list_dotted_names(node)))


def list_intervals(file: SourceFile, test: ast.expr) -> list[ast.BinOp]:
    """Each `counter % interval` in it."""
    return [
        x
        for x in find(test, ast.BinOp)
        if isinstance(x.op, ast.Mod) and changes_in_loop(file, x.left)
    ]


def copy_after(file: SourceFile, statements: list[ast.stmt], loop: Loop) -> Edit:
    """Repeat the statements after the loop, under conditions like `rank == 0` but no interval."""
    conditions: list[str] = []
    inner = statements[0]
    for outer in file.ancestors(inner):
        block = file.block_of(inner)
        earlier = [x for x in block[: block.index(inner)] if isinstance(x, ast.If)]
        if any(find(x, ast.Continue) and not changes_in_loop(file, x.test) for x in earlier):
            return NO_EDIT  # `if rank: continue` would be lost.
        if outer is loop:
            break
        if isinstance(outer, ast.If) and inner in outer.body:
            conditions[:0] = _list_conditions(file, outer.test)
        elif not isinstance(outer, Loop):
            return NO_EDIT  # An `else`, a `with` or a `try` would be lost.
        inner = outer
    code = copy_code(file, statements)
    if conditions:
        code = f"if {' and '.join(conditions)}:\n{textwrap.indent(code, file.indent_step)}"
    return insert_after(file, loop, code)


def _list_conditions(file: SourceFile, test: ast.expr) -> list[str]:
    if not list_intervals(file, test):
        text = file.text(test)
        needs_brackets = isinstance(test, ast.BoolOp | ast.IfExp | ast.NamedExpr) or "\n" in text
        return [f"({text})" if needs_brackets else text]
    # Of `a and step % 5 == 0 or b`, what remains is `a`.
    parts = test.values if isinstance(test, ast.BoolOp) else []
    if isinstance(getattr(test, "op", None), ast.Or):
        parts = [each for each in parts if list_intervals(file, each)][:1]
    return [condition for each in parts for condition in _list_conditions(file, each)]


def _name_called(statement: ast.stmt) -> str | None:
    call = statement.value if isinstance(statement, ast.Expr | ast.Assign) else None
    if not isinstance(call, ast.Call):
        return None
    name = ast.unparse(call.func)
    owner = name.rpartition(".")[0]
    # An object with a `save` method, such as a model, does other work too.
    return name if owner in _GENERAL_OWNERS or "save" in name else owner
