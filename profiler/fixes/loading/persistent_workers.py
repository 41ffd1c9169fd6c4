"""The loader's workers are started again for every pass over the data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import units
from ...analysis.timeline.labels import WORKER_START
from ...inside import protocol
from ..common.calls import find_loader_calls
from ..common.case import Case
from ..common.effects import Effect, Estimate, chain, save_seconds, sum_phase
from ..common.loaders import LoaderUse
from ..fix import Change, Fix
from ..prediction import is_worthwhile
from .loader_edits import set_loaders
from .loader_restart import restarts_for_each_batch

_MOST_PASSES = 100  # that are measured


class _Restarts(NamedTuple):
    times: int  # in the real job
    seconds: Estimate  # that each would save


def detect(case: Case) -> Iterator[Change]:
    loaders = [f for f in case.loaders if f.settings.workers and not f.settings.persistent_workers]
    loaders = [each for each in loaders if not restarts_for_each_batch(case, each)]
    restarts = [(loader, found) for loader in loaders if (found := _measure_restarts(case, loader))]
    effects = [_predict_persistent(case, loader, found) for loader, found in restarts]
    if not effects or not is_worthwhile(case, chain(effects)):
        return
    loader, found = max(restarts, key=lambda pair: pair[1].times * pair[1].seconds.likely)
    suggestion = set_loaders(case, [each for each, _ in restarts], persistent_workers=True)
    yield Change(
        title="Loader workers restart for every pass",
        place=loader.place,
        evidence=f"The {'training' if loader.is_training else 'validation'} loader started its "
        f"workers {found.times:,} times, and each start and stop cost "
        f"{units.duration(found.seconds.likely)}.",
        action="Build each loader once, and keep its workers.",
        snippet=suggestion.snippet,
        trade_off="Workers hold their memory between passes, and do not see later changes to the "
        "data set.",
        params={"persistent": True},
        effect=chain(effects),
        edit=suggestion.edit,
    )


def _measure_restarts(case: Case, loader: LoaderUse) -> _Restarts | None:
    """Kept workers would still have to load the first batch, so that much is not saved."""
    opens, fetches = find_loader_calls(case, loader)
    if len(opens.marks) < 2:
        return None
    codes, workers = case.measured.timeline.marks.codes, loader.settings.workers
    is_undisturbed = np.append(False, case.analysis.costs.is_undisturbed)
    edges = np.searchsorted(fetches.marks, [*opens.marks, len(codes)])
    starts, loads, stops = [], [], []
    for number in range(1, min(len(opens.marks), _MOST_PASSES)):
        first, last = edges[number], edges[number + 1]
        if first and codes[fetches.marks[first - 1] + 1] == protocol.EXHAUSTED:
            stops.append(fetches.seconds[first - 1])
        if (
            first == last
            or not is_undisturbed[min(opens.iterations[number], len(is_undisturbed) - 1)]
        ):
            continue
        starts.append(opens.seconds[number] + fetches.seconds[first])
        # The time to load one batch is at most that between a worker's first batch and its second.
        # It is exactly that if the loop had to wait for the second.
        most, is_exact = fetches.seconds[first], False
        if first + workers < last - 1:
            between = (fetches.end_ns[first + workers] - fetches.end_ns[first]) / 1e9
            is_exact = fetches.seconds[first + 1 : first + workers + 1].sum() > between / 3
            most = min(most, between)
        loads.append((most if is_exact else most / 2, most, most / 2 if is_exact else 0.0))
    if not starts:
        return None
    whole = float(np.mean(starts) + (np.mean(stops) if stops else 0.0))
    times = round(opens.weights.sum())
    return _Restarts(times, Estimate(*(whole - each for each in np.mean(loads, 0))))


def _predict_persistent(case: Case, loader: LoaderUse, restarts: _Restarts) -> Effect:
    label = WORKER_START if loader.is_training else loader.wait
    scale = case.iterations / case.job_iterations
    seconds = {label: restarts.seconds.map(lambda x: x * (restarts.times - 1) * scale)}
    # After a fork, the trainer's first write to each page has to copy it.
    table, is_undisturbed = case.measured.timeline.seconds, case.analysis.costs.is_undisturbed
    if loader.is_training and WORKER_START in table.columns:
        opens, _ = find_loader_calls(case, loader)
        is_first = np.isin(np.arange(1, len(table) + 1), opens.iterations)
        compute = case.phase_seconds("compute")
        # A pass's first iteration is compared with its second, as stages may differ in pace.
        firsts = np.flatnonzero((is_undisturbed & is_first)[:-1] & (is_undisturbed & ~is_first)[1:])
        if len(firsts):
            excess = np.median(compute[firsts] - compute[firsts + 1])
            copying = max(0.0, float(excess)) * restarts.times * scale
            share = copying / sum_phase(case.costs, "compute")
            for each, cost in case.costs.items():
                if each.phase == "compute":
                    seconds[each] = Estimate(cost * share, 0.0, cost * min(1.0, 1.5 * share))
    return save_seconds(case.costs, seconds)


FIX = Fix("persistent-workers", "persistent workers", "data", detect)
