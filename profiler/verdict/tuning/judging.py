"""How much faster a change's runs are than the baseline's.

On a shared machine whole runs differ by more than most changes gain. But that luck falls on all of
a run's phases alike, so the phases that a change leaves alone can serve as the run's own clock.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ...analysis.schema import Ratio
from ..comparison.shares import estimate_by_shares
from ..comparison.statistics import ASSUMED_NOISE, LEAST_EFFECT, estimate_speedup
from .measurement import COMPUTE, VALIDATION_DATA, Measurement

Phases = dict[str, float]
Periods = dict[str, float]  # as `Variant.postpones`

_CLEAR_MOVE = 1.35  # beyond what identical runs differ by
_WITNESS = 0.05  # of an iteration: enough to show what the machine did
_PHASE_NOISE = 1.5 * ASSUMED_NOISE  # of one phase against the others


@dataclass(frozen=True)
class Gain:
    speedup: Ratio
    before_seconds: float
    after_seconds: float
    moved: list[str] | None  # the phases that it was judged on; None: the whole iteration
    postponed: list[str]  # phases that never came, and are charged at the baseline's price


def judge_total(
    baseline: Sequence[Measurement], trial: Sequence[Measurement], postpones: Periods
) -> Gain:
    """By the wall clock alone."""
    before = [run.total for run in baseline]
    after = [sum(_level(run, baseline, postpones).values()) for run in trial]
    postponed = list(_charge_postponed(trial[0], baseline, postpones))
    return Gain(
        estimate_speedup(before, after, is_paired=True),
        fmean(before),
        fmean(after),
        None,
        postponed,
    )


def judge_phases(
    baseline: Sequence[Measurement], trial: Sequence[Measurement], postpones: Periods
) -> Gain:
    """By the phases that the change moved, unless it may have touched compute."""
    total = judge_total(baseline, trial, postpones)
    before = [run.seconds for run in baseline]
    after = [_level(run, baseline, postpones) for run in trial]
    moved = _find_moved(before, after)
    if (
        not moved
        or not _is_same_work(baseline[0], trial[0])
        or _moves_compute(before, after, moved)
    ):
        return total
    shares = [[_sum(run, moved) / sum(run.values()) for run in side] for side in (before, after)]
    speedup = estimate_by_shares(
        shares[0], shares[1], _PHASE_NOISE * max(*shares[0], *shares[1]), is_paired=True
    )
    if speedup is None:
        return total
    seconds = total.before_seconds
    return Gain(speedup, seconds, seconds / speedup.value, moved, total.postponed)


def has_shortened(
    baseline: Sequence[Measurement], trial: Sequence[Measurement], phase: str
) -> bool:
    """Whether the phase shrank, by the wall clock or beside compute."""

    def ratio(name: str) -> float:
        old, new = (fmean(x.seconds_in(name) for x in side) + 1e-12 for side in (baseline, trial))
        return old / new

    return max(ratio(phase), ratio(phase) / ratio(COMPUTE)) > 1 + _PHASE_NOISE


def _level(run: Measurement, baseline: Sequence[Measurement], postpones: Periods) -> Phases:
    """The run's seconds for the samples of a baseline iteration."""
    samples = baseline[0].samples
    scale = 1.0 if has_same_batches(run, baseline[0]) else (samples or 1) / (run.samples or 1)
    seconds = run.seconds | _charge_postponed(run, baseline, postpones)
    return {phase: value * scale for phase, value in seconds.items()}


def has_same_batches(first: Measurement, second: Measurement) -> bool:
    # A batch fetched ahead can fall on either side of a window's edge.
    known = first.samples and second.samples
    return not known or math.isclose(first.samples or 0, second.samples or 0, rel_tol=0.1)


def _charge_postponed(
    run: Measurement, baseline: Sequence[Measurement], postpones: Periods
) -> Phases:
    """At the period that was asked for. If none was, as if it were due next."""
    charges = {}
    for phase, period in baseline[0].every.items():
        each_seconds = fmean(other.seconds_in(phase) for other in baseline) * period
        charge = each_seconds / max(run.iterations + 1, period, postpones.get(phase, 0))
        if phase in postpones and phase not in run.every and charge >= LEAST_EFFECT * run.total:
            charges[phase] = charge
    return charges


def _find_moved(before: list[Phases], after: list[Phases]) -> list[str]:
    """The phases that changed clearly, both by the wall clock and beside compute."""
    machine = _ratio(before, after, [COMPUTE])
    whole = fmean(sum(run.values()) for run in before)
    moved = []
    for phase in before[0]:
        ratio = _ratio(before, after, [phase])
        change = abs(_mean(before, [phase]) - _mean(after, [phase]))
        if _is_clear(ratio) and _is_clear(ratio / machine) and change >= LEAST_EFFECT * whole:
            moved.append(phase)
    # Less validation is less of its loading too, however small a part that is.
    if "validation" in moved and VALIDATION_DATA not in moved:
        moved.append(VALIDATION_DATA)
    return moved


def _is_same_work(baseline: Measurement, trial: Measurement) -> bool:
    is_as_crowded = (baseline.workers, baseline.threads) == (trial.workers, trial.threads)
    return is_as_crowded and has_same_batches(baseline, trial)


def _moves_compute(before: list[Phases], after: list[Phases], moved: list[str]) -> bool:
    """Whether compute changed by more than noise, and not because the whole machine did."""
    old, new = ([_sum(run, [COMPUTE]) for run in side] for side in (before, after))
    compute = estimate_speedup(old, new)
    if compute.low <= 1 <= compute.high:
        return False
    others = [phase for phase in before[0] if phase != COMPUTE and phase not in moved]
    if _mean(before, others) < _WITNESS * _mean(before, list(before[0])):
        return True
    beside_others = compute.value / _ratio(before, after, others)
    return abs(math.log(beside_others)) > _PHASE_NOISE


def _is_clear(ratio: float) -> bool:
    return not 1 / _CLEAR_MOVE < ratio < _CLEAR_MOVE


def _ratio(before: list[Phases], after: list[Phases], phases: list[str]) -> float:
    return _mean(before, phases) / _mean(after, phases)


def _mean(runs: list[Phases], phases: list[str]) -> float:
    return fmean(_sum(run, phases) for run in runs)


def _sum(run: Phases, phases: list[str]) -> float:
    """Never quite 0, so that it can be divided by."""
    return sum(run.get(phase, 0.0) for phase in phases) + 1e-12
