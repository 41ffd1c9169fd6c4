"""Asks every fix, ranks what they find, and plans the findings that can be followed together."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from ..analysis.assemble import Analysis
from ..analysis.schema import Experiment, Finding, Plan, Ratio
from ..changes.edits import NO_EDIT, Edit
from ..changes.patches import apply_to_command, describe_edit, fit_together, is_sound, write_diff
from ..inside.hiding.messages import describe_error
from ..store.records import CAPTURED, ReportWarning
from .bottleneck import reach_verdict
from .common.case import Case
from .common.effects import sum_phase
from .fix import Change, Fix, Given
from .prediction import predict
from .registry import list_fixes

T = TypeVar("T")

# Ranks a fix that has no prediction as if it saved this much of the time that it concerns.
_ASSUMED_SAVING = 0.3
_CAUSE_SHARE = 0.25  # of a phase: less does not make the phase slow


@dataclass(frozen=True, eq=False)
class Found:
    fix: Fix
    change: Change
    finding: Finding


@dataclass(frozen=True)
class Review:
    """All that the fixes have to say of a run."""

    case: Case
    found: list[Found]  # the most valuable first
    planned: list[Found]
    ideas: list[tuple[Fix, Change]]
    faults: list[ReportWarning]

    @property
    def with_edits(self) -> list[Found]:
        """The plan's, with those that save memory and so have no part in its speed-up."""
        thrifty = [each for each in self.found if each.fix.phase is None]
        return [each for each in (*self.planned, *thrifty) if each.change.edit]

    def make_safe_edit(self) -> tuple[Edit, list[ReportWarning]]:
        """Of those, the edits that need no proof, and a warning for each that does not fit in."""
        harmless = [each for each in self.with_edits if each.fix.is_harmless]
        edit, clashing = fit_together(each.change.edit for each in harmless)
        text = "The patch leaves out {}, whose edit clashes with another. Make it by hand."
        keys = (harmless[at].finding.key for at in clashing)
        return edit, [ReportWarning("edit-clash", text.format(key)) for key in keys]

    def ask_again(self, fix: Fix, key: str, ruled_out: Collection[str]) -> Change | None:
        """The fix's change for a place, made by other settings than these."""
        self.case.project.ruled_out = ruled_out
        changes = [each for each in fix.detect(self.case) if each.key == key]
        change = changes[0] if changes else fix.experiment(self.case)
        return change if change and change.edit and is_sound(change.edit) else None

    def predict(self, chosen: Sequence[Found]) -> Ratio:
        return _predict_together(self.case, chosen)


def advise(analysis: Analysis) -> Analysis:
    """The analysis with its report's findings, plan, experiments and verdict."""
    review = review_run(analysis)
    findings = [each.finding for each in review.found]
    report = msgspec.structs.replace(
        analysis.report,
        findings=findings,
        plan=_describe_plan(review),
        experiments=[
            Experiment(fix.id, idea.title, fix.alters_numbers)
            for fix, idea in review.ideas
            if idea.skip_reason is None
        ],
        verdict=reach_verdict(review.case, findings),
        warnings=[*analysis.report.warnings, *review.faults, *review.make_safe_edit()[1]],
    )
    return dataclasses.replace(analysis, report=report)


def review_run(analysis: Analysis) -> Review:
    case = Case(analysis)
    found: list[Found] = []
    ideas, faults = [], []

    def attempt(fix: Fix, ask: Callable[[], T]) -> T | None:
        try:
            return ask()
        except Exception as error:  # One fix's fault must not cost the user the whole report.
            is_kept = case.measured.process.launch.keep_text
            cause = repr(error) if is_kept else describe_error(error)
            message = f"The check for {fix.id} failed ({cause}), so that cause is not ruled out."
            faults.append(ReportWarning("advice-fault", message))
            return None

    def detect(fix: Fix) -> list[Found]:
        given = Given([(each.fix, each.change) for each in found])
        advice = fix.detect_rest(case, given) if fix.detect_rest else fix.detect(case)
        return [_describe(case, fix, each) for each in advice]

    fixes = sorted(list_fixes().values(), key=lambda x: (bool(x.detect_rest), x.order))
    for fix in fixes if case.seconds > 0 else ():
        own = attempt(fix, lambda: detect(fix)) or []  # noqa: B023
        found += own
        idea = None if own else attempt(fix, lambda: fix.experiment(case))  # noqa: B023
        if idea is not None and (idea.edit or idea.skip_reason):
            ideas.append((fix, idea))
    found = _rank(case, found)
    return Review(case, found, _choose_plan(case, found), ideas, faults)


def _describe(case: Case, fix: Fix, advice: Change) -> Found:
    if not is_sound(advice.edit):
        advice = dataclasses.replace(advice, edit=Edit())
    edit, project = advice.edit, case.project
    safe = edit if fix.is_harmless else NO_EDIT
    command, hide = apply_to_command(safe, project.command), project.hide_quotes
    advice = dataclasses.replace(advice, action=hide(advice.action))
    finding = Finding(
        id=fix.id,
        key=f"{fix.id}:{hide(advice.key)}" if advice.key else fix.id,
        title=hide(advice.title),
        where=case.locate(advice.place),
        evidence=hide(advice.evidence),
        action=advice.action,
        fix=describe_edit(edit, project.launched) if edit else hide(advice.snippet),
        trade_off=advice.trade_off,
        params=advice.params,
        speedup=predict(case, [advice.effect]) if advice.effect else None,
        seconds_per_start=advice.seconds_per_start,
        saved_bytes=advice.saved_bytes,
        patch=write_diff(safe, project.directory, hides_text=True),
        command=project.launched.show(command) if command != project.command else None,
        tune=_write_proof(case, [fix] if edit else []),
        settings=list(edit.settings),
    )
    return Found(fix, advice, finding)


def _write_proof(case: Case, fixes: list[Fix]) -> list[str] | None:
    """The command that proves these fixes' edits, if any needs a proof."""
    if all(fix.is_harmless for fix in fixes) or case.report.origin != CAPTURED:
        return None
    asked = dict.fromkeys(fix.id for fix in fixes if fix.alters_numbers)
    also = [word for name in asked for word in ("--also", name)]
    return ["trainprof", "tune", *also, "--", *case.report.environment.runnable]


def _rank(case: Case, found: list[Found]) -> list[Found]:
    """By their gain, but a cause comes before a remedy for its symptom."""
    weights = {each: _weigh(case, each) for each in found}

    def outranks(cause: Found, remedy: Found) -> bool:
        phase = cause.change.phase or cause.fix.phase
        stake = cause.change.stake * case.seconds or weights[cause]
        is_large = phase is not None and stake >= _CAUSE_SHARE * sum_phase(case.costs, phase)
        return is_large and phase in remedy.fix.eases and not cause.fix.eases

    def rate(each: Found) -> tuple[float, bool, float]:
        lifted = max([weights[each], *(weights[x] for x in found if outranks(each, x))])
        return -lifted, bool(each.fix.eases), -weights[each]

    return sorted(found, key=rate)


def _weigh(case: Case, found: Found) -> float:
    """The seconds gained over the whole run."""
    speedup = found.finding.speedup
    saved = 1 - 1 / speedup.value if speedup else found.change.stake * _ASSUMED_SAVING
    return saved * case.seconds + (found.change.seconds_per_start or 0.0)


def _predict_together(case: Case, chosen: Sequence[Found]) -> Ratio:
    in_order = sorted(chosen, key=lambda each: each.fix.order)
    return predict(case, [each.change.effect for each in in_order if each.change.effect])


def _choose_plan(case: Case, found: list[Found]) -> list[Found]:
    chosen: list[Found] = []
    for each in found:
        advice = each.change
        clashes = any(
            other.fix.id in advice.excludes or each.fix.id in other.change.excludes
            for other in chosen
        )
        is_predicted = advice.effect is not None or advice.seconds_per_start is not None
        if not is_predicted or not advice.is_planned or clashes:
            continue
        # Workers, say, can cost more than they hide once another fix has lightened the loading.
        if _predict_together(case, [*chosen, each]).value >= _predict_together(case, chosen).value:
            chosen.append(each)
    return chosen


def _describe_plan(review: Review) -> Plan | None:
    planned, project = review.planned, review.case.project
    if not any(each.change.effect for each in planned):
        return None
    edit, _ = review.make_safe_edit()
    speedup = review.predict(planned)
    at_start = sum(each.change.seconds_per_start or 0.0 for each in planned)
    return Plan(
        findings=list(dict.fromkeys(each.fix.id for each in planned)),
        speedup=speedup,
        seconds_per_start=at_start or None,
        job_seconds=_shorten_job(review.case, speedup.value, at_start),
        patch=write_diff(edit, project.directory, hides_text=True),
        command=project.launched.show(apply_to_command(edit, project.command)),
        tune=_write_proof(review.case, [each.fix for each in review.with_edits]),
    )


def _shorten_job(case: Case, speedup: float, at_start: float) -> float | None:
    """The speed-up is the loop's. The setup and the ending stay."""
    forecast = case.report.forecast
    if forecast is None or forecast.total_seconds is None or not forecast.total_iterations:
        return None
    whole = forecast.total_seconds.value
    loop = min(whole, case.seconds / case.iterations * forecast.total_iterations)
    return max(loop / speedup, whole - loop * (1 - 1 / speedup) - at_start)
