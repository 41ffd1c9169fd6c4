"""The training loop in the user's source, and edits that many fixes make around it."""

import ast
from typing import NamedTuple

from ...changes.edits import NO_EDIT, Edit, import_module, insert_before, require_all, wrap
from ...changes.tree import Function, Loop, SourceFile, find, find_argument, list_names
from ...store.records import Site
from .case import Case
from .effects import FORWARD


class ModelCall(NamedTuple):
    file: SourceFile
    call: ast.Call


class _Start(NamedTuple):
    """The statement that starts training, and the model's name there."""

    file: SourceFile
    statement: ast.stmt
    model: str | None


def _find_loops(case: Case) -> tuple[SourceFile, list[Loop]] | None:
    """The loops around the backward pass in the innermost function with any, innermost first."""
    for frame in reversed(case.backward_stack):
        if (found := case.project.statement_at(frame)) and found[0].loops_around(found[1]):
            return found[0], found[0].loops_around(found[1])
    return None


def find_model_call(case: Case, site: int | None = None) -> ModelCall | None:
    """The call made at a site. By default that is training's most frequent call of a model."""
    site = site or next((each.code for each in _list_training_calls(case)), 0)
    frame = case.user_frame(case.stack_at_site(site))
    if not frame or not (found := case.project.statement_at(frame)):
        return None
    file = found[0]
    calls = [x for x in file.calls_at(frame[1]) if may_be_model(file, x) and (x.args or x.keywords)]
    # In `criterion(model(x), y)` the model's call is the innermost.
    inner = [x for x in calls if not any(y in calls for y in find(x, ast.Call)[1:])]
    return ModelCall(file, inner[0]) if len(inner) == 1 else None


def may_be_model(file: SourceFile, call: ast.Call) -> bool:
    name = ast.unparse(call.func)
    is_variable = isinstance(call.func, ast.Name) and name in _list_variables(file)
    return is_variable or (name.count(".") == 1 and name.startswith("self.")) or name == "self"


def _list_variables(file: SourceFile) -> set[str]:
    return list_names([file.tree], ast.Store) | {each.arg for each in find(file.tree, ast.arg)}


def insert_before_training(case: Case, code: str) -> Edit:
    """Run `code` once, ahead of the loop. In it, `{model}` stands for each model that trains."""
    start = _find_start(case, None)
    if start is None or (start.model is None and "{model}" in code):
        return NO_EDIT
    sites = [each.code for each in _list_training_calls(case) if not each.name.endswith("Loss")]
    starts = [start, *filter(None, (_find_start(case, each) for each in sites))]
    models = dict.fromkeys(x.model for x in starts if x.statement is start.statement and x.model)
    lines = dict.fromkeys(code.format(model=model) for model in models)
    needed = import_module(start.file, "torch") if "torch." in code else NO_EDIT
    return needed + insert_before(start.file, start.statement, "\n".join(lines) or code)


def _list_training_calls(case: Case) -> list[Site]:
    """The calls of modules that training makes with gradients on, the most frequent first."""
    sites = case.measured.timeline.sites_labelled(FORWARD, case.sites)
    return [each for each in sites if each.grad]


def _find_start(case: Case, site: int | None) -> _Start | None:
    if case.framework in ("lightning", "transformers"):
        if (found := case.find_training_call("fit|train")) is None:
            return None
        file, call = found
        names = [each.id for each in call.args[:1] if isinstance(each, ast.Name)]
        return _Start(file, file.statement_of(call), next(iter(names), None))
    if (loops := _find_loops(case)) is None:
        return None
    file, outermost, called = loops[0], loops[1][-1], find_model_call(case, site)
    name = None
    if called and called.file is file and outermost in file.ancestors(called.call):
        name = file.text(called.call.func)
    if name in list_names([outermost], ast.Store):
        name = None
    return _find_epoch_loop(case, file, outermost, name) or _Start(file, outermost, name)


def _find_epoch_loop(case: Case, file: SourceFile, loop: Loop, model: str | None) -> _Start | None:
    """If `loop` is in a function that trains for one epoch, the loop that calls that function."""
    function = file.scope_of(loop)
    if not isinstance(function, Function) or not (caller := case.find_training_call(function.name)):
        return None
    outer, call = caller
    names = [each.arg for each in function.args.args if each.arg != "self"]
    if model in names and (given := find_argument(call, model, names.index(model))):
        if not isinstance(given, ast.Name | ast.Attribute):
            return None
        model = outer.text(given)
    elif model:  # It must be a global, or belong to the object that both loops are methods of.
        is_local = model in list_names([function], ast.Store) | {*names}
        is_foreign = model.startswith("self") and not outer.text(call).startswith("self.")
        if outer is not file or is_local or is_foreign:
            return None
    loops = outer.loops_around(call)
    if not loops or model in list_names(loops, ast.Store):
        return None
    return _Start(outer, loops[-1], model)


def wrap_forward(case: Case, header: str) -> Edit:
    """Put the statements from each model's call up to its backward pass under a `with`."""
    calls = [find_model_call(case, each.code) for each in _list_training_calls(case)]
    if not calls or calls[0] is None:
        return NO_EDIT
    edits: list[Edit] = []
    covered: set[ast.AST] = set()
    for file, call in sorted(filter(None, calls), key=lambda each: each.call.lineno):
        if call not in covered:
            passes = _list_forward_statements(file, file.statement_of(call))
            covered |= {node for each in passes for node in ast.walk(each)}
            edit = wrap(file, passes, header) if passes else NO_EDIT
            edits.append(edit and import_module(file, "torch") + edit)
    return require_all(*edits)


def _list_forward_statements(file: SourceFile, first: ast.stmt) -> list[ast.stmt]:
    """From `first` through the loss. Metrics between the loss and `backward` are left out."""
    block = file.block_of(first)
    later = block[block.index(first) :]
    end = next((n for n, each in enumerate(later) if file.calls("backward", each)), 0)
    passes, needed = later[:end], list_names(later[end : end + 1], ast.Load)
    while passes and not needed & list_names(passes[-1:], ast.Store):
        passes.pop()
    return passes
