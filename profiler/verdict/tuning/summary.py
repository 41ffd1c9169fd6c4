"""Puts a finished search into words and records."""

from ...analysis.schema import Finding, Ratio, Report
from ...store.records import ReportWarning
from ..comparison.statistics import judge_speedup
from .candidates import Candidate
from .choices import match_findings
from .measurement import Measurement
from .records import Trial, TuningVerdict
from .search import LEAST_PAIRS, Search
from .variants import BASELINE

# The profile's warnings that hold for the trials too.
_INHERITED = ("no-validation", "part-of-epoch", "short-run", "no-loader", "drifting")
_COLD_READS = 2.0
_NOTABLE_SHARE = 0.1
_NOTABLE_WARM_UP_SECONDS = 10.0


def choose_result(search: Search) -> Candidate | None:
    """The runs that the speed-up is taken from."""
    return search.final or next(iter(search.claimed), None)


def describe_trials(
    candidate: Candidate, findings: list[Finding], first: Measurement
) -> list[Trial]:
    """One for each change in it."""
    gain, members = candidate.gain, candidate.change.parts
    trials = []
    for change in members:
        predicted = change.predicted
        if change.arguments and candidate.runs:
            predicted = _add_savings([*match_findings(findings, first, candidate.runs[0]).values()])
        trials.append(
            Trial(
                id=change.id,
                title=change.title,
                predicted=predicted,
                measured=gain.speedup if gain else None,
                kept=candidate.outcome == "kept",
                outcome=candidate.outcome or "skipped",
                reason=candidate.reason,
                runs=len(candidate.runs),
                judged_on=gain.moved if gain else None,
                learning=candidate.learning,
                together_with=[each.id for each in members if each is not change],
                trade_off=change.trade_off,
            )
        )
    return trials


def _add_savings(speedups: list[Ratio | None]) -> Ratio | None:
    """Each is of another phase."""
    known = [(each.value, each.low, each.high) for each in speedups if each]
    if not known or len(known) < len(speedups):
        return None
    left = [1 - sum(1 - 1 / each for each in column) for column in zip(*known, strict=True)]
    return Ratio(*(1 / each for each in left)) if min(left) > 0 else None


def list_untried(
    search: Search, findings: list[Finding], first: Measurement, standing: list[Finding]
) -> list[Finding]:
    tried = set()
    for each in (each for each in search.candidates if each.runs):
        tried |= {change.id for change in each.change.parts}
        if each.change.arguments:
            tried.update(match_findings(findings, first, each.runs[0]))
    return [finding for finding in standing if finding.key not in tried]


def summarise(search: Search, untried: list[Finding], report: Report) -> tuple[TuningVerdict, str]:
    """The verdict, and the same in a sentence."""
    result, count = choose_result(search), sum(len(x.change.parts) for x in search.claimed)
    if result is not None and (gain := result.gain) is not None:
        ratio = gain.speedup
        figure = f"{ratio.value:.2f}x as fast (95% interval {ratio.low:.2f} to {ratio.high:.2f})"
        sentence = f"With {count} change{'s' * (count != 1)}, training is {figure}."
        if more := len(search.kept) - len(search.claimed):
            sentence += f" It leaves out {more} more that won, and must be made by hand."
        return "faster" if judge_speedup(ratio) == "faster" else "inconclusive", sentence
    outcomes = {each.outcome for each in search.candidates}
    is_unfinished = any(
        each.outcome == "skipped" and not each.change.skip_reason for each in search.candidates
    )
    if "failed" in outcomes and outcomes <= {"failed", "skipped"}:
        return "inconclusive", "Every trial failed, so nothing was measured. The reasons follow."
    if search.cut_short or is_unfinished or outcomes & {"unclear", "failed"}:
        return "inconclusive", "No change was shown to help."
    if "changed-losses" in outcomes:
        return "inconclusive", "No change helps without changing the losses."
    if any(finding.speedup for finding in untried):
        return (
            "nothing-to-gain",
            "There is nothing that tune can gain, but some advice is left to you.",
        )
    why = report.verdict.summary if report.verdict and report.verdict.is_healthy else ""
    return "nothing-to-gain", f"There is nothing to gain. {why}".strip()


def find_warnings(search: Search, first: Measurement, report: Report) -> list[ReportWarning]:
    result = choose_result(search)
    warnings = [ReportWarning("cut-short", search.cut_short)] if search.cut_short else []
    if result is not None:
        warnings += _doubt_result(result)
    for each in search.candidates:
        if each.gain and each.gain.postponed:
            message = (
                f"With {each.change.title}, no {' or '.join(each.gain.postponed)} came in "
                f"{each.runs[0].iterations} iterations. It is charged at what it cost before, as "
                "often as it can still come. A longer --window would measure it."
            )
            warnings.append(ReportWarning("postponed", message))
    if later := [
        run.seconds["data"]
        for each in search.candidates
        for run in each.baseline
        if each.base is BASELINE
    ]:
        cold, warm = first.seconds["data"], max(later)
        if cold > _COLD_READS * warm and cold - warm > _NOTABLE_SHARE * first.total:
            message = (
                f"Loading took {cold * 1e3:.0f} ms an iteration in the first run and "
                f"{warm * 1e3:.0f} ms at most after it: trials read the same files, from the page "
                "cache. If the data set does not fit in memory, faster loading gains more."
            )
            warnings.append(ReportWarning("page-cache", message))
    return warnings + [each for each in report.warnings if each.id in _INHERITED]


def _doubt_result(result: Candidate) -> list[ReportWarning]:
    warnings, gain, learning = [], result.gain, result.learning
    if not result.is_final or len(result.runs) < LEAST_PAIRS:
        message = (
            f"The speed-up rests on {len(result.runs)} run(s) a side"
            f"{'' if result.is_final else ', which also picked the change'}. "
            "A larger --budget would confirm it."
        )
        warnings.append(ReportWarning("few-runs", message))
    elif gain and judge_speedup(gain.speedup) != "faster":
        message = "Each change won its own trial, but noise could explain the final measurement."
        warnings.append(ReportWarning("unconfirmed", message))
    if result.whole.tweaks:
        message = "The total includes a change that has no edit, and was applied from outside."
        warnings.append(ReportWarning("no-edit", message))
    if learning is None:
        message = "No losses were seen, so the learning was not checked."
        warnings.append(ReportWarning("losses-unchecked", message))
    elif learning.verdict == "changed":
        warnings.append(ReportWarning("losses-changed", f"The losses changed. {learning.detail}"))
    later = min(x.warm_up_seconds for x in result.runs) - max(
        x.warm_up_seconds for x in result.baseline
    )
    if later > _NOTABLE_WARM_UP_SECONDS:
        message = f"Each start takes {later:.0f} s longer, which the speed-up leaves out."
        warnings.append(ReportWarning("slower-start", message))
    return warnings
