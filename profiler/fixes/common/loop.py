"""The training loop in the user's source, and edits that many fixes make around it."""

import ast
from typing import NamedTuple

from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, import_module, insert_before, require_all, wrap
from ...changes.tree import Function, Loop, SourceFile, find, find_argument, list_names
from ...inside.protocol import Stack
from ...store.records import Site
from .case import Case


class ModelCall(NamedTuple):
    file: SourceFile
    call: ast.Call
    stack: Stack


def find_loops(case: Case) -> tuple[SourceFile, list[Loop]] | None:
    """Those around the backward pass, in the innermost function that has any. Innermost first."""
    for frame in reversed(case.backward_stack):
        if (found := case.project.statement_at(frame)) and found[0].loops_around(found[1]):
            return found[0], found[0].loops_around(found[1])
    return None


def find_model_call(case: Case, site: int | None = None) -> ModelCall | None:
    """By default, the call that training makes most often with gradients on."""
    learning = [each.code for each in _list_learning(case)]
    stack = case.place(site or next(iter(learning), 0))
    if not (found := case.project.statement_at(frame := case.user_frame(stack))) or not frame:
        return None
    file = found[0]
    calls = [x for x in file.calls_at(frame[1]) if may_be_model(file, x) and (x.args or x.keywords)]
    # In `criterion(model(x), y)` the model's call is the innermost.
    inner = [x for x in calls if not any(y in calls for y in find(x, ast.Call)[1:])]
    return ModelCall(file, inner[0], stack) if len(inner) == 1 else None


def may_be_model(file: SourceFile, call: ast.Call) -> bool:
    name = ast.unparse(call.func)
    is_variable = isinstance(call.func, ast.Name) and name in _list_variables(file)
    return is_variable or (name.count(".") == 1 and name.startswith("self.")) or name == "self"


def _list_variables(file: SourceFile) -> set[str]:
    return list_names([file.tree], ast.Store) | {each.arg for each in find(file.tree, ast.arg)}


def insert_before_training(case: Case, code: str) -> Edit:
    """Run `code` once, ahead of the loop. In it, `{model}` stands for each model that trains."""
    place = _find_start(case, None)
    if place is None or (place[2] is None and "{model}" in code):
        return NO_EDIT
    file, statement, _ = place
    sites = [each.code for each in _list_learning(case) if not each.name.endswith("Loss")]
    places = [place, *filter(None, (_find_start(case, each) for each in sites))]
    lines = [code.format(model=model) for _, at, model in places if at is statement and model]
    needed = import_module(file, "torch") if "torch." in code else NO_EDIT
    return needed + insert_before(file, statement, "\n".join(dict.fromkeys(lines)) or code)


def _list_learning(case: Case) -> list[Site]:
    """The calls of modules that training makes with gradients on, the most frequent first."""
    sites = case.measured.timeline.sites_labelled(Label("compute", "forward"), case.sites)
    return [each for each in sites if each.grad]


def _find_start(case: Case, site: int | None) -> tuple[SourceFile, ast.stmt, str | None] | None:
    """The statement that starts training, and the model's name there."""
    if case.framework in ("lightning", "transformers"):
        if (found := case.find_start("fit|train")) is None:
            return None
        names = [each.id for each in found[1].args[:1] if isinstance(each, ast.Name)]
        return found[0], found[0].statement_of(found[1]), next(iter(names), None)
    if (loops := find_loops(case)) is None:
        return None
    file, outermost, called = loops[0], loops[1][-1], find_model_call(case, site)
    name = None
    if called and called.file is file and outermost in file.ancestors(called.call):
        name = file.text(called.call.func)
    if name in list_names([outermost], ast.Store):
        name = None
    return _find_epochs(case, file, outermost, name) or (file, outermost, name)


def _find_epochs(
    case: Case, file: SourceFile, loop: Loop, model: str | None
) -> tuple[SourceFile, ast.stmt, str | None] | None:
    """Where `loop` is one epoch's function, the loop that calls it and the model's name there."""
    function = file.scope_of(loop)
    if not isinstance(function, Function):
        return None
    found = (case.project.call_in((x,), function.name) for x in reversed(case.backward_stack))
    if (caller := next(filter(None, found), None)) is None:
        return None
    outer, call = caller
    names = [each.arg for each in function.args.args if each.arg != "self"]
    if model in names and (given := find_argument(call, model, names.index(model))):
        model = outer.text(given) if isinstance(given, ast.Name | ast.Attribute) else ""
    elif model:  # It must be a global, or belong to the object that both loops are methods of.
        is_own = model in list_names([function], ast.Store) | {*names}
        is_foreign = model.startswith("self") and not outer.text(call).startswith("self.")
        model = "" if outer is not file or is_own or is_foreign else model
    loops = outer.loops_around(call)
    if not loops or model == "" or model in list_names(loops, ast.Store):
        return None
    return outer, loops[-1], model


def wrap_forward(case: Case, header: str) -> Edit:
    """Put the statements from each model's call up to its backward pass under a `with`."""
    calls = [find_model_call(case, each.code) for each in _list_learning(case)]
    if not calls or calls[0] is None:
        return NO_EDIT
    edits: list[Edit] = []
    covered: set[ast.AST] = set()
    for file, call, _ in sorted(filter(None, calls), key=lambda each: each.call.lineno):
        if call not in covered:
            passes = _list_passes(file, file.statement_of(call))
            covered |= {node for each in passes for node in ast.walk(each)}
            edit = wrap(file, passes, header) if passes else NO_EDIT
            edits.append(edit and import_module(file, "torch") + edit)
    return require_all(*edits)


def _list_passes(file: SourceFile, first: ast.stmt) -> list[ast.stmt]:
    """Up to the loss. Metrics that are taken ahead of the backward pass stay outside."""
    block = file.block_of(first)
    later = block[block.index(first) :]
    end = next((n for n, each in enumerate(later) if file.calls("backward", each)), 0)
    passes, needed = later[:end], list_names(later[end : end + 1], ast.Load)
    while passes and not needed & list_names(passes[-1:], ast.Store):
        passes.pop()
    return passes
