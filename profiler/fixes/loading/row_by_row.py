"""Tensors that are already in memory are fetched and collated one row at a time."""

import ast
import math
import re
from collections.abc import Iterator

from ...analysis.timeline.labels import WAIT
from ...changes.edits import NO_EDIT, Edit, import_name, insert_before, replace
from ...changes.tree import SourceFile, find, find_argument, last_name
from ..common.case import Case
from ..common.effects import Estimate, keep_share
from ..common.loaders import LoaderUse
from ..fix import Change, Fix
from ..prediction import is_worthwhile
from .loader_edits import find_loader_call

_LEAST_WAIT = 0.1  # of the run
_LEAST_ROWS = 16  # in a batch
# What is left: the sampler's work on each index, a call for each batch, and one copy of its values.
_ROW_SECONDS = Estimate(0.35e-6, 1e-6, 0.1e-6)
_BATCH_SECONDS = Estimate(100e-6, 250e-6, 30e-6)
_VALUE_SECONDS = Estimate(0.8e-9, 2e-9, 0.3e-9)
_CONVERSIONS = ("tensor", "as_tensor", "from_numpy", "float", "long")
_POSITIONS = {"dataset": 0, "batch_size": 1, "shuffle": 2, "sampler": 3}


def detect(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    rows = loader and loader.settings.batch_size
    if not loader or not rows or rows < _LEAST_ROWS or not _only_indexes(case, loader):
        return
    waited, batches = case.costs.get(WAIT, 0.0), case.training_batches
    if waited < _LEAST_WAIT * case.seconds or loader.settings.workers:
        return
    values = math.prod(case.fact("input_shape", list[int]) or [])
    left = zip(_ROW_SECONDS, _BATCH_SECONDS, _VALUE_SECONDS, strict=True)
    kept = (min(1.0, (a * rows + b + c * values) * batches / waited) for a, b, c in left)
    effect = keep_share({WAIT: Estimate(*kept)})
    if not is_worthwhile(case, effect, 1 + _LEAST_WAIT):
        return
    yield Change(
        title="Rows are fetched one at a time from tensors in memory",
        place=loader.place,
        evidence=f"Each batch indexes the data set {rows:,} times and stacks the rows again. "
        f"Loading takes {waited / case.seconds:.0%} of the run.",
        action="Index the tensors once for each batch.",
        snippet="from torch.utils.data import BatchSampler, RandomSampler\n"
        f"sampler = BatchSampler(RandomSampler(dataset), {rows}, drop_last=False)\n"
        "loader = DataLoader(dataset, batch_size=None, sampler=sampler)",
        trade_off="The loader's `batch_size` attribute becomes None.",
        effect=effect,
        excludes=("loader-workers",),
        edit=_use_batch_sampler(case, loader),
    )


def _only_indexes(case: Case, loader: LoaderUse) -> bool:
    """Whether a list of indices would give the batch that the single ones give now."""
    found = find_loader_call(case, loader)
    if found and find_argument(found[1], "collate_fn"):
        return False
    if set(loader.dataset.wrappers) - {"Subset"}:
        return False
    if loader.dataset.kind == "TensorDataset":
        return True
    methods = [x for x in case.project.methods_of(loader.dataset.kind) if x.name == "__getitem__"]
    if len(methods) != 1 or len(methods[0].args.args) != 2:
        return False
    (method,) = methods
    body = method.body[1:] if ast.get_docstring(method) else method.body
    result = body[0].value if len(body) == 1 and isinstance(body[0], ast.Return) else None
    if result is None:
        return False
    parts = result.values if isinstance(result, ast.Dict) else getattr(result, "elts", [result])
    index = method.args.args[1].arg
    return all(_is_indexing(each, index, loader.dataset.arrays) for each in parts)


def _is_indexing(node: ast.expr, index: str, arrays: list[str]) -> bool:
    """Whether it is like `self.x[index]`, or that in `torch.tensor(...)` or with `.float()`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        inner = node.args[0] if node.args else node.func.value
        return node.func.attr in _CONVERSIONS and _is_indexing(inner, index, arrays)
    if not isinstance(node, ast.Subscript) or not isinstance(node.value, ast.Attribute):
        return False
    return getattr(node.slice, "id", None) == index and node.value.attr in arrays


def _use_batch_sampler(case: Case, loader: LoaderUse) -> Edit:
    """The batches stay the same, and so does their order."""
    found = find_loader_call(case, loader)
    if found is None or case.framework or last_name(found[1].func) != "DataLoader":
        return NO_EDIT
    file, call = found
    given = {name: find_argument(call, name, at) for name, at in _POSITIONS.items()}
    given |= {x.arg: x.value for x in call.keywords if x.arg in ("drop_last", "generator")}
    dataset, size, shuffle, sampler = (given[name] for name in _POSITIONS)
    is_plain = all(x.arg for x in call.keywords) and len(call.args) <= len(_POSITIONS)
    if not (dataset and size and is_plain) or _reads_settings(case) or _is_nested(file, call):
        return NO_EDIT
    edit, name = NO_EDIT, file.text(dataset)
    if find(dataset, ast.Call):
        statement, name = file.statement_of(call), file.unused_name("dataset")
        edit += insert_before(file, statement, f"{name} = {file.text(dataset)}")
    if sampler is not None and not isinstance(sampler, ast.Call):
        return NO_EDIT  # It may be None.
    needed = ["BatchSampler"]
    if sampler is not None:
        order = file.text(sampler)
    elif shuffle is None or isinstance(shuffle, ast.Constant):
        is_shuffled, generator = shuffle and shuffle.value, given.get("generator")
        needed.append("RandomSampler" if is_shuffled else "SequentialSampler")
        seeded = f", generator={file.text(generator)}" if is_shuffled and generator else ""
        order = f"{needed[-1]}({name}{seeded})"
    else:
        return NO_EDIT
    drop = file.text(x) if (x := given.get("drop_last")) else "False"
    batches = file.unused_name("row_batches")
    made = f"{batches} = BatchSampler({order}, {file.text(size)}, drop_last={drop})"
    others = [file.text(x) for x in call.keywords if x.arg not in (*_POSITIONS, "drop_last")]
    arguments = ", ".join([name, "batch_size=None", f"sampler={batches}", *others])
    edit += insert_before(file, file.statement_of(call), made)
    edit += replace(file, call, f"{file.text(call.func)}({arguments})")
    return sum((import_name(file, "torch.utils.data", each) for each in needed), edit)


def _reads_settings(case: Case) -> bool:
    reads = (x for _, x in case.project.find(ast.Attribute) if x.attr in ("batch_size", "sampler"))
    return any(re.search(r"(?i)loader|dl|train", last_name(each.value)) for each in reads)


def _is_nested(file: SourceFile, call: ast.Call) -> bool:
    """Whether the call has variables of its own, so that nothing can be moved ahead of it."""
    inner = (ast.Lambda, ast.ListComp, ast.DictComp, ast.GeneratorExp, ast.IfExp)
    return any(isinstance(each, inner) for each in file.ancestors(call))


FIX = Fix("row-by-row", "whole batches", "data", detect)
