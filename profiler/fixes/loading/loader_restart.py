"""The loader is opened again for every batch, as by `next(iter(loader))`."""

import math
from collections.abc import Iterator

from ... import units
from ...analysis.resource_use import window_ns
from ...analysis.samples.placement import has_enough_stacks
from ..common.calls import find_loader_calls
from ..common.case import Case
from ..common.effects import Effect, Estimate, keep_share, sum_phase, sum_seconds
from ..common.loaders import LoaderUse
from ..fix import Change, Fix
from ..prediction import is_worthwhile
from .overlap import HANDOVER_SECONDS

_LEAST_OPENINGS = 4
_MOST_FETCHES = 1.5  # for each opening
_SNIPPET = """\
import itertools
batches = (batch for _ in itertools.count() for batch in loader)  # before the loop
batch = next(batches)  # in it"""
# Each fork makes the trainer copy every page that it then writes to, which slows its compute.
_COPYING_SAVED = Estimate(1.0, 0.0, 1.3)


def restarts_for_each_batch(case: Case, loader: LoaderUse) -> bool:
    opens, fetches = find_loader_calls(case, loader)
    count = float(opens.weights.sum())
    has_more = (loader.settings.batches or math.inf) > 2 * _MOST_FETCHES
    is_frequent = count >= max(_LEAST_OPENINGS, case.job_iterations / 2)
    takes_one = fetches.weights.sum() <= _MOST_FETCHES * count
    return loader.is_training and has_more and is_frequent and takes_one


def detect(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    if loader is None or not restarts_for_each_batch(case, loader):
        return
    effect = _predict_one_iterator(case, loader)
    if not is_worthwhile(case, effect):
        return
    started = f"starts and stops {units.count(loader.settings.workers, 'worker')}"
    cost = units.duration(sum_phase(case.costs, "data") / case.iterations)
    yield Change(
        title="The loader is started again for every batch",
        place=loader.opened or loader.place,
        evidence=f"Each iteration makes a new iterator, which "
        f"{started if loader.settings.workers else 'orders the whole data set anew'}, to take "
        f"one batch. That costs {cost} an iteration.",
        action="Make one iterator, and take every batch from it.",
        snippet=_SNIPPET,
        trade_off="Each sample now comes once in an epoch. If the loader does not shuffle, the "
        "loop has so far seen only its first batch.",
        effect=effect,
        excludes=("loader-workers", "row-by-row"),
    )


def _predict_one_iterator(case: Case, loader: LoaderUse) -> Effect:
    if not loader.settings.workers:
        ordering = [x for x in loader.samples if "sampler.py" in x.stack[-1][0]]
        whole = sum_seconds(case.samples("data"))
        share = sum_seconds(ordering) / whole if has_enough_stacks(ordering) else 0.0
        return keep_share({"data": Estimate(1 - share, 1 - share / 2, (1 - share) / 2)})
    kernel = case.usage.rise("system_seconds", *window_ns(case.measured)) or 0.0
    kernel_share = kernel / (case.measured.window.seconds or math.inf)
    # About half of the kernel's time is such copying, and the rest is the forks themselves.
    copying = min(0.5, kernel_share / 2 / case.share("compute"))
    batches, data = case.training_batches, sum_phase(case.costs, "data")
    epochs = max(1.0, batches / (loader.settings.batches or math.inf))
    return keep_share(
        {
            "data": HANDOVER_SECONDS.map(lambda x: min(1.0, epochs / batches + x * batches / data)),
            "compute": _COPYING_SAVED.map(lambda x: 1 - copying * x),
        }
    )


FIX = Fix("loader-restart", "one iterator", "data", detect)
