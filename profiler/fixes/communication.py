"""Time in which the ranks exchange gradients and nothing is computed."""

from collections.abc import Iterator

from ..analysis.timeline.labels import COMMUNICATION
from ..store.facts import GradientSyncs
from .common.case import Case
from .common.effects import Estimate, keep
from .fix import Change, Fix
from .prediction import is_worthwhile

_NO_SYNC = """\
with contextlib.nullcontext() if is_last_micro_batch else model.no_sync():
    loss = compute_loss(model, batch)  # The forward pass must be inside too.
    loss.backward()"""


def detect(case: Case) -> Iterator[Change]:
    yield from _on_micro_batches(case)


def _on_micro_batches(case: Case) -> Iterator[Change]:
    noted = case.fact("gradient_syncs", GradientSyncs)
    syncs = noted.exchanges if noted else 0
    kept = Estimate(1 / max(1, syncs), min(1.0, 1.5 / max(1, syncs)), 1 / max(1, syncs))
    effect = keep({COMMUNICATION: kept})
    if syncs < 2 or not is_worthwhile(case, effect):
        return
    share = case.costs.get(COMMUNICATION, 0.0) / case.seconds
    yield Change(
        title="Gradients are exchanged for every micro-batch",
        key="no-sync",
        place=case.user_frame(case.backward_stack),
        evidence=f"The ranks average their gradients {syncs} times for one update, and wait "
        f"{share:.0%} of the run for that.",
        action="Run all micro-batches but an update's last under `no_sync()`.",
        snippet=_NO_SYNC,
        trade_off="The last digits may change.",
        params={"cure": "no_sync", "exchanges": syncs},
        effect=effect,
    )


FIX = Fix("communication", "less communication", "compute", detect)
