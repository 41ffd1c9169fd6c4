"""Puts a finished search into words and records."""

from ...analysis.schema import Finding, Report
from ...store.records import ReportWarning
from ..trials.warnings import doubt_result, list_inherited
from .choices import Candidate
from .search import Search
from .tune_result import Trial, TuningVerdict


def describe_trial(candidate: Candidate) -> Trial:
    return Trial(
        id=candidate.id,
        title=candidate.change.title,
        predicted=candidate.predicted,
        measured=candidate.measured,
        kept=candidate.outcome == "kept",
        outcome=candidate.outcome or "skipped",
        reason=candidate.reason,
        runs=candidate.runs,
        judged_on=candidate.judged_on,
        learning=candidate.learning,
        together_with=list(candidate.together_with),
        trade_off=candidate.change.trade_off,
    )


def summarise(search: Search, untried: list[Finding], report: Report) -> tuple[TuningVerdict, str]:
    """The verdict, and the same in a sentence."""
    if search.final is not None:
        speed, count = search.final.speed, len(search.kept)
        ratio = speed.speedup
        figure = f"{ratio.value:.2f}x as fast (95% interval {ratio.low:.2f} to {ratio.high:.2f})"
        sentence = f"With {count} change{'s' * (count != 1)}, training is {figure}."
        return "faster" if speed.verdict == "faster" else "inconclusive", sentence
    outcomes = {each.outcome for each in search.candidates if each.runs or each.outcome == "failed"}
    left = [x.change.title for x in search.candidates if x.reason and "not tried" in x.reason]
    if left:
        tried = " Of the others, none was shown to help." * bool(outcomes)
        return "inconclusive", f"{search.cut_short} Not tried: {', '.join(left)}.{tried}"
    if outcomes == {"failed"}:
        return "inconclusive", "Every trial failed, so nothing was measured. The reasons follow."
    if outcomes & {"unclear", "failed"}:
        return "inconclusive", "No change was shown to help."
    if "changed-losses" in outcomes:
        return "inconclusive", "No change helps without changing what the job does."
    if any(finding.speedup for finding in untried):
        sentence = "There is nothing that tune can gain, but some advice is left to you."
        return "nothing-to-gain", sentence
    why = report.verdict.summary if report.verdict and report.verdict.is_healthy else ""
    return "nothing-to-gain", f"There is nothing to gain. {why}".strip()


def find_warnings(search: Search, report: Report) -> list[ReportWarning]:
    warnings = [ReportWarning("cut-short", search.cut_short)] if search.cut_short else []
    if (final := search.final) is not None:
        warnings += doubt_result(final, report)
        if final.speed.verdict != "faster" and not warnings:
            message = (
                "Each change won its own trial, but noise could explain the final measurement."
            )
            warnings.append(ReportWarning("unconfirmed", message))
        if (learning := final.proof.learning).differences:
            message = f"Training changed. {learning.detail}"
            warnings.append(ReportWarning("losses-changed", message))
    return warnings + list_inherited(report)
