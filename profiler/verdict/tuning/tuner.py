"""`trainprof tune` from end to end: profile, propose, race, confirm and write up."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import msgspec

from ... import units
from ...analysis.assemble import Analysis
from ...analysis.schema import Ratio
from ...changes.commands import Command
from ...changes.patches import write_diff
from ...errors import ProfilerError
from ...fixes.plan import Review, advise, review_run
from ...inside.hiding.messages import describe_error
from ...launch.guard import Guard
from ...store.folder import write_whole
from ...store.records import ReportWarning
from ..comparison.records import Comparison
from . import summary
from .candidates import Candidate
from .choices import bundle, choose_variants
from .copies import Prepare, prepare_copies, remove_copies
from .measurement import Measurement
from .records import Tuning
from .runner import CommandRunner
from .search import LEAST_PAIRS, MOST_PAIRS, MOST_ROUNDS, Budget, Search, TrialFailedError
from .steps import list_steps
from .variants import BASELINE, Variant, combine, hide_tries
from .windows import choose_window

RESULT, PATCH, COMPARISON, PROFILE = "tune.json", "changes.patch", "comparison.html", "profile"

_USUAL_BUDGET_SECONDS = 300.0
_LEAST_RUNS, _AMPLE_RUNS = 10, 15  # If the first do not fit in the usual budget, it is the second.
_MOST_PROFILE_SECONDS = 3600.0
_WRITING_UP_SHARE = 0.05  # of the budget, up to:
_WRITING_UP_SECONDS = 15.0
_RESIZING_SHARE = 0.3  # of the budget


@dataclass(frozen=True)
class Request:
    command: list[str]
    folder: Path
    window: tuple[int, int | None]
    tries: Sequence[Variant] = ()
    also: Sequence[str] = ()
    budget_seconds: float | None = None
    keep_changed: bool = False
    guard: Guard = field(default_factory=Guard)
    keep_text: bool = False


class Progress(Protocol):
    def say(self, notice: str) -> None: ...

    def begin(self, activity: str) -> None: ...


@dataclass(frozen=True)
class Services:
    """What tuning needs of the layers above it."""

    prepare: Prepare
    write_reports: Callable[[Path, Analysis], None]
    compare: Callable[[Path, Path, Path], Comparison]  # before, after, and the page to write


def tune(request: Request, services: Services, progress: Progress) -> Tuning:
    request.guard.check(request.command)
    if not request.keep_text:
        request = replace(request, tries=hide_tries(request.tries))
    _create_folder(request.folder)
    return _Tuner(request, services, progress).run()


def _create_folder(folder: Path) -> None:
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ProfilerError(f"{folder} is already in use. Choose a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"Cannot write to {folder}: {error.strerror}. Choose another output folder."
        raise ProfilerError(message) from error


class _Tuner:
    def __init__(self, request: Request, services: Services, progress: Progress) -> None:
        self._request = request
        self._folder = request.folder
        self._services = services
        self._budget: Budget | None = None
        self._progress = progress
        self._started = time.monotonic()
        self._runner = CommandRunner(
            request.command,
            request.folder,
            request.guard,
            self._announce_run,
            progress.say,
            request.keep_text,
        )

    def run(self) -> Tuning:
        self._progress.say(
            f"The command will run once to be profiled, up to {MOST_ROUNDS} times for the baseline "
            f"and for each promising change, and {2 * LEAST_PAIRS} to {2 * MOST_PAIRS} times to "
            "confirm the winners. Each run is a preview, and what it writes is discarded."
        )
        analysis, first = self._take_profile()
        search = self._plan(review_run(analysis), first)
        search.run()
        self._progress.begin("Writing the reports")
        tuning = self._write_up(search, advise(analysis), first)
        write_whole(self._folder / RESULT, msgspec.json.format(msgspec.json.encode(tuning)))
        return tuning

    def _announce_run(self, title: str) -> None:
        left = f" (at most {units.duration(self._budget.left)} left)" if self._budget else ""
        self._progress.begin(f"Run {self._runner.runs}: {title}{left}")

    def _take_profile(self) -> tuple[Analysis, Measurement]:
        """This run also warms every cache, so its times are compared with nothing."""
        self._runner.window = self._request.window
        limit = self._request.budget_seconds or _MOST_PROFILE_SECONDS
        try:
            first, analysis = self._runner.run_in(self._folder / PROFILE, BASELINE, limit, True)
        except TrialFailedError as error:
            raise ProfilerError(f"The command cannot be tuned as it is. {error}") from error
        return analysis, first

    def _plan(self, review: Review, first: Measurement) -> Search:
        request, case, window = self._request, review.case, review.case.report.window
        variants = choose_variants(review, request.also)
        wanted = [each for each in (*request.tries, *variants) if not each.skip_reason]
        loader = case.training_loader.settings if case.training_loader else None
        # A preview can bring a framework's periodic work forward.
        must_wait = case.framework not in ("lightning", "transformers")
        start, stop = choose_window(
            wanted, (window.start, window.stop), first.total, loader, must_wait
        )
        if stop > (case.total_iterations or math.inf):  # The script ends before that.
            start, stop = window.start, max(window.stop, case.total_iterations or 0)
        self._runner.window = start, stop
        run_seconds = first.wall_seconds + (stop - window.stop) * first.total

        is_slow = _LEAST_RUNS * run_seconds > _USUAL_BUDGET_SECONDS
        usual = _AMPLE_RUNS * run_seconds if is_slow else _USUAL_BUDGET_SECONDS
        seconds = request.budget_seconds or usual + sum(x.warm_up_seconds for x in wanted)
        spare = min(_WRITING_UP_SECONDS, _WRITING_UP_SHARE * seconds)
        self._budget = budget = Budget(self._started + seconds - spare)
        if wanted:
            self._progress.say(
                f"Trying {', '.join(each.title for each in wanted)}, on iterations {start + 1} to "
                f"{stop}: runs of about {run_seconds:.0f} s, within {units.duration(seconds)} in "
                "all. Ctrl-C keeps the results so far."
            )
        variants = [self._make_ready(each, review, first, budget) for each in variants]
        variants = bundle(variants, request.tries, review)
        return Search(self._runner, variants, budget, run_seconds, request.keep_changed)

    def _make_ready(
        self, variant: Variant, review: Review, first: Measurement, budget: Budget
    ) -> Variant:
        if not variant.edit.copies or variant.skip_reason:
            return variant
        self._progress.begin("Resizing the images")
        # An image is taken to cost what it costs the loop, or its workers if they are never idle.
        images = sum(each.settings.samples or 0 for each in review.case.loaders)
        workers = max(first.workers, default=0)
        loading = first.total * workers if workers else first.seconds["data"]
        seconds = images * loading / (first.samples or 1) / (review.case.cores or 1)
        try:
            most = _RESIZING_SHARE * budget.left
            return prepare_copies(variant, self._folder, self._services.prepare, seconds, most)
        except KeyboardInterrupt:
            remove_copies(self._folder)
            raise

    def _write_up(self, search: Search, analysis: Analysis, first: Measurement) -> Tuning:
        report, result = analysis.report, summary.choose_result(search)
        gain, kept = (result.gain, result.whole) if result else (None, BASELINE)
        warnings = summary.find_warnings(search, first, report)
        if not any(each.change.edit.copies for each in search.kept):
            remove_copies(self._folder)
        standing, command = report.findings, self._request.command
        try:
            if patch := write_diff(kept.edit, report.environment.directory, hides_text=True):
                write_whole(self._folder / PATCH, patch.encode())
            self._services.write_reports(self._folder / PROFILE, analysis)
            if result is not None:
                resolved = self._compare(result, search.attempts).findings.resolved
                standing = [
                    x
                    for x in standing
                    if x.key not in {each.key for each in resolved if each.speedup}
                ]
        except (Exception, KeyboardInterrupt) as error:  # The measurements took too long to lose.
            is_plain = isinstance(error, ProfilerError | KeyboardInterrupt)
            cause = error if is_plain or self._request.keep_text else describe_error(error)
            message = f"The reports are not complete. {cause}".strip()
            warnings.append(ReportWarning("no-report", message))
        untried = summary.list_untried(search, report.findings, first, standing)
        verdict, sentence = summary.summarise(search, untried, report)
        changes = combine([each.change for each in search.kept])
        whole = Command.of_words([*command, *changes.arguments], self._request.keep_text)
        return Tuning(
            verdict=verdict,
            summary=sentence,
            speedup=gain.speedup if gain else Ratio(1.0, 1.0, 1.0),
            before_ms=(gain.before_seconds if gain else first.total) * 1e3,
            after_ms=gain.after_seconds * 1e3 if gain else None,
            learning=result.learning if result else None,
            trials=[
                trial
                for each in search.candidates
                for trial in summary.describe_trials(each, report.findings, first)
            ],
            edits=list_steps(changes, command, whole, self._folder),
            untried=untried,
            warnings=warnings,
            complete=not search.was_interrupted,
            runs=self._runner.runs,
            seconds=time.monotonic() - self._started,
            folder=str(self._folder),
            patch=self._find_file(PATCH),
            report=self._find_file(COMPARISON),
            command=whole.show(kept.apply_to(command)),
        )

    def _compare(self, result: Candidate, attempts: int) -> Comparison:
        attempt = attempts if result.is_final else None
        before, after = self._folder / "before", self._folder / "after"
        self._runner.folder_of(result.base, attempt).rename(before)
        self._runner.folder_of(result.whole, attempt).rename(after)
        return self._services.compare(before, after, self._folder / COMPARISON)

    def _find_file(self, name: str) -> str | None:
        return str(self._folder / name) if (self._folder / name).exists() else None
