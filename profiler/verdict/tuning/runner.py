"""Runs the command for real, once, with a change applied and its files guarded."""

import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...analysis.assemble import Analysis, NoTrainingError, analyse
from ...changes.patches import apply_to_source
from ...inside.hiding.command import hide_command
from ...inside.hiding.messages import hide_message
from ...inside.protocol import APPLIED
from ...inside.rehearsal.settings import RehearsalSettings
from ...launch.guard import Guard, explain_guard
from ...launch.launcher import Outcome, launch
from ...launch.options import Options
from ...launch.preview import find_failure, spare
from ...launch.sources import store_patched
from ...store.folder import create_run
from ...store.notes import read_trial_notes
from ...store.run import open_run
from .copies import point_at_copies
from .measurement import Measurement, measure
from .search import TrialFailedError
from .variants import BASELINE, Variant

TRIALS = "trials"

_REHEARSAL_SECONDS = 60.0
_TAIL_BYTES = 20_000
_LAST_WORDS = re.compile(r"^(?:\[rank\d+\]: )?(\S*(?:Error|Exception)\b.*|.*: error: .*)$", re.M)


class CommandRunner:
    def __init__(
        self,
        command: list[str],
        folder: Path,
        guard: Guard,
        on_run: Callable[[str], None],
        say: Callable[[str], None],
        keep_text: bool,
    ) -> None:
        self.window: tuple[int, int | None] = Options().window
        self.runs = 0
        self._command = command
        self._folder = folder
        self._guard = guard
        self._on_run = on_run
        self._say = say
        self._keep_text = keep_text
        self._names: dict[str, str] = {}  # by title
        self._rehearsal: RehearsalSettings | None = RehearsalSettings(_REHEARSAL_SECONDS, True)

    def run(self, change: Variant, limit_seconds: float, attempt: int | None) -> Measurement:
        return self.run_in(self.folder_of(change, attempt), change, limit_seconds)[0]

    def folder_of(self, change: Variant, attempt: int | None) -> Path:
        if attempt is not None:
            side = "before" if change is BASELINE else "after"
            return self._folder / TRIALS / f"final-{attempt}-{side}"
        stem = re.sub(r"[^A-Za-z0-9]+", "-", change.id if change.arguments else change.title).strip(
            "-"
        )[:40]
        name = self._names.setdefault(change.title, f"{len(self._names) + 1}-{stem}")
        return self._folder / TRIALS / name

    def run_in(
        self, run: Path, change: Variant, limit_seconds: float, trace: bool = False
    ) -> tuple[Measurement, Analysis]:
        """Each run is a preview, so that it pays for periodic work that the window would miss."""
        self.runs += 1
        self._on_run(change.title)
        create_run(run, append=True)
        log = self._create_log(run)
        started, command = time.monotonic(), change.apply_to(self._command)
        edit = point_at_copies(change.edit, self._folder, in_source=True)
        patched = {file.path: code for file, code in apply_to_source(edit).items()}
        options = Options(
            self.window,
            stop=True,
            trace=trace,
            guard=self._guard,
            tweaks=change.tweaks,
            rehearsal=self._rehearsal,
            keep_text=self._keep_text,
        )
        with log.open("ab") as output:
            outcome = launch(
                command, run, options, log=output, limit_seconds=limit_seconds, sources=patched
            )
        failure = find_failure(outcome) if trace else None  # Only the first run is traced.
        if failure and self._rehearsal and (failure.follows_cut or failure.follows_watching):
            shutil.rmtree(outcome.folder)
            log.unlink()
            # With less cut, and then with no more than the window.
            self._rehearsal = spare(self._rehearsal, failure) if self.runs == 1 else None
            return self.run_in(run, change, limit_seconds, trace)
        try:
            if outcome.interrupted:
                log.unlink()
                raise KeyboardInterrupt
            quote = partial(self._quote, command)
            is_late = time.monotonic() - started >= limit_seconds
            if fault := _explain_ending(outcome, log, limit_seconds if is_late else 0, quote):
                raise TrialFailedError(f"{fault} Its output is in {log}.")
            if patched:
                store_patched(outcome.folder, patched, self._keep_text)
            analysis = _analyse(run, log)
            if change.tweaks and not read_trial_notes(outcome.folder, APPLIED):
                raise TrialFailedError("The script does nothing that this change could apply to.")
        except BaseException:
            # A comparison of the folder must not count a run that broke off.
            outcome.folder.rename(run / f"failed-{self.runs}")
            raise
        if not self._keep_text:
            log.unlink()
        return measure(analysis, time.monotonic() - started), analysis

    def _create_log(self, run: Path) -> Path:
        """A script may print anything, so its output is no part of the folder that gets shared."""
        if self._keep_text:
            return run / f"output-{self.runs}.log"
        descriptor, path = tempfile.mkstemp(".log", f"trainprof-output-{self.runs}-")
        os.close(descriptor)
        return Path(path)

    def _quote(self, command: list[str], last_words: str) -> str:
        """The terminal gets them whole, and the result only what is known to be harmless."""
        known = [*re.findall(r"^[\w.]*(?:Error|Exception)\b", last_words), *hide_command(command)]
        hidden = last_words if self._keep_text else hide_message(last_words, " ".join(known))
        if hidden != last_words:
            self._say(f"Run {self.runs} failed: {last_words}")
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
    outcome: Outcome, log: Path, passed_limit: float, quote: Callable[[str], str]
) -> str | None:
    if outcome.is_refused:
        return explain_guard(outcome.folder, has_failed=True)[0]
    if outcome.return_code == 0:
        return None
    if passed_limit:
        return f"It was ended after {passed_limit:.0f} s, without having reached the window's end."
    if outcome.return_code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return "It was killed, most likely for want of memory."
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        tail = file.read().decode(errors="replace")
    # torchrun's own error follows that of the script.
    errors = [line for line in _LAST_WORDS.findall(tail) if "ChildFailedError" not in line]
    words = (errors or tail.strip().splitlines() or ["no output"])[-1].strip()[:300]
    fault = f"It failed with exit code {outcome.return_code} ({quote(words)})."
    return " ".join([fault, *explain_guard(outcome.folder, has_failed=True)])
