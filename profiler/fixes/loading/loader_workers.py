"""Too few loader workers for the loading to overlap compute."""

from collections.abc import Iterator

from ... import units
from ...changes.edits import NO_EDIT
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Effect, Estimate, chain, keep
from ..common.overlap import Cores, add_workers, measure_blocked_share, measure_cores
from ..compute import threads
from ..fix import Change, Fix, Order
from ..prediction import predict
from .loader_edits import expect_loader, set_loaders
from .loader_workers_in_trace import detect_in_trace

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16)
_LEAST_WAIT = 0.1
_LEAST_GAIN = 1.1
# Every worker costs memory, so the fewest that come this near the best gain are advised.
_NEAR_BEST = 0.95

_ONE_THREAD = 1.35  # cores that it may seem to fill
_LONG_EPOCH_SECONDS = 5.0
_WORTH_A_WORD = 0.05
# The model can miss a wait, as on a lock or a socket. One this long earns a trial regardless.
_LONG_WAIT = 0.5
_TRADE_OFF = "Each worker holds its own copy of the data set, and draws its own random numbers."


def detect(case: Case) -> Iterator[Change]:
    yield from list(detect_in_trace(case)) or _detect_live(case)


def experiment(case: Case) -> Change | None:
    loader, wait = case.training_loader, case.share("data")
    if loader is None or wait < _WORTH_A_WORD:
        return None
    count, reason = max(2, min(round(case.cores or 1), 4), 2 * loader.settings.workers), None
    if loader.settings.samples is None:
        reason = "Each worker may repeat the whole of an iterable data set."
    elif wait < _LONG_WAIT:
        reason = "The model expects them to cost about as much as they save, or more."
    title, setting = units.count(count, "loader worker"), _set_workers(case, count)
    return Change(
        title=title,
        edit=setting.edit,
        params={"workers": count},
        expects=expect_loader(workers=count),
        trade_off=_TRADE_OFF,
        skip_reason=reason,
    )


def _detect_live(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    cores = measure_cores(case)
    if loader is None or cores is None:
        return
    share, blocked = (
        case.costs.get(loader.wait, 0.0) / case.seconds,
        measure_blocked_share(case, loader),
    )
    if share < _LEAST_WAIT or blocked is None:
        return
    # A worker that takes the core of one of an operator's threads holds up all the others.
    is_crowded = not cores.free and cores.for_compute > _ONE_THREAD and blocked < 0.5
    count_kept = cores.whole // 2 if is_crowded and not case.is_on_device else 0
    fewer = threads.set_threads(case, count_kept) if count_kept else NO_EDIT
    ratio = cores.for_compute / count_kept if fewer else 1.0
    slowing = keep({"compute": Estimate((1 + ratio) / 2, ratio, 1.0)})
    shared = Cores(cores.usable, cores.for_compute / ratio)
    # Workers may outnumber the cores only as far as they wait.
    options = {
        count: chain([slowing, _give_workers(case, count, shared, blocked)])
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
    evidence += f"with {present} worker{'s' * (present > 1)}. " if present else "loaded in turn. "
    if blocked >= 0.5:
        evidence += f"Loading is {blocked:.0%} waiting, which needs no core."
    else:
        evidence += (
            f"Compute leaves {units.count(cores.free, 'core') if cores.free else 'no core'} free."
        )
    trade_off, setting = _TRADE_OFF, _set_workers(case, workers)
    trade_off += f" {threads.TRADE_OFF}" * bool(fewer)
    room = f", and compute in {units.count(count_kept, 'thread')}" * bool(fewer)
    if loader.settings.samples is None:
        trade_off += (
            " An iterable data set must split itself by get_worker_info(), or data repeats."
        )
    is_for_both = len(case.loaders) > 1 and not case.loaders[1].settings.workers
    yield Change(
        title="Loading could overlap compute",
        place=loader.place,
        evidence=evidence,
        action=f"Load in {workers} worker process{'es' * (workers > 1)}"
        f"{', for validation too' * is_for_both}{room}.",
        snippet=setting.snippet,
        trade_off=trade_off,
        params={"workers": workers, "persistent": True},
        effect=options[workers],
        excludes=("remote-data",),
        edit=setting.edit + fewer if loader.settings.samples and setting.edit else NO_EDIT,
        expects=expect_loader(workers=workers),
    )


def _give_workers(case: Case, count: int, cores: Cores, blocked: float) -> Effect:
    effects = []
    for loader in case.loaders:
        if loader.is_training or not loader.settings.workers:
            own = measure_blocked_share(case, loader)
            effects.append(add_workers(case, loader, count, cores, blocked if own is None else own))
    return chain(effects)


def _set_workers(case: Case, count: int) -> frameworks.Setting:
    loaders = [each for each in case.loaders if each.is_training or not each.settings.workers]
    options = {"num_workers": count, "persistent_workers": True}
    setting = set_loaders(case, loaders, **options)
    # The project's own setting is enough, unless epochs are so short that restarts count.
    epoch_seconds = (case.epoch_iterations or 0) * case.seconds / case.iterations
    if not setting.edit or (setting.edit.splices and epoch_seconds > _LONG_EPOCH_SECONDS):
        plain = set_loaders(case, loaders, num_workers=count)
        if plain.edit.settings:
            return plain
    return setting if setting.edit else set_loaders(case, loaders[:1], **options)


FIX = Fix(
    "loader-workers",
    "loader workers",
    "data",
    detect,
    experiment,
    eases=("data",),
    order=Order.HIDES_WORK,
)
