"""The process above a guarded job: it answers the job's calls, and cleans up after it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import shutil
import signal
import socket
import subprocess
import threading
from typing import NoReturn

from ..log import GuardLog, describe_fault
from ..overlay import Overlay
from ..paths import SHARED_MEMORY
from ..processes import list_descendants, read_status
from ..settings import GuardSettings
from . import landlock, seccomp
from .file_answers import FileAnswers, read_path
from .process_answers import ProcessAnswers, Refusal
from .seccomp import LATER
from .syscalls import ANSWERED

_PR_SET_CHILD_SUBREAPER = 36
_RELAYED = {
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2),
}
_DRIVER_TIMEOUT_SECONDS = 30


def supervise(settings: GuardSettings, is_started_by_launcher: bool) -> None:
    """Fork. The child returns, confined. The parent is its supervisor, and ends as it does.

    It is the parent because Linux lets only a process's ancestors read its memory, by default.
    If the launcher did not start it, a task of srun did.
    """
    _load_gpu_driver()
    ours, theirs = socket.socketpair()
    parent = os.getppid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_RELAYED, signal.SIGCHLD})
    inherited = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    seccomp.libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if command := os.fork():
        try:
            theirs.close()
            listener = seccomp.Listener(socket.recv_fds(ours, 1, 1)[1][0])
            _Supervisor(settings, listener, is_started_by_launcher).run(command, parent)
        finally:
            os._exit(1)
    signal.signal(signal.SIGCHLD, inherited)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # If memory runs out, Linux is to kill the job, and nothing else of the user's.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    with ours, theirs:
        descriptor = seccomp.install_filter()
        socket.send_fds(theirs, [b"!"], [descriptor])
        os.close(descriptor)
    outputs = ["/proc/self/fd/1", "/proc/self/fd/2"]
    landlock.deny_writes(["/dev", "/proc", settings.scratch, *settings.writable, *outputs])


def _load_gpu_driver() -> None:
    """On a card's first use CUDA runs nvidia-modprobe, which needs rights that the job gives up."""
    is_loaded = all(map(os.path.exists, ("/dev/nvidiactl", "/dev/nvidia-uvm")))
    if not is_loaded and shutil.which("nvidia-modprobe"):
        for command in (["nvidia-smi", "-L"], ["nvidia-modprobe", "-u", "-c=0"]):
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                subprocess.run(command, capture_output=True, timeout=_DRIVER_TIMEOUT_SECONDS)


class _Supervisor:
    def __init__(
        self, settings: GuardSettings, listener: seccomp.Listener, is_started_by_launcher: bool
    ) -> None:
        self._scratch = settings.scratch if is_started_by_launcher else None
        self._listener = listener
        self._log = GuardLog(settings.notes)
        self._overlay = Overlay(settings, _refuse)
        self._answering = threading.Lock()
        self._processes = ProcessAnswers(settings, self._overlay, self._log, is_started_by_launcher)
        files = FileAnswers(self._overlay, listener, is_started_by_launcher, self._log.note_denied)
        # For each call's name, the method that answers it and the position of its first path.
        self._answers = {
            each.name: (
                getattr(files, each.kind, None) or getattr(self._processes, each.kind),
                each.arguments.find("p"),
            )
            for each in ANSWERED.values()
        }

    def run(self, command: int, parent: int) -> NoReturn:
        threading.Thread(target=self._answer_calls, daemon=True).start()
        status = _await_end(command, parent)
        _kill_descendants()
        with self._answering:
            for path in sorted(self._overlay.leftovers, reverse=True):
                _remove_leftover(path)
            if self._scratch is not None and _has_ended(parent):  # The launcher was killed.
                shutil.rmtree(self._scratch, ignore_errors=True)
            _exit_as(status)

    def _answer_calls(self) -> None:
        listener = self._listener
        while True:
            if (call := listener.receive()) is not None:
                with self._answering:
                    result = self._answer(call)
                if result != LATER:
                    listener.answer(call, result)

    def _answer(self, call: seccomp.Call) -> int | None:
        answer, position = self._answers[call.syscall.name]
        try:
            path = read_path(call, position)
            if path.endswith(ProcessAnswers.WATCHED) and self._processes.on_path(call, path):
                return 0
            result: int | None = answer(call, path)
            return result
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._log.note_denied("scratch space was full. Give -o a folder on a larger disk")
            return -(error.errno or errno.EIO)
        except Exception as error:
            reason = str(error) if isinstance(error, Refusal) else describe_fault(error)
            self._log.note_ended(reason, self._processes.find_line(call.thread))
            return LATER  # The launcher sees the note, and ends the job.


def _refuse(reason: str) -> NoReturn:
    raise Refusal(reason)


def _has_ended(parent: int) -> bool:
    """A killed process stays the parent until its last thread ends, though its first has."""
    with contextlib.suppress(OSError):
        if read_status(parent)[:1] == ["Z"]:
            return True
    return os.getppid() != parent


def _await_end(command: int, parent: int) -> int:
    """Pass on the parent's signals. The command has those that went to its whole group."""
    while os.getppid() == parent:
        received = signal.sigwaitinfo({*_RELAYED, signal.SIGCHLD})
        if received.si_signo in _RELAYED and received.si_pid == os.getppid():
            os.kill(command, received.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return ended[1]
    return signal.SIGKILL


def _kill_descendants() -> None:
    """Orphans become this process's children, so none is left when it has no children."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in list_descendants(os.getpid()):
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
                os.waitpid(-1, 0)


def _remove_leftover(path: str) -> None:
    with contextlib.suppress(OSError):
        if not os.path.isdir(path) or os.path.islink(path):
            os.unlink(path)
        elif path.startswith(SHARED_MEMORY):
            shutil.rmtree(path)
        else:
            os.rmdir(path)  # If another program has put something there, it stays.


def _exit_as(status: int) -> NoReturn:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    os._exit(code if code >= 0 else 128 - code)
