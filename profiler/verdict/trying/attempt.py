"""Runs a change against what it replaces, until the verdict is known."""

import contextlib
import math
import time
from dataclasses import dataclass, replace

import msgspec

from ...analysis.assemble import Analysis
from ...changes.edits import Edit
from ...errors import ProfilerError
from ...fixes.fix import Change
from ...fixes.plan import advise
from ...inside.phases import PHASES
from ...launch.guard import show_path
from ...launch.options import Options
from ...store.folder import read_hashes
from ...store.records import ReportWarning
from ..comparison.statistics import ENOUGH_RUNS
from ..proof.trial_record import Difference, Learning
from ..trials.judge import OutOfRunsError, TrialPair, Trials, Variant, start_budget
from ..trials.pages import COMPARISON, Pages, write_pages, write_result
from ..trials.runner import Progress, Runner, TrialFailedError, TrialSetup
from ..trials.speed import LEAST_SURE_GAIN, Speed
from ..trials.warnings import list_inherited, list_trial_warnings
from .past_tries import PastTries, locate_past_tries, read_past_tries, write_past_tries
from .try_result import TryResult, Verdict

RESULT = "try.json"

_MOST_PAIRS = 10  # in one go
_MOST_NEXT_STEPS = 3


@dataclass(frozen=True)
class Request:
    job: TrialSetup
    before: Edit  # each as it differs from the working tree
    after: Edit
    budget_seconds: float | None = None
    keep_changed: bool = False


def try_change(request: Request, pages: Pages, progress: Progress) -> TryResult:
    started, job = time.monotonic(), request.job
    job.prepare()
    with contextlib.closing(Runner(job, progress)) as runner:
        try:
            judgement = _judge(request, runner, pages, started)
        except TrialFailedError as error:
            difference = Difference("exit code", None, f"The changed job fails. {error}")
            learning = Learning("changed", 0, difference.detail, differences=[difference])
            summary = f"Not accepted. {difference.detail}"
            judgement = TryResult(
                accepted=False, verdict="failed", summary=summary, learning=learning
            )
    judgement = msgspec.structs.replace(
        judgement,
        changed_files=[
            show_path(path) for path, _ in (*request.before.files, *request.after.files)
        ],
        runs=runner.runs,
        seconds=time.monotonic() - started,
        folder=str(job.folder),
    )
    write_result(job.folder / RESULT, judgement)
    return judgement


def _judge(request: Request, runner: Runner, pages: Pages, started: float) -> TryResult:
    job = request.job
    before = Variant(Change(title="before", edit=request.before), job.folder / "before")
    after = Variant(Change(title="after", edit=request.after), job.folder / "after")
    change = replace(after.change, title="its profile")
    profile = runner.profile(change, Options().window, request.budget_seconds)
    runner.preload()
    trials = Trials(runner, profile, start_budget(request.budget_seconds, started))
    used = read_hashes(profile.measured.process.stem.parent)
    path = locate_past_tries(job.command, request.before, request.after, used)
    past = read_past_tries(path)
    duel = TrialPair(trials, before, after, after.change, past.timings)
    warnings, is_complete = [], True
    try:
        collect_runs(trials, duel, past.asks + 1, request.keep_changed)
    except (OutOfRunsError, KeyboardInterrupt) as error:
        is_complete = isinstance(error, OutOfRunsError)
        warnings.append(ReportWarning("cut-short", str(error) or "It was interrupted."))
    finally:  # Even a run that was broken off counts, so that an unlucky one cannot be dropped.
        write_past_tries(path, PastTries(past.asks + 1, duel.timings))
    profile = advise(profile)
    if not after.runs:
        summary = f"Not accepted: the change was not tried. {warnings[0].message}"
        judgement = TryResult(accepted=False, verdict="inconclusive", summary=summary)
    else:
        judgement = _describe(duel, past.asks + 1, request.keep_changed)
        warnings += list_trial_warnings(duel, profile.report)
    comparison = write_pages(job, profile, duel if after.runs else None, pages, warnings)
    sides = (comparison.before, comparison.after) if comparison else ()
    peaks = [each.peak_device_bytes or each.peak_memory_bytes for each in sides] or [None, None]
    return msgspec.structs.replace(
        judgement,
        before_peak_bytes=peaks[0],
        after_peak_bytes=peaks[1],
        phases=comparison.phases if comparison else {},
        functions=comparison.functions if comparison else None,
        next_steps=profile.report.findings[:_MOST_NEXT_STEPS],
        slowest=_find_slowest(profile),
        warnings=warnings + list_inherited(profile.report),
        complete=is_complete,
        report=str(job.folder / COMPARISON) if comparison else None,
    )


def collect_runs(trials: Trials, duel: TrialPair, asks: int, keep_changed: bool) -> None:
    try:
        trials.run_baseline(duel.before)
    except TrialFailedError as error:
        raise ProfilerError(f"The command does not work without the change. {error}") from error
    duel.settle_proof()
    is_refused = not (keep_changed or duel.proof.learning.is_proved)
    while len(duel.after.runs) < _MOST_PAIRS:
        speed, is_even = duel.speed, len(duel.before.runs) == len(duel.after.runs)
        is_known = is_refused or speed.is_surely_faster(asks) or _is_hopeless(speed)
        if is_known and is_even and speed.runs >= ENOUGH_RUNS:
            return
        duel.add_run()


def _is_hopeless(speed: Speed) -> bool:
    """Whether the runs that are left could hardly show a gain."""
    ratio = speed.speedup
    # The margin shrinks faster than the root of the runs, since Student's factor falls too.
    margin = (ratio.value - ratio.low) * math.pow(speed.runs / _MOST_PAIRS, 1.5)
    return ratio.value - margin < LEAST_SURE_GAIN


def _describe(duel: TrialPair, asks: int, keep_changed: bool) -> TryResult:
    speed, learning = duel.speed, duel.proof.learning
    is_faster = speed.is_surely_faster(asks)
    verdict: Verdict = speed.verdict
    if verdict == "faster" and not is_faster:
        verdict = "inconclusive"
    accepted = is_faster and (learning.is_proved or keep_changed)
    summary = f"{'Accepted' if accepted else 'Not accepted'}. The job's loop is {speed.describe()}"
    summary += ", which luck could explain." if verdict == "inconclusive" else "."
    if learning.differences:
        summary += f" It does not do the same. {learning.detail}"
    elif not learning.reached_end:
        summary += f" {learning.detail}"
    else:
        summary += " It trains the same."
    return TryResult(
        accepted=accepted,
        verdict=verdict,
        summary=summary,
        speedup=speed.speedup,
        before_seconds=speed.before_seconds,
        after_seconds=speed.after_seconds,
        pairs=speed.runs,
        learning=learning,
    )


def _find_slowest(profile: Analysis) -> str | None:
    lines = [x for name, each in profile.report.lines.items() if name in PHASES for x in each]
    return max(lines, key=lambda each: each.seconds).where if lines else None
