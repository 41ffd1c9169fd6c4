"""Runs py-spy against a process, and turns what it writes into a samples record."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import psutil

from ...store.folder import write_json
from ...store.records import Samples, ThreadSamples
from ..processes import family_of

REFUSAL_REMEDY = (
    "On macOS it needs root: run trainprof with sudo."
    if sys.platform == "darwin"
    else "It lacks the permission to ptrace: in a container add --cap-add SYS_PTRACE; elsewhere "
    "use sudo, or set kernel.yama.ptrace_scope to 0."
)
FINISH_SECONDS = 5.0  # for py-spy to write its file, once it is told to stop

# The py-spy that each Python needs. The profiled one may be newer than ours.
_LEAST_VERSIONS = {"3.13": "0.4.1", "3.14": "0.4.2"}
_DUMP_SECONDS = 3.0

# py-spy sets its SIGINT handler just after its banner, and writes nothing if signalled sooner.
_HANDLER_SECONDS = 0.05

# A command line may hold anything, newlines too, and is not kept.
_STACK = re.compile(
    r'(?:process (\d+):"(?:(?!process \d+:").)*?";|^)'
    r"thread \((\d+|0x[\dA-Fa-f]+)\)[^;\n]*;([^\n]*) (\d+)$",
    re.MULTILINE | re.DOTALL,
)
_FRAME = re.compile(r"(.+?) \((.+?)(?::(\d+))?\)(?:;|$)")


def find_py_spy() -> str | None:
    if named := os.environ.get("TRAINPROF_PY_SPY"):
        found = shutil.which(named)
    else:
        found = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    return found and os.path.abspath(found)


def is_refusal(log: str) -> bool:
    return re.search("permission denied|not permitted|requires root", log, re.I) is not None


def find_remedy(program: str, pid: int) -> str | None:
    """What to do about a recording that failed. None if the process does not look like Python.

    With --subprocesses, py-spy gives every failure as "No python processes found". So it is asked
    again, about one process.
    """
    python = _find_python(pid)
    target = python.pid if python else pid
    log = ""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        dump = [program, "dump", "--nonblocking", "--pid", str(target)]
        result = subprocess.run(
            dump, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DUMP_SECONDS
        )
        log = result.stderr.decode(errors="replace")
    if is_refusal(log):
        return REFUSAL_REMEDY
    if python is None:
        return None
    version = re.search(r"3\.\d+", _name_program(python))
    if version and (least := _LEAST_VERSIONS.get(version[0])):
        return f"Python {version[0]} needs py-spy {least} or later: `pip install -U py-spy`."
    return f"Check that `py-spy dump --pid {target}` works on this Python, or upgrade py-spy."


def _find_python(pid: int) -> psutil.Process | None:
    """The process, or else the first of its descendants, that runs Python."""
    return next((each for each in family_of(pid) if "python" in _name_program(each)), None)


def _name_program(process: psutil.Process) -> str:
    """The executable's name. The process itself may be named after a script, as torchrun is."""
    try:
        return os.path.basename(process.exe()).lower()
    except psutil.Error:
        return ""


class PySpy:
    """One recording of a process and, if asked, its descendants."""

    def __init__(
        self, program: str, pid: int, output: Path, per_second: int, follows_children: bool = True
    ) -> None:
        self.program = program
        self.pid = pid
        self.per_second = per_second
        self._output = output
        # py-spy's files hold whole command lines, so they stay out of the run folder.
        self._scratch = tempfile.TemporaryDirectory(prefix="trainprof-")
        self._raw = Path(self._scratch.name, "samples.raw")
        self._log = Path(self._scratch.name, "output.log")
        self._attached_at: float | None = None
        self.is_wanted = True
        self._is_signalled = False
        self.log = ""
        self._stacks: str | None = None
        # Blocking would pause the target for each sample. Without --idle, waits are not seen.
        flags = "--nonblocking --idle --threads --full-filenames --format raw"
        flags += " --subprocesses" if follows_children else ""
        command = [program, "record", "--pid", str(pid), "--rate", str(per_second), *flags.split()]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "--output", str(self._raw)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def is_attached(self) -> bool:
        if self._attached_at is None and b"Sampling process" in self._log.read_bytes():
            self._attached_at = time.monotonic()
        return self._attached_at is not None

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        self.is_wanted = False

    def poll(self) -> bool | None:
        """None while py-spy runs. After that, whether it left samples to save."""
        if self._process.poll() is not None:
            return self._collect()
        if not self.is_wanted and not self._is_signalled and self.is_attached:
            assert self._attached_at is not None
            if time.monotonic() - self._attached_at > _HANDLER_SECONDS:
                self._is_signalled = True
                self._process.send_signal(signal.SIGINT)
        return None

    def save(self) -> None:
        stacks, self._stacks = self._stacks, None
        if stacks is not None:
            write_json(self._output, parse_raw(stacks, self.per_second, self.pid))

    def kill(self) -> None:
        """End it, and save whatever it wrote."""
        self._process.kill()
        self._process.wait()
        for step in (self._collect, self.save):
            with contextlib.suppress(OSError):
                step()

    def _collect(self) -> bool:
        self.log = self._log.read_text(errors="replace")
        with self._scratch:
            if not self._raw.exists():
                return False
            self._stacks = self._raw.read_text(encoding="utf-8", errors="replace")
        return True


def parse_raw(text: str, per_second: int, root_pid: int = 0) -> Samples:
    """Stacks name their process only if py-spy followed children."""
    frames: dict[tuple[str, int, str], int] = {}
    threads: dict[tuple[int, int], ThreadSamples] = {}
    for pid, thread_id, stack, count in _STACK.findall(text):
        # A torn read can give a name that is stray memory of the process's.
        if not stack.isprintable() or "\ufffd" in stack:
            continue
        indices = [
            frames.setdefault((file, int(line or 0), function), len(frames))
            for function, file, line in _FRAME.findall(stack)
        ]
        key = int(pid or root_pid), int(thread_id, 0)
        threads.setdefault(key, ThreadSamples(*key, [])).stacks.append((indices, int(count)))
    return Samples(per_second, list(frames), list(threads.values()))
