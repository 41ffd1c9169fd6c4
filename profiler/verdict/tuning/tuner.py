"""`trainprof tune` from end to end: profile, propose, try, confirm and write up."""

import contextlib
import itertools
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ... import units
from ...analysis.assemble import Analysis
from ...analysis.schema import Ratio
from ...changes.commands import Command
from ...changes.patches import apply_to_command, write_diff
from ...errors import ProfilerError
from ...fixes.fix import Allowance, Change
from ...fixes.plan import Review, advise, review_run
from ...store.folder import write_whole
from ..trials.judge import Side, Trials, start_budget
from ..trials.pages import COMPARISON, Pages, write_pages
from ..trials.runner import Job, Progress, Runner, TrialFailedError
from . import summary
from .choices import UNCHANGED, Candidate, choose_candidates, combine, describe_tries
from .copies import Prepare, point_at_copies, prepare_copies, remove_copies
from .search import Search
from .steps import list_steps
from .tune_result import Tuning

RESULT, PATCH = "tune.json", "changes.patch"

_MOST_PROFILE_SECONDS = 3600.0
_RESIZING_SHARE = 0.3  # of the budget


@dataclass(frozen=True)
class Request:
    job: Job
    window: tuple[int, int | None]
    tries: Sequence[tuple[str, ...]] = ()
    also: Sequence[str] = ()
    budget_seconds: float | None = None
    keep_changed: bool = False


def tune(request: Request, prepare: Prepare, pages: Pages, progress: Progress) -> Tuning:
    started, folder = time.monotonic(), request.job.folder
    request.job.prepare()
    progress.say(
        "The command will run once to be profiled, and then in miniature for each change and "
        "without it. What it writes is discarded."
    )
    with contextlib.closing(Runner(request.job, progress)) as runner:
        try:
            limit = request.budget_seconds or _MOST_PROFILE_SECONDS
            profile = runner.profile(UNCHANGED, request.window, limit)
        except TrialFailedError as error:
            raise ProfilerError(f"The command cannot be tuned as it is. {error}") from error
        search = _plan(request, runner, review_run(profile), started, prepare, progress)
        search.run()
    progress.begin("Writing the reports")
    tuning = _write_up(request.job, search, advise(profile), pages)
    tuning = msgspec.structs.replace(tuning, runs=runner.runs, seconds=time.monotonic() - started)
    write_whole(folder / RESULT, msgspec.json.format(msgspec.json.encode(tuning)))
    return tuning


def _plan(
    request: Request,
    runner: Runner,
    review: Review,
    started: float,
    prepare: Prepare,
    progress: Progress,
) -> Search:
    folder, numbers = request.job.folder, itertools.count(1)
    tries = describe_tries(request.tries, request.job.keep_text)
    candidates = choose_candidates(review, request.also, tries)
    wanted = [each for each in candidates if each.outcome is None]
    warm_up = sum(each.change.warm_up_seconds for each in wanted)
    budget = start_budget(request.budget_seconds, started, warm_up)
    # A flag of the user's own may set the rate of dropout, and that must show.
    runner.mutes_dropout = not tries and any(Allowance.MASKS in x.change.allows for x in wanted)
    if wanted:
        runner.preload()
        progress.say(
            f"Trying {', '.join(each.change.title for each in wanted)}, within "
            f"{units.duration(budget.seconds)} in all. Ctrl-C keeps the results so far."
        )
    for each in (each for each in wanted if each.change.edit.copies):
        progress.begin("Resizing the images")
        _resize(each, review, folder, prepare, _RESIZING_SHARE * budget.left)

    def make_side(change: Change) -> Side:
        name = re.sub(r"[^A-Za-z0-9]+", "-", change.title).strip("-")[-40:]
        change = replace(change, edit=point_at_copies(change.edit, folder, in_source=True))
        return Side(change, folder / "trials" / f"{next(numbers)}-{name}")

    trials = Trials(runner, review.case.analysis, budget)
    return Search(trials, candidates, make_side, request.keep_changed, review.ask_again)


def _resize(
    candidate: Candidate, review: Review, folder: Path, prepare: Prepare, most_seconds: float
) -> None:
    """An image is taken to cost what it costs the loop, or its workers if they are never idle."""
    case, settings = review.case, review.case.loaders[0].settings
    images = sum(each.settings.samples or 0 for each in case.loaders)
    loading = case.seconds / case.iterations * (settings.workers or case.share("data"))
    seconds = images * loading / (settings.batch_size or 1) / (case.cores or 1)
    try:
        candidate.change = prepare_copies(candidate.change, folder, prepare, seconds, most_seconds)
    except KeyboardInterrupt:
        remove_copies(folder)
        raise
    if candidate.change.skip_reason:
        candidate.close("skipped", candidate.change.skip_reason)


def _write_up(job: Job, search: Search, profile: Analysis, pages: Pages) -> Tuning:
    report, final, kept, folder = profile.report, search.final, combine(search.kept), job.folder
    warnings = summary.find_warnings(search, report)
    if not kept.edit.copies:
        remove_copies(folder)
    if patch := write_diff(kept.edit, report.environment.directory, hides_text=True):
        write_whole(folder / PATCH, patch.encode())
    comparison = write_pages(job, profile, final, pages, warnings)
    gone = {x.key for x in comparison.findings.resolved if x.speedup} if comparison else set()
    gone |= {each.id for each in search.candidates if each.runs or each.outcome == "failed"}
    untried = [each for each in report.findings if each.key not in gone]
    verdict, sentence = summary.summarise(search, untried, report)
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
        trials=[summary.describe_trial(each) for each in search.candidates],
        edits=list_steps(search.kept, job.command, whole, folder),
        untried=untried,
        warnings=warnings,
        complete=not search.was_interrupted,
        folder=str(folder),
        patch=str(folder / PATCH) if patch else None,
        report=str(folder / COMPARISON) if comparison else None,
        command=whole.show(apply_to_command(kept.edit, job.command)),
    )
