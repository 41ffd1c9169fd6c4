"""A speed-up by the phases' shares, for when the machine's own speed hides it from the wall clock.

A slow or busy machine slows all phases of a run alike. So the phases that a change left alone can
serve as a reference, against which the phases that moved are measured.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.schema import Ratio
from .alignment import AlignedRun, AlignedRuns
from .comparison_result import Difference, PhaseChange
from .statistics import ENOUGH_RUNS, estimate_change, estimate_speedup, judge_change, judge_speedup

_LEAST_REFERENCE_SHARE = 0.15  # of an iteration
# A change touches the other phases a little too, as through the processor's caches. That is the
# same in every run, so their spread does not show it.
_REFERENCE_ERROR = 1.02
_LEAST_CHECKED_SHARE = 0.05  # of the reference, for a phase to be checked against the rest
# Any other difference, such as in workers or threads, can move one phase at another's expense.
_HARMLESS = ("command", "hidden arguments", "window", "data folder", "transforms")


class ByShares(NamedTuple):
    speedup: Ratio
    moved: list[str]
    by_wall_clock: Ratio


def estimate_by_shares(before: Sequence[float], after: Sequence[float]) -> Ratio | None:
    """Each list has a run's share in the phases that moved. None if too little is left over."""
    if max(*before, *after) > 1 - _LEAST_REFERENCE_SHARE:
        return None
    speedup = estimate_speedup([1 / (1 - x) for x in before], [1 / (1 - x) for x in after])
    return Ratio(speedup.value, speedup.low / _REFERENCE_ERROR, speedup.high * _REFERENCE_ERROR)


def judge_by_shares(
    aligned: AlignedRuns, phases: dict[str, PhaseChange], differences: list[Difference], wall: Ratio
) -> ByShares | None:
    """Only where the wall clock shows that some phases moved, but not that the total did."""
    moved = [name for name, phase in phases.items() if phase.verdict in ("faster", "slower")]
    verdicts = {phases[name].verdict for name in moved}
    if judge_speedup(wall) != "inconclusive" or len(verdicts) != 1:
        return None
    if not _are_alike(aligned, differences) or not _kept_proportions(aligned, moved):
        return None
    speedup = estimate_by_shares(*_list_shares(aligned, moved, list(phases)))
    if speedup is None or {judge_speedup(speedup)} != verdicts:
        return None
    return ByShares(speedup, moved, wall) if wall.low <= speedup.value <= wall.high else None


def _are_alike(aligned: AlignedRuns, differences: list[Difference]) -> bool:
    """Enough runs, of the same work, on a machine in which no device overlaps the phases."""
    runs = [*aligned.before, *aligned.after]
    return (
        min(len(aligned.before), len(aligned.after)) >= ENOUGH_RUNS
        and all(each.name in _HARMLESS for each in differences)
        and aligned.from_storage is None
        and not any(run.unseen or run.figures.analysis.report.device for run in runs)
    )


def _kept_proportions(aligned: AlignedRuns, moved: list[str]) -> bool:
    """Whether the other phases kept their proportions. If not, one of them moved too."""
    rest = [name for name in aligned.before[0].seconds if name not in moved]
    for name in rest:
        before, after = _list_shares(aligned, [name], rest)
        verdict = judge_change(estimate_change(before, after), whole=1.0)
        if max(*before, *after) >= _LEAST_CHECKED_SHARE and verdict in ("faster", "slower"):
            return False
    return True


def _list_shares(
    aligned: AlignedRuns, part: list[str], whole: list[str]
) -> tuple[list[float], list[float]]:
    def share(run: AlignedRun) -> float:
        return sum(run.seconds[x] for x in part) / (sum(run.seconds[x] for x in whole) or 1)

    return [share(run) for run in aligned.before], [share(run) for run in aligned.after]
