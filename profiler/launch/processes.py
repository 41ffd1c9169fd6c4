"""Ends the processes that a launch started, and no others."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial

import psutil

from ..inside.protocol import MOST_SAVE_SECONDS

_PR_SET_PDEATHSIG = 1
# A file that grows by less than this in this time is a log, which may never stop growing.
_LOG_BYTES, _QUIET_SECONDS = 16 * 1024, 0.15


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def family_of(pid: int) -> list[psutil.Process]:
    """The process and its descendants, each parent ahead of its children."""
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def await_writes(processes: list[psutil.Process]) -> bool:
    """Wait while any process is writing a large file, such as a checkpoint. False on a timeout."""
    deadline = time.monotonic() + MOST_SAVE_SECONDS
    before = _measure_open_files(processes)
    while before and time.monotonic() < deadline:
        time.sleep(_QUIET_SECONDS)
        after = _measure_open_files(processes)
        grown = (abs(after.get(path, 0) - before.get(path, 0)) for path in {*before, *after})
        before = after if max(grown) > _LOG_BYTES else {}
    return not before


def _measure_open_files(processes: list[psutil.Process]) -> dict[str, int]:
    """The size of each file that the processes have open for writing."""
    sizes = {}
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            for file in process.open_files():
                if file.fd > 2 and getattr(file, "mode", "w") != "r":
                    sizes[file.path] = os.path.getsize(file.path)
    return sizes


def kill(processes: Iterable[psutil.Process]) -> None:
    """Kill in the order given. A parent that goes first cannot react to losing a child.

    SIGTERM would run the script's handlers, which often save a checkpoint.
    """
    for process in processes:
        with contextlib.suppress(psutil.Error):
            # The resource tracker frees the others' shared memory, and then exits by itself.
            if "resource_tracker import main" not in " ".join(process.cmdline()):
                process.kill()


def ending_with_parent() -> Callable[[], None] | None:
    """A `preexec_fn` by which a child gets SIGTERM if this process is killed outright."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
