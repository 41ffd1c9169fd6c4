"""Batches of text that are mostly padding."""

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
from ...changes.tree import SourceFile, find_argument, holds, last_name, list_names
from ...store.facts import Text
from ...traces.shapes import read_shapes
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Effect, Estimate, chain, keep
from ..common.frameworks import Setting
from ..fix import Allowance, Change, Fix
from ..loading.loader_edits import find_loader_call
from ..prediction import is_worthwhile, predict

_LEAST_PADDING = 0.3
_LEAST_GAIN = 1.15
_LEAST_BATCHES = 4
# No operator gets faster than this by being given less to do.
_OPERATOR_SECONDS = 10e-6
# Small products run further from the peak than large ones do.
_LOSS = Estimate(1.1, 1.6, 0.9)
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
        _narrow(case, seen, x / widths.padded) for x in (widths.longest, widths.real * 1.1)
    )
    evidence = (
        f"{1 - widths.real / widths.padded:.0%} of each batch is padding: samples of "
        f"{widths.real:.0f} tokens fill rows of {widths.padded:.0f}"
    )
    place = _find_padding(case)
    if is_worthwhile(case, trimmed, _LEAST_GAIN):
        setting = _pad_to_batch(case)
        yield Change(
            title="Batches are padded far past their longest sample",
            place=place,
            evidence=f"{evidence}, and a batch's longest has {widths.longest:.0f}.",
            action="Pad each batch only to its own longest sample.",
            snippet=setting.snippet,
            trade_off="None, if the model and the loss ignore padding. Shapes now vary, which a "
            "compiled model must allow for, and dropout draws other masks.",
            allows=frozenset({Allowance.MASKS}),
            effect=trimmed,
            explains=_is_compute,
            edit=setting.edit,
        )
    else:
        trimmed = chain([])
    if predict(case, [grouped]).value >= _LEAST_GAIN * predict(case, [trimmed]).value:
        grouping = frameworks.group_by_length(case)
        is_fixed_width = widths.longest < 0.95 * widths.padded
        yield Change(
            title="Short samples are batched with long ones",
            key="grouping",
            place=place,
            evidence=f"{evidence}. Even a batch padded to its longest would be "
            f"{1 - widths.real / widths.longest:.0%} padding.",
            action="Batch samples of like length together, and pad each batch to its longest.",
            # The trainer measures the samples as they are stored, and padded ones are all alike.
            snippet=grouping + "  # and tokenize without padding" * is_fixed_width
            if grouping
            else _GROUP,
            trade_off="Batches are less mixed, which can change what is learned.",
            effect=grouped,
            is_planned=False,
            explains=_is_compute,
        )


def _is_compute(sample: Sample) -> bool:
    return sample.phase == "compute" and sample.part != OPTIMIZER.part


def _narrow(case: Case, seen: set[tuple[int, int]], ratio: float) -> Effect:
    """Each traced operator shrinks by the ratio, once for each of its sizes that counts tokens."""
    ledger, ratio = case.analysis.compute.ledger, min(1.0, ratio)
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
        factors = (
            rows["shapes"]
            .map({x: shrink(x) for x in rows["shapes"].unique()})
            .fillna(1.0)
            .to_numpy(float)
        )
        saved = np.maximum(0.0, seconds - _OPERATOR_SECONDS) * (1 - factors)
        traced = case.measured.timeline.seconds.loc[ledger.iterations].sum()
        for part in kept:
            whole = max(traced.get(("compute", part), 0.0), seconds[rows["part"] == part].sum())
            kept[part] = 1 - float(saved[rows["part"] == part].sum()) / (whole or math.inf)
    shares = {Label("compute", part): x for part, x in kept.items()}
    return keep(
        {
            label: Estimate(*(min(1.0, x * loss) for loss in _LOSS))
            for label, x in shares.items()
            if x < 1
        }
    )


def _list_padding_calls(case: Case) -> list[tuple[SourceFile, ast.Call, ast.expr]]:
    """The user's calls that ask a tokenizer for a fixed width."""
    return [
        (file, call, given)
        for file in case.project.files
        for call in file.calls(".*")
        if (given := find_argument(call, "padding")) and find_argument(call, "max_length")
    ]


def _find_padding(case: Case) -> Frame | None:
    calls = [frame_of(file, given) for file, _, given in _list_padding_calls(case)]
    calls += [each.frame for each in case.calls_of("tokenizer")]
    calls += [
        frame_of(file, x) for file in case.project.files for x in file.calls("pad(_sequences?)?")
    ]
    return next(iter(calls), case.training_loader.place if case.training_loader else None)


def _pad_to_batch(case: Case) -> Setting:
    text = case.fact("text", Text) or Text()
    if not text.has_mask:
        return Setting(_PAD_TO_BATCH)
    calls = _list_padding_calls(case)
    for file, call, _ in calls if len(calls) == 1 else ():
        if _is_called_for_each_batch(case, file, call):
            edit = set_argument(case.project, file, call, "padding", "longest", "max_length")
            return Setting('tokenizer(..., padding="longest")', edit)
    helper = _TRIM.format(name="trim_padding", collate="torch.utils.data.default_collate")
    use = (
        "Trainer(..., data_collator"
        if case.framework == "transformers"
        else "DataLoader(..., collate_fn"
    )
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
    return Setting(f"{helper}\n\n{use}=trim_padding)", edit)


def _is_called_for_each_batch(case: Case, file: SourceFile, call: ast.Call) -> bool:
    """Samples that are padded one by one, or in chunks, need one width to be stacked."""
    found = _find_batcher(case)
    collator = found and find_argument(found[1], *_name_collator(case))
    given = [collator] if collator else []
    collators = list_names(given, ast.Load)
    for holder in file.ancestors(call):
        name = getattr(holder, "name", "")
        if holder in given or name in collators or "collat" in name.lower():
            return True
    return any(
        path == file.path and holds(call, line)
        for sample in case.samples("other")
        for path, line, _ in sample.stack
    )


def _find_batcher(case: Case) -> tuple[SourceFile, ast.Call] | None:
    """The call that takes training's collate function."""
    if case.framework == "transformers":
        return case.find_call("Trainer")
    found = find_loader_call(case, case.training_loader) if case.training_loader else None
    return found if found and last_name(found[1].func) == "DataLoader" else None


def _name_collator(case: Case) -> tuple[str, int]:
    """That argument's name and position."""
    return ("data_collator", 2) if case.framework == "transformers" else ("collate_fn", 6)


def _collate_and_trim(case: Case) -> Edit:
    found, is_trainer = _find_batcher(case), case.framework == "transformers"
    if found is None:
        return NO_EDIT
    (file, call), (argument, position) = found, _name_collator(case)
    name = file.unused_name("trim_padding")
    if given := find_argument(call, argument, position):
        if isinstance(given, ast.Constant | ast.IfExp):
            return NO_EDIT  # It may be None.
        helper = _TRIM.format(name=name, collate="collate").replace(
            "(samples):", "(collate, samples):"
        )
        edit = import_module(file, "functools") + surround(
            file, given, f"functools.partial({name}, ", ")"
        )
    else:
        module, collate = (
            ("transformers", "default_data_collator")
            if is_trainer
            else ("torch.utils.data", "default_collate")
        )
        helper = _TRIM.format(name=name, collate=collate)
        edit = import_name(file, module, collate) + add_argument(file, call, argument, name)
    return edit + define(file, call, helper)


FIX = Fix("padding", "less padding", "compute", detect)
