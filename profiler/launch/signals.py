"""Passes signals on to the command, so that it gets each exactly once."""

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_SECONDS = 0.05  # for the witness to die of a signal that the whole group got


class SignalRelay:
    """Ctrl-C and schedulers signal the whole process group; `kill PID` signals the launcher alone.

    A second SIGINT would interrupt the script's clean-up after the first. So an idle `cat` in the
    same group serves as a witness: if a signal kills it too, the command already has that signal.
    """

    def __init__(self) -> None:
        self.interrupted = False
        self._pending: list[int] = []
        self._previous: dict[int, Any] = {}
        self._witness: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "SignalRelay":
        for number in _FORWARDED:
            # One that is ignored, as under nohup, must stay so for the command to inherit.
            if signal.getsignal(number) != signal.SIG_IGN:
                self._previous[number] = signal.signal(number, self._receive)
        self._replace_witness()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        self._kill_witness()

    def relay(self, send: Callable[[int], None]) -> None:
        while self._pending:
            number = self._pending.pop(0)
            if self._witness_died_of() != number:
                send(number)

    def _receive(self, number: int, _: FrameType | None) -> None:
        self.interrupted |= number in _ENDING
        self._pending.append(number)

    def _witness_died_of(self) -> int | None:
        if self._witness is None:
            return None
        try:
            code = self._witness.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        self._replace_witness()
        return -code

    def _replace_witness(self) -> None:
        self._kill_witness()
        with contextlib.suppress(OSError):
            self._witness = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )

    def _kill_witness(self) -> None:
        if self._witness is not None:
            self._witness.kill()
            self._witness.communicate()
            self._witness = None


def exit_as(return_code: int) -> NoReturn:
    """Leave as the command did. A shell's loop ends on Ctrl-C only if its child died of SIGINT."""
    if return_code >= 0:
        raise SystemExit(return_code)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(-return_code, signal.SIG_DFL)
    os.kill(os.getpid(), -return_code)
    raise SystemExit(128 - return_code)
