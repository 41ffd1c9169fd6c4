"""Imports the libraries once for all trials, and forks for each before the script's first line.

It runs as the user's own command, inside `sitecustomize`. Only a child ever returns from there, and
the interpreter then runs the script as it always would.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import sys
from typing import Any

from . import frames
from .guard.services import hub
from .patches import Function, Patches

VARIABLE = "TRAINPROF_PRELOAD"
NEEDS_FRESH_START = 213  # an exit code

# Importing these outside the guard changes nothing but their own caches.
_LIBRARY_NAMES = """
    torch torchvision torchaudio numpy scipy pandas sklearn matplotlib PIL sympy h5py timm
    transformers tokenizers datasets accelerate peft lightning pytorch_lightning torchmetrics
"""
_LIBRARIES = frozenset(_LIBRARY_NAMES.split())
_PR_SET_PDEATHSIG = 1


def list_imported() -> list[str]:
    """The imported modules that are safe to preload, in the order of their import."""
    return [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in _LIBRARIES
        and "-packages/" in str(getattr(module, "__dict__", {}).get("__file__"))
    ]


def serve() -> None:
    """Read a line with the modules, then one for each trial. Answer with its pid and exit code."""
    try:
        requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
        for number in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
        del os.environ[VARIABLE]
        os.environ.update(hub.VARIABLES)
        gc.disable()
        read = _import_all(json.loads(requests.readline()))
        gc.freeze()
        gc.enable()
        sys.stdout.flush()
        # Ctrl-C is meant for the trial. The server must survive it, to report the exit code.
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        for line in requests:
            if not (child := os.fork()):
                requests.close()
                answers.close()
                signal.signal(signal.SIGINT, interrupt)
                _become_trial(**json.loads(line))
                _watch_variables(read)
                return
            print(child, file=answers)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers)
    except BaseException:
        os._exit(1)
    os._exit(0)


def _import_all(names: list[str]) -> set[bytes]:
    """Return the names of the environment variables that the imports looked up."""
    read, patches = set(), Patches()

    def note_names(original: Function) -> Function:
        def wrapper(environ: object, name: str) -> Any:
            read.add(os.fsencode(name))
            return original(environ, name)

        return wrapper

    patches.wrap("os:_Environ.__getitem__", note_names)
    for name in names:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    patches.restore()
    return read


def _become_trial(arguments: list[str], variables: dict[str, str], log: str) -> None:
    from .guard.kernel.supervisor import supervise
    from .guard.settings import GUARD_VARIABLE, GuardSettings

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for number in (1, 2):
        os.dup2(output, number)
    os.close(output)
    sys.argv += arguments
    sys.orig_argv += arguments
    os.environ.update(variables)
    supervise(GuardSettings.decode(variables[GUARD_VARIABLE]), is_started_by_launcher=True)


def _watch_variables(read: set[bytes]) -> None:
    """Ask for a fresh start if the script sets a variable that a preloaded library may have read.

    Lookups by native code cannot be seen, so any variable counts, unless its value is a folder.
    """
    original, pid = os.putenv, os.getpid()

    def wrapper(name: Any, value: Any) -> None:
        names = (str(each.f_globals.get("__name__")) for each in frames.walk(sys._getframe(1)))
        packages = (each.partition(".")[0] for each in names)
        setter = next((x for x in packages if x not in sys.stdlib_module_names), __package__)
        is_harmless = setter in _LIBRARIES or setter == __package__
        is_harmless |= name not in read and os.path.isabs(value) and os.path.isdir(value)
        if not is_harmless and os.environb.get(name) != value and os.getpid() == pid:
            os._exit(NEEDS_FRESH_START)
        original(name, value)

    os.putenv = wrapper
