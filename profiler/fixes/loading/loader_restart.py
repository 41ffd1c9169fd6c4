"""A loader that is opened anew for each batch, as by `next(iter(loader))`."""

import math
from collections.abc import Iterator

from ... import units
from ...analysis.resource_use import window_ns
from ...analysis.samples.placement import is_well_seen
from ..common.calls import Calls, find_calls
from ..common.case import Case
from ..common.effects import Effect, Estimate, keep, sum_phase
from ..common.loaders import LoaderUse
from ..fix import Change, Fix
from ..prediction import is_worthwhile

_LEAST_OPENINGS = 4
_MOST_FETCHES = 1.5  # for each opening
_SNIPPET = """\
import itertools
batches = (batch for _ in itertools.count() for batch in loader)  # before the loop
batch = next(batches)  # in it"""
_HANDOVER_SECONDS = Estimate(1e-3, 4e-3, 0.3e-3)
# Each fork makes the trainer copy every page that it then writes to, which slows its compute.
_COPY_SECONDS = Estimate(1.0, 0.0, 1.3)


def restarts_for_each_batch(case: Case, loader: LoaderUse) -> bool:
    opens, fetches = _find_calls(case, loader)
    count = float(opens.weights.sum())
    has_more = (loader.settings.batches or math.inf) > 2 * _MOST_FETCHES
    is_habit = count >= max(_LEAST_OPENINGS, case.job_iterations / 2)
    return (
        loader.is_training
        and has_more
        and is_habit
        and fetches.weights.sum() <= _MOST_FETCHES * count
    )


def detect(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    if loader is None or not restarts_for_each_batch(case, loader):
        return
    effect = _keep_iterator(case, loader)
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


def _find_calls(case: Case, loader: LoaderUse) -> tuple[Calls, Calls]:
    openers = [code for code, site in case.sites.items() if site.fetch == loader.site]
    return find_calls(case.measured, openers), find_calls(case.measured, [loader.site])


def _keep_iterator(case: Case, loader: LoaderUse) -> Effect:
    if not loader.settings.workers:
        ordering = [x for x in loader.samples if "sampler.py" in x.stack[-1][0]]
        whole = sum(x.seconds for x in case.samples("data"))
        share = sum(x.seconds for x in ordering) / whole if is_well_seen(ordering) else 0.0
        return keep({"data": Estimate(1 - share, 1 - share / 2, (1 - share) / 2)})
    compute = sum_phase(case.costs, "compute")
    kernel = case.usage.rise("system_seconds", *window_ns(case.measured)) or 0.0
    copying = min(
        0.5, kernel / (case.measured.window.seconds or math.inf) / 2 * case.seconds / compute
    )
    batches = float(case.measured.timeline.batches.sum())
    data = sum_phase(case.costs, "data")
    epochs = max(1.0, batches / (loader.settings.batches or math.inf))
    return keep(
        {
            "data": Estimate(
                *(min(1.0, (epochs / batches) + x * batches / data) for x in _HANDOVER_SECONDS)
            ),
            "compute": Estimate(*(1 - copying * x for x in _COPY_SECONDS)),
        }
    )


FIX = Fix("loader-restart", "one iterator", "data", detect)
