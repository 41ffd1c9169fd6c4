"""Batches so small that the costs which are the same for any batch dominate."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ... import units
from ...analysis.timeline.labels import Label
from ...analysis.workload import measure_workload
from ..common.case import Case
from ..common.effects import PASSES, Estimate, save
from ..common.trace_gains import idle_in_compute
from ..fix import Change, Fix
from ..loading.loader_edits import set_loaders

# Traced, an operator on tensors of one element takes up to about this long: all of it dispatch.
_DISPATCH_SECONDS = 20e-6
_DOMINANT = 0.6
_FACTOR = 4
_LEAST_BATCHES = 8
_ROOMY = 0.25
_BUSY = 0.6


def detect(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    present = measure_workload(case.measured, 1, *case.measured.bounds).batch_size
    if loader is None or not present or not case.has_memory_for(batch_size=present * _FACTOR):
        return
    if (loader.settings.batches or np.inf) < _LEAST_BATCHES * _FACTOR:
        return
    larger, effect = present * _FACTOR, None
    if case.is_on_device:
        evidence, stake = _describe_idle_device(case), case.share("compute") / 2
    else:
        fixed = _measure_fixed_costs(case)
        stake = sum(each.likely for each in fixed.values()) / case.seconds
        if stake < _DOMINANT:
            return
        evidence = (
            f"About {stake:.0%} of the run goes on costs that are the same for any batch: Python, "
            f"dispatching operators, and the optimizer. A batch is {present} samples."
        )
        saved = {x: Estimate(*(s * (1 - 1 / _FACTOR) for s in each)) for x, each in fixed.items()}
        effect = save(case.costs, saved)
    if evidence is None:
        return
    setting = set_loaders(case, [loader], batch_size=larger)
    yield Change(
        title="Batches are too small to be efficient",
        place=loader.place,
        evidence=evidence,
        action=f"Try batches of {larger}. The speed-up is in samples a second.",
        snippet=setting.snippet,
        trade_off=f"An epoch makes 1/{_FACTOR} as many updates, so the learning rate needs tuning "
        "again and the final accuracy may change.",
        params={"batch_size": larger},
        effect=effect,
        stake=stake,
        is_planned=False,
    )


def _describe_idle_device(case: Case) -> str | None:
    memory, device = case.report.memory, case.report.device
    used = memory and memory.device
    if not used or not used.limit_bytes or not device or not device.span_seconds:
        return None
    idle = idle_in_compute(case)
    if used.peak_bytes > _ROOMY * used.limit_bytes or idle < 1 - _BUSY:
        return None
    return (
        f"The device idles {idle:.0%} of the time while the host prepares its work, and uses only "
        f"{units.size(used.peak_bytes)} of its {units.size(used.limit_bytes)}."
    )


def _measure_fixed_costs(case: Case) -> dict[Label, Estimate]:
    """The optimizer, and whatever of the passes is not arithmetic inside an operator."""
    calls = case.operators
    if calls is None or not (rows := calls.within("compute", "forward", "backward")).any():
        return {}
    iterations = len(np.unique(calls.iteration_of[calls.within("compute", "backward")])) or 1
    arithmetic = np.maximum(0, calls.seconds - _DISPATCH_SECONDS)
    fixed = {}
    for label, cost in case.costs.items():
        if label.phase == "compute" and label.part in PASSES:
            rows = calls.within(*label)
            varying = _sum_quickest(arithmetic[rows], calls.iteration_of[rows], iterations)
            # So it is set against the clock's quickest, or other load would pass for a fixed cost.
            timed = case.measured.timeline.seconds[label].to_numpy(float)
            varying = cost * min(1.0, varying / timed[timed > 0].min())
            # Arithmetic gets cheaper too, as larger matrices use the cores better.
            fixed[label] = Estimate(cost - varying, (cost - varying) * 0.75, cost - varying / 3)
        elif label == Label("compute", "optimizer"):
            fixed[label] = Estimate.exactly(cost)
    return fixed


def _sum_quickest(seconds: NDArray[np.float64], numbers: NDArray[np.int64], count: int) -> float:
    """One iteration's, with each call as it was when the machine disturbed it least."""
    each = [seconds[numbers == number] for number in np.unique(numbers)]
    if len(each) < count:
        return 0.0
    if len({len(calls) for calls in each}) == 1:
        return float(np.min(each, axis=0).sum())
    return float(min(calls.sum() for calls in each))


FIX = Fix(
    "batch-size", "larger batches", "compute", detect, eases=("compute",), alters_numbers=True
)
