"""One rank is slower than the others, so they all wait for it."""

from collections.abc import Iterator
from statistics import median

from ... import units
from ...analysis.schema import Rank
from ...analysis.timeline.labels import COMMUNICATION
from ...inside.phases import PHASES
from ..common.case import Case
from ..common.effects import Costs, Estimate, Outlook
from ..fix import Change, Fix

_LEAST_ITERATIONS = 3
_LEAST_EXCESS = 0.1  # of an iteration
_SAVED = Estimate(likely=1.0, worst=0.7, best=1.0)  # of its lead over the next slowest
_REMEDIES = {
    "data": "check its share of the data, its storage and its workers",
    "compute": "check that its batches are no larger, and its device not shared or throttled",
    "validation": "split validation among the ranks, or run it less often",
    "checkpoint": "save less often, or in the background with torch.distributed.checkpoint",
}


def detect(case: Case) -> Iterator[Change]:
    """Ranks keep in step, so all take as long. The slow one has the most work of its own."""
    pairs = zip(case.report.ranks, case.analysis.peers, strict=True)
    ranks = [(rank, peer) for rank, peer in pairs if rank.window.iterations >= _LEAST_ITERATIONS]
    # Ranks that never wait for one another are separate jobs.
    if len(ranks) < 2 or not any(rank.communication_seconds for rank, _ in ranks):
        return
    ranks.sort(key=lambda pair: sum(_own_seconds(pair[0]).values()))
    (slow, peer), others = ranks[-1], [_own_seconds(rank) for rank, _ in ranks[:-1]]
    own = _own_seconds(slow)
    usual = {phase: median(each[phase] for each in others) for phase in PHASES}
    phase = max(PHASES, key=lambda name: own[name] - usual[name])
    iteration = slow.window.seconds / slow.window.iterations
    if sum(own.values()) - sum(usual.values()) < _LEAST_EXCESS * iteration:
        return

    # Mending the slowest rank leaves the next slowest to set the pace.
    gain = (sum(own.values()) - sum(others[-1].values())) / iteration

    def effect(costs: Costs, outlook: Outlook) -> Costs:
        return {label: each * (1 - gain * _SAVED.at(outlook)) for label, each in costs.items()}

    samples = [each for each in peer.sampled.window if each.phase == phase]
    remedy = _REMEDIES.get(phase, "give it no work that the others do not have")
    yield Change(
        title=f"The other ranks wait for rank {slow.rank}",
        place=case.hottest_frame(samples),
        evidence=f"Rank {slow.rank}{f' on {slow.host}' if slow.host else ''} spends "
        f"{units.duration(own[phase])} of an iteration in {phase}, and the others "
        f"{units.duration(usual[phase])}.",
        action=f"On rank {slow.rank}, {remedy}.",
        snippet=f"# On rank {slow.rank}, {remedy}.",
        params={"rank": slow.rank, "phase": phase},
        effect=effect,
        # The other findings are of one rank, and may well save these same seconds.
        is_planned=False,
    )


def _own_seconds(rank: Rank) -> dict[str, float]:
    """An iteration's phases, less the waiting for other ranks."""
    window = rank.window
    waits = {name: each.parts.get(COMMUNICATION.part, 0.0) for name, each in window.phases.items()}
    return {
        name: max(0.0, (each.seconds or 0.0) - waits[name]) / window.iterations
        for name, each in window.phases.items()
    }


FIX = Fix("straggler", "ranks in step", "compute", detect)
