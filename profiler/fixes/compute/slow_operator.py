"""Operators that ran far below what the processor does on the same shapes.

The evidence is the launcher's: once a run is over, it times suspicious operators again on fresh
inputs, as they were and with one thing changed.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace as with_fields
from typing import NamedTuple

import numpy as np

from ...analysis.schema import ModuleTime
from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, Splice
from ...changes.project import Frame, frame_of
from ...changes.tree import find_argument
from ...store.facts import ModuleCalls
from ...store.rates import Retimed, read_rates
from ...units import duration, percent
from ..common.case import Case
from ..common.effects import Estimate, keep
from ..fix import Change, Fix
from .channels_last import use_channels_last

_FAR_BELOW = {"subnormal": 2.0, "fp32": 2.0, "channels-last": 3.0}  # times slower
_LEAST_STAKE = 0.1  # of the run, saved in the operators that are that much slower
_PARTS = ("forward", "loss and the rest", "backward")
_FLUSH = """\
for weight in model.parameters():
    weight.data.masked_fill_(weight.data.abs() < 1e-32, 0)"""


class _Slowness(NamedTuple):
    worst: Retimed  # the call in which most is lost
    seconds: float  # of one such call, as it is
    fixed_seconds: float
    layer: ModuleTime | None
    stake: float
    saved: dict[str, float]  # shares of the parts of compute, over all operators

    def describe(self, change: str) -> str:
        operator = self.worst.name.removeprefix("aten::")
        inside = f" in {self.layer.kind}" if self.layer else ""
        return (
            f"{operator}{inside}, on {self.worst.shapes.partition(',')[0]}, takes "
            f"{duration(self.seconds)}, and {duration(self.fixed_seconds)} {change}. "
            f"Such operators lose {percent(self.stake)} of the run."
        )


def detect(case: Case) -> Iterator[Change]:
    """One kind at most: the others were timed with it still there."""
    rates = read_rates(case.measured.process.stem.parent)
    if rates is None or not rates.retimed:
        return
    for change, advise in _ADVISERS.items():
        if slowness := _measure(case, rates.retimed, change):
            kept = {
                Label("compute", part): Estimate(1 - share, *(1 - x for x in _widen(share)))
                for part, share in slowness.saved.items()
            }
            yield with_fields(
                advise(case, slowness),
                key=change,
                params={"cause": change, "operator": slowness.worst.name},
                effect=keep(kept),
                explains=lambda sample: sample.phase == "compute" and sample.part in _PARTS,
            )
            return


def _widen(saved: float) -> tuple[float, float]:
    """The least and the most: an operator alone finds the caches warmer than a model does."""
    return 0.7 * saved, min(1.15 * saved, (1 + saved) / 2)


def _measure(case: Case, retimed: list[Retimed], change: str) -> _Slowness | None:
    compute = case.analysis.compute
    if compute.ledger is None:
        return None
    rows, timeline = compute.ledger.rows, case.measured.timeline
    seconds, parts = rows["seconds"].to_numpy(), rows["part"].to_numpy()
    saved, is_far, found = np.zeros(len(rows)), np.zeros(len(rows), bool), {}
    for number, call in enumerate(retimed):
        alike = ((rows["name"] == call.name) & (rows["shapes"] == call.shapes)).to_numpy()
        if not (alike.any() and call.seconds.get(change) and call.seconds.get("same")):
            continue
        now, fixed = call.seconds["same"], call.seconds[change]
        if change == "subnormal":
            # The run may have been slow for another reason, so the processor must mind them too.
            if fixed < _FAR_BELOW[change] * now:
                continue
            now, fixed = max(now, min(fixed, float(np.median(seconds[alike])))), now
        # What a call took beyond its fresh time, as for page faults, the change would not cure.
        saved[alike] = np.minimum(seconds[alike], now) * (1 - fixed / now)
        if now >= _FAR_BELOW[change] * fixed:
            is_far |= alike
            found[number] = (saved[alike].sum(), now, fixed, int(np.argmax(seconds * alike)))
    traced = timeline.seconds.loc[compute.ledger.iterations].sum()
    spent = {x: float(traced[x]) for x in (Label("compute", p) for p in _PARTS) if traced.get(x)}
    lost = sum(
        saved[is_far & (parts == label.part)].sum() / whole * case.costs.get(label, 0.0)
        for label, whole in spent.items()
    )
    shares = {x.part: float(saved[parts == x.part].sum()) / whole for x, whole in spent.items()}
    gained = sum(share * case.costs.get(Label("compute", x), 0.0) for x, share in shares.items())
    if min(lost, gained) < _LEAST_STAKE * case.seconds or not found:
        return None
    number = max(found, key=found.__getitem__)
    _, now, fixed, row = found[number]
    return _Slowness(retimed[number], now, fixed, compute.owners[row], lost / case.seconds, shares)


def _advise_on_subnormals(case: Case, slowness: _Slowness) -> Change:
    loads = case.calls_of("load_state_dict")
    return Change(
        title="Subnormal weights slow the processor down",
        place=loads[-1].frame if loads else _find_layer(case, slowness),
        evidence="Some weights are too near zero to be normal floats, and this processor is slow "
        f"with those. {slowness.describe('on normal numbers')}",
        action="Set the tiny weights to zero once they are loaded."
        if loads
        else "Have the processor treat such numbers as zero.",
        snippet=_FLUSH if loads else "torch.set_flush_denormal(True)  # just after `import torch`",
        trade_off="Numbers under 1e-32 become zero.",
    )


def _advise_on_precision(case: Case, slowness: _Slowness) -> Change:
    return Change(
        title="This processor is slower in 16 bits than in 32",
        place=_find_16_bits(case) or _find_layer(case, slowness),
        evidence=slowness.describe("in float32"),
        action="Train in float32 on this processor.",
        snippet='with torch.autocast("cpu", enabled=False):  # or model.float()',
        trade_off="Activations take twice the memory. On a GPU, keep 16 bits.",
    )


def _find_16_bits(case: Case) -> Frame | None:
    settings = {
        "TrainingArguments": "bf16",
        "Trainer": "precision",
        "Accelerator": "mixed_precision",
    }
    for name, argument in settings.items():
        if (found := case.find_call(name)) and find_argument(found[1], argument):
            return frame_of(*found)
    places = (
        frame_of(file, call)
        for name in ("autocast", "bfloat16|half")
        for file in case.project.files
        for call in file.calls(name)
        if getattr(find_argument(call, "enabled", 2), "value", True)
    )
    return next(places, None)


def _advise_on_layout(case: Case, slowness: _Slowness) -> Change:
    edit = use_channels_last(case)
    return Change(
        title=f"{slowness.layer.kind if slowness.layer else 'A layer'} is slow in this layout",
        place=_find_layer(case, slowness),
        evidence=slowness.describe("with the channels last in memory"),
        action="Keep the model's weights, and so its activations, channels-last.",
        snippet="model.to(memory_format=torch.channels_last)",
        trade_off="Results differ in the last digits, and `view` on an activation must become "
        "`reshape`.",
        edit=edit and edit + _reshape_views(case),
    )


def _reshape_views(case: Case) -> Edit:
    """Flattening a channels-last activation takes a copy, which `view` refuses to make."""
    edit = NO_EDIT
    for file in case.project.files:
        for call in file.calls("view"):
            is_in_model = "forward" in getattr(file.scope_of(call), "name", "")
            is_cast = call.keywords or any(file.text(x).startswith("torch.") for x in call.args)
            if isinstance(call.func, ast.Attribute) and is_in_model and not is_cast:
                end = file.span(call.func)[1]
                edit += Edit((Splice(file, end - len("view"), end, "reshape"),))
    return edit


def _find_layer(case: Case, slowness: _Slowness) -> Frame | None:
    """The user's line that calls it."""
    noted, layer = case.fact("modules", ModuleCalls), slowness.layer
    pairs = zip(noted.modules, noted.lines, strict=False) if noted and layer else ()
    line = next((line for module, line in pairs if layer and module[0] == layer.name), None)
    return line or case.hottest_frame(x for x in case.samples("compute") if x.part == "forward")


_ADVISERS = {
    "subnormal": _advise_on_subnormals,
    "fp32": _advise_on_precision,
    "channels-last": _advise_on_layout,
}

FIX = Fix("slow-operator", "a faster operator", "compute", detect, alters_numbers=True)
