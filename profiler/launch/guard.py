"""Puts the guard around one run of the command: scratch space, caches, and what confines it."""

import contextlib
import getpass
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from ..errors import ProfilerError
from ..inside import protocol
from ..inside.guard import programs
from ..inside.guard.log import GuardLog
from ..inside.guard.overlay import Overlay
from ..inside.guard.processes import PYTHON
from ..inside.guard.settings import GUARD_VARIABLE, NATIVE, UNCONFINED, GuardSettings
from ..store.notes import read_trial_notes
from .command import count_env_words
from .samplers.py_spy import find_py_spy

STARTER = Path(__file__).parents[1] / "inside" / "guard" / "kernel" / "start.py"
_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_MOST_TEMPORARY_LINKS = 2000
_UNHOOKED = (
    "it replaced PYTHONPATH, which keeps the profiler out. Have it add to the variable instead, as "
    "in PYTHONPATH=$PYTHONPATH:."
)

_HUB_ENTRY = r"(models|datasets|spaces)--|\.locks/"
_DATASETS_ENTRY = r"[^/]+/[^/]+/[0-9]+\.[0-9]+\.[0-9]+/"
_INDUCTOR_ENTRY = r"(fxgraph|aotautograd|locks|precompiled_headers|triton|../c[a-z2-7]{51}[^/]*)/"


@dataclass(frozen=True)
class Guard:
    """What the user allows a run that is cut short to do."""

    writable: tuple[Path, ...] = ()
    allowed: tuple[str, ...] = ()  # hosts, programs and `native`

    def check(self, command: list[str]) -> None:
        """Refuse a command that cannot be guarded here."""
        if _can_supervise():
            return
        if not os.path.exists(_SANDBOX_EXEC) and NATIVE not in self.allowed:
            _refuse(UNCONFINED)
        command = command[count_env_words(command) :] or command
        program = shutil.which(command[0]) or command[0]
        if not programs.runs_python(program) and (
            reason := programs.find_objection(program, command, None, self.allowed)
        ):
            _refuse(reason)

    @contextlib.contextmanager
    def around(
        self, command: list[str], launch: Path, sources: Mapping[str, bytes | None]
    ) -> Iterator[tuple[list[str], dict[str, str]]]:
        """Make scratch space, and yield the command to start and the variables to add.

        `sources` maps the user's files to what is to stand in their place. None hides a file.
        """
        with contextlib.ExitStack() as stack:
            try:
                settings = self._prepare(stack, launch, sources)
            except OSError as error:
                raise ProfilerError(
                    f"Cannot make scratch space at {error.filename}: {error.strerror}. "
                    "Free some space, or choose another folder with -o."
                ) from error
            variables = {GUARD_VARIABLE: settings.encode()}
            if not settings.temporary:
                yield [sys.executable, "-I", "-S", str(STARTER), *command], variables
                return
            inductor = os.environ.get("TORCHINDUCTOR_CACHE_DIR", _find_inductor_cache())
            variables |= {"TMPDIR": settings.temporary, "TORCHINDUCTOR_CACHE_DIR": str(inductor)}
            is_denied = os.path.exists(_SANDBOX_EXEC) and NATIVE not in self.allowed
            sandbox = [_SANDBOX_EXEC, "-p", write_sandbox_profile(settings)] if is_denied else []
            yield [*sandbox, *command], variables

    def _prepare(
        self, stack: contextlib.ExitStack, launch: Path, sources: Mapping[str, bytes | None]
    ) -> GuardSettings:
        def make_folder(prefix: str, parent: Path | None) -> str:
            folder = tempfile.TemporaryDirectory("", prefix, parent, ignore_cleanup_errors=True)
            return os.path.realpath(stack.enter_context(folder))

        # In the run folder, ranks on other machines can reach it too.
        scratch, temporary = make_folder(".scratch-", launch.parents[1]), ""
        if not _can_supervise():
            # Sockets cannot be diverted there, and their paths must be short.
            temporary = make_folder("trainprof-", None)
            _mirror_temporary_files(Path(temporary))
        patched = {os.path.realpath(file): code for file, code in sources.items()}
        settings = GuardSettings(
            scratch=scratch,
            notes=str(launch),
            writable=[str(folder.resolve()) for folder in self.writable],
            caches=list(_list_cache_entries()),
            allowed=list(self.allowed),
            started_ns=time.time_ns(),
            temporary=temporary,
            patched=tuple(file for file, code in patched.items() if code is not None),
            py_spy=find_py_spy(),
        )
        # The patched files go to scratch space, even if their folders are writable.
        overlay = Overlay(settings._replace(writable=[], caches=[]), _refuse)
        for file, code in patched.items():
            _replace_file(overlay, Path(file), code)
        return settings


def _replace_file(overlay: Overlay, file: Path, code: bytes | None) -> None:
    if code is None:
        overlay.remove(str(file), is_folder=False)
        return
    for folder in reversed(file.parents):
        if not os.path.exists(overlay.find(str(folder))):
            os.mkdir(overlay.claim_new(str(folder)))
    (copy := Path(overlay.claim(str(file), keep=False))).write_bytes(code)
    if file.exists():
        shutil.copymode(file, copy)
        # Cached bytecode is known by its source's size, and its time in whole seconds.
        os.utime(copy, (time.time(), os.path.getmtime(file) + 2))


def _refuse(reason: str) -> NoReturn:
    raise ProfilerError(f"Nothing was run: {reason}.")


def refuse_unhooked(job: list[psutil.Process], launch: Path) -> None:
    """End a run in which a Python lacks our hooks. Only a supervisor could have put them back."""
    for process in job:
        with contextlib.suppress(psutil.Error):
            is_python = PYTHON.fullmatch(os.path.basename(process.exe()))
            variables = process.environ() if is_python else {}
            if variables and protocol.HOOKS_FOLDER not in variables.get("PYTHONPATH", ""):
                GuardLog(str(launch)).note_ended(_UNHOOKED, None)


def explain_guard(launch: Path, has_failed: bool) -> list[str]:
    """Why the guard ended a run, or else what it denied one that failed."""
    for note in read_trial_notes(launch, protocol.REFUSED):
        where = f" at {show_path(note.place[0])}:{note.place[1]}" if note.place else ""
        return [f"The guard ended the run{where}: {note.detail}."]
    denials = read_trial_notes(launch, protocol.DENIED) if has_failed else []
    return [*dict.fromkeys(f"The guard may be why the script failed: {x.detail}." for x in denials)]


def show_path(path: str | Path) -> str:
    """The path relative to the current folder, if it lies inside it."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)


def write_sandbox_profile(settings: GuardSettings) -> str:
    """For macOS. A profile that denies by default would break Metal."""
    folders = ["/dev", settings.scratch, settings.notes, settings.temporary, *settings.writable]
    rules = [f"(subpath {json.dumps(folder, ensure_ascii=False)})" for folder in folders]
    # The sandbox's regular expressions have no `{n}`.
    patterns = (re.sub(r"\{[\d,]+\}", "+", pattern) for pattern in settings.caches)
    rules += [f"(regex {json.dumps('^' + each, ensure_ascii=False)})" for each in patterns]
    return (
        f"(version 1)(allow default)(deny file-write*)(allow file-write* {' '.join(rules)})"
        "(allow file-write-create (vnode-type DIRECTORY))"  # Those folders may not exist yet.
    )


def _can_supervise() -> bool:
    if sys.platform != "linux":
        return False
    from ..inside.guard.kernel import seccomp

    return seccomp.is_available()


def _list_cache_entries() -> Iterator[str]:
    """Patterns of the downloads and compiled code that are kept, so that later runs reuse them.

    A cache's folder may hold the user's work too, so the patterns match only its own entries.
    """
    cache = _find_folder("XDG_CACHE_HOME", Path.home() / ".cache")
    hugging_face = _find_folder("HF_HOME", cache / "huggingface")
    for folder, entry in (
        (_find_folder("TORCH_HOME", cache / "torch"), "hub/"),
        (_find_folder("HF_HUB_CACHE", hugging_face / "hub"), _HUB_ENTRY),
        (_find_folder("HF_DATASETS_CACHE", hugging_face / "datasets"), _DATASETS_ENTRY),
        (_find_folder("TORCHINDUCTOR_CACHE_DIR", _find_inductor_cache()), _INDUCTOR_ENTRY),
        (_find_folder("TRITON_CACHE_DIR", Path.home() / ".triton" / "cache"), "[A-Z2-7]{52}/"),
        (Path.home() / ".nv", "ComputeCache/"),
        (cache, "matplotlib/"),
    ):
        yield f"{re.escape(str(folder.resolve()))}/({entry})"


def _find_inductor_cache() -> Path:
    user = f"uid_{os.getuid()}"
    with contextlib.suppress(KeyError, OSError):
        user = getpass.getuser()
    return Path(tempfile.gettempdir(), f"torchinductor_{user}")


def _find_folder(variable: str, usual: Path) -> Path:
    return Path(os.environ.get(variable) or usual).expanduser()


def _mirror_temporary_files(temporary: Path) -> None:
    """A script that keeps its data under `gettempdir()` must still find it there."""
    with contextlib.suppress(OSError), os.scandir(temporary.parent) as entries:
        for entry in itertools.islice(entries, _MOST_TEMPORARY_LINKS):
            if entry.name != temporary.name:
                (temporary / entry.name).symlink_to(entry.path)
