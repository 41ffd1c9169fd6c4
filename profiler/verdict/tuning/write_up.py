"""Turns a finished search into its result: the verdict, the patch and the steps to take."""

import shlex
from pathlib import Path

from ...analysis.assemble import Analysis
from ...analysis.schema import Finding, Ratio, Report
from ...changes.commands import Command
from ...changes.patches import apply_to_command, list_hunks, write_diff
from ...launch.guard import show_path
from ...store.folder import write_atomically
from ...store.records import ReportWarning
from ...units import count
from ..trials.pages import COMPARISON, Pages, write_pages
from ..trials.runner import TrialSetup
from ..trials.warnings import list_inherited, list_trial_warnings
from .choices import Candidate, combine
from .copies import locate_copy, remove_copies
from .search import Search
from .tune_result import Step, Trial, Tuning, TuningVerdict

PATCH = "changes.patch"


def write_up(job: TrialSetup, search: Search, profile: Analysis, pages: Pages) -> Tuning:
    report, final, kept, folder = profile.report, search.final, combine(search.kept), job.folder
    warnings = _find_warnings(search, report)
    if not kept.edit.copies:
        remove_copies(folder)
    if patch := write_diff(kept.edit, report.environment.directory, hides_text=True):
        write_atomically(folder / PATCH, patch.encode())
    comparison = write_pages(job, profile, final, pages, warnings)
    gone = {x.key for x in comparison.findings.resolved if x.speedup} if comparison else set()
    gone |= {each.id for each in search.candidates if each.runs or each.outcome == "failed"}
    untried = [each for each in report.findings if each.key not in gone]
    verdict, sentence = summarise(search, untried, report)
    arguments = [word for each in kept.edit.arguments for word in each]
    whole = Command.of_words([*job.command, *arguments], job.keep_text)
    seconds = [sum(profile.costs.seconds.values()) / report.iterations, None]
    if final is not None:
        speed, iterations = final.speed, final.before.runs[0].timing.iterations
        seconds = [speed.before_seconds / iterations, speed.after_seconds / iterations]
    before_ms, after_ms = (each and each * 1e3 for each in seconds)
    return Tuning(
        verdict=verdict,
        summary=sentence,
        speedup=final.speed.speedup if final else Ratio(1.0, 1.0, 1.0),
        before_ms=before_ms,
        after_ms=after_ms,
        learning=final.proof.learning if final else None,
        trials=[_describe_trial(each) for each in search.candidates],
        edits=list_steps(search.kept, job.command, whole, folder),
        untried=untried,
        warnings=warnings,
        complete=not search.was_interrupted,
        folder=str(folder),
        patch=str(folder / PATCH) if patch else None,
        report=str(folder / COMPARISON) if comparison else None,
        command=whole.show(apply_to_command(kept.edit, job.command)),
    )


def _describe_trial(candidate: Candidate) -> Trial:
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
        speed = search.final.speed
        sentence = f"With {count(len(search.kept), 'change')}, training is {speed.describe()}."
        return "faster" if speed.verdict == "faster" else "inconclusive", sentence
    outcomes = {each.outcome for each in search.candidates if each.runs or each.outcome == "failed"}
    if left := ", ".join(each.change.title for each in search.not_tried):
        others = " Of the others, none was shown to help." if outcomes else ""
        return "inconclusive", f"{search.cut_short} Not tried: {left}.{others}"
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


def _find_warnings(search: Search, report: Report) -> list[ReportWarning]:
    warnings = [ReportWarning("cut-short", search.cut_short)] if search.cut_short else []
    if (final := search.final) is not None:
        warnings += list_trial_warnings(final, report)
        if final.speed.verdict != "faster" and not warnings:
            message = (
                "Each change won its own trial, but noise could explain the final measurement."
            )
            warnings.append(ReportWarning("unconfirmed", message))
        if (learning := final.proof.learning).differences:
            message = f"Training changed. {learning.detail}"
            warnings.append(ReportWarning("losses-changed", message))
    return warnings + list_inherited(report)


def list_steps(
    kept: list[Candidate], command: list[str], whole: Command, folder: Path
) -> list[Step]:
    """The steps that make the changes permanent. `whole` is the command with their arguments."""
    steps = []
    for candidate in kept:
        each = candidate.change
        steps += [
            Step(each.action, f"{show_path(hunk.file)}:{hunk.line}", hunk.before, hunk.after)
            for hunk in list_hunks(each.edit)
        ]
        for copy in each.edit.copies:
            if each.edit.splices:
                steps.append(Step("Resize the images.", after=shlex.join(copy.command())))
            else:
                action = "The resized images are ready. When the originals change, run this again."
                steps.append(
                    Step(action, after=shlex.join(copy.command(str(locate_copy(copy, folder)))))
                )
    if (changed := apply_to_command(combine(kept).edit, command)) != command:
        steps.append(Step("Run this command.", after=shlex.join(whole.show(changed))))
    return steps
