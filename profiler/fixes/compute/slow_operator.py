"""Operators run far below what the processor can do on the same shapes.

The evidence can only be measured by the user's Python, once the run is over.
`launch/resources/machine_rates.py` picks the slow operators of the trace, and has
`inside/speed_test.py` time them again on fresh inputs: as they were, and with one thing changed.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...analysis.schema import ModuleTime
from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, Splice
from ...changes.project import Frame, frame_of
from ...changes.tree import find_argument
from ...store.rates import Retimed, read_rates
from ...units import duration, percent
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Estimate, keep_share
from ..fix import Change, Fix, is_compute
from .channels_last import use_channels_last

# How many times slower each cause must make an operator.
_LEAST_SLOWDOWN = {"subnormal": 2.0, "fp32": 2.0, "channels-last": 3.0}
_LEAST_SHARE = 0.1  # of the run, lost in the operators that are that much slower
_PARTS = ("forward", "loss and the rest", "backward")
_FLUSH = """\
for weight in model.parameters():
    weight.data.masked_fill_(weight.data.abs() < 1e-32, 0)"""


class _Slowness(NamedTuple):
    worst: Retimed  # the call in which most is lost
    seconds: float  # of one such call, as it is
    fixed_seconds: float
    layer: ModuleTime | None
    lost_share: float
    saved: dict[str, float]  # shares of the parts of compute, over all operators

    def describe(self, change: str) -> str:
        operator = self.worst.name.removeprefix("aten::")
        inside = f" in {self.layer.kind}" if self.layer else ""
        return (
            f"{operator}{inside}, on {self.worst.shapes.partition(',')[0]}, takes "
            f"{duration(self.seconds)}, and {duration(self.fixed_seconds)} {change}. "
            f"Such operators lose {percent(self.lost_share)} of the run."
        )


def detect(case: Case) -> Iterator[Change]:
    """Only the first cause is reported, since the others were timed with it still there."""
    rates = read_rates(case.measured.process.stem.parent)
    if rates is None or not rates.retimed:
        return
    for cause, advise in _ADVISERS.items():
        if slowness := _measure(case, rates.retimed, cause):
            kept = {Label("compute", part): _estimate_kept(x) for part, x in slowness.saved.items()}
            yield replace(
                advise(case, slowness),
                key=cause,
                params={"cause": cause, "operator": slowness.worst.name},
                effect=keep_share(kept),
                explains=lambda sample: is_compute(sample) and sample.part in _PARTS,
            )
            return


def _estimate_kept(saved: float) -> Estimate:
    """An operator that is timed alone finds the caches warmer than it does in a model."""
    return Estimate(1 - saved, 1 - 0.7 * saved, 1 - min(1.15 * saved, (1 + saved) / 2))


def _measure(case: Case, retimed: list[Retimed], cause: str) -> _Slowness | None:
    compute = case.analysis.compute
    if compute.ledger is None:
        return None
    rows, timeline = compute.ledger.rows, case.measured.timeline
    seconds, parts = rows["seconds"].to_numpy(), rows["part"].to_numpy()
    saved, is_slow, found = np.zeros(len(rows)), np.zeros(len(rows), bool), {}
    for number, call in enumerate(retimed):
        alike = ((rows["name"] == call.name) & (rows["shapes"] == call.shapes)).to_numpy()
        if not (alike.any() and call.seconds.get(cause) and call.seconds.get("same")):
            continue
        now, fixed = call.seconds["same"], call.seconds[cause]
        if cause == "subnormal":
            # Here the change puts subnormal weights in, so it must make the call slower.
            if fixed < _LEAST_SLOWDOWN[cause] * now:
                continue
            now, fixed = max(now, min(fixed, float(np.median(seconds[alike])))), now
        # The cure does not save what a call took beyond its fresh time, as for page faults.
        saved[alike] = np.minimum(seconds[alike], now) * (1 - fixed / now)
        if now >= _LEAST_SLOWDOWN[cause] * fixed:
            is_slow |= alike
            found[number] = (saved[alike].sum(), now, fixed, int(np.argmax(seconds * alike)))
    traced = timeline.seconds.loc[compute.ledger.iterations].sum()
    spent = {x: float(traced[x]) for x in (Label("compute", p) for p in _PARTS) if traced.get(x)}
    lost = sum(
        saved[is_slow & (parts == label.part)].sum() / whole * case.costs.get(label, 0.0)
        for label, whole in spent.items()
    )
    shares = {x.part: float(saved[parts == x.part].sum()) / whole for x, whole in spent.items()}
    gained = sum(share * case.costs.get(Label("compute", x), 0.0) for x, share in shares.items())
    if min(lost, gained) < _LEAST_SHARE * case.seconds or not found:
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
    if found := frameworks.find_switch(case, "bfloat16"):
        return frame_of(*found)
    for file, call in (*case.project.calls("autocast"), *case.project.calls("bfloat16|half")):
        if getattr(find_argument(call, "enabled", 2), "value", True):
            return frame_of(file, call)
    return None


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
    for file, call in case.project.calls("view"):
        is_in_model = "forward" in getattr(file.scope_of(call), "name", "")
        is_cast = call.keywords or any(file.text(x).startswith("torch.") for x in call.args)
        if isinstance(call.func, ast.Attribute) and is_in_model and not is_cast:
            end = file.span(call.func)[1]
            edit += Edit((Splice(file, end - len("view"), end, "reshape"),))
    return edit


def _find_layer(case: Case, slowness: _Slowness) -> Frame | None:
    """The user's line that calls the slow layer."""
    line = case.module_callers.get(slowness.layer.name) if slowness.layer else None
    return line or case.hottest_frame(x for x in case.samples("compute") if x.part == "forward")


_ADVISERS = {
    "subnormal": _advise_on_subnormals,
    "fp32": _advise_on_precision,
    "channels-last": _advise_on_layout,
}

FIX = Fix("slow-operator", "a faster operator", "compute", detect, alters_numbers=True)
