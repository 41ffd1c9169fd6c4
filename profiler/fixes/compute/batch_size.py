"""Batches are so small that most of the time goes on costs that are the same for any batch."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ... import units
from ...analysis.timeline.labels import OPTIMIZER, Label
from ...analysis.workload import measure_workload
from ..common.case import Case
from ..common.device_trace import idle_in_compute
from ..common.effects import BACKWARD, Estimate, save_seconds
from ..fix import Change, Fix
from ..loading.loader_edits import set_loaders

# Traced, an operator on tensors of one element takes up to about this long: all of it dispatch.
_DISPATCH_SECONDS = 20e-6
_LEAST_FIXED_SHARE = 0.6  # of the run
_FACTOR = 4  # by which the batch grows
_LEAST_BATCHES = 8  # that an epoch must still have
_MOST_DEVICE_MEMORY = 0.25  # the share in use
_LEAST_IDLE_SHARE = 0.4
_PARTS_THAT_GROW = ("to device", "forward", "loss and the rest", "backward")


def detect(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    present = measure_workload(case.measured, 1, *case.measured.bounds).batch_size
    if loader is None or not present or not case.has_memory_for(batch_size=present * _FACTOR):
        return
    if (loader.settings.batches or np.inf) < _LEAST_BATCHES * _FACTOR:
        return
    larger, effect = present * _FACTOR, None
    if case.is_on_device:
        evidence, share = _describe_idle_device(case), idle_in_compute(case)
    else:
        fixed = _measure_fixed_costs(case)
        share = sum(each.likely for each in fixed.values()) / case.seconds
        if share < _LEAST_FIXED_SHARE:
            return
        evidence = (
            f"About {share:.0%} of the run goes on costs that are the same for any batch: Python, "
            f"dispatching operators, and the optimizer. A batch is {present} samples."
        )
        saved = {x: each.map(lambda s: s * (1 - 1 / _FACTOR)) for x, each in fixed.items()}
        effect = save_seconds(case.costs, saved)
    if evidence is None:
        return
    suggestion = set_loaders(case, [loader], batch_size=larger)
    yield Change(
        title="Batches are too small to be efficient",
        place=loader.place,
        evidence=evidence,
        action=f"Try batches of {larger}. The speed-up is in samples a second.",
        snippet=suggestion.snippet,
        trade_off=f"An epoch makes 1/{_FACTOR} as many updates, so the learning rate needs tuning "
        "again and the final accuracy may change.",
        params={"batch_size": larger},
        effect=effect,
        affected_share=share,
        is_planned=False,
    )


def _describe_idle_device(case: Case) -> str | None:
    memory, device = case.report.memory, case.report.device
    used = memory and memory.device
    if not used or not used.limit_bytes or not device or not device.span_seconds:
        return None
    idle = idle_in_compute(case)
    if used.peak_bytes > _MOST_DEVICE_MEMORY * used.limit_bytes or idle < _LEAST_IDLE_SHARE:
        return None
    return (
        f"The device idles {idle:.0%} of the time while the host prepares its work, and uses only "
        f"{units.size(used.peak_bytes)} of its {units.size(used.limit_bytes)}."
    )


def _measure_fixed_costs(case: Case) -> dict[Label, Estimate]:
    """The optimizer, and whatever of the passes is not arithmetic inside an operator."""
    calls = case.operators
    if calls is None or not calls.within("compute", "forward", "backward").any():
        return {}
    iterations = len(np.unique(calls.iteration_of[calls.within(*BACKWARD)])) or 1
    arithmetic = np.maximum(0, calls.seconds - _DISPATCH_SECONDS)
    fixed = {}
    for label, cost in case.costs.items():
        if label.phase == "compute" and label.part in _PARTS_THAT_GROW:
            rows = calls.within(*label)
            varying = _sum_quickest(arithmetic[rows], calls.iteration_of[rows], iterations)
            # Both times are the quickest seen, or other programs would pass for a fixed cost.
            timed = case.measured.timeline.seconds[label].to_numpy(float)
            varying = cost * min(1.0, varying / timed[timed > 0].min())
            # Arithmetic gets cheaper too, as larger matrices use the cores better.
            fixed[label] = Estimate(cost - varying, (cost - varying) * 0.75, cost - varying / 3)
        elif label == OPTIMIZER:
            fixed[label] = Estimate.exactly(cost)
    return fixed


def _sum_quickest(seconds: NDArray[np.float64], numbers: NDArray[np.int64], count: int) -> float:
    """One iteration's seconds, with each call at its quickest over the `count` iterations."""
    each = [seconds[numbers == number] for number in np.unique(numbers)]
    if len(each) < count:
        return 0.0
    if len({len(calls) for calls in each}) == 1:
        return float(np.min(each, axis=0).sum())
    return float(min(calls.sum() for calls in each))


FIX = Fix(
    "batch-size",
    "larger batches",
    "compute",
    detect,
    works_around=("compute",),
    alters_numbers=True,
)
