"""Asks every fix, ranks what they find, and plans the findings that can be followed together."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from ..analysis.assemble import Analysis
from ..analysis.schema import Experiment, Finding, Plan, Ratio
from ..changes.edits import NO_EDIT, Edit
from ..changes.patches import apply_to_command, combine_edits, describe_edit, is_sound, write_diff
from ..inside.hiding.messages import describe_error
from ..store.records import CAPTURED, ReportWarning
from .bottleneck import describe_bottleneck
from .common.case import Case
from .common.effects import sum_phase
from .fix import Change, EarlierFindings, Fix
from .prediction import predict
from .registry import list_fixes

T = TypeVar("T")

# Ranks a fix that has no prediction as if it saved this much of the time that it concerns.
_ASSUMED_SAVING = 0.3
_CAUSE_SHARE = 0.25  # A finding must concern this much of a phase to count as its cause.


@dataclass(frozen=True, eq=False)
class Found:
    fix: Fix
    change: Change
    finding: Finding


@dataclass(frozen=True)
class Review:
    """All that the fixes say about one run."""

    case: Case
    found: list[Found]  # the most valuable first
    planned: list[Found]
    ideas: list[tuple[Fix, Change]]
    faults: list[ReportWarning]

    @property
    def with_edits(self) -> list[Found]:
        """The findings with an edit: those in the plan, and those that only save memory."""
        for_memory = [each for each in self.found if each.fix.phase is None]
        return [each for each in (*self.planned, *for_memory) if each.change.edit]

    def make_safe_edit(self) -> tuple[Edit, list[ReportWarning]]:
        """The sum of the edits that need no proof, and a warning for each that clashes."""
        harmless = [each for each in self.with_edits if each.fix.is_harmless]
        edit, clashing = combine_edits(each.change.edit for each in harmless)
        text = "The patch leaves out {}, whose edit clashes with another. Make it by hand."
        keys = (harmless[at].finding.key for at in clashing)
        return edit, [ReportWarning("edit-clash", text.format(key)) for key in keys]

    def find_other_edit(self, fix: Fix, key: str, ruled_out: Collection[str]) -> Change | None:
        """The fix's change with this key, made without the settings that are ruled out."""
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
        verdict=describe_bottleneck(review.case, findings),
        warnings=[*analysis.report.warnings, *review.faults, *review.make_safe_edit()[1]],
    )
    return dataclasses.replace(analysis, report=report)


def review_run(analysis: Analysis) -> Review:
    case = Case(analysis)
    found: list[Found] = []
    ideas, faults = [], []

    def attempt(fix: Fix, ask: Callable[[Fix], T]) -> T | None:
        try:
            return ask(fix)
        except Exception as error:  # One fix's fault must not cost the user the whole report.
            is_kept = case.measured.process.launch.keep_text
            cause = repr(error) if is_kept else describe_error(error)
            message = f"The check for {fix.id} failed ({cause}), so that cause is not ruled out."
            faults.append(ReportWarning("advice-fault", message))
            return None

    def detect(fix: Fix) -> list[Found]:
        earlier = EarlierFindings([(each.fix, each.change) for each in found])
        changes = fix.detect_rest(case, earlier) if fix.detect_rest else fix.detect(case)
        return [_describe(case, fix, each) for each in changes]

    fixes = sorted(list_fixes().values(), key=lambda x: (bool(x.detect_rest), x.order))
    for fix in fixes if case.seconds > 0 else ():
        own = attempt(fix, detect) or []
        found += own
        idea = None if own else attempt(fix, lambda each: each.experiment(case))
        if idea is not None and (idea.edit or idea.skip_reason):
            ideas.append((fix, idea))
    found = _rank(case, found)
    return Review(case, found, _choose_plan(case, found), ideas, faults)


def _describe(case: Case, fix: Fix, change: Change) -> Found:
    if not is_sound(change.edit):
        change = dataclasses.replace(change, edit=Edit())
    edit, project = change.edit, case.project
    safe = edit if fix.is_harmless else NO_EDIT
    command, hide = apply_to_command(safe, project.command), project.hide_quotes
    change = dataclasses.replace(change, action=hide(change.action))
    finding = Finding(
        id=fix.id,
        key=f"{fix.id}:{hide(change.key)}" if change.key else fix.id,
        title=hide(change.title),
        where=case.locate(change.place),
        evidence=hide(change.evidence),
        action=change.action,
        fix=describe_edit(edit, project.launched) if edit else hide(change.snippet),
        trade_off=change.trade_off,
        params=change.params,
        speedup=predict(case, [change.effect]) if change.effect else None,
        seconds_per_start=change.seconds_per_start,
        saved_bytes=change.saved_bytes,
        patch=write_diff(safe, project.directory, hides_text=True),
        command=project.launched.show(command) if command != project.command else None,
        tune=_write_tune_command(case, [fix] if edit else []),
        settings=list(edit.settings),
    )
    return Found(fix, change, finding)


def _write_tune_command(case: Case, fixes: list[Fix]) -> list[str] | None:
    """The command that proves these fixes' edits, if any needs a proof."""
    if all(fix.is_harmless for fix in fixes) or case.report.origin != CAPTURED:
        return None
    asked = dict.fromkeys(fix.id for fix in fixes if fix.alters_numbers)
    also = [word for name in asked for word in ("--also", name)]
    return ["trainprof", "tune", *also, "--", *case.report.environment.runnable]


def _rank(case: Case, found: list[Found]) -> list[Found]:
    """Sort by gain, but put a cause ahead of any workaround for its phase."""
    gains = {each: _estimate_gained_seconds(case, each) for each in found}

    def is_cause_of(cause: Found, workaround: Found) -> bool:
        phase = cause.change.phase or cause.fix.phase
        if phase is None or phase not in workaround.fix.works_around or cause.fix.works_around:
            return False
        seconds = cause.change.affected_share * case.seconds or gains[cause]
        return seconds >= _CAUSE_SHARE * sum_phase(case.costs, phase)

    def sort_key(each: Found) -> tuple[float, bool, float]:
        largest = max([gains[each], *(gains[x] for x in found if is_cause_of(each, x))])
        return -largest, bool(each.fix.works_around), -gains[each]

    return sorted(found, key=sort_key)


def _estimate_gained_seconds(case: Case, found: Found) -> float:
    speedup = found.finding.speedup
    saved = 1 - 1 / speedup.value if speedup else found.change.affected_share * _ASSUMED_SAVING
    return saved * case.seconds + (found.change.seconds_per_start or 0.0)


def _choose_plan(case: Case, found: list[Found]) -> list[Found]:
    chosen: list[Found] = []
    for each in found:
        change = each.change
        clashes = any(
            other.fix.id in change.excludes or each.fix.id in other.change.excludes
            for other in chosen
        )
        is_predicted = change.effect is not None or change.seconds_per_start is not None
        if not is_predicted or not change.is_planned or clashes:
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
        job_seconds=_predict_job_seconds(review.case, speedup.value, at_start),
        patch=write_diff(edit, project.directory, hides_text=True),
        command=project.launched.show(apply_to_command(edit, project.command)),
        tune=_write_tune_command(review.case, [each.fix for each in review.with_edits]),
    )


def _predict_job_seconds(case: Case, speedup: float, at_start: float) -> float | None:
    """Only the loop gets faster. The setup and the ending take as long as before."""
    forecast = case.report.forecast
    if forecast is None or forecast.total_seconds is None or not forecast.total_iterations:
        return None
    whole = forecast.total_seconds.value
    loop = min(whole, case.seconds / case.iterations * forecast.total_iterations)
    return max(loop / speedup, whole - loop * (1 - 1 / speedup) - at_start)


def _predict_together(case: Case, chosen: Sequence[Found]) -> Ratio:
    in_order = sorted(chosen, key=lambda each: each.fix.order)
    return predict(case, [each.change.effect for each in in_order if each.change.effect])
