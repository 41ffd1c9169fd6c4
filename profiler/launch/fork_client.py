"""Starts trials as forks of a Python that has the libraries imported: `inside/fork_server.py`."""

import contextlib
import json
import os
import select
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ..inside.fork_server import NEEDS_FRESH_START, VARIABLE
from ..inside.guard.processes import PYTHON
from ..inside.guard.settings import GUARD_VARIABLE
from ..inside.settings import VARIABLE as CAPTURE_VARIABLE
from . import processes
from .command import count_env_words

_MOST_SERVERS = 3  # one for each set of variables
_PER_TRIAL_VARIABLES = (GUARD_VARIABLE, CAPTURE_VARIABLE)


class Fork:
    """As much of `subprocess.Popen` as the launcher uses."""

    def __init__(self, server: "subprocess.Popen[bytes]") -> None:
        assert server.stdout is not None
        self._answers = server.stdout
        self.pid = int(self._answers.readline())
        self.returncode: int | None = None

    def poll(self) -> int | None:
        is_over = self.returncode is None and select.select([self._answers], [], [], 0)[0]
        return self.wait() if is_over else self.returncode

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = int(self._answers.readline() or NEEDS_FRESH_START)
        return self.returncode

    def send_signal(self, number: int) -> None:
        """Signal the command itself, since its supervisor relays only its own parent's signals."""
        for each in processes.family_of(self.pid)[1:2]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each.pid, number)


class Preloader:
    def __init__(self, modules: list[str]) -> None:
        self._modules = modules
        self._servers: dict[tuple[str, ...], subprocess.Popen[bytes]] = {}

    def fork(self, command: list[str], environment: Mapping[str, str], log: str) -> Fork | None:
        """Start the command as a fork of a server. None if it has to be started afresh."""
        if (count := count_program_words(command)) is None:
            return None
        program = tuple(command[:count])
        if program not in self._servers:
            if not _has_hooks(program, environment):
                return None
            if len(self._servers) == _MOST_SERVERS:
                # The first server is the unchanged command's, which is needed again.
                _kill_server(self._servers.pop(list(self._servers)[1]))
            self._servers[program] = self._start(program, environment)
        server = self._servers[program]
        variables = {name: environment[name] for name in _PER_TRIAL_VARIABLES}
        try:
            _send(server, {"arguments": command[count:], "variables": variables, "log": log})
            return Fork(server)
        except (OSError, ValueError):
            return None

    def close(self) -> None:
        while self._servers:
            _kill_server(self._servers.popitem()[1])

    def _start(
        self, program: tuple[str, ...], environment: Mapping[str, str]
    ) -> "subprocess.Popen[bytes]":
        server = subprocess.Popen(
            program,
            # The guard knows its own processes by the variables that they were started with.
            env={**environment, VARIABLE: "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            preexec_fn=processes.ending_with_parent(),
        )
        with contextlib.suppress(OSError):
            _send(server, self._modules)
        return server


def count_program_words(command: list[str]) -> int | None:
    """The number of words before the script's arguments.

    None unless the command is plainly Python: any other program would run the job unguarded.
    """
    start = count_env_words(command)
    settings, words = command[:start], command[start:]
    if not words or any(each.startswith("PYTHON") for each in settings):
        return None
    if not PYTHON.fullmatch(Path(words[0]).name):
        return start + 1 if _find_python(words[0]) else None
    start += 2 if words[1:2] == ["-u"] else 1
    match command[start:]:
        case ["-m", _, *_]:
            return start + 2
        case [script, *_] if script.endswith(".py"):
            return start + 1
    return None


def _has_hooks(program: tuple[str, ...], environment: Mapping[str, str]) -> bool:
    """Whether our sitecustomize runs there. A `python` may be a wrapper that drops PYTHONPATH."""
    start = count_env_words(list(program))
    python = _find_python(program[start])
    probe = [*program[:start], python or "false", "-c", "raise SystemExit(1)"]
    variables = {**environment, VARIABLE: "1"}
    return not subprocess.run(probe, input=b"[]\n", env=variables, capture_output=True).returncode


def _find_python(program: str) -> str | None:
    """The program if it is Python, or else the Python that its `#!` line names."""
    if not PYTHON.fullmatch(Path(program).name):
        with contextlib.suppress(OSError), open(shutil.which(program) or "", "rb") as script:
            program = os.fsdecode(script.readline(256).strip()).removeprefix("#!")
    return program if PYTHON.fullmatch(Path(program).name) and " " not in program else None


def _send(server: "subprocess.Popen[bytes]", message: object) -> None:
    assert server.stdin is not None
    line = json.dumps(message).encode() + b"\n"
    while line:
        line = line[server.stdin.write(line) :]


def _kill_server(server: "subprocess.Popen[bytes]") -> None:
    server.kill()
    server.communicate()
