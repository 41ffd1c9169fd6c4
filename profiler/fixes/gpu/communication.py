"""Nothing is computed while the ranks exchange tensors or wait for one another."""

from collections.abc import Iterator
from typing import NamedTuple

from ... import units
from ...analysis.timeline.labels import COMMUNICATION
from ...store.facts import GradientSyncs
from ...traces import Collectives, measure_collectives
from ..common.case import Case
from ..common.device_trace import count_traced_updates, replay
from ..common.effects import Effect, Estimate, keep_share
from ..fix import Change, Fix
from ..prediction import is_worthwhile

_LEAST_SHARE = 0.1  # of the run
_MOST_WAITING = 0.5  # More than this is a slow rank's doing, which `straggler` names.
_FEW_BUCKETS, _ADVISED_BUCKETS = 3, 8  # in one update
_LEAST_OVERLAP_GAIN = 1.1

NO_SYNC = """\
with contextlib.nullcontext() if is_last_micro_batch else model.no_sync():
    loss = compute_loss(model, batch)  # The forward pass must be inside too.
    loss.backward()"""
FIND_NO_UNUSED = "model = DistributedDataParallel(model, find_unused_parameters=False)"
BUCKETS = "model = DistributedDataParallel(model, bucket_cap_mb={size})"
COMPRESS = """\
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
model.register_comm_hook(None, default_hooks.{precision}_compress_hook)"""
PREFETCH = """\
for layer, following in zip(layers, layers[1:]):  # each given to fully_shard
    layer.set_modules_to_forward_prefetch([following])
    following.set_modules_to_backward_prefetch([layer])"""


class _Cure(NamedTuple):
    name: str
    action: str
    snippet: str = ""
    trade_off: str | None = None
    effect: Effect | None = None


def detect(case: Case) -> Iterator[Change]:
    share, traced = case.share(COMMUNICATION), case.measured.traced
    if share < _LEAST_SHARE:
        return
    seen = measure_collectives(traced.trace, count_traced_updates(case)) if traced else None
    syncs = case.fact("gradient_syncs", GradientSyncs)
    waiting, sentence = _measure_waiting(case, seen)
    size = seen.size_bytes if seen else syncs.bytes * syncs.exchanges if syncs else None
    exchanges = syncs.exchanges if syncs else round(seen.exchanges) if seen else 1
    if exchanges < 2 and (waiting or 0) > _MOST_WAITING and len(case.analysis.peers) > 1:
        return
    cure = _choose_cure(case, seen, syncs, exchanges)
    exposed = share * case.seconds / case.iterations
    moving = (seen.seconds if seen else exposed) * (1 - (waiting or 0))
    rate = size / moving if size and moving else None
    evidence = [
        f"Nothing is computed for {units.duration(exposed)} of an iteration, or {share:.0%} of the "
        "run, while the ranks communicate."
    ]
    if exchanges > 1:
        evidence.append(f"They average their gradients {exchanges} times for one update.")
    if rate:
        evidence.append(
            f"This rank exchanges {units.size(size)} an update, at {units.size(rate)} a second."
        )
    yield Change(
        title="Gradients are exchanged for every micro-batch"
        if exchanges > 1
        else "Communication is not covered by compute",
        place=case.user_frame(case.backward_stack),
        evidence=" ".join([*evidence, sentence]),
        action=cure.action,
        snippet=cure.snippet,
        trade_off=cure.trade_off,
        params={"cure": cure.name, "bytes": size, "bytes_per_second": rate, "waiting": waiting},
        effect=cure.effect,
        affected_share=share,
    )


def _measure_waiting(case: Case, seen: Collectives | None) -> tuple[float | None, str]:
    """The share of communication that is a wait for a slower rank, and a sentence on it."""
    part = COMMUNICATION.part
    own = case.measured.window.phases["compute"].parts.get(part, 0.0)
    times = [x.window.phases["compute"].parts.get(part, 0.0) for x in case.report.ranks]
    if len(times) > 1 and own:
        share = max(0.0, 1 - min(times) / own)
        return share, f"{share:.0%} of it is waiting for a slower rank, and the rest moving bytes."
    if seen and seen.steady_seconds:
        share = max(0.0, 1 - seen.steady_seconds / seen.seconds)
        return share, (
            f"{share:.0%} of it comes and goes, as a wait for a slower rank does. Only the other "
            "ranks' records could show one that is always slower."
        )
    return None, "One rank's record cannot tell waiting for another from moving bytes."


def _choose_cure(
    case: Case, seen: Collectives | None, syncs: GradientSyncs | None, exchanges: int
) -> _Cure:
    if exchanges > 1:
        kept = Estimate(1 / exchanges, min(1.0, 1.5 / exchanges), 1 / exchanges)
        action = "Run all micro-batches but an update's last under `no_sync()`."
        trade_off = "The last digits may change."
        return _Cure("no_sync", action, NO_SYNC, trade_off, keep_share({COMMUNICATION: kept}))
    if syncs and syncs.finds_unused and not syncs.has_unused:
        action = "Turn `find_unused_parameters` off: every weight got a gradient."
        trade_off = "DDP raises an error if a later iteration leaves a weight unused."
        return _Cure("find_unused_parameters", action, FIND_NO_UNUSED, trade_off)
    overlap = replay(case, "hidden-communication")
    overlap = overlap if overlap and is_worthwhile(case, overlap, _LEAST_OVERLAP_GAIN) else None
    if seen and seen.main.startswith(("all_gather", "reduce_scatter")):
        action = "Have FSDP fetch each layer's weights while the layer before it computes."
        return _Cure("prefetch", action, PREFETCH, "Two layers are whole in memory.", overlap)
    if seen and seen.main != "all_reduce":
        action = f"Start each {seen.main} earlier, with `async_op=True`, and wait for it later."
        return _Cure("overlap", action, effect=overlap)
    if overlap and seen and seen.size_bytes and seen.calls <= _FEW_BUCKETS:
        size = max(1, round(seen.size_bytes / 2**20 / _ADVISED_BUCKETS))
        action = "Use smaller buckets, so that the exchange starts earlier in the backward pass."
        return _Cure("buckets", action, BUCKETS.format(size=size), None, overlap)
    # On a processor, the casts cost about as much as a link within the machine saves.
    is_remote = len({each.host for each in case.report.ranks}) > 1
    is_uncompressed = not (syncs and syncs.has_hook) and (seen is None or seen.precision == "fp32")
    if is_uncompressed and (case.is_on_device or is_remote):
        precision = "bf16" if case.has_bfloat16 and case.is_on_device else "fp16"
        snippet = COMPRESS.format(precision=precision)
        effect = keep_share({COMMUNICATION: Estimate(0.6, 1.0, 0.4)})
        trade_off = "The gradients are rounded, so check that the model still converges."
        return _Cure("compress", "Send the gradients in 16 bits.", snippet, trade_off, effect)
    action = "Compute more for each exchange: use larger batches, or accumulate under `no_sync()`."
    return _Cure(
        "accumulate", action, NO_SYNC, "Fewer updates need their learning rate tuned again."
    )


FIX = Fix("communication", "less communication", "compute", detect)
