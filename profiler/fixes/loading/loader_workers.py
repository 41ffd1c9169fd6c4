"""The loop waits for batches that more loader workers could prepare while it computes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ... import units
from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT
from ...inside.phases import CLAIMS
from ...store.records import IMPORTED
from ..common import frameworks
from ..common.case import Case
from ..common.device_trace import find_device_trace, replay, share_of_run
from ..common.effects import Costs, Effect, Estimate, Outlook, chain, keep_share
from ..common.loaders import LoaderUse
from ..compute import threads
from ..fix import Change, Fix, Order
from ..prediction import predict
from .loader_edits import expect_loader, set_loaders
from .overlap import HANDOVER_SECONDS, measure_blocked_share

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16)
_LEAST_WAIT = 0.1  # of the run
_LEAST_GAIN = 1.1
# Every worker costs memory, so the fewest that come this near the best gain are advised.
_NEAR_BEST = 0.95
# With no finding, `tune` says why it skips workers above the first wait, and tries them above the
# second. The prediction can miss a wait, as on a lock or a socket.
_LEAST_MENTIONED_WAIT, _LEAST_TRIED_WAIT = 0.05, 0.5
_MOST_TRIED_WORKERS = 4
_MOSTLY_BLOCKED = 0.5  # of loading, spent waiting without a core
_LONG_EPOCH_SECONDS = 5.0  # Restarting the workers costs little in a longer epoch.
# The sampler and the launcher take a little of a core that is otherwise free.
_SLACK_CORES = 0.35
# The worker answers in a thread, which waits for Python's switch interval if it is loading then.
_SWITCH_SECONDS = Estimate(5e-3, 10e-3, 0.0)
# Loading takes this many times as long beside compute, as they share the caches and the memory bus.
_CROWDING = Estimate(1.05, 1.25, 1.0)
# Seconds that compute stalls for each second that a worker has the core of one of its threads.
_STALL = Estimate(1.0, 2.0, 0.0)
_CONTENTION = Label("compute", "contention")
_TITLE = "Loading could overlap compute"
_TRADE_OFF = "Each worker holds its own copy of the data set, and draws its own random numbers."


@dataclass(frozen=True)
class _Cores:
    """This rank's part of the machine."""

    usable: float  # those that other programs leave
    for_compute: float  # those that the trainer fills when it is not loading

    @property
    def whole(self) -> int:
        return max(1, int(self.usable + _SLACK_CORES))

    @property
    def free(self) -> int:
        return max(0, int(self.usable - self.for_compute + _SLACK_CORES))

    @property
    def are_filled_by_threads(self) -> bool:
        """If so, a worker that takes the core of one thread holds up all of an operator's."""
        return not self.free and self.for_compute > 1 + _SLACK_CORES


def detect(case: Case) -> Iterator[Change]:
    yield from list(_detect_in_trace(case)) or _detect_live(case)


def experiment(case: Case) -> Change | None:
    loader, wait = case.training_loader, case.share("data")
    if loader is None or wait < _LEAST_MENTIONED_WAIT:
        return None
    count = max(2, min(round(case.cores or 1), _MOST_TRIED_WORKERS), 2 * loader.settings.workers)
    reason = None
    if loader.settings.samples is None:
        reason = "Each worker may repeat the whole of an iterable data set."
    elif wait < _LEAST_TRIED_WAIT:
        reason = "The model expects them to cost about as much as they save, or more."
    title, suggestion = units.count(count, "loader worker"), _set_workers(case, count)
    return Change(
        title=title,
        edit=suggestion.edit,
        expects=expect_loader(workers=count),
        trade_off=_TRADE_OFF,
        skip_reason=reason,
    )


def _detect_live(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    cores = _measure_cores(case)
    if loader is None or cores is None:
        return
    share, blocked = case.share(loader.wait), measure_blocked_share(case, loader)
    if share < _LEAST_WAIT or blocked is None:
        return
    is_crowded = cores.are_filled_by_threads and blocked < _MOSTLY_BLOCKED
    thread_count = cores.whole // 2 if is_crowded and not case.is_on_device else 0
    fewer_threads = threads.set_threads(case, thread_count) if thread_count else NO_EDIT
    ratio = cores.for_compute / thread_count if fewer_threads else 1.0
    slowing = keep_share({"compute": Estimate((1 + ratio) / 2, ratio, 1.0)})
    shared = _Cores(cores.usable, cores.for_compute / ratio)
    # There may be more workers than cores only if they mostly wait, as on a network disk.
    options = {
        count: chain([slowing, _predict_workers(case, count, shared, blocked)])
        for count in _COUNTS
        if count > loader.settings.workers and count * (1 - blocked) <= cores.whole
    }
    gains = {count: predict(case, [effect]) for count, effect in options.items()}
    # With no core to spare they can cost more than they hide, so there they must win even at worst.
    safe = {count: gain.value for count, gain in gains.items() if cores.free or gain.low >= 1}
    if not safe or max(safe.values()) < _LEAST_GAIN:
        return
    workers = min(count for count in safe if safe[count] >= _NEAR_BEST * max(safe.values()))

    present = loader.settings.workers
    evidence = f"The loop waits {share:.0%} of the run for batches, "
    evidence += f"with {units.count(present, 'worker')}. " if present else "loaded in turn. "
    if blocked >= _MOSTLY_BLOCKED:
        evidence += f"Loading is {blocked:.0%} waiting, which needs no core."
    else:
        free = units.count(cores.free, "core") if cores.free else "no core"
        evidence += f"Compute leaves {free} free."
    trade_off, suggestion = _TRADE_OFF, _set_workers(case, workers)
    action = f"Load in {workers} worker {'processes' if workers > 1 else 'process'}"
    if len(case.loaders) > 1 and not case.loaders[1].settings.workers:
        action += ", for validation too"
    if fewer_threads:
        action += f", and compute in {units.count(thread_count, 'thread')}"
        trade_off += f" {threads.TRADE_OFF}"
    can_edit = loader.settings.samples and suggestion.edit
    if loader.settings.samples is None:
        trade_off += (
            " An iterable data set must split itself by get_worker_info(), or data repeats."
        )
    yield Change(
        title=_TITLE,
        place=loader.place,
        evidence=evidence,
        action=f"{action}.",
        snippet=suggestion.snippet,
        trade_off=trade_off,
        params={"workers": workers, "persistent": True},
        effect=options[workers],
        excludes=("remote-data",),
        edit=suggestion.edit + fewer_threads if can_edit else NO_EDIT,
        expects=expect_loader(workers=workers),
    )


def _predict_workers(case: Case, count: int, cores: _Cores, blocked: float) -> Effect:
    effects = []
    for loader in case.loaders:
        if loader.is_training or not loader.settings.workers:
            own = measure_blocked_share(case, loader)
            own = blocked if own is None else own
            effects.append(_predict_loader(case, loader, count, cores, own))
    return chain(effects)


def _set_workers(case: Case, count: int) -> frameworks.Suggestion:
    loaders = [each for each in case.loaders if each.is_training or not each.settings.workers]
    options = {"num_workers": count, "persistent_workers": True}
    suggestion = set_loaders(case, loaders, **options)
    # The project's own setting is enough, unless epochs are so short that restarts count.
    epoch_seconds = (case.epoch_iterations or 0) * case.seconds / case.iterations
    if not suggestion.edit or (suggestion.edit.splices and epoch_seconds > _LONG_EPOCH_SECONDS):
        plain = set_loaders(case, loaders, num_workers=count)
        if plain.edit.settings:
            return plain
    return suggestion if suggestion.edit else set_loaders(case, loaders[:1], **options)


def _measure_cores(case: Case) -> _Cores | None:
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
            blocked = measure_blocked_share(case, loader) or 0.0
            cpu_seconds -= waits[loader.wait.phase] * (1 - blocked)
    computing = max(window.seconds - sum(waits.values()) - serial, 1e-9)
    # Idle threads spin for a while, so the count can exceed what compute has.
    most = max(1, case.report.environment.torch_threads or 1) + case.is_on_device
    return _Cores(usable, min(most, max(1.0, cpu_seconds / computing)))


def _predict_loader(
    case: Case, loader: LoaderUse, workers: int, cores: _Cores, blocked: float
) -> Effect:
    """The effect of giving one loader this many workers, which last from epoch to epoch."""
    present, overlap_today = loader.settings.workers, loader.overlap_seconds(case.costs)
    # Each pass begins with empty queues, so nothing hides its first batch.
    first_share = 0.0 if present else 1 / (loader.settings.batches or math.inf)

    def effect(costs: Costs, outlook: Outlook) -> Costs:
        waited, overlap = costs.get(loader.wait, 0.0), loader.overlap_seconds(costs)
        if not waited or overlap_today <= 0:
            return costs
        batches: float = case.training_batches or case.iterations
        if not loader.is_training:  # Other fixes may have dropped some validations.
            passes = case.recurrence("validation").times * overlap / overlap_today
            batches = passes * (loader.settings.batches or 0)
        work = (waited + overlap) * present if present else waited
        computing = work * (1 - blocked) * _CROWDING.at(outlook)
        work = work * blocked + computing
        busy = min(1.0, computing / workers / max(overlap, work / workers))
        switching = busy * min(computing, batches * _SWITCH_SECONDS.at(outlook))
        handover = 0.0 if present else batches * HANDOVER_SECONDS.at(outlook) + switching
        # What the free cores cannot do during compute is done on all cores while the loop waits.
        left_over = max(0.0, computing - cores.free * overlap) / min(workers, cores.whole)
        steady = max(work / workers - overlap - handover, left_over - handover, 0.0)
        wait = handover + max(steady + first_share * min(overlap, work), first_share * work)
        stalled = costs.get(_CONTENTION, 0.0)
        if cores.are_filled_by_threads:
            stalled += _STALL.at(outlook) * min(computing, overlap / 2)
        return {**costs, loader.wait: wait, _CONTENTION: stalled}

    return effect


def _detect_in_trace(case: Case) -> Iterator[Change]:
    """An imported trace does not show the cores, but it does show an idle GPU."""
    traced, device = find_device_trace(case), case.report.device
    if case.report.origin != IMPORTED or traced is None or device is None:
        return
    exposed = (device.idle_seconds_by_phase or {}).get("data", 0.0)
    share = share_of_run(case, exposed)
    if share < _LEAST_WAIT:
        return
    has_workers = bool(len(traced.trace.find(traced.trace.annotations, "MultiProcessing")))
    # Twice as many as would just keep up, since batches vary.
    needed = max(2, math.ceil(2 * case.share("data") / max(0.05, 1 - case.share("data"))))
    yield Change(
        title=_TITLE,
        evidence=f"The GPU idles for {share:.0%} of the trace while batches are "
        f"{'awaited from workers' if has_workers else 'loaded in turn'}.",
        action=f"{'Use more' if has_workers else f'Load in {needed}'} worker processes.",
        snippet=f"DataLoader(..., num_workers={'2 * workers' if has_workers else needed}, "
        "persistent_workers=True)",
        trade_off="Each worker needs a free core, which a trace does not show.",
        params={"workers": None if has_workers else needed, "persistent": True},
        effect=replay(case, "no-loader-wait"),
        affected_share=share,
    )


FIX = Fix(
    "loader-workers",
    "loader workers",
    "data",
    detect,
    experiment,
    works_around=("data",),
    order=Order.HIDES_WORK,
)
