"""A part of `validate-less`: a pass that scores the training data again."""

import ast
import math
import re
from collections.abc import Iterator

import numpy as np

from ..analysis.timeline.labels import (
    VALIDATION_DATA,
)
from ..changes.edits import (
    NO_EDIT,
    Edit,
    define,
    import_module,
    surround,
)
from ..changes.tree import (
    find,
    find_argument,
    list_names,
)
from ..inside import protocol
from ..inside.protocol import Stack
from ..store.facts import (
    Built,
)
from ..store.records import Loader
from .common.case import Case
from .common.effects import Estimate, keep
from .common.loaders import LoaderUse
from .fix import Change

_LEAST_SHARE = 0.1
_PART = 10
_SNIPPET = """\
right = 0  # as each epoch begins
right += (outputs.argmax(1) == targets).sum().item()  # in each iteration
score = right / len(loader.dataset)  # in place of the pass"""
_SAMPLE = '''\
def {name}(loader):
    """A loader of every tenth sample."""
    part = torch.utils.data.Subset(loader.dataset, range(0, len(loader.dataset), 10))
    return torch.utils.data.DataLoader(part, loader.batch_size, collate_fn=loader.collate_fn)'''


def advise_on_training_scores(case: Case) -> Iterator[Change]:
    training = case.training_loader
    if training is None or not case.share("validation"):
        return
    sites = case.measured.timeline.sites_labelled(VALIDATION_DATA, case.sites)
    again = [x.code for x in sites if x.loader and _is_same_data(case, training, x.code, x.loader)]
    part = _measure_part(case, again) if again else 0.0
    share = part * case.share("validation")
    if share < _LEAST_SHARE or case.recurrence("validation").is_final:
        return
    stack = case.user_frames(case.place(again[0]))
    yield Change(
        title="The training data is scored a second time",
        key="training-data",
        place=case.line_in_loop(stack),
        evidence=f"A pass over all {training.settings.samples:,} training samples takes "
        f"{share:.0%} of the run. The loop has just computed their outputs.",
        action="Keep a running score in the loop, or score a tenth of the samples.",
        snippet=_SNIPPET,
        trade_off="A running score mixes the epoch's weights, and has dropout in it. A tenth gives "
        "a noisier score.",
        effect=keep({"validation": Estimate(1 - part * (1 - 1 / _PART), 1 - part * 0.8, 1 - part)}),
        edit=_score_a_part(case, training, stack),
    )


def _is_same_data(case: Case, training: LoaderUse, site: int, settings: Loader) -> bool:
    """Two samplers may split one data set, and then neither loader reads the whole."""
    first, second = (case.fact(f"built:{each}", Built) for each in (training.site, site))
    reads_all = all(
        ((each.batches or 0) + 1) * (each.batch_size or 0) * len(case.analysis.peers)
        > (each.samples or math.inf)
        for each in (settings, training.settings)
    )
    # Loaders of one size that one line reads are one site, whatever they hold.
    is_same = first and second and first.dataset == second.dataset and site != training.site
    return bool(is_same and reads_all and settings.samples == training.settings.samples)


def _measure_part(case: Case, fetches: list[int]) -> float:
    """The share of validation that follows a fetch from one of these sites."""
    timeline = case.measured.timeline
    origins = {code: x.origin or code for code, x in case.sites.items()}
    readers = [
        code for code, origin in origins.items() if case.sites[origin].kind == protocol.FETCH
    ]
    codes = timeline.marks.codes[: len(timeline.label_of)]
    latest = np.maximum.accumulate(np.where(np.isin(codes, readers), np.arange(len(codes)), 0))
    is_own = np.isin(codes[latest], [code for code in readers if origins[code] in fetches])
    in_validation = np.array([each.phase == "validation" for each in timeline.labels])
    lengths = (
        np.diff(timeline.times_ns)[: len(codes)] * in_validation[timeline.label_of[: len(codes)]]
    )
    if case.measured.rehearsed is not None:
        lengths = lengths * case.measured.rehearsed.weights
    return float(lengths[is_own].sum() / lengths.sum())


def _score_a_part(case: Case, training: LoaderUse, stack: Stack) -> Edit:
    """Only where a function is handed the loader, and divides by nothing from outside itself."""
    line = case.line_in_loop(stack)
    caller, callee = (
        case.project.statement_at(line),
        case.project.statement_at(stack[-1] if stack else None),
    )
    if not line or not caller or not callee or line == stack[-1] or case.framework:
        return NO_EDIT
    function, file = callee[0].scope_of(callee[1]), caller[0]
    if not isinstance(function, ast.FunctionDef):
        return NO_EDIT
    parameters = [each.arg for each in function.args.args if each.arg != "self"]
    header = callee[1].iter if isinstance(callee[1], ast.For) else callee[1]
    loops: list[ast.AST] = [x.iter for x in find(header, ast.comprehension)] or [header]
    read = [name for name in parameters if name in list_names(loops, ast.Load)]
    own = {"len", "float", "max", *read, *list_names([function], ast.Store)}
    divisors = [x.right for x in find(function, ast.BinOp) if isinstance(x.op, ast.Div)]
    divisors += [x.value for x in find(function, ast.AugAssign) if isinstance(x.op, ast.Div)]
    is_closed = all(
        names and names <= own for names in (list_names([x], ast.Load) for x in divisors)
    )
    calls = file.calls_at(line[1], re.escape(function.name))
    if len(read) != 1 or len(calls) != 1 or not is_closed or len(case.analysis.peers) > 1:
        return NO_EDIT
    given = find_argument(calls[0], read[0], parameters.index(read[0]))
    if given is None:
        return NO_EDIT
    name = file.unused_name("a_tenth_of")
    helper = define(file, calls[0], _SAMPLE.format(name=name))
    return import_module(file, "torch") + helper + surround(file, given, f"{name}(", ")")
