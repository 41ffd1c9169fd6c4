"""Ends the processes that a launch started, and no others."""

import contextlib
import ctypes
import signal
import sys
from collections.abc import Callable, Iterable

import psutil

_PR_SET_PDEATHSIG = 1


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


def kill(processes: Iterable[psutil.Process]) -> None:
    """Kill in the order given. A parent that goes first cannot react to losing a child.

    SIGTERM would run the script's handlers, which often save a checkpoint.
    """
    for process in processes:
        with contextlib.suppress(psutil.Error):
            # This one frees the others' shared memory once they are gone, and then exits.
            if "resource_tracker import main" not in " ".join(process.cmdline()):
                process.kill()


def ending_with_parent(then: Callable[[], None] | None = None) -> Callable[[], None]:
    """A `preexec_fn` by which a child gets SIGTERM if this process is killed outright."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def prepare() -> None:
        if prctl is not None:
            prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
        if then is not None:
            then()

    return prepare
