"""How much of a loader's work the loop waits for, with workers and without."""

from ...analysis.timeline.labels import WORKER_START
from ..common.case import Case
from ..common.effects import Costs, Effect, Estimate, Outlook, keep_share, sum_seconds
from ..common.loaders import LoaderUse

# Taking a batch from a worker means a pickle, a socket and mapping its shared memory.
HANDOVER_SECONDS = Estimate(2e-3, 4e-3, 0.5e-3)
# If the loop waits for less than this share, the workers are not busy all the time.
_SATURATED = 0.1
# Where the system does not count the queueing for a core, only an idle core rules it out.
_LEAST_IDLE_CORES = 0.5


def waits_only_for_handover(case: Case, loader: LoaderUse) -> bool:
    """If so, the workers may well have been idle, and faster loading would save nothing."""
    return case.costs.get(loader.wait, 0.0) < HANDOVER_SECONDS.worst * case.training_batches


def measure_blocked_share(case: Case, loader: LoaderUse) -> float | None:
    """The share of a loader's work in which it neither computes nor queues for a core."""
    load, fetches = case.load, loader.fetches
    if not loader.settings.workers:
        if fetches is None or not fetches.seconds:
            return None
        if fetches.queued_seconds is None and (load is None or load.idle < _LEAST_IDLE_CORES):
            return None
        running = fetches.cpu_seconds + (fetches.queued_seconds or 0.0)
        return max(0.0, 1 - running / fetches.seconds)
    waited = case.costs.get(loader.wait, 0.0)
    if load is None or not loader.is_training or waited < _SATURATED * case.seconds:
        return None
    if waits_only_for_handover(case, loader):
        return None
    if load.workers_queued is None and load.idle < _LEAST_IDLE_CORES:
        return None
    at_work = loader.settings.workers * (waited + loader.overlap_seconds(case.costs)) / case.seconds
    sampled = [
        s for each in case.measured.sampled.workers.values() for s in each if s.phase == "data"
    ]
    if sampled:
        at_work *= sum_seconds(loader.samples) / sum_seconds(sampled)
    if not at_work:
        return None
    return max(0.0, 1 - (load.workers + (load.workers_queued or 0.0)) / at_work)


def reduce_loading(loader: LoaderUse, kept: Estimate) -> Effect:
    """Leave only this share of a loader's work. Workers had hidden some of it already."""
    if not loader.settings.workers:
        return keep_share({loader.wait: kept})

    def effect(costs: Costs, outlook: Outlook) -> Costs:
        waited, share = costs.get(loader.wait, 0.0), kept.at(outlook)
        hidden = loader.overlap_seconds(costs)
        # At worst the wait is for first batches, which nothing can hide.
        left = (
            waited * share if outlook == "worst" else max(0.0, (waited + hidden) * share - hidden)
        )
        after = {**costs, loader.wait: max(left, waited * share * _SATURATED)}
        if loader.is_training and loader.settings.persistent_workers and WORKER_START in costs:
            after[WORKER_START] = costs[WORKER_START] * share
        return after

    return effect


def describe_waits(case: Case, loaders: list[LoaderUse]) -> str:
    """The phase table counts validation's loading under validation, so the two are told apart."""
    shares = {x.is_training: case.share(x.wait) for x in loaders}
    if len(shares) == 2:
        own, other = shares[True], shares[False]
        return f"Loading takes {own:.0%} of the run, and validation's loading {other:.0%} more."
    whose = "Loading" if True in shares else "Validation's loading"
    return f"{whose} takes {sum(shares.values()):.0%} of the run."
