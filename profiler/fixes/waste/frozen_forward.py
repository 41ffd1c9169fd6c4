"""A frozen network computes the same outputs again in every epoch."""

import ast
import math
import re
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from ... import units
from ...analysis.schema import ModuleTime
from ...changes.edits import NO_EDIT, Edit, define, import_module, replace
from ...changes.project import Frame
from ...changes.tree import find, last_name
from ...store.facts import ModuleCalls
from ..common.case import Case
from ..common.effects import FORWARD, Estimate, save_seconds
from ..common.loaders import LoaderUse
from ..common.loop import may_be_model
from ..fix import Change, Fix
from .wastes import count_epochs, fits_in_memory, list_wastes

_LEAST_SHARE = 0.15  # of the run
_RANDOM = re.compile(r"(?i)rand|noise|augment|jitter|mixup|cutmix|dropout|choice|multinomial")
_SHUFFLING = re.compile(r"Sampler|randperm|random_split")
_HASH_SECONDS = Estimate(3e-9, 10e-9, 1.5e-9)  # for each value of the input
_ROW_SECONDS = 10e-6  # to look up one sample's output
_CACHE_OUTPUTS = '''\
def {name}(network, inputs, known={{}}):
    """A frozen network's outputs, computed only if the batch has a sample that is new."""
    rows = inputs.detach().cpu().contiguous().view(len(inputs), -1).view(torch.uint8).numpy()
    keys = [(id(network), hashlib.sha1(row).digest()) for row in rows]
    if not all(key in known for key in keys):
        known.update(zip(keys, network(inputs).cpu()))
    return torch.stack([known[key] for key in keys]).to(inputs.device)'''

_SPLIT_AT_HEAD = """\
frozen_part = copy.deepcopy(model).eval()  # before the loop
frozen_part.{head} = torch.nn.Identity()
outputs = model.{head}(run_once(frozen_part, inputs))  # in place of model(inputs)"""


class _Frozen(NamedTuple):
    name: str
    line: Frame | None
    seconds: float
    row_bytes: int | None
    varies: bool  # with dropout, or with the statistics of the batch


def detect(case: Case) -> Iterator[Change]:
    loader, parts = case.training_loader, _find_frozen(case)
    samples = loader and loader.settings.samples
    if not loader or not samples or not parts or not case.epoch_iterations:
        return
    ledger = case.analysis.compute.ledger
    if ledger is None or not _repeats_outputs(case, loader, parts[0].line):
        return
    traced = float(np.median(case.measured.timeline.seconds[FORWARD].loc[ledger.iterations]))
    part = min(1.0, sum(each.seconds for each in parts) / traced)
    cost = part * case.costs.get(FORWARD, 0.0)
    epochs = count_epochs(case)
    if cost < _LEAST_SHARE * case.seconds or (epochs and epochs < 2):
        return
    values = math.prod(case.fact("input_shape", list[int]) or [])
    lookups = (x * values + _ROW_SECONDS * (loader.settings.batch_size or 1) for x in _HASH_SECONDS)
    saved = Estimate(*(cost * (1 - 1 / (epochs or 1)) - x * case.iterations for x in lookups))
    size = parts[-1].row_bytes and parts[-1].row_bytes * samples
    what = (
        parts[0].name if len(parts) == 1 else f"The part from {parts[0].name} to {parts[-1].name}"
    )
    trade_off = f"The outputs are kept in memory{f': {units.size(size)}' if size else ''}."
    if varies := any(each.varies for each in parts):
        trade_off += " Its dropout or batch statistics would be fixed, as by `eval()`."
    can_cache = len(parts) == 1 and fits_in_memory(case, size) and not varies
    seen = "no random change to its input was found"
    if case.audited.is_replayed:
        seen = "the same samples gave the same outputs"
    yield Change(
        title="A frozen network computes the same outputs in every epoch",
        place=parts[0].line,
        evidence=f"{what} takes {cost / case.seconds:.0%} of the run. Its weights do not change, "
        f"nothing learns through it, and {seen}.",
        action="Compute its output for each sample once.",
        snippet=_write_snippet(case, parts),
        trade_off=trade_off,
        effect=save_seconds(case.costs, {FORWARD: saved}) if epochs else None,
        affected_share=cost / case.seconds,
        edit=_cache_outputs(case, parts[0]) if can_cache else NO_EDIT,
    )


def _find_frozen(case: Case) -> list[_Frozen]:
    """The outermost frozen modules that training calls ahead of any other with weights."""
    noted = case.fact("modules", ModuleCalls)
    rows = case.fact("frozen", list[tuple[int, int | None, bool]])
    timed = {each.name: each for each in case.report.modules or []}
    if noted is None or not rows or not noted.lines:
        return []
    frozen = {noted.modules[number][0]: (number, size, varies) for number, size, varies in rows}
    parts = []
    for name, *_ in noted.modules:  # in the order of their first calls
        module = timed.get(name)
        if module is None or _is_called_within(module, frozen, timed):
            continue
        if name in frozen:
            number, size, varies = frozen[name]
            seconds = module.total_device_seconds or module.total_seconds
            parts.append(_Frozen(name, noted.lines[number], seconds, size, varies))
        elif module.flops:
            break
    return parts


def _is_called_within(
    module: ModuleTime, frozen: Container[str], timed: dict[str, ModuleTime]
) -> bool:
    seen = set()
    while module.caller in timed and module.caller not in seen:
        seen.add(module.caller)
        module = timed[module.caller]
    return any(name in frozen for name in seen)


def _repeats_outputs(case: Case, loader: LoaderUse, line: Frame | None) -> bool:
    """A preview runs one batch twice to see. Any other run can only look for random names."""
    if case.audited.is_replayed:
        same = (x for x in list_wastes(case, "sample") if x.label.phase == "compute")
        return sum(each.share for each in same) >= _LEAST_SHARE / 2
    return case.audited.loads_alike is not False and not _draws_at_random(case, loader, line)


def _draws_at_random(case: Case, loader: LoaderUse, line: Frame | None) -> bool:
    """Whether a transform, the data set, or the code ahead of the call may vary the input."""
    methods = case.project.methods_of(loader.dataset.kind, *loader.dataset.wrappers)
    calls = [call for each in methods if each.name != "__init__" for call in find(each, ast.Call)]
    forwards = (x.stack for x in case.samples("compute") if line in x.stack)
    for frame in case.user_frames(next(forwards, (line,) if line else ())):
        if found := case.project.statement_at(frame):
            around = next(iter(found[0].loops_around(found[1])), found[0].scope_of(found[1]))
            if not isinstance(around, ast.Module):
                calls += [x for x in find(around, ast.Call) if x.lineno <= frame[1]]
    names = [*loader.dataset.transforms, *(ast.unparse(call.func) for call in calls)]
    return any(_RANDOM.search(name) and not _SHUFFLING.search(name) for name in names)


def _write_snippet(case: Case, parts: list[_Frozen]) -> str:
    """A model such as torchvision's has no one module for all that comes before its head."""
    timed = {each.name: each for each in case.report.modules or []}
    caller, frozen = timed[parts[0].name].caller, {each.name for each in parts}
    rest = [x for x in timed.values() if x.caller == caller and x.name not in frozen and x.flops]
    heads = [each.name for each in rest if each.kind in ("Linear", "Sequential")]
    helper = _CACHE_OUTPUTS.format(name="run_once")
    if len(parts) == 1 or len(heads) != 1 or not heads[0].isidentifier():
        return f"import hashlib\n\n{helper}\n\nfeatures = run_once(frozen_part, inputs)"
    return f"import copy, hashlib\n\n{helper}\n\n{_SPLIT_AT_HEAD.format(head=heads[0])}"


def _cache_outputs(case: Case, frozen: _Frozen) -> Edit:
    found = case.project.statement_at(frozen.line)
    if found is None or frozen.line is None:
        return NO_EDIT
    file = found[0]
    module = next(each for each in case.report.modules or [] if each.name == frozen.name)
    calls = [x for x in file.calls_at(frozen.line[1]) if len(x.args) == 1 and not x.keywords]
    if module.caller:  # Its caller knows it by the last part of its name.
        calls = [x for x in calls if last_name(x.func) == frozen.name.rpartition(".")[2]]
    else:
        calls = [x for x in calls if may_be_model(file, x)]
    if len(calls) != 1:
        return NO_EDIT
    name, call = file.unused_name("run_once"), calls[0]
    edit = replace(file, call, f"{name}({file.text(call.func)}, {file.text(call.args[0])})")
    imports = import_module(file, "hashlib") + import_module(file, "torch")
    return imports + define(file, call, _CACHE_OUTPUTS.format(name=name)) + edit


FIX = Fix("frozen-forward", "remembered outputs", "compute", detect)
