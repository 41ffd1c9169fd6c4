"""Follows a launch's notes as they are written, and acts on them from outside the trainers."""

import contextlib
import errno
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..inside import protocol
from ..inside.settings import CaptureSettings
from ..store import folder as layout
from ..store.notes import NoteReader
from ..store.records import (
    AnyNote,
    ClusterJob,
    Fact,
    ProcessNote,
    Progress,
    ReportWarning,
    Site,
    Stage,
    TrialNote,
    Workers,
)
from ..units import duration
from .guard import explain_guard
from .options import Options
from .processes import is_alive
from .resources.machine import describe_launch, list_gpus
from .resources.machine_rates import store_rates
from .resources.recorder import UsageRecorder
from .resources.system import count_usable_cores
from .samplers.sampling import CoreUse, Sampling, choose_rehearsal_rate, choose_window_rate
from .sources import store_sources

# Between polls: while py-spy has to start or stop on time, and once nothing is urgent.
_FAST_POLL_SECONDS, _SLOW_POLL_SECONDS = 0.02, 0.1
# A poll costs about as much as a sample, and a full reading of usage as much again.
_SAMPLES_PER_POLL = 4
_POLLS_PER_READING = 2.5
_FLUSH_NS = 3 * 10**8  # By then a trainer's notes are on disk.
_SECONDS_BETWEEN_NOTICES = 15.0
_DISK_CHECK_SECONDS = 1.0
_MOST_OVERRUN_SECONDS = 10.0  # of a rehearsal, beyond its budget
_DISK_FULL = "The disk that holds the run folder was full"
_DISK_REMEDY = "Free some space, or give -o a folder on another disk."


@dataclass
class TrainingProcess:
    """A process that writes records."""

    pid: int
    reader: NoteReader
    about: ProcessNote | None = None
    stage: str = ""
    most_workers: int = 0  # of any one loader
    sample_from_ns: int | None = None  # while its stage is sampled, and py-spy is yet to start
    expected_ns: int | None = None  # the window's length
    is_captured: bool = False
    is_gone: bool = False


class ProgressMeter:
    """Tells the user how long capture will take, when iterations are slow."""

    def __init__(self) -> None:
        self._since: tuple[int, float] | None = None  # iterations and time at the last notice

    def describe(self, iterations: int, goal: int | None, now: float) -> str | None:
        """A notice, if one is due."""
        if self._since is None:
            self._since = iterations, now
        done, seconds = iterations - self._since[0], now - self._since[1]
        if done <= 0 or seconds < _SECONDS_BETWEEN_NOTICES:
            return None
        self._since = iterations, now
        if goal is None:
            return f"Iteration {iterations}; capturing until the first epoch ends."
        if iterations > goal:
            return f"Iteration {iterations}; going on to the work that comes now and then."
        left = (goal - iterations) * seconds / done
        return f"Iteration {iterations} of {goal} to capture, about {duration(left)} left."


class Monitor:
    """Runs py-spy and the usage recorder for one launch. Their errors never reach the caller."""

    def __init__(
        self, run: Path, command: list[str], options: Options, job: ClusterJob | None = None
    ) -> None:
        self.trainers: dict[int, TrainingProcess] = {}
        self.workers: dict[int, list[psutil.Process]] = {}  # by trainer
        self.has_trained = False
        self.is_refused = False  # The guard wants the job ended.
        self.is_finished = False  # Training is over, and what a wrapper does next is not run.
        self.rehearsal_deadline = math.inf
        self.options = options
        self._meter = ProgressMeter()
        self._files: set[str] = set()
        self._has_failed = False
        self._has_filled_disk = False
        self._disk_checked_at = 0.0
        self._is_on_cpu = False
        self.launch = describe_launch(command, options.keep_text)
        self.launch.job = job
        self.launch.window_start, self.launch.window_stop = options.window
        self.launch.assignments = list(options.assignments)
        self.launch.preview = self.launch.rehearsed = options.rehearsal is not None
        self.launch.will_stop = options.stop
        self.folder = layout.create_launch(run, self.launch)
        self._sampling = Sampling(self.folder)
        self._usage = UsageRecorder(self.folder)

    @property
    def settings(self) -> CaptureSettings:
        options = self.options
        return CaptureSettings(
            str(self.folder),
            os.getpid(),
            *options.window,
            options.stop,
            options.trace,
            options.assignments,
            options.is_seeded,
            options.rehearsal,
            options.keep_text,
        )

    @property
    def training(self) -> list[TrainingProcess]:
        """The live processes that have made an update."""
        return [
            trainer
            for trainer in self.trainers.values()
            if trainer.stage not in ("", protocol.ENDED) and is_alive(trainer.pid)
        ]

    @property
    def is_captured(self) -> bool:
        """Whether the window and the trace are on disk, for every process that trains."""
        trainers = [trainer for trainer in self.trainers.values() if trainer.stage]
        return bool(trainers) and all(t.is_captured for t in trainers) and self._sampling.is_idle

    @property
    def has_halted(self) -> bool:
        return any(trainer.stage == protocol.HALTED for trainer in self.trainers.values())

    @property
    def has_remote_ranks(self) -> bool:
        ranks = [each.about for each in self.trainers.values() if each.about and each.stage]
        return any((about.world_size or 1) > len(ranks) for about in ranks)

    @property
    def poll_seconds(self) -> float:
        if self.is_captured or self._has_failed or self.rehearsal_deadline < math.inf:
            return _SLOW_POLL_SECONDS
        per_second = self._sampling.steady_per_second
        return _SAMPLES_PER_POLL / per_second if per_second else _FAST_POLL_SECONDS

    def sample_setup(self, pid: int) -> None:
        self._call_safely(lambda: self._sampling.start_setup(pid))

    def poll(self) -> None:
        self._call_safely(self._read_new_notes)
        self._call_safely(self._check_disk)
        self._call_safely(self._sample_loops)
        self._call_safely(self._sampling.poll)
        families = {pid: self.workers.get(pid, []) for pid in self.trainers}
        least_seconds = _POLLS_PER_READING * self.poll_seconds
        self._call_safely(lambda: self._usage.poll(families, self.is_captured, least_seconds))

    def store_sources(self) -> None:
        """Libraries' sources are stored only at the end, since hiding their text takes a core."""
        about = next((each.about for each in self.trainers.values() if each.about), None)
        rehearsal = self.options.rehearsal
        libraries = self.launch.ended_ns is not None and not (rehearsal and rehearsal.trial)
        if self.options.source and about is not None:
            files, keep_text = self._files, self.options.keep_text
            self._call_safely(
                lambda: store_sources(self.folder, files, about, libraries, keep_text)
            )

    def finish(self, exit_code: int, stopped: bool, interrupted: bool) -> None:
        launch = self.launch
        launch.ended_ns = time.perf_counter_ns()
        launch.exit_code, launch.stopped, launch.interrupted = exit_code, stopped, interrupted
        self._call_safely(self._read_new_notes)
        self._call_safely(self._sampling.finish)
        self._call_safely(self._usage.finish)
        self.store_sources()
        if self.options.trace is not False:
            self._call_safely(lambda: store_rates(self.folder))
        if self._is_on_cpu:
            launch.machine.gpus = list_gpus()
        launch.warnings += self._sampling.warnings
        for message in explain_guard(self.folder, has_failed=bool(exit_code) and not interrupted):
            launch.warnings.append(ReportWarning("file-guard", message))
            if not self.has_trained and not self.options.is_seeded:  # No report will say it.
                notify(message)
        if not self._has_filled_disk:
            self._call_safely(lambda: layout.write_json(self.folder / layout.LAUNCH, launch))
        if self._has_filled_disk:
            # py-spy fails on a full disk too, and its own remedy would mislead.
            message = f"{_DISK_FULL}, so records were lost. {_DISK_REMEDY}"
            launch.warnings = [x for x in launch.warnings if x not in self._sampling.warnings]
            launch.warnings.append(ReportWarning("incomplete", message))
            self._call_safely(lambda: layout.overwrite_launch(self.folder, launch))

    def _call_safely(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                if not self._has_filled_disk:
                    notify(f"{_DISK_FULL}. {_DISK_REMEDY}")
                self._has_filled_disk = True
            elif not self._has_failed:
                notify(f"Part of the profile was lost ({error}). Training is not affected.")
            self._has_failed = True

    def _check_disk(self) -> None:
        """A trainer cannot note that its disk is full, and there may be room again by the end."""
        if time.monotonic() - self._disk_checked_at >= _DISK_CHECK_SECONDS:
            self._disk_checked_at = time.monotonic()
            # Root may write beyond this count, and some network disks always give 0.
            if os.statvfs(self.folder).f_bavail == 0:
                with tempfile.TemporaryFile(dir=self.folder) as probe:
                    probe.write(bytes(4096))

    def _read_new_notes(self) -> None:
        for name in os.listdir(self.folder):
            if name.endswith(".notes"):
                pid = int(name.removesuffix(".notes"))
                if pid not in self.trainers:
                    self.trainers[pid] = TrainingProcess(pid, NoteReader(self.folder / name))
                trainer = self.trainers[pid]
                # A script may go through thousands of children, so ended ones are not read again.
                if not trainer.is_gone:
                    trainer.is_gone = trainer.stage == protocol.ENDED and not is_alive(pid)
                    for note in trainer.reader.read_new():
                        self._act_on(note, trainer)

    def _act_on(self, note: AnyNote, trainer: TrainingProcess) -> None:
        match note:
            case ProcessNote():
                trainer.about = note
                if note.main_file is not None:
                    self._files.add(note.main_file)
            case Site():
                self._files.update(file for file, _, _ in note.stack)
                if note.loader is not None:
                    trainer.most_workers = max(trainer.most_workers, note.loader.workers)
            case Fact(name="devices"):
                self._is_on_cpu = note.value == ["cpu"]
            case Workers():
                known = [each for each in self.workers.get(trainer.pid, ()) if each.is_running()]
                for pid in note.pids:
                    with contextlib.suppress(psutil.Error):
                        known.append(psutil.Process(pid))
                self.workers[trainer.pid] = list(dict.fromkeys(known))
            case Progress() if trainer.about is None or not trainer.about.rank:
                if notice := self._meter.describe(note.iterations, note.goal, time.monotonic()):
                    notify(notice)
            case TrialNote(event=protocol.REFUSED):
                self.is_refused = True
            case TrialNote(event=protocol.FINISHED):
                self.is_finished = True
            case Stage():
                self._enter_stage(note, trainer)

    def _enter_stage(self, note: Stage, trainer: TrainingProcess) -> None:
        is_first, stage = not trainer.stage, note.name
        trainer.stage, trainer.expected_ns, trainer.sample_from_ns = stage, note.expected_ns, None
        if stage in (protocol.TRAINING, protocol.WINDOW_OPEN):
            self.has_trained = True
            self._sampling.stop_setup()
        if stage == protocol.REHEARSING and (rehearsal := self.options.rehearsal):
            # A rehearsal keeps to its budget by itself, unless it is held up in one long call.
            seconds = rehearsal.budget_seconds + _MOST_OVERRUN_SECONDS
            self.rehearsal_deadline = time.monotonic() + seconds
        self._sampling.stop_loop(trainer.pid)
        if stage == protocol.WINDOW_OPEN:
            # If the window opens with the run, the notes do not yet say how many workers it has.
            trainer.sample_from_ns = time.perf_counter_ns() + (_FLUSH_NS if is_first else 0)
        elif stage in protocol.SAMPLED_PERIODS and self.settings.samples_whole_job:
            trainer.sample_from_ns = time.perf_counter_ns()
        trainer.is_captured |= stage in (protocol.CAPTURED, protocol.ENDED)

    def _sample_loops(self) -> None:
        now_ns = time.perf_counter_ns()
        for trainer in self.trainers.values():
            if trainer.sample_from_ns is not None and trainer.sample_from_ns <= now_ns:
                trainer.sample_from_ns = None
                is_compared = self.options.is_seeded and not self.options.trace
                period, core_use = protocol.SAMPLED_PERIODS[trainer.stage], self._measure_core_use()
                if period == protocol.WINDOW:
                    rate = choose_window_rate(trainer.expected_ns, core_use, is_compared)
                else:
                    rate = choose_rehearsal_rate(core_use)
                self._sampling.start_loop(trainer.pid, period, rate)

    def _measure_core_use(self) -> CoreUse:
        """On a device, or before a model is seen, torch's threads are taken to be idle."""
        training = self.training
        threads = sum(each.about.torch_threads or 1 for each in training if each.about)
        return CoreUse(
            cores=count_usable_cores(psutil.Process()),
            trainers=max(1, len(training)),
            workers=sum(max(t.most_workers, len(self.workers.get(t.pid, ()))) for t in training),
            busy_threads=threads if self._is_on_cpu else 0,
        )


def notify(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"trainprof: {message}", file=sys.stderr, flush=True)
