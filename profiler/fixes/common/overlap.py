"""How a loader's work turns into waiting, with workers and without."""

from dataclasses import dataclass

from ...analysis.timeline.labels import WORKER_START, Label
from ...inside.phases import CLAIMS
from .case import Case
from .effects import Costs, Effect, Estimate, Outlook, keep
from .loaders import LoaderUse

# Taking a batch from a worker means a pickle, a socket and mapping its shared memory.
_HANDOVER_SECONDS = Estimate(2e-3, 4e-3, 0.5e-3)
# The worker answers in a thread, which waits for Python's switch interval if it is loading then.
_SWITCH_SECONDS = Estimate(5e-3, 10e-3, 0.0)
# Side by side, two processes share the caches and the memory bus.
_CROWDING = Estimate(1.05, 1.25, 1.0)
# A worker that takes the core of one thread of an operator holds up all of its threads.
_STALL = Estimate(1.0, 2.0, 0.0)
_CONTENTION = Label("compute", "contention")
# The sampler and the launcher take a little of a core that is otherwise free.
_SLACK_CORES = 0.35
# Below this share of waiting, workers are not working all the time.
_SATURATED = 0.1
_LEAST_POOL = 1.3  # threads that want a core, in one worker. Python's own take turns.


@dataclass(frozen=True)
class Cores:
    """This rank's part of the machine."""

    usable: float  # those that other programs leave
    for_compute: float  # those that the trainer fills when it is not loading

    @property
    def whole(self) -> int:
        return max(1, int(self.usable + _SLACK_CORES))

    @property
    def free(self) -> int:
        return max(0, int(self.usable - self.for_compute + _SLACK_CORES))


def measure_cores(case: Case) -> Cores | None:
    load, window = case.load, case.measured.window
    if load is None or not case.cores or not window.seconds:
        return None
    usable = min(
        case.cores / case.local_ranks, load.trainer + load.workers + load.idle / case.local_ranks
    )
    phases = window.phases
    waits = {"data": phases["data"].seconds or 0.0}
    waits["validation"] = phases["validation"].parts.get("data", 0.0)
    # Plots and saves use one core, and would hide that compute uses all of them.
    serial = sum(phases[name].seconds or 0.0 for name in CLAIMS)
    cpu_seconds = load.trainer * window.seconds - serial
    for loader in case.loaders:
        if not loader.settings.workers:
            cpu_seconds -= waits[loader.wait.phase] * (
                1 - (measure_blocked_share(case, loader) or 0.0)
            )
    computing = max(window.seconds - sum(waits.values()) - serial, 1e-9)
    # Idle threads spin for a while, so the count can exceed what compute has.
    most = max(1, case.report.environment.torch_threads or 1) + case.is_on_device
    return Cores(usable, min(most, max(1.0, cpu_seconds / computing)))


def measure_blocked_share(case: Case, loader: LoaderUse) -> float | None:
    """The share of a loader's work in which it neither computes nor queues for a core."""
    load, fetches = case.load, loader.fetches
    if not loader.settings.workers:
        if fetches is None or not fetches.seconds:
            return None
        # Where the system does not count queueing, only an idle core rules it out.
        if fetches.queued_seconds is None and (load is None or load.idle < 0.5):
            return None
        running = fetches.cpu_seconds + (fetches.queued_seconds or 0.0)
        return max(0.0, 1 - running / fetches.seconds)
    waited = case.costs.get(loader.wait, 0.0)
    if load is None or not loader.is_training or waited < _SATURATED * case.seconds:
        return None
    # A wait this brief is the handover itself, and the workers may well have been idle.
    if waited < 2 * _HANDOVER_SECONDS.likely * case.measured.timeline.batches.sum():
        return None
    if load.workers_queued is None and load.idle < 0.5:
        return None
    at_work = loader.settings.workers * (waited + loader.cover_seconds(case.costs)) / case.seconds
    sampled = [
        s for each in case.measured.sampled.workers.values() for s in each if s.phase == "data"
    ]
    if sampled:
        at_work *= sum(s.seconds for s in loader.samples) / sum(s.seconds for s in sampled)
    if not at_work:
        return None
    return max(0.0, 1 - (load.workers + (load.workers_queued or 0.0)) / at_work)


def count_worker_threads(case: Case, loader: LoaderUse) -> float | None:
    """Those that want a core, if each worker runs several and the cores are too few for them."""
    load = case.load
    if not load or not case.cores or not loader.settings.workers:
        return None
    workers = sum(each.settings.workers for each in case.loaders if each.samples or each is loader)
    wanted = load.workers + (load.workers_queued or 0.0)
    is_crowded = wanted + load.trainer >= case.cores / case.local_ranks
    return wanted if wanted >= _LEAST_POOL * workers and is_crowded else None


def lighten(loader: LoaderUse, kept: Estimate) -> Effect:
    """Leave only this share of a loader's work. Workers had hidden some of it already."""
    if not loader.settings.workers:
        return keep({loader.wait: kept})

    def effect(costs: Costs, outlook: Outlook) -> Costs:
        waited, cover, share = (
            costs.get(loader.wait, 0.0),
            loader.cover_seconds(costs),
            kept.at(outlook),
        )
        # At worst the wait is for first batches, which nothing can hide.
        left = waited * share if outlook == "worst" else max(0.0, (waited + cover) * share - cover)
        after = {**costs, loader.wait: max(left, waited * share * _SATURATED)}
        if loader.is_training and loader.settings.persistent_workers and WORKER_START in costs:
            after[WORKER_START] = costs[WORKER_START] * share
        return after

    return effect


def add_workers(
    case: Case, loader: LoaderUse, workers: int, cores: Cores, blocked: float
) -> Effect:
    """Load in this many workers, which last from epoch to epoch."""
    per_pass = loader.settings.batches or float("inf")
    batches = float(case.measured.timeline.batches.sum()) or case.iterations
    if not loader.is_training:
        batches = case.recurrence("validation").times * (loader.settings.batches or 0)
    waited_today = case.costs.get(loader.wait, 0.0)

    def effect(costs: Costs, outlook: Outlook) -> Costs:
        waited, cover = costs.get(loader.wait, 0.0), loader.cover_seconds(costs)
        if not waited or not waited_today:
            return costs
        present = loader.settings.workers
        work = (waited + cover) * present if present else waited
        computing = work * (1 - blocked) * _CROWDING.at(outlook)
        work = work * blocked + computing
        count = (
            batches if loader.is_training else batches * cover / loader.cover_seconds(case.costs)
        )
        busy = min(1.0, computing / workers / max(cover, work / workers))
        switching = busy * min(computing, count * _SWITCH_SECONDS.at(outlook))
        handover = 0.0 if present else count * _HANDOVER_SECONDS.at(outlook) + switching
        # While the loop waits, its own cores are free too.
        spilt = max(0.0, computing - cores.free * cover)
        stalled = 0.0
        if cores.for_compute > 1 + _SLACK_CORES and not cores.free:
            stalled = _STALL.at(outlook) * min(computing, cover / 2)
        lanes = min(workers, cores.whole)
        # Each pass begins with empty queues, and its last batch is trained on with nothing to load.
        first = min(1.0, 1 / per_pass) * (not present)
        steady = max(work / workers - cover - handover, spilt / lanes - handover, 0.0)
        left = handover + max(steady + first * min(cover, work), first * work)
        return {**costs, loader.wait: left, _CONTENTION: costs.get(_CONTENTION, 0.0) + stalled}

    return (
        effect if loader.cover_seconds(case.costs) > 0 else keep({loader.wait: Estimate.exactly(1)})
    )


def describe_waits(case: Case, loaders: list[LoaderUse]) -> str:
    """The phase table counts validation's loading under validation, so the two are told apart."""
    shares = {x.is_training: case.costs.get(x.wait, 0.0) / case.seconds for x in loaders}
    if len(shares) == 2:
        own, other = shares[True], shares[False]
        return f"Loading takes {own:.0%} of the run, and validation's loading {other:.0%} more."
    whose = "Loading" if True in shares else "Validation's loading"
    return f"{whose} takes {sum(shares.values()):.0%} of the run."
