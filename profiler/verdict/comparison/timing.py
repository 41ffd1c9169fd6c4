"""The speed-up, and the change in each phase."""

from functools import partial
from statistics import fmean

from ...analysis.schema import Ratio
from ...inside.phases import OCCASIONAL, PHASES
from .alignment import AlignedRun, AlignedRuns
from .comparison_result import Interval, PartChange, PhaseChange, SpeedVerdict
from .statistics import ENOUGH_RUNS, estimate_change, estimate_speedup, judge_change, judge_speedup

_MAIN_PARTS = ("forward", "backward", "optimizer")
_WHOLE_CHANGE = 0.9  # A phase with this much of the total's change holds all of it.


def measure_speedup(aligned: AlignedRuns) -> Ratio:
    """The interval takes in noise, work that a run may have stopped short of, and the cache."""
    noise = max(run.figures.total_noise for run in (*aligned.before, *aligned.after))
    before, after = aligned.before, aligned.after
    estimate = partial(estimate_speedup, noise=noise, rounds=aligned.rounds)
    return Ratio(
        estimate([run.total for run in before], [run.total for run in after]).value,
        estimate(_list_least_seconds(before, aligned), _list_most_seconds(after)).low,
        estimate(_list_most_seconds(before), _list_least_seconds(after, aligned)).high,
    )


def widen_by_cause(speedup: Ratio, phases: dict[str, PhaseChange]) -> Ratio:
    """The total is no surer than a phase that holds all of its change."""
    cause = find_cause(phases, judge_speedup(speedup))
    if cause is None or phases[cause].verdict != "inconclusive":
        return speedup
    counted = [phase for phase in phases.values() if phase.counted]
    before_ms = sum(phase.before_ms or 0 for phase in counted)
    whole = sum(phase.after_scaled_ms or 0 for phase in counted) - before_ms
    change = phases[cause].change_ms
    if change is None or abs(change.value) < _WHOLE_CHANGE * abs(whole):
        return speedup
    if speedup.value > 1:
        return Ratio(speedup.value, before_ms / (before_ms + max(0, change.high)), speedup.high)
    return Ratio(speedup.value, speedup.low, 1 - min(0, change.low) / before_ms)


def _list_most_seconds(side: list[AlignedRun]) -> list[float]:
    return [run.total + sum(run.unseen.values()) for run in side]


def _list_least_seconds(side: list[AlignedRun], aligned: AlignedRuns) -> list[float]:
    """From the page cache, this side might have loaded as fast as the other."""
    if side is not aligned.from_storage:
        return [run.total for run in side]
    other = aligned.after if side is aligned.before else aligned.before
    cached = fmean(map(_measure_loading, other))
    return [run.total - max(0, _measure_loading(run) - cached) for run in side]


def _measure_loading(run: AlignedRun) -> float:
    return run.seconds["data"] + run.seconds["validation"] * run.figures.validation_reading


def compare_phases(aligned: AlignedRuns) -> dict[str, PhaseChange]:
    return {phase: _compare_phase(aligned, phase) for phase in PHASES}


def _compare_phase(aligned: AlignedRuns, phase: str) -> PhaseChange:
    before, after = aligned.before, aligned.after
    is_counted = phase not in aligned.left_out or phase not in OCCASIONAL
    before_ms, after_ms = _list_ms(before, phase, is_counted), _list_ms(after, phase, is_counted)
    change = verdict = None
    if is_counted and before_ms and after_ms:
        value = _estimate_part(aligned, phase, before_ms, after_ms)
        more = [fmean(run.unseen.get(phase, 0) for run in side) * 1e3 for side in (before, after)]
        change = Interval(value.value, value.low - more[0], value.high + more[1])
        if _is_judged(aligned, phase):
            verdict = judge_change(change, fmean(run.total for run in before) * 1e3)
    return PhaseChange(
        before_ms=_unscale(before_ms, before),
        after_ms=_unscale(after_ms, after),
        after_scaled_ms=fmean(after_ms) if after_ms else None,
        change_ms=change,
        verdict=verdict,
        counted=is_counted,
        before_every=_find_period(before, phase),
        after_every=_find_period(after, phase),
    )


def compare_compute_parts(aligned: AlignedRuns) -> dict[str, PartChange]:
    found = {
        part for run in (*aligned.before, *aligned.after) for part in run.figures.compute_parts
    }
    parts = [*(part for part in _MAIN_PARTS if part in found), *sorted(found - {*_MAIN_PARTS})]
    return {part: _compare_part(aligned, part) for part in parts}


def _compare_part(aligned: AlignedRuns, part: str) -> PartChange:
    """A side without the part may do that work unseen, as in a compiled step."""
    before, after = (
        [run.figures.compute_parts[part] * run.scale * 1e3 for run in side]
        if all(part in run.figures.compute_parts for run in side)
        else None
        for side in (aligned.before, aligned.after)
    )
    if before is None or after is None:
        return PartChange(
            fmean(before) if before else None, fmean(after) if after else None, None, None
        )
    change = _estimate_part(aligned, part, before, after)
    verdict = judge_change(change, fmean(run.total for run in aligned.before) * 1e3)
    return PartChange(fmean(before), fmean(after), change, verdict)


def _estimate_part(
    aligned: AlignedRuns, name: str, before_ms: list[float], after_ms: list[float]
) -> Interval:
    """The change in a phase or in a part of it, from its milliseconds in each run."""
    if min(len(before_ms), len(after_ms)) < ENOUGH_RUNS:
        sides = aligned.before, aligned.after
        noises = [max(run.figures.noise[name] for run in side) for side in sides]
        return estimate_change(before_ms, after_ms, noises)
    # It is tested as the total is, with the rest held still, so that the two verdicts agree.
    total_ms = fmean(run.total for run in (*aligned.before, *aligned.after)) * 1e3
    rest_ms = max(0, total_ms - fmean([*before_ms, *after_ms]))
    before, after = ([rest_ms + each for each in side] for side in (before_ms, after_ms))
    speedup = estimate_speedup(before, after, rounds=aligned.rounds)
    low, high = (fmean(before) * (1 / bound - 1) for bound in (speedup.high, speedup.low))
    value = fmean(after_ms) - fmean(before_ms)
    return Interval(value, min(value, max(low, -fmean(before_ms))), max(value, high))


def _list_ms(side: list[AlignedRun], phase: str, is_counted: bool) -> list[float] | None:
    if is_counted:
        is_measured = phase != "data" or has_loader(side)
        return [run.seconds[phase] * 1e3 for run in side] if is_measured else None
    if any(run.recurring[phase].seconds is None for run in side):
        return None
    return [run.recurring[phase].seconds_per_iteration * run.scale * 1e3 for run in side]


def _unscale(scaled_ms: list[float] | None, side: list[AlignedRun]) -> float | None:
    if scaled_ms is None:
        return None
    return fmean(each / run.scale for each, run in zip(scaled_ms, side, strict=True))


def has_loader(side: list[AlignedRun]) -> bool:
    return all(
        run.figures.analysis.report.window.phases["data"].seconds is not None for run in side
    )


def _is_judged(aligned: AlignedRuns, phase: str) -> bool:
    if phase == "other":  # Without a loader, loading is in here.
        return has_loader(aligned.before) == has_loader(aligned.after)
    return phase != "data" or aligned.from_storage is None


def _find_period(side: list[AlignedRun], phase: str) -> float | None:
    if phase not in OCCASIONAL:
        return None
    found = [run.figures.recurring[phase] for run in side]
    periods = [each.period for each in found if each.seconds and not each.is_final]
    return fmean(periods) if periods else None


def find_cause(phases: dict[str, PhaseChange], verdict: SpeedVerdict) -> str | None:
    if verdict not in ("faster", "slower"):
        return None
    sign = 1 if verdict == "slower" else -1
    changes = {
        name: sign * ((phase.after_scaled_ms or 0) - (phase.before_ms or 0))
        for name, phase in phases.items()
        if phase.counted
    }
    cause = max(changes, key=changes.__getitem__)
    return cause if phases[cause].verdict is not None else None
