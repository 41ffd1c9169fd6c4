"""Runs the user's command under capture, from start to end."""

import contextlib
import math
import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from ..errors import ProfilerError
from ..inside import protocol
from ..inside.guard.settings import GUARD_VARIABLE, GuardSettings
from ..store.notes import find_first_failure
from ..store.records import ReportWarning
from . import processes
from .command import environment_for, keep_hooks
from .fork_client import Fork, Preloader
from .guard import STARTER, refuse_unhooked
from .jobs import find_job
from .monitor import Monitor
from .options import Options
from .signals import SignalRelay

# Time for the command to become a Python that py-spy recognises.
_START_SECONDS = 0.1
# Time for a job that the guard has stopped to write what it has measured.
_FLUSH_SECONDS = 0.4
# How long halted ranks wait for one that may never reach the same iteration.
_MOST_HALT_SECONDS = 120.0
# Ranks on other nodes cannot be watched, and may still be finishing the last collective.
_REMOTE_HALT_SECONDS = 3.0


@dataclass(frozen=True)
class Outcome:
    return_code: int  # 0 after `--stop`; negative after a signal
    interrupted: bool
    has_trained: bool
    folder: Path  # the launch's own
    is_refused: bool = False  # The guard ended it.


def launch(
    command: list[str],
    run: Path,
    options: Options,
    on_captured: Callable[[], None] = lambda: None,
    log: IO[bytes] | None = None,
    limit_seconds: float = math.inf,
    meanwhile: Callable[[], None] | None = None,
    sources: Mapping[str, bytes | None] | None = None,
    preloader: Preloader | None = None,
    read_scratch: Callable[[Path], None] = lambda _: None,
) -> Outcome:
    """Add one launch to the run folder. `on_captured` is called if training outlasts capture.

    With a `log`, the command's output goes there and it gets no input. Past `limit_seconds` it is
    killed. `meanwhile` runs in a thread once it has started. Under a guard, `sources` maps the
    user's files to what is to stand in their place, and `read_scratch` gets what the job wrote.
    """
    monitor = Monitor(run, command, options, find_job(command))
    with SignalRelay() as signals, contextlib.ExitStack() as stack:
        started, variables = keep_hooks(command), dict[str, str]()
        if options.guard is not None:
            around = options.guard.around(started, monitor.folder, sources or {})
            started, variables = stack.enter_context(around)
        if options.is_seeded:  # Trials are compared with one another.
            variables["PYTHONHASHSEED"] = os.environ.get("PYTHONHASHSEED", "0")
        environment = environment_for(monitor.settings, variables)
        has_supervisor = str(STARTER) in started
        fork = None
        if preloader is not None and log is not None and has_supervisor:
            fork = preloader.fork(command, environment, log.name)
        child = _Child(fork or _start(started, environment, log, command[0]), has_supervisor)
        monitor.sample_setup(child.await_start())
        helper = threading.Thread(target=meanwhile, daemon=True)
        helper.start()
        deadline = time.monotonic() + limit_seconds
        on_continuing = None if options.stop else on_captured
        stopped = _await_end(child, monitor, signals, on_continuing, deadline)
        return_code = 0 if stopped else child.process.wait()
        if monitor.is_refused or (monitor.is_finished and find_first_failure(monitor.folder)):
            return_code = 1
        # Workers whose trainer was killed would linger for some seconds.
        for pid, workers in monitor.workers.items():
            if not processes.is_alive(pid):
                processes.kill(workers)
        exit_code = return_code if return_code >= 0 else 128 - return_code
        helper.join()
        monitor.finish(exit_code, stopped, signals.interrupted)
        if options.guard is not None and not (return_code or signals.interrupted):
            read_scratch(Path(GuardSettings.decode(variables[GUARD_VARIABLE]).scratch))
    interrupted, has_trained = signals.interrupted, monitor.has_trained
    return Outcome(return_code, interrupted, has_trained, monitor.folder, monitor.is_refused)


def _start(
    command: list[str], environment: dict[str, str], log: IO[bytes] | None, program: str
) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL if log else None,
            stdout=log,
            stderr=log,
            close_fds=False,  # The script may have been handed descriptors, as by `<(...)`.
            preexec_fn=processes.ending_with_parent(),
        )
    except OSError as error:
        message = f"Cannot run {program!r}: {error.strerror}. Check that it is a program."
        raise ProfilerError(message) from error


@dataclass(frozen=True)
class _Child:
    process: "subprocess.Popen[bytes] | Fork"
    is_supervisor: bool  # It is the command's parent, and cleans up once the command has ended.

    def list_command_processes(self) -> list[psutil.Process]:
        family = processes.family_of(self.process.pid)
        return family[1:] if self.is_supervisor else family

    def await_start(self) -> int:
        """Return the command's pid."""
        while not (found := self.list_command_processes()) and self.process.poll() is None:
            time.sleep(_START_SECONDS / 10)
        time.sleep(_START_SECONDS)
        return found[0].pid if found else self.process.pid


def _await_end(
    child: _Child,
    monitor: Monitor,
    signals: SignalRelay,
    on_captured: Callable[[], None] | None,
    deadline: float,
) -> bool:
    """Wait for the command's end, and return whether `--stop` brought it about."""
    first_halt: float | None = None
    while child.process.poll() is None:
        signals.relay(child.process.send_signal)
        monitor.poll()
        if on_captured is not None and monitor.is_captured and monitor.training:
            monitor.store_sources()
            on_captured()
            on_captured = None
        if monitor.has_halted:
            first_halt = first_halt or time.monotonic()
            if time.monotonic() >= first_halt + _choose_halt_seconds(monitor):
                _kill(child, monitor)
                break
        if monitor.is_finished or time.monotonic() > monitor.rehearsal_deadline:
            _kill(child, monitor)
            return True
        if monitor.options.guard and not (child.is_supervisor or monitor.trainers):
            refuse_unhooked(child.list_command_processes(), monitor.folder)
        if monitor.is_refused:
            deadline = min(deadline, time.monotonic() + _FLUSH_SECONDS)
        if time.monotonic() > deadline:
            _kill(child, monitor)
        time.sleep(monitor.poll_seconds)
    monitor.poll()
    return monitor.has_halted and not monitor.is_refused


def _choose_halt_seconds(monitor: Monitor) -> float:
    """How long after the first rank has halted the job is killed."""
    if any(trainer.stage != protocol.HALTED for trainer in monitor.training):
        return _MOST_HALT_SECONDS
    return _REMOTE_HALT_SECONDS if monitor.has_remote_ranks else 0


def _kill(child: _Child, monitor: Monitor) -> None:
    def list_all() -> list[psutil.Process]:
        """Under srun, the processes that train are not descendants of the command."""
        trainers = (each for x in monitor.training for each in processes.family_of(x.pid))
        return [*child.list_command_processes(), *trainers]

    guard = monitor.options.guard
    if guard and guard.writable and not processes.await_writes(list_all()):
        monitor.launch.warnings.append(ReportWarning("unfinished-save", protocol.UNFINISHED))
    processes.kill(list_all())
    child.process.wait()
