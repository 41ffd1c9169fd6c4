"""The optimizer's update takes a large part of each iteration."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from ...analysis.samples.placement import Sample
from ...analysis.timeline.labels import OPTIMIZER
from ...changes.edits import NO_EDIT
from ...changes.origins import set_argument
from ...store.facts import Call
from ...traces.shapes import read_shapes
from ..common import frameworks
from ..common.case import Case
from ..common.effects import BACKWARD, Estimate, keep_share
from ..common.frameworks import Suggestion
from ..fix import Change, Fix, is_compute
from ..prediction import is_worthwhile

_LEAST_SHARE, _LEAST_TRIED = 0.2, 0.04  # of the run, for a finding and for an experiment
_FUSED_KINDS = re.compile(r"torch\.optim\.\w+\.(Adam|AdamW|SGD|Adagrad)")
_FUSED_ON_CPU_SINCE = (2, 4)
# A fused update reads and writes each array once, where the plain one makes several passes.
_FUSED_COST = {"Adam": Estimate(0.27, 0.6, 0.12), "SGD": Estimate(0.7, 1.0, 0.4)}
_FUSED_TRADE_OFF = "The arithmetic is done in another order, so the last digits may change."
_MOST_TOUCHED = 0.1  # of a table's rows, in one iteration
_LEAST_TABLE = 0.7  # of the weights
_SPARSE_COST = 6  # A sparse update of a row takes this many times as long as a dense one.
_SPLIT = """\
tables = [each for each in model.modules() if isinstance(each, torch.nn.Embedding)]
for table in tables:
    table.sparse = True
sparse = {id(table.weight): table.weight for table in tables}
dense = [each for each in model.parameters() if id(each) not in sparse]
optimizers = [torch.optim.SparseAdam(list(sparse.values()))]  # with your learning rate
optimizers += [torch.optim.Adam(dense)] if dense else []  # call zero_grad and step on each"""
_LEAST_SPEEDUP = 1.15
_FLOAT_BYTES = 4


def detect(case: Case) -> Iterator[Change]:
    share = case.share(OPTIMIZER)
    yield from _detect_tables(case, share)
    if share < _LEAST_SHARE or (made := _find_unfused(case)) is None:
        return
    kind = made.details["kind"].rpartition(".")[2]
    effect = keep_share({OPTIMIZER: _FUSED_COST["Adam" if kind.startswith("Adam") else "SGD"]})
    if not is_worthwhile(case, effect, _LEAST_SPEEDUP):
        return
    suggestion = _fuse(case, made)
    yield Change(
        title="The optimizer makes several passes over the weights",
        place=made.frame,
        evidence=f"{kind}'s update takes {share:.0%} of the run, as separate operators.",
        action="Use its fused form.",
        snippet=suggestion.snippet,
        trade_off=_FUSED_TRADE_OFF,
        params={"fused": True},
        effect=effect,
        explains=_is_update,
        edit=suggestion.edit,
    )


def experiment(case: Case) -> Change | None:
    made = _find_unfused(case)
    if made is None or case.share(OPTIMIZER) < _LEAST_TRIED:
        return None
    return Change(
        title="a fused optimizer", edit=_fuse(case, made).edit, trade_off=_FUSED_TRADE_OFF
    )


def _is_update(sample: Sample) -> bool:
    return (sample.phase, sample.part) == OPTIMIZER


def _find_unfused(case: Case) -> Call | None:
    """The last of torch's own optimizers that has a fused form, and would gain by it."""
    version = tuple(map(int, re.findall(r"\d+", case.report.environment.torch or "")[:2]))
    if not case.is_on_device and version < _FUSED_ON_CPU_SINCE:
        return None
    if any(each.details.get("sparse") for each in case.calls_of("Embedding")):
        return None
    for made in reversed(case.calls_of("Optimizer")):
        details = made.details
        found = _FUSED_KINDS.fullmatch(details.get("kind", ""))
        if not found or details.get("fused") or details.get("differentiable"):
            continue
        has_extras = details.get("momentum") or details.get("weight_decay")
        is_one_pass = found[1] == "SGD" and not has_extras
        if not is_one_pass and not (found[1] == "Adagrad" and case.is_on_device):
            return made
    return None


def _fuse(case: Case, made: Call) -> Suggestion:
    kind = made.details["kind"].rpartition(".")[2]
    edit = NO_EDIT
    frames = {x.frame for x in case.calls_of("Optimizer") if x.details == made.details}
    calls = [found for frame in frames if (found := case.project.call_in((frame,), kind))]
    if (
        not calls
        and (suggestion := frameworks.turn_on(case, "fused optimizer"))
        and kind == "AdamW"
    ):
        return suggestion
    if not made.details.get("foreach"):  # `fused` and `foreach` exclude each other.
        for file, call in calls:
            edit += set_argument(case.project, file, call, "fused", True)
    return Suggestion(f"torch.optim.{kind}(..., fused=True)  # without foreach", edit)


def _detect_tables(case: Case, share: float) -> Iterator[Change]:
    """An embedding's gradient is a whole table of zeros but for the rows that were looked up."""
    ledger, split = case.analysis.compute.ledger, case.report.memory and case.report.memory.split
    tables = [x for x in case.calls_of("Embedding") if not x.details.get("sparse")]
    if ledger is None or not tables or not split or not split.parameters_bytes:
        return
    rows = ledger.rows
    lookups = rows[(rows["name"] == "aten::embedding") & (rows["part"] == "forward")]
    touched: Counter[tuple[int, ...]] = Counter()
    for shapes in lookups["shapes"].dropna():
        table, indices, *_ = (*read_shapes(shapes), (), ())
        touched[table] += math.prod(indices)
    rare = {
        table: count / len(ledger.iterations)
        for table, count in touched.items()
        if len(table) == 2 and count / len(ledger.iterations) < _MOST_TOUCHED * table[0]
    }
    if not rare:
        return
    largest = max(rare, key=math.prod)
    # A table that is also the output layer gets a gradient in every row.
    products = rows[rows["flops"] > 0]["shapes"].dropna().unique()
    is_tied = any(largest[0] in shape for each in products for shape in read_shapes(each))
    sizes = [(x.details.get("num_embeddings"), x.details.get("embedding_dim")) for x in tables]
    weights = sum(math.prod(table) * sizes.count(table) for table in rare)
    part = min(1.0, _FLOAT_BYTES * weights / split.parameters_bytes)
    if is_tied or part < _LEAST_TABLE:
        return
    used = rare[largest] / largest[0]
    saved = part * (1 - min(1.0, _SPARSE_COST * used))
    in_backward = rows[rows["part"] == "backward"]
    dense = in_backward[in_backward["call"].str.contains("embedding")]["seconds"].sum()
    backward = float(dense / (in_backward["seconds"].sum() or math.inf))
    share += backward * case.share(BACKWARD)
    if share < _LEAST_SHARE:
        return
    yield Change(
        title="Every row of a table is updated, though few are used",
        key="table",
        place=next(x.frame for x in tables if x.details.get("num_embeddings") == largest[0]),
        evidence=f"An iteration looks up {rare[largest]:,.0f} of an embedding's {largest[0]:,} "
        f"rows, and updates them all. Its gradient and the update take {share:.0%} of the run.",
        action="Give the embeddings sparse gradients.",
        snippet=_SPLIT,
        trade_off="Rows that an iteration does not use get no momentum and no weight decay.",
        effect=keep_share({OPTIMIZER: _estimate_kept(saved), BACKWARD: _estimate_kept(backward)}),
        is_planned=False,
        explains=is_compute,
    )


def _estimate_kept(saved: float) -> Estimate:
    return Estimate(1 - 0.95 * saved, 1 - 0.7 * saved, 1 - saved)


FIX = Fix("slow-optimizer", "a lighter update", "compute", detect, experiment)
