"""What became of the earlier report's findings, and of its prediction."""

from collections import Counter

from ..analysis.findings import Finding, Plan, Ratio
from ..analysis.report import Report
from .records import FindingChanges, Prediction

_MOST_NEXT_STEPS = 3


def follow_findings(before: list[Report], after: list[Report]) -> FindingChanges:
    """Each side's reports come with the most typical first. Findings are matched by their id."""
    earlier, later = _find_usual(before), _find_usual(after)
    earlier_ids, later_ids = ({each.id for each in side} for side in (earlier, later))
    return FindingChanges(
        resolved=[each for each in earlier if each.id not in later_ids],
        remaining=[each for each in later if each.id in earlier_ids],
        new=[each for each in later if each.id not in earlier_ids],
    )


def _find_usual(reports: list[Report]) -> list[Finding]:
    """A finding near its threshold comes and goes, so it must be in half of the runs."""
    counts = Counter(id for report in reports for id in {each.id for each in report.findings})
    usual: list[Finding] = []
    for report in reports:
        known = {each.id for each in usual}
        usual += [
            each
            for each in report.findings
            if each.id not in known and 2 * counts[each.id] >= len(reports)
        ]
    return usual


def check_prediction(
    resolved: list[Finding], plan: Plan | None, measured: Ratio
) -> Prediction | None:
    promises = {each.id: each.speedup for each in resolved if each.speedup}
    if not promises:
        return None
    # A finding outside the plan is another way to the same seconds, and is resolved with it.
    if plan and (planned := {id: promises[id] for id in plan.findings if id in promises}):
        promises = planned
        is_whole = len(planned) == len(plan.findings)
        predicted = plan.speedup if is_whole else _combine(list(planned.values()), plan.speedup)
    else:
        best = max(promises, key=lambda id: promises[id].value)
        promises, predicted = {best: promises[best]}, promises[best]
    held = predicted.low <= measured.high and measured.low <= predicted.high
    return Prediction(list(promises), predicted, measured, held)


def _combine(speedups: list[Ratio], most: Ratio) -> Ratio:
    """Savings add up, but some may be the same seconds, so never to more than the whole plan's."""

    def combine(name: str) -> float:
        left = 1 - sum(1 - 1 / getattr(each, name) for each in speedups)
        return float(1 / max(left, 1 / getattr(most, name)))

    return speedups[0] if len(speedups) == 1 else Ratio(*map(combine, ("value", "low", "high")))


def choose_next_steps(findings: FindingChanges) -> list[Finding]:
    standing = [*findings.remaining, *findings.new]
    standing.sort(key=lambda each: -each.speedup.value if each.speedup else 0)
    return standing[:_MOST_NEXT_STEPS]
