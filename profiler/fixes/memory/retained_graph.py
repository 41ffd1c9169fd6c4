"""Losses or outputs are stored with their autograd graphs, which then stay in memory."""

import ast
from collections.abc import Iterator

from ...changes.edits import NO_EDIT, Edit, insert_before, require_all, surround
from ...changes.project import Frame, frame_of
from ...changes.tree import SourceFile, dotted_name, find, last_name, list_dotted_names
from ...store.facts import Graphs
from ..common.case import Case
from ..common.loop import find_model_call
from ..fix import Change, Fix

# A loop may well keep the last loss or two, and cycles may hold one more until they are collected.
_LEAST_GRAPHS = 4

_DETACHING = ("item", "detach", "numpy", "tolist", "data", "float", "int", "len", "size", "shape")
_STORING = ("append", "update", "extend", "add", "appendleft")


def detect(case: Case) -> Iterator[Change]:
    alive = max((each.alive for each in case.all_facts("graphs", Graphs)), default=0)
    if alive < _LEAST_GRAPHS:
        return
    retaining = _find_retaining(case)
    growth, saved = case.describe_growth()
    yield Change(
        title="Old autograd graphs are kept alive",
        place=retaining[0][0] if retaining else case.user_frame(case.backward_stack),
        evidence=f"The graphs of {alive} earlier iterations were all still in memory, so a tensor "
        f"from each is being stored or summed with its history.{growth}",
        action="Detach what you keep from an iteration.",
        snippet="total += loss.detach()  # likewise for anything else that outlives the iteration",
        trade_off="None, unless you mean to backpropagate through earlier iterations.",
        saved_bytes=saved,
        edit=require_all(*(edit for _, edit in retaining)),
    )


def _find_retaining(case: Case) -> list[tuple[Frame, Edit]]:
    """The statements that store or sum the loss, or the model's output, as it is."""
    found = case.project.call_in(case.backward_stack, "backward")
    if found is None:
        return []
    file, call = found
    loss = _find_loss(call)
    retaining = _list_retaining(file, call, loss) if loss else []
    if called := find_model_call(case):
        assigned = called.file.parent(called.call)
        if isinstance(assigned, ast.Assign) and isinstance(assigned.targets[0], ast.Name):
            retaining += _list_retaining(
                called.file, call if called.file is file else called.call, assigned.targets[0]
            )
    for frame in reversed(case.backward_stack[:-1]):  # The loss may be returned, and kept there.
        caller = case.project.statement_at(frame)
        if not retaining and caller and isinstance(caller[1], ast.Assign):
            retaining = _list_retaining(*caller, caller[1].targets[0])
    return retaining


def _find_loss(call: ast.Call) -> ast.expr | None:
    """The loss in `loss.backward()`, `scaler.scale(loss / 2).backward()` and the like."""
    node = call.args[0] if call.args else getattr(call.func, "value", None)
    while isinstance(node, ast.BinOp | ast.Call):
        if isinstance(node, ast.BinOp):
            node = node.right if isinstance(node.left, ast.Constant) else node.left
        else:
            node = node.args[0] if node.args else getattr(node.func, "value", None)
    return node


def _list_retaining(
    file: SourceFile, backward: ast.expr | ast.stmt, tensor: ast.expr
) -> list[tuple[Frame, Edit]]:
    text, holder = ast.unparse(tensor), getattr(tensor, "value", None)
    body = next(iter(file.loops_around(backward)), file.scope_of(backward))
    retaining = []
    for node in find(body, ast.expr):
        is_tensor = ast.unparse(node) == text
        is_holder = isinstance(holder, ast.Name) and getattr(node, "id", None) == holder.id
        is_holder &= not isinstance(file.parent(node), ast.Subscript | ast.Attribute)
        if not (is_tensor or is_holder) or not _is_kept(file, node, text):
            continue
        statement = file.statement_of(node)
        if is_tensor:
            edit = surround(file, node, "", ".detach()")
        else:  # A dictionary or an object is kept, with the tensor in it.
            edit = insert_before(
                file, statement, f"{file.text(tensor)} = {file.text(tensor)}.detach()"
            )
        is_safe = is_tensor or statement.lineno > backward.lineno
        retaining.append((frame_of(file, statement), edit if is_safe else NO_EDIT))
    return retaining


def _is_kept(file: SourceFile, node: ast.expr, text: str) -> bool:
    """Whether the value flows, with its graph, into a sum or a container."""
    for parent in file.ancestors(node):
        function = parent.func if isinstance(parent, ast.Call) else parent
        if last_name(function) in _DETACHING:
            return False
        if isinstance(parent, ast.Call) and last_name(function) in _STORING:
            return node not in ast.walk(function) and not _is_trained_on(file, function)
        if isinstance(parent, ast.Call) and not any(node is each for each in ast.walk(function)):
            return False  # What a function makes of it, such as a loss or a metric, is not known.
        if isinstance(parent, ast.AugAssign):
            return (
                ast.unparse(parent.target) != text
                and node in ast.walk(parent.value)
                and not _is_trained_on(file, parent.target)
            )
        if isinstance(parent, ast.Assign):
            target = ast.unparse(parent.targets[0])
            is_sum = target != text and target in map(ast.unparse, find(parent.value, ast.expr))
            is_slot = isinstance(parent.targets[0], ast.Subscript) and target != text
            is_kept = (is_sum or is_slot) and node in ast.walk(parent.value)
            return is_kept and not _is_trained_on(file, parent.targets[0])
    return False


def _is_trained_on(file: SourceFile, container: ast.AST) -> bool:
    """Whether the container's contents reach a loss, through any variables and functions."""
    flows: list[tuple[str, ast.AST]] = []
    for node in ast.walk(file.tree):
        if isinstance(node, ast.Assign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            flows += [(name, node.value) for each in targets for name in list_dotted_names(each)]
        elif isinstance(node, ast.For):
            flows += [(name, node.iter) for name in list_dotted_names(node.target)]
        elif isinstance(node, ast.Call) and last_name(node.func) in _STORING:
            flows += [(_name_container(node.func), each) for each in node.args]
        elif isinstance(node, ast.Return):
            flows.append((f"{getattr(file.scope_of(node), 'name', '')}()", node))
    feeding: set[str] = set()
    sources: list[ast.AST] = [*file.calls("backward")]
    for source in sources:  # The loop adds to the list.
        names = {
            *list_dotted_names(source),
            *(f"{last_name(x.func)}()" for x in find(source, ast.Call)),
        }
        sources += [value for name, value in flows if name in names - feeding]
        feeding |= names
    return _name_container(container) in feeding


def _name_container(node: ast.AST) -> str:
    """`kept` of `kept`, `kept[0]` or `kept.append`."""
    is_method = isinstance(node, ast.Attribute) and node.attr in _STORING
    return dotted_name(getattr(node, "value", node) if is_method else node)


FIX = Fix("retained-graph", "detached losses", None, detect)
