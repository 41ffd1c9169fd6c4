"""Runs a preview. If it fails late, runs it again with less cut, to learn whose fault that was."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from ..errors import ProfilerError
from ..inside.rehearsal.settings import RehearsalSettings
from ..store import folder as layout
from ..store.notes import find_first_failure, read_notes
from ..store.records import CUTS, SCRIPT, UNSURE, Failure, Launch, Rehearsed
from .launcher import Outcome, launch
from .monitor import notify
from .options import Options

_AGAIN = (
    "The script failed in the rehearsal, and our cuts may be why. Starting again, with that part "
    "left whole."
)
# How much of the job before the failure is run uncut: usually, and at most.
_UNCUT_SECONDS, _MOST_UNCUT_SHARE = 10.0, 0.5  # The share is of the budget.
_SAME_PLACE_ITERATIONS = 2  # Failures this close are at the same point of the job.


def launch_preview(command: list[str], run: Path, options: Options) -> Outcome:
    outcome = launch(command, run, options)
    if (failure := find_failure(outcome)) is None or options.rehearsal is None:
        return outcome
    if not (failure.follows_cut or failure.follows_watching):
        return _record_blame(outcome, SCRIPT)
    notify(_AGAIN)
    gentler = _cut_less(options.rehearsal, failure)
    span = choose_uncut_span(failure, gentler.budget_seconds)
    # The part that is left whole comes on top of a rehearsal that gets that far.
    gentler = gentler._replace(uncut_span=span, budget_seconds=2 * gentler.budget_seconds)
    try:
        again = launch(command, run, replace(options, rehearsal=gentler))
    except ProfilerError as error:  # As on a full disk. The first try can still be read.
        notify(str(error))
        return _record_blame(outcome, UNSURE)
    second = find_failure(again)
    endings = read_notes(again.folder, Rehearsed)
    has_got_further = any(x.reached_end or x.iterations > failure.iterations for x in endings)
    if second is None and not has_got_further:
        shutil.rmtree(again.folder, ignore_errors=True)
        return replace(_record_blame(outcome, UNSURE), interrupted=again.interrupted)
    shutil.rmtree(outcome.folder, ignore_errors=True)
    return again if second is None else _record_blame(again, judge_failures(failure, second))


def find_failure(outcome: Outcome) -> Failure | None:
    """The script's error, if that is what ended the launch."""
    if outcome.return_code <= 0 or outcome.interrupted or outcome.is_refused:
        return None
    return find_first_failure(outcome.folder)


def _cut_less(settings: RehearsalSettings, failure: Failure) -> RehearsalSettings:
    """The settings that leave whole what was cut last before the failure."""
    if failure.follows_side_cut:
        return settings._replace(cuts_side_passes=False)
    return settings._replace(cuts_passes=False)


def choose_uncut_span(failure: Failure, budget_seconds: float) -> tuple[float, float]:
    """The iterations to run uncut. If a cut is a likely cause, as many as there is time for."""
    most_seconds = _MOST_UNCUT_SHARE * budget_seconds
    pace = failure.seconds / max(1, failure.iterations)
    seconds = most_seconds if _is_doubtful(failure) else min(most_seconds, _UNCUT_SECONDS)
    return max(0, failure.iterations - seconds / pace), failure.iterations + _SAME_PLACE_ITERATIONS


def judge_failures(first: Failure, second: Failure) -> str:
    """Whose fault it was. A failure that stays the same under other cuts is the script's own."""

    def identify(failure: Failure) -> object:
        return failure.place, failure.message.partition(":")[0], re.findall(r"\d+", failure.message)

    if second.iterations > first.iterations + _SAME_PLACE_ITERATIONS or second.is_ours:
        return CUTS
    is_same = identify(first) == identify(second)
    return SCRIPT if not second.follows_cut or (is_same and not _is_doubtful(second)) else UNSURE


def _is_doubtful(failure: Failure) -> bool:
    return failure.looks_like_a_gap and (failure.is_first_chance or failure.follows_side_cut)


def _record_blame(outcome: Outcome, blame: str) -> Outcome:
    """A script that fails only because it was cut counts as stopped, and not as failed."""
    record = layout.read_json(outcome.folder / layout.LAUNCH, Launch)
    record.blame = blame
    if blame == CUTS:
        record.exit_code, record.stopped = 0, True
    layout.write_json(outcome.folder / layout.LAUNCH, record)
    return replace(outcome, return_code=0) if blame == CUTS else outcome
