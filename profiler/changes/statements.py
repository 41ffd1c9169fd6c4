"""Which statements of a loop belong together, and how to run them after it."""

import ast
import textwrap

from .edits import NO_EDIT, Edit, copy_code, insert_after
from .tree import Loop, SourceFile, find, is_simple, list_names

# Their functions and methods do too many different things to be alike.
_BROAD = ("", "torch", "self", "np", "os")


def gather_alike(file: SourceFile, statements: list[ast.stmt]) -> list[ast.stmt]:
    """With the neighbours that call the same function or object, such as `torch.save` or `plt`.

    A quick call falls between the samples, and a pair of checkpoints must stay a pair.
    """
    block, called = file.block_of(statements[0]), {*map(_name_called, statements)} - {None}
    first, last = block.index(statements[0]), block.index(statements[-1])
    while first and _name_called(block[first - 1]) in called:
        first -= 1
    while last + 1 < len(block) and _name_called(block[last + 1]) in called:
        last += 1
    return block[first : last + 1]


def gather_dependents(file: SourceFile, statements: list[ast.stmt]) -> list[ast.stmt]:
    """With the later statements that use their results. Empty if any other code does too."""
    block = file.block_of(statements[0])
    later, chosen = block[block.index(statements[0]) :], statements
    for place, statement in enumerate(later[len(statements) :], len(statements) + 1):
        if list_names(chosen, ast.Store) & list_names([statement], ast.Load):
            chosen = later[:place]
    inside = {node for each in chosen for node in ast.walk(each)}
    scope = file.scope_of(chosen[0])
    outside = [x for x in find(scope, ast.Name) if x not in inside and file.scope_of(x) is scope]
    results = list_names(chosen, ast.Store) - list_names(outside, ast.Store)
    is_entangled = any(file.calls("backward|step|train", each) for each in chosen)
    # A global that it scales, such as a learning rate, steers the functions that read it.
    scaled = list_names((x.target for each in chosen for x in find(each, ast.AugAssign)), ast.Store)
    functions = find(scope, ast.FunctionDef)
    is_read = results & list_names(outside, ast.Load) or any(
        scaled & list_names([each], ast.Load) - list_names([each], ast.Store) for each in functions
    )
    return [] if is_entangled or is_read or not all(map(is_simple, chosen)) else chosen


def copy_after(file: SourceFile, statements: list[ast.stmt], loop: Loop) -> Edit:
    """Under the conditions that they had, such as `rank == 0`, less any `step % every`."""
    conditions: list[str] = []
    inner: ast.AST = statements[0]
    for outer in file.ancestors(inner):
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
    is_both = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)
    kept = [
        each
        for each in (test.values if is_both and isinstance(test, ast.BoolOp) else [test])
        if not any(isinstance(x.op, ast.Mod) for x in find(each, ast.BinOp))
    ]
    is_loose = (ast.BoolOp, ast.IfExp, ast.NamedExpr)
    return [
        f"({file.text(x)})" if isinstance(x, is_loose) or "\n" in file.text(x) else file.text(x)
        for x in kept
    ]


def _name_called(statement: ast.stmt) -> str | None:
    call = statement.value if isinstance(statement, ast.Expr | ast.Assign) else None
    if not isinstance(call, ast.Call):
        return None
    name = ast.unparse(call.func)
    owner = name.rpartition(".")[0]
    # What saves itself, such as a model, has other work too.
    return name if owner in _BROAD or "save" in name else owner
