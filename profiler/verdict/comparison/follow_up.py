"""What became of the earlier report's findings, and of its prediction."""

from collections import Counter

from ...analysis.assemble import Analysis
from ...analysis.schema import Finding, Ratio, Report
from ...fixes.plan import Found, review_run
from ...fixes.registry import list_fixes
from ...inside.phases import OCCASIONAL
from .comparison_result import FindingChanges, PhaseChange, Prediction

_MOST_NEXT_STEPS = 3


def follow_findings(
    before: list[Report], after: list[Report], left_out: list[str]
) -> FindingChanges:
    """Each side's reports come with the most typical first. Findings are matched by their key."""
    earlier, later = _find_usual(before), _find_usual(after)
    earlier_keys, later_keys = ({each.key for each in side} for side in (earlier, later))
    # A run that was too short to reach a phase lacks its findings, whether they are fixed or not.
    fixes = list_fixes()
    unseen = set(left_out) & set(OCCASIONAL)
    unknown = {
        each.key
        for each in (*earlier, *later)
        if getattr(fixes.get(each.id), "phase", None) in unseen
    }
    return FindingChanges(
        resolved=[each for each in earlier if each.key not in later_keys | unknown],
        remaining=[each for each in later if each.key in earlier_keys],
        new=[each for each in later if each.key not in earlier_keys | unknown],
    )


def _find_usual(reports: list[Report]) -> list[Finding]:
    """A finding near its threshold comes and goes, so it must be in half of the runs."""
    counts = Counter(each.key for report in reports for each in report.findings)
    usual: dict[str, Finding] = {}
    for each in (each for report in reports for each in report.findings):
        if 2 * counts[each.key] >= len(reports):
            usual.setdefault(each.key, each)
    return list(usual.values())


def check_prediction(
    resolved: list[Finding], phases: dict[str, PhaseChange], before: Analysis, measured: Ratio
) -> Prediction | None:
    """The findings that were followed are predicted together, as the report's plan is."""
    if not any(each.speedup for each in before.report.findings):
        return None
    gone, review = {each.key for each in resolved}, review_run(before)
    followed = [
        each
        for each in review.found
        if each.change.effect and (each.finding.key in gone or _is_rare_enough(each, phases))
    ]
    if not followed:
        return None
    # A finding outside the plan is another way to the same seconds, and is resolved with them.
    followed = [each for each in followed if each in review.planned] or followed[:1]
    names, predicted = [each.fix.id for each in followed], review.predict(followed)
    held = predicted.low <= measured.high and measured.low <= predicted.high
    return Prediction(names, predicted, measured, held)


def _is_rare_enough(found: Found, phases: dict[str, PhaseChange]) -> bool:
    """Whether advice to do something less often was followed, even if it is now given again."""
    advised, phase = found.change.every, phases.get(found.fix.phase or "")
    return bool(advised and phase and phase.after_every and round(phase.after_every) >= advised)


def choose_next_steps(findings: FindingChanges) -> list[Finding]:
    standing = [*findings.remaining, *findings.new]
    standing.sort(key=lambda each: -each.speedup.value if each.speedup else 0)
    return standing[:_MOST_NEXT_STEPS]
