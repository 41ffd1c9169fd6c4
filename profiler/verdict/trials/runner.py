"""Runs the command for real, once, with a change applied and its files guarded."""

import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from ...analysis.assemble import Analysis, NoTrainingError, analyse
from ...analysis.rehearsal import has_reached_end
from ...changes.patches import apply_to_command, list_new_files
from ...errors import ProfilerError
from ...fixes.fix import Change
from ...inside.fork_server import NEEDS_FRESH_START
from ...inside.hiding.command import hide_command
from ...inside.hiding.messages import hide_message
from ...inside.rehearsal.settings import RehearsalSettings
from ...launch.fork_client import Preloader
from ...launch.guard import Guard, explain_guard
from ...launch.launcher import Outcome, launch
from ...launch.options import Options
from ...launch.preview import find_failure
from ...launch.sources import store_patched
from ...store.folder import create_run, is_in_use, list_launches, writing_in
from ...store.records import Unseen
from ...store.run import open_run
from ..proof.reading import read_outputs, read_trainings
from ..proof.trial_record import TrialRecord

PROFILE = "profile"

_PROFILE_REHEARSAL = RehearsalSettings(60.0, is_brief=True)
_MOST_PROFILE_SECONDS = 3600.0  # without a budget
_TAIL_BYTES, _MOST_QUOTED_CHARACTERS = 20_000, 300  # of a failed run's output
_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: )?(\S*(?:Error|Exception)\b.*|.*: error: .*)$", re.M)


class TrialFailedError(Exception):
    """The message says why, in a sentence."""

    def __init__(self, message: str, may_be_due_to_cuts: bool = False) -> None:
        super().__init__(message)
        self.may_be_due_to_cuts = may_be_due_to_cuts


class Progress(Protocol):
    def say(self, notice: str) -> None: ...

    def begin(self, activity: str) -> None: ...


@dataclass(frozen=True)
class TrialSetup:
    """What is to be run, and where its records go."""

    command: list[str]
    folder: Path
    guard: Guard = field(default_factory=Guard)
    keep_text: bool = False

    def prepare(self) -> None:
        self.guard.check(self.command)
        with writing_in(folder := self.folder):
            if is_in_use(folder):
                raise ProfilerError(f"{folder} is already in use. Choose a new or empty folder.")
            folder.mkdir(parents=True, exist_ok=True)


class Runner:
    def __init__(self, job: TrialSetup, progress: Progress) -> None:
        self.job = job
        self.runs = 0
        self.mutes_dropout = False  # in every trial
        self.describe_time_left: Callable[[], str] = str
        self._progress = progress
        self._libraries: list[str] = []
        self._preloader: Preloader | None = None

    def close(self) -> None:
        """From here on, each run pays for its own imports."""
        if self._preloader is not None:
            self._preloader.close()
        self._preloader = None

    def profile(
        self, change: Change, window: tuple[int, int | None], budget_seconds: float | None
    ) -> Analysis:
        """The first run, which is traced. It warms every cache, so its time is never compared."""
        folder, seconds = self.job.folder / PROFILE, budget_seconds or _MOST_PROFILE_SECONDS
        options = Options(window, trace=True, rehearsal=_PROFILE_REHEARSAL)
        try:
            analysis, _ = self._run(change, folder, options, seconds)
        except TrialFailedError as error:
            if not error.may_be_due_to_cuts:
                raise
            shutil.rmtree(folder)
            analysis, _ = self._run(change, folder, replace(options, rehearsal=None), seconds)
        self._libraries = analysis.measured.process.facts.get("libraries", [])
        return analysis

    def preload(self) -> None:
        """From here on, fork the runs from a Python that has the profile's libraries imported."""
        self._preloader = Preloader(self._libraries)

    def discard_latest(self, run: Path) -> None:
        launches = list_launches(run)
        shutil.rmtree(max(launches, key=lambda each: launches[each].repeat))

    def rehearse(
        self, change: Change, folder: Path, options: Options, seconds: float, is_baseline: bool
    ) -> tuple[Analysis, TrialRecord]:
        """Run a trial. If the baseline fails, preloading may be why, so it is tried without."""
        if self.mutes_dropout and options.rehearsal:
            options = replace(options, rehearsal=options.rehearsal._replace(mutes_dropout=True))
        try:
            analysis, record = self._run(change, folder, replace(options, trace=False), seconds)
        except TrialFailedError as error:
            if self._preloader is None or not is_baseline or error.may_be_due_to_cuts:
                raise
            self.close()
            return self.rehearse(change, folder, options, seconds, is_baseline)
        if not record.trainings:
            raise TrialFailedError("Its training could not be followed, so nothing can be proved.")
        unseen = analysis.measured.process.notes_of(Unseen)
        is_early = any(each.reason.startswith("stopped") for each in unseen)
        has_ended = has_reached_end(analysis.measured) and not is_early
        return analysis, replace(record, reached_end=has_ended)

    def _run(
        self, change: Change, run: Path, options: Options, seconds: float
    ) -> tuple[Analysis, TrialRecord]:
        self.runs += 1
        self._progress.begin(f"Run {self.runs}: {change.title}{self.describe_time_left()}")
        create_run(run, append=True)
        job, log, record = self.job, self._create_log(run), TrialRecord([], {}, False)
        command, files = apply_to_command(change.edit, job.command), list_new_files(change.edit)
        options = replace(
            options, stop=True, guard=job.guard, is_seeded=True, keep_text=job.keep_text
        )

        def read(scratch: Path) -> None:
            if trainings := read_trainings(scratch):
                record.trainings.extend(trainings)
                record.outputs.update(read_outputs(scratch, log, files, trainings))

        while True:
            deadline = time.monotonic() + seconds
            with log.open("ab") as output:
                output.truncate(0)
                outcome = launch(
                    command,
                    run,
                    options,
                    log=output,
                    limit_seconds=seconds,
                    sources=files,
                    preloader=self._preloader,
                    read_scratch=read,
                )
            if outcome.return_code != NEEDS_FRESH_START or self._preloader is None:
                break
            shutil.rmtree(outcome.folder)
            self.close()
        try:
            if outcome.interrupted:
                log.unlink()
                raise KeyboardInterrupt
            limit = seconds if time.monotonic() >= deadline else 0
            if fault := _explain_ending(outcome, log, limit, partial(self._quote, command)):
                failure = find_failure(outcome)
                is_cut = failure is not None and (failure.follows_cut or failure.follows_watching)
                raise TrialFailedError(f"{fault} Its output is in {log}.", is_cut)
            if files:
                store_patched(outcome.folder, files, job.keep_text)
            analysis = _analyse(run, log)
        except BaseException:
            # A comparison of the folder must not count a run that broke off.
            outcome.folder.rename(run / f"failed-{self.runs}")
            raise
        if not job.keep_text:
            log.unlink()
        return analysis, record

    def _create_log(self, run: Path) -> Path:
        """A script may print anything, so its output is no part of the folder that gets shared."""
        if self.job.keep_text:
            return run.resolve() / f"output-{self.runs}.log"
        descriptor, path = tempfile.mkstemp(".log", f"trainprof-output-{self.runs}-")
        os.close(descriptor)
        return Path(path)

    def _quote(self, command: list[str], error_line: str) -> str:
        """Print the line whole, and return only its harmless words, for the stored result."""
        known = [*re.findall(r"^[\w.]*(?:Error|Exception)\b", error_line), *hide_command(command)]
        hidden = error_line if self.job.keep_text else hide_message(error_line, " ".join(known))
        if hidden != error_line:
            self._progress.say(f"Run {self.runs} failed: {error_line}")
        return hidden


def _analyse(run: Path, log: Path) -> Analysis:
    try:
        analysis = analyse(open_run(run).repeats[-1])
    except NoTrainingError:
        analysis = None
    if analysis is None or not analysis.report.window.seconds:
        raise TrialFailedError(f"No training was seen. Its output is in {log}.")
    if faults := [each for each in analysis.report.warnings if each.id == "capture-fault"]:
        raise TrialFailedError(faults[0].message)
    return analysis


def _explain_ending(
    outcome: Outcome, log: Path, exceeded_seconds: float, quote: Callable[[str], str]
) -> str | None:
    if outcome.is_refused:
        return explain_guard(outcome.folder, has_failed=True)[0]
    if outcome.return_code == 0:
        return None
    if exceeded_seconds:
        return (
            f"It was ended after {exceeded_seconds:.0f} s, without having reached the window's end."
        )
    if outcome.return_code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return "It was killed, most likely for want of memory."
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        tail = file.read().decode(errors="replace")
    # torchrun's own error follows that of the script.
    errors = [line for line in _ERROR_LINE.findall(tail) if "ChildFailedError" not in line]
    words = (errors or tail.strip().splitlines() or ["no output"])[-1].strip()[
        :_MOST_QUOTED_CHARACTERS
    ]
    fault = f"It failed with exit code {outcome.return_code} ({quote(words)})."
    return " ".join([fault, *explain_guard(outcome.folder, has_failed=True)])
