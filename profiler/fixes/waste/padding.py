"""Batches of text are mostly padding."""

import ast
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...analysis.samples.placement import Sample
from ...analysis.timeline.labels import OPTIMIZER, Label
from ...analysis.workload import list_padded_batches
from ...changes.edits import (
    NO_EDIT,
    Edit,
    add_argument,
    define,
    import_module,
    import_name,
    surround,
)
from ...changes.origins import set_argument
from ...changes.project import Frame, frame_of
from ...changes.tree import SourceFile, find_argument, last_name, list_names, spans_line
from ...store.facts import TokenBatches
from ...traces.shapes import read_shapes
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Effect, Estimate, chain, keep_share
from ..common.frameworks import Suggestion
from ..fix import Allowance, Change, Fix
from ..loading.loader_edits import find_loader_call
from ..prediction import is_worthwhile, predict
from .wastes import OPERATOR_SECONDS

_LEAST_PADDING = 0.3  # of a batch
_LEAST_GAIN = 1.15
_LEAST_BATCHES = 4
_GROUPED_WIDTH = 1.1  # times the mean length, in batches of samples of like length
# Small products run further from the peak, and so take this many times their share.
_SLOWDOWN = Estimate(1.1, 1.6, 0.9)
_TRIM = '''\
def {name}(samples):
    """Collate, and cut off the last columns if they are padding in every sample."""
    batch = {collate}(samples)
    mask = batch["attention_mask"]
    width = int(mask.any(0).nonzero().max()) + 1
    for name, value in batch.items():
        if getattr(value, "shape", ())[:2] == mask.shape:
            batch[name] = value[:, :width].contiguous()
    return batch'''
_PAD_TO_BATCH = """\
from torch.nn.utils.rnn import pad_sequence

def collate(samples):  # of (tokens, label), with the tokens not padded
    tokens, labels = zip(*samples)
    return pad_sequence(tokens, batch_first=True, padding_value=0), torch.as_tensor(labels)"""
_GROUP = '''\
class SimilarLengths:
    """Use as DataLoader(dataset, batch_sampler=SimilarLengths(lengths, size), collate_fn=...)."""

    def __init__(self, lengths, size):
        self.lengths, self.size = torch.tensor(lengths), size

    def __len__(self):
        return -(-len(self.lengths) // self.size)

    def __iter__(self):
        jittered = self.lengths * (1 + 0.1 * torch.rand(len(self.lengths)))
        batches = jittered.argsort().split(self.size)
        return (batches[number].tolist() for number in torch.randperm(len(batches)))'''


class _Widths(NamedTuple):
    """Means over the batches, in tokens."""

    padded: float
    longest: float
    real: float


def detect(case: Case) -> Iterator[Change]:
    rows = [each for each in list_padded_batches(case.measured) if each.lengths]
    if len(rows) < _LEAST_BATCHES:
        return
    widths = _Widths(
        *np.mean([(width, max(x), sum(x) / len(x)) for width, x in rows], axis=0).tolist()
    )
    if widths.real > (1 - _LEAST_PADDING) * widths.padded:
        return
    seen = {(width, len(lengths)) for width, lengths in rows}
    trimmed, grouped = (
        _predict_narrower(case, seen, x / widths.padded)
        for x in (widths.longest, widths.real * _GROUPED_WIDTH)
    )
    evidence = (
        f"{1 - widths.real / widths.padded:.0%} of each batch is padding: samples of "
        f"{widths.real:.0f} tokens fill rows of {widths.padded:.0f}"
    )
    place = _find_padding(case)
    if is_worthwhile(case, trimmed, _LEAST_GAIN):
        suggestion = _pad_to_batch(case)
        yield Change(
            title="Batches are padded far past their longest sample",
            place=place,
            evidence=f"{evidence}, and a batch's longest has {widths.longest:.0f}.",
            action="Pad each batch only to its own longest sample.",
            snippet=suggestion.snippet,
            trade_off="None, if the model and the loss ignore padding. Shapes now vary, which a "
            "compiled model must allow for, and dropout draws other masks.",
            allows=frozenset({Allowance.MASKS}),
            effect=trimmed,
            explains=_is_pass,
            edit=suggestion.edit,
        )
    else:
        trimmed = chain([])
    if predict(case, [grouped]).value >= _LEAST_GAIN * predict(case, [trimmed]).value:
        grouping = frameworks.group_by_length(case)
        if grouping and widths.longest < 0.95 * widths.padded:
            # The trainer measures the samples as they are stored, and padded ones are all alike.
            grouping += "  # and tokenize without padding"
        yield Change(
            title="Short samples are batched with long ones",
            key="grouping",
            place=place,
            evidence=f"{evidence}. Even a batch padded to its longest would be "
            f"{1 - widths.real / widths.longest:.0%} padding.",
            action="Batch samples of like length together, and pad each batch to its longest.",
            snippet=grouping or _GROUP,
            trade_off="Batches are less mixed, which can change what is learned.",
            effect=grouped,
            is_planned=False,
            explains=_is_pass,
        )


def _is_pass(sample: Sample) -> bool:
    return sample.phase == "compute" and sample.part != OPTIMIZER.part


def _predict_narrower(case: Case, seen: set[tuple[int, int]], ratio: float) -> Effect:
    """Each traced operator shrinks by the ratio, once for each of its sizes that counts tokens."""
    ledger, ratio = case.analysis.compute.ledger, min(1.0, ratio)
    # With no trace, a quarter of each pass is taken not to shrink.
    kept = dict.fromkeys(("forward", "backward"), (1 + 3 * ratio) / 4)
    if ledger is not None:
        rows, widths = ledger.rows, {width for width, _ in seen}
        totals = {width * count for width, count in seen}

        def shrink(description: str | None) -> float:
            shapes = read_shapes(description or "")
            has_tokens = any(size in widths or size in totals for shape in shapes for size in shape)
            is_square = any(len(x) > 2 and x[-1] == x[-2] and x[-1] in widths for x in shapes)
            return ratio ** (has_tokens + is_square)

        seconds = rows["seconds"].to_numpy()
        by_shapes = {each: shrink(each) for each in rows["shapes"].unique()}
        factors = rows["shapes"].map(by_shapes).fillna(1.0).to_numpy(float)
        saved = np.maximum(0.0, seconds - OPERATOR_SECONDS) * (1 - factors)
        traced = case.measured.timeline.seconds.loc[ledger.iterations].sum()
        for part in kept:
            whole = max(traced.get(("compute", part), 0.0), seconds[rows["part"] == part].sum())
            kept[part] = 1 - float(saved[rows["part"] == part].sum()) / (whole or math.inf)
    shares = {x: Estimate(*(min(1.0, kept[x] * each) for each in _SLOWDOWN)) for x in kept}
    return keep_share({Label("compute", part): shares[part] for part in kept if kept[part] < 1})


def _list_padding_calls(case: Case) -> list[tuple[SourceFile, ast.Call, ast.expr]]:
    """The user's calls that ask a tokenizer for a fixed width."""
    return [
        (file, call, given)
        for file, call in case.project.find(ast.Call)
        if (given := find_argument(call, "padding")) and find_argument(call, "max_length")
    ]


def _find_padding(case: Case) -> Frame | None:
    calls = [frame_of(file, given) for file, _, given in _list_padding_calls(case)]
    calls += [each.frame for each in case.calls_of("tokenizer")]
    calls += [frame_of(*each) for each in case.project.calls("pad(_sequences?)?")]
    return next(iter(calls), case.training_loader.place if case.training_loader else None)


def _pad_to_batch(case: Case) -> Suggestion:
    text = case.fact("text", TokenBatches) or TokenBatches()
    if not text.has_mask:
        return Suggestion(_PAD_TO_BATCH)
    calls = _list_padding_calls(case)
    if len(calls) == 1:
        file, call, _ = calls[0]
        if _is_called_for_each_batch(case, file, call):
            edit = set_argument(case.project, file, call, "padding", "longest", "max_length")
            return Suggestion('tokenizer(..., padding="longest")', edit)
    helper = _TRIM.format(name="trim_padding", collate="torch.utils.data.default_collate")
    owner = "Trainer" if case.framework == "transformers" else "DataLoader"
    # A decoder's targets may have the width of the input, but lengths of their own.
    names = " ".join(each.name for each in case.report.modules or [])
    has_targets = ("encoder" in names and "decoder.layers" in names) or "decoder.block" in names
    widths = {width for width, _ in list_padded_batches(case.measured)}
    is_fetched = (
        text.is_fetched
        or case.framework == "transformers"
        or widths & set((case.fact("input_shape", list[int]) or [])[1:])
    )
    edit = _collate_and_trim(case) if is_fetched and not has_targets else NO_EDIT
    return Suggestion(f"{helper}\n\n{owner}(..., {_name_collator(case)[0]}=trim_padding)", edit)


def _is_called_for_each_batch(case: Case, file: SourceFile, call: ast.Call) -> bool:
    """Samples that are padded one by one, or in chunks, need one width to be stacked."""
    found = _find_collator_owner(case)
    collator = found and find_argument(found[1], *_name_collator(case))
    given = [collator] if collator else []
    collators = list_names(given, ast.Load)
    for holder in file.ancestors(call):
        name = getattr(holder, "name", "")
        if holder in given or name in collators or "collat" in name.lower():
            return True
    return any(
        path == file.path and spans_line(call, line)
        for sample in case.samples("other")
        for path, line, _ in sample.stack
    )


def _find_collator_owner(case: Case) -> tuple[SourceFile, ast.Call] | None:
    """The call that takes training's collate function."""
    if case.framework == "transformers":
        return case.find_call("Trainer")
    found = find_loader_call(case, case.training_loader) if case.training_loader else None
    return found if found and last_name(found[1].func) == "DataLoader" else None


def _name_collator(case: Case) -> tuple[str, int]:
    """The name and the position of the argument that takes the collate function."""
    return ("data_collator", 2) if case.framework == "transformers" else ("collate_fn", 6)


def _collate_and_trim(case: Case) -> Edit:
    found, is_trainer = _find_collator_owner(case), case.framework == "transformers"
    if found is None:
        return NO_EDIT
    (file, call), (argument, position) = found, _name_collator(case)
    name = file.unused_name("trim_padding")
    if given := find_argument(call, argument, position):
        if isinstance(given, ast.Constant | ast.IfExp):
            return NO_EDIT  # It may be None.
        helper = _TRIM.format(name=name, collate="collate")
        helper = helper.replace("(samples):", "(collate, samples):")
        edit = import_module(file, "functools")
        edit += surround(file, given, f"functools.partial({name}, ", ")")
    else:
        module = "transformers" if is_trainer else "torch.utils.data"
        collate = "default_data_collator" if is_trainer else "default_collate"
        helper = _TRIM.format(name=name, collate=collate)
        edit = import_name(file, module, collate) + add_argument(file, call, argument, name)
    return edit + define(file, call, helper)


FIX = Fix("padding", "less padding", "compute", detect)
