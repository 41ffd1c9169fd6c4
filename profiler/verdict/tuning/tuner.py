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
from ...errors import ProfilerError
from ...fixes.fix import Allowance, Change
from ...fixes.plan import Review, advise, review_run
from ..trials.judge import Trials, Variant, start_budget
from ..trials.pages import Pages, write_result
from ..trials.runner import Progress, Runner, TrialFailedError, TrialSetup
from .choices import UNCHANGED, Candidate, choose_candidates, describe_tries
from .copies import Prepare, point_at_copies, prepare_copies, remove_copies
from .search import Search
from .tune_result import Tuning
from .write_up import write_up

RESULT = "tune.json"

_RESIZING_SHARE = 0.3  # of the budget


@dataclass(frozen=True)
class Request:
    job: TrialSetup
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
            profile = runner.profile(UNCHANGED, request.window, request.budget_seconds)
        except TrialFailedError as error:
            raise ProfilerError(f"The command cannot be tuned as it is. {error}") from error
        search = _plan(request, runner, review_run(profile), started, prepare, progress)
        search.run()
    progress.begin("Writing the reports")
    tuning = write_up(request.job, search, advise(profile), pages)
    tuning = msgspec.structs.replace(tuning, runs=runner.runs, seconds=time.monotonic() - started)
    write_result(folder / RESULT, tuning)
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
    # A `--try` may change the rate of dropout, which the proof would miss if dropout were muted.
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

    def make_variant(change: Change) -> Variant:
        name = re.sub(r"[^A-Za-z0-9]+", "-", change.title).strip("-")[-40:]
        change = replace(change, edit=point_at_copies(change.edit, folder, in_source=True))
        return Variant(change, folder / "trials" / f"{next(numbers)}-{name}")

    trials = Trials(runner, review.case.analysis, budget)
    return Search(trials, candidates, make_variant, request.keep_changed, review.find_other_edit)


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
