"""Small reads and writes of the real file system, for the overlay.

This module calls `posix`, since without a supervisor the functions of `os` lead to the overlay.
"""

from __future__ import annotations

import contextlib
import errno
import os
import posix
import stat
from collections.abc import Callable

_MOST_LINKS = 40  # as on Linux
_DEVICES = ("/dev/", "/proc/", "/sys/")
SHARED_MEMORY = "/dev/shm/"  # Data sets are kept there, and workers pass their batches.


def follow_links(path: str, follow_last: bool, read_link: Callable[[str], str | None]) -> str:
    resolved, links = "", 0
    names = [name for name in reversed(path.split("/")) if name]
    while names:
        name = names.pop()
        if is_device(f"{resolved}/{name}/") and resolved:  # `self` there is not this process.
            resolved = os.path.normpath(f"{resolved}/{name}")
        elif name in (".", ".."):
            resolved = resolved if name == "." else resolved.rpartition("/")[0]
        elif (names or follow_last) and (target := read_link(f"{resolved}/{name}")):
            if (links := links + 1) > _MOST_LINKS:
                raise os_error(errno.ELOOP, path)
            names += filter(None, reversed(target.split("/")))
            resolved = "" if target.startswith("/") else resolved
        else:
            resolved += "/" + name
    return resolved or "/"


def read_link(path: str) -> str | None:
    try:
        return posix.readlink(path)
    except OSError:
        return None


def mode_of(path: str) -> int:
    """The mode of the path itself, not of a link's target, or 0 if there is nothing."""
    try:
        return posix.lstat(path).st_mode
    except OSError:
        return 0


def size_of(path: str) -> int:
    return posix.lstat(path).st_size


def list_names(folder: str, suffix: str = "") -> list[str]:
    is_folder = stat.S_ISDIR(mode_of(folder))
    return [name for name in posix.listdir(folder) if name.endswith(suffix)] if is_folder else []


def kind_of(entry: os.DirEntry[str]) -> int:
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG


def fill_listing(listing: str, kinds: dict[str, int]) -> None:
    """Give the folder these names, of these kinds, and no others."""
    present = {entry.name: kind_of(entry) for entry in posix.scandir(listing)}
    for name, kind in present.items() - kinds.items():
        (posix.rmdir if kind == stat.S_IFDIR else posix.unlink)(f"{listing}/{name}")
    for name, kind in kinds.items() - present.items():
        if kind == stat.S_IFLNK:
            posix.symlink(name, f"{listing}/{name}")
        else:
            (posix.mkdir if kind == stat.S_IFDIR else touch)(f"{listing}/{name}")


def list_shared_memory(before_ns: int) -> set[str]:
    """Ranks that started sooner than this process may have made some entries already."""
    earlier = set()
    for name in list_names(SHARED_MEMORY):
        with contextlib.suppress(OSError):
            if posix.lstat(SHARED_MEMORY + name).st_ctime_ns < before_ns:
                earlier.add(name)
    return earlier


def is_device(path: str) -> bool:
    is_shared = (path + "/").startswith(SHARED_MEMORY)
    return path.startswith(_DEVICES) and not is_shared and "/../" not in path


def is_special(mode: int) -> bool:
    return bool(mode) and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))


def make_folders(folder: str) -> None:
    if not mode_of(folder):
        make_folders(os.path.dirname(folder))
        with contextlib.suppress(FileExistsError):
            posix.mkdir(folder)


def touch(path: str) -> None:
    posix.close(posix.open(path, os.O_WRONLY | os.O_CREAT, 0o666))


def os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
