"""Runs a command under the guard alone, in a project whose files must come out untouched."""

import ctypes
import errno
import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from helpers import PATIENCE_SECONDS, make_env

from trainprof.profiler.inside.guard.kernel import seccomp, syscalls
from trainprof.profiler.inside.settings import CaptureSettings
from trainprof.profiler.launch import processes
from trainprof.profiler.launch.command import environment_for
from trainprof.profiler.launch.guard import Guard, explain_guard
from trainprof.profiler.store.notes import read_trial_notes


def forbid_supervisors():
    """A `preexec_fn` after which `seccomp` fails, as it does on an old kernel."""
    load, if_equal, give, fail, allow = 0x20, 0x15, 0x06, 0x50000 | errno.ENOSYS, 0x7FFF0000
    code = [(load, 0, 0, 0), (if_equal, 0, 1, syscalls.SECCOMP), (give, 0, 0, fail)]
    code.append((give, 0, 0, allow))
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert prctl(22, word(2), struct.pack("HP", len(code), ctypes.addressof(buffer))) == 0


def read_tree(folder):
    """Everything under a folder that a trial could change."""
    tree = {}
    for path in sorted(folder.rglob("*")):
        facts = path.lstat()
        is_file = stat.S_ISREG(facts.st_mode)
        content = path.read_bytes() if is_file else path.is_symlink() and os.readlink(path)
        tree[str(path.relative_to(folder))] = content, facts.st_mode, facts.st_mtime_ns
    return tree


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str
    explanation: str  # what the guard has to say
    launch: Path

    def seen(self, event):
        return read_trial_notes(self.launch, event)


@dataclass
class Guarded:
    project: Path
    output: Path
    sources: dict | None = None  # what runs in place of the project's files
    is_supervised: bool = True

    def run(self, code, *arguments, **options):
        """The code runs from a file, `script.py`, so that it has lines to name."""
        if not isinstance(code, Path):
            (script := self.output.with_name("script.py")).write_text(textwrap.dedent(code).strip())
            code = script
        return self.execute([sys.executable, code, *arguments], **options)

    def execute(self, command, writable=(), allowed=(), is_seeded=False, env=None):
        before = read_tree(self.project)
        shutil.rmtree(self.output, ignore_errors=True)
        (launch := self.output / "launches" / "1").mkdir(parents=True)
        guard = Guard(tuple(writable), (*allowed, *["native"] * (not self.is_supervised)))
        with (
            mock.patch.object(seccomp, "is_available", return_value=self.is_supervised),
            mock.patch.dict(os.environ, make_env(env)),
            guard.around([*map(str, command)], launch, self.sources or {}) as (started, variables),
            tempfile.TemporaryFile("w+") as stdout,
            tempfile.TemporaryFile("w+") as stderr,
        ):
            settings = CaptureSettings(str(launch), os.getpid(), is_seeded=is_seeded)
            child = subprocess.Popen(
                started,
                env=environment_for(settings, variables | {"PYTHONUNBUFFERED": "1"}),
                cwd=self.project,
                preexec_fn=None if self.is_supervised else forbid_supervisors,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            deadline = time.monotonic() + PATIENCE_SECONDS
            while child.poll() is None:
                if explain_guard(launch, False) or time.monotonic() > deadline:
                    processes.kill(processes.family_of(child.pid)[self.is_supervised :])
                time.sleep(0.01)
            stdout.seek(0), stderr.seek(0)
            explanation = " ".join(explain_guard(launch, child.returncode != 0))
            result = Result(child.returncode, stdout.read(), stderr.read(), explanation, launch)
        assert read_tree(self.project) == before
        return result

    def print(self, code, *arguments, **options):
        result = self.run(code, *arguments, **options)
        assert result.returncode == 0, (result.stderr, result.explanation)
        return result.stdout.strip()

    def shell(self, line, **options):
        result = self.execute(["bash", "-ec", line], **options)
        assert result.returncode == 0, (result.stderr, result.explanation)
        return result.stdout.strip()
