"""The job's own view of the file system: it reads the real files, and changes only copies.

`SCRATCH/files/PATH` is the job's version of PATH, and `SCRATCH/gone/PATH.gone` says that the real
one counts as removed. `SCRATCH/lists/PATH/.list` stands for a real folder whose names have changed.
All state is on disk, so ranks on other machines share the one view.

This module calls `posix`, since without a supervisor the functions of `os` lead here.
"""

from __future__ import annotations

import contextlib
import errno
import os
import posix
import re
import stat
from collections.abc import Callable, Iterator
from typing import NoReturn

from .settings import GuardSettings

# A copy that takes longer than a few seconds would be most of what the run measures.
MOST_COPIED_BYTES = 2 * 2**30

_GONE, _LIST = ".gone", "/.list"
_MOST_LINKS = 40
_DEVICES = ("/dev/", "/proc/", "/sys/")
_SHARED_MEMORY = "/dev/shm/"  # Data sets are kept there, and workers pass their batches.


class Overlay:
    def __init__(self, settings: GuardSettings, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse
        self.changes = 0  # rises with each that this process makes
        self.leftovers: set[str] = set()  # what had to be real, and must go at the end
        scratch = settings.scratch
        self._files, self._gone, self._lists = (f"{scratch}/{x}" for x in ("files", "gone", "lists"))
        self._links_changed = scratch + "/links-changed"
        self._has_changed_links = False
        folders = filter(None, (scratch, settings.notes, settings.temporary, *settings.writable))
        starts = [re.escape(folder.rstrip("/") + "/") for folder in folders]
        self._writable = re.compile("|".join([*starts, *settings.caches]))
        self._earlier_shared = _list_shared_memory(before_ns=settings.started_ns)
        self._real_folders: dict[str, str] = {}

    def find(self, path: str, follow: bool = True) -> str:
        """The path to read in place of `path`."""
        resolved, is_plain = self._resolve(path, follow)
        found = self._locate(resolved)
        return path if is_plain and found == resolved else found

    def claim(self, path: str, keep: bool = True, follow: bool = True) -> str:
        """The path to write in place of `path`. With `keep`, it starts with the same contents."""
        return self._copy_up(self._resolve(path, follow)[0], keep)

    def claim_new(self, path: str) -> str:
        """The path at which to make a folder or a link, where nothing may be yet."""
        resolved = self._resolve(path, follow=False)[0]
        if _mode(self._locate(resolved)):
            raise _error(errno.EEXIST, path)
        return self._place(resolved)

    def make_link(self, target: str, path: str) -> None:
        posix.symlink(target, self.claim_new(path))
        _touch(self._links_changed)

    def copy(self, source: str, path: str) -> None:
        """In place of a hard link, through which a write would change the real file."""
        found, target = self.find(source), self.claim_new(path)
        if not self.is_protected(found, follow=True):
            with contextlib.suppress(OSError):
                return posix.link(found, target)
        return self._copy(found, target)

    def plant(self, path: str, data: bytes) -> None:
        """Show the job a file of ours, even in a folder that it may write for real."""
        resolved = self._resolve(path, follow=True)[0]
        if not _mode(self._files + resolved):
            _make_folders(os.path.dirname(self._files + resolved))
            with open(self._files + resolved, "wb") as file:
                file.write(data)
            self._note_change(resolved, changes_names=True)

    def is_untouched(self, folder: str) -> bool:
        """Whether each name in the folder still means the real file."""
        resolved, is_plain = self._resolve(folder + "/", follow=True)
        is_same = is_plain or resolved == _follow(folder, True, _read_link)
        return is_same and not (_mode(self._files + resolved) or _mode(self._gone + resolved))

    def find_listing(self, path: str, follow: bool, is_read: bool) -> str:
        """As `find`, but for a folder whose names have changed, one with stand-ins of those."""
        resolved, is_plain = self._resolve(path, follow)
        found, listing = self._locate(resolved), self._lists + resolved + _LIST
        if found != resolved or not _mode(listing):
            return path if is_plain and found == resolved else found
        if is_read:
            kinds = {entry.name: _kind(entry) for entry in posix.scandir(resolved)}
            if _mode(self._files + resolved):
                kinds |= {x.name: _kind(x) for x in posix.scandir(self._files + resolved)}
            _fill(listing, {name: kinds[name] for name in self._list(resolved)})
        return listing

    def make_real(self, folder: str) -> None:
        """Make one of the job's folders for real, empty, for a call that cannot be diverted."""
        resolved = self._resolve(folder, follow=True)[0]
        if not _mode(resolved) and stat.S_ISDIR(_mode(self._locate(resolved))):
            self.make_real(os.path.dirname(resolved))
            posix.mkdir(resolved)
            self.leftovers.add(resolved)
            self._note_change(resolved + "/", changes_names=True)

    def adopt(self, path: str) -> None:
        """Let the job make a socket at this path, for real."""
        resolved = self._resolve(path, follow=False)[0]
        if not _mode(resolved):
            self.make_real(os.path.dirname(resolved))
            self.leftovers.add(resolved)

    def list_changed(self, path: str) -> list[str] | None:
        """The names in a folder, or None if the real folder will do."""
        resolved = self._resolve(path, follow=True)[0]
        is_touched = _mode(self._files + resolved) or _mode(self._gone + resolved)
        return self._list(resolved) if is_touched or self.find(path) != path else None

    def remove(self, path: str, is_folder: bool) -> None:
        resolved = self._resolve(path, follow=False)[0]
        mode = self._check_removable(resolved, is_folder)
        is_socket = resolved in self.leftovers and stat.S_ISSOCK(mode)
        own = resolved if is_socket or self._is_writable(resolved) else self._files + resolved
        if own == resolved:
            self.leftovers.discard(resolved)
        if _mode(own):
            (posix.rmdir if is_folder else posix.unlink)(own)
        self._forget(resolved, mode)

    def move(self, source: str, target: str) -> None:
        old, new = (self._resolve(path, follow=False)[0] for path in (source, target))
        mode, replaced = _mode(self._locate(old)), _mode(self._locate(new))
        if not mode:
            raise _error(errno.ENOENT, source)
        if old == new:
            return
        if replaced:
            self._check_removable(new, is_folder=stat.S_ISDIR(mode))
        tree = dict(self._walk(old))
        self._check_size(source, sum(_size(path) for path in tree if self._is_real(path)))
        own = [self._copy_up(path, keep=True) for path in tree]
        try:
            posix.rename(own[0], self._place(new))
        except OSError as error:
            # The real paths may share a disk, though the scratch folder is on another.
            if error.errno != errno.EXDEV or len(own) > 1:
                raise
            self._copy(own[0], self._place(new))
            (posix.rmdir if stat.S_ISDIR(mode) else posix.unlink)(own[0])
        for path, was in (*tree.items(), (new, replaced)):
            self._forget(path, was)

    def disguise(self, path: str) -> str:
        """The path that the script knows for one in scratch space."""
        if path.startswith(self._lists + "/"):
            return path[len(self._lists) :].replace(_LIST, "", 1) or "/"
        return path[len(self._files) :] if path.startswith(self._files + "/") else path

    def is_protected(self, path: str, follow: bool) -> bool:
        """Whether a write to `path`, made past the overlay, would reach the user's files."""
        path = path if path.startswith("/") else f"{posix.getcwd()}/{path}"
        if is_device(path):
            return False
        resolved = _follow(path, follow, _read_link)
        return not self._is_writable(resolved) and not _is_special(_mode(resolved))

    def _resolve(self, path: str, follow: bool) -> tuple[str, bool]:
        """The absolute path without links, and whether the kernel would come to the same."""
        absolute = path if path.startswith("/") else f"{posix.getcwd()}/{path}"
        known = self.disguise(absolute)
        if is_device(known):
            return known, True
        self._has_changed_links = posix.access(self._links_changed, os.F_OK)
        if self._has_changed_links:
            return _follow(known, follow, self._read_link), False
        # The real folders never change, and a data set has many files in each.
        folder, _, name = known.rpartition("/")
        if folder not in self._real_folders:
            self._real_folders[folder] = _follow(folder, True, _read_link).rstrip("/")
        resolved = f"{self._real_folders[folder]}/{name}"
        if name in ("", ".", "..") or (follow and _read_link(resolved)):
            resolved = _follow(resolved, follow, _read_link)
        return resolved, known == absolute and "/../" not in known

    def _read_link(self, resolved: str) -> str | None:
        target = _read_link(self._locate(resolved))
        return target and self.disguise(target)

    def _locate(self, resolved: str) -> str:
        own = self._files + resolved
        own_mode = _mode(own)
        if own_mode and not stat.S_ISDIR(own_mode):
            return own
        is_own = self._is_gone(resolved) or (own_mode and not _mode(resolved))
        return own if is_own else resolved

    def _is_gone(self, resolved: str) -> bool:
        if posix.access(self._gone + resolved + _GONE, os.F_OK):
            return True
        # A folder goes only after all that it holds, but a link to one goes alone.
        above = resolved.rpartition("/")[0]
        return self._has_changed_links and bool(above) and self._is_gone(above)

    def _is_writable(self, resolved: str) -> bool:
        if self._writable.match(resolved + "/") or is_device(resolved):
            return True
        if not resolved.startswith(_SHARED_MEMORY):
            return False
        return resolved.removeprefix(_SHARED_MEMORY).partition("/")[0] not in self._earlier_shared

    def _is_real(self, resolved: str) -> bool:
        return not self._is_writable(resolved) and self._locate(resolved) == resolved

    def _list(self, resolved: str) -> list[str]:
        found, own = self._locate(resolved), self._files + resolved
        names = posix.listdir(found)
        if found != own:
            gone = {name.removesuffix(_GONE) for name in _names(self._gone + resolved, _GONE)}
            names = [name for name in names if name not in gone] + _names(own)
        return list(dict.fromkeys(names))

    def _walk(self, resolved: str) -> Iterator[tuple[str, int]]:
        mode = _mode(self._locate(resolved))
        yield resolved, mode
        if stat.S_ISDIR(mode):
            for name in self._list(resolved):
                yield from self._walk(f"{resolved}/{name}")

    def _place(self, resolved: str) -> str:
        """Where the job's version belongs, with the folders above it made."""
        if is_device(resolved):
            return resolved
        folder = os.path.dirname(resolved)
        if not stat.S_ISDIR(mode := _mode(self._locate(folder))):
            raise _error(errno.ENOTDIR if mode else errno.ENOENT, resolved)
        if not self._is_writable(resolved):
            _make_folders(self._files + folder)
            self._note_change(resolved, changes_names=not _mode(resolved))
            return self._files + resolved
        if folder + "/" == _SHARED_MEMORY and not self._writable.match(resolved + "/"):
            self.leftovers.update([] if _mode(resolved) else [resolved])
        elif not _mode(folder):
            _make_folders(folder)
            self._note_change(resolved, changes_names=True)
        return resolved

    def _note_change(self, resolved: str, changes_names: bool) -> None:
        self.changes += 1
        folder = resolved.rpartition("/")[0]
        if changes_names and _mode(folder or "/"):
            _make_folders(self._lists + folder + _LIST)
            posix.utime(self._lists + folder + _LIST)  # Python's importer looks again if it changed.

    def _copy_up(self, resolved: str, keep: bool) -> str:
        own = self._place(resolved)
        mode = _mode(resolved) if self._is_real(resolved) else 0
        if _is_special(mode):
            return resolved
        if stat.S_ISREG(mode) and not keep:
            _touch(own)
        elif mode:
            self._copy(resolved, own)
        return own

    def _copy(self, source: str, target: str) -> None:
        facts = posix.lstat(source)
        if stat.S_ISDIR(facts.st_mode):
            _make_folders(target)
            return
        self._check_size(source, facts.st_size)
        # Another process of the job must never meet half a copy.
        partial = f"{os.path.dirname(target)}/.trainprof-{os.getpid()}-{os.urandom(4).hex()}"
        if stat.S_ISLNK(facts.st_mode):
            posix.symlink(posix.readlink(source), partial)
            _touch(self._links_changed)
        else:
            made = posix.open(partial, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(facts.st_mode))
            with open(made, "wb") as writer, open(posix.open(source, os.O_RDONLY), "rb") as reader:
                while block := reader.read(2**20):
                    writer.write(block)
            posix.utime(partial, ns=(facts.st_atime_ns, facts.st_mtime_ns))
        posix.rename(partial, target)

    def _check_removable(self, resolved: str, is_folder: bool) -> int:
        if not (mode := _mode(self._locate(resolved))):
            raise _error(errno.ENOENT, resolved)
        if stat.S_ISDIR(mode) != is_folder:
            raise _error(errno.ENOTDIR if is_folder else errno.EISDIR, resolved)
        if is_folder and self._list(resolved):
            raise _error(errno.ENOTEMPTY, resolved)
        return mode

    def _check_size(self, path: str, size: int) -> None:
        if size > MOST_COPIED_BYTES:
            self._refuse(
                f"it was about to change or move {path}, which at {size / 2**30:.1f} GiB is too "
                f"large to copy. To let it, add --writable {os.path.dirname(path) or '.'}"
            )

    def _forget(self, resolved: str, mode: int) -> None:
        if stat.S_ISLNK(mode):
            _touch(self._links_changed)
        if self._is_writable(resolved):
            return
        self._note_change(resolved, changes_names=True)
        if _mode(resolved):
            _make_folders(os.path.dirname(self._gone + resolved))
            _touch(self._gone + resolved + _GONE)


def _follow(path: str, follow_last: bool, read_link: Callable[[str], str | None]) -> str:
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
                raise _error(errno.ELOOP, path)
            names += filter(None, reversed(target.split("/")))
            resolved = "" if target.startswith("/") else resolved
        else:
            resolved += "/" + name
    return resolved or "/"


def _read_link(path: str) -> str | None:
    try:
        return posix.readlink(path)
    except OSError:
        return None


def _mode(path: str) -> int:
    """That of the path itself, or 0 if there is nothing."""
    try:
        return posix.lstat(path).st_mode
    except OSError:
        return 0


def _size(path: str) -> int:
    return posix.lstat(path).st_size


def _names(folder: str, suffix: str = "") -> list[str]:
    is_folder = stat.S_ISDIR(_mode(folder))
    return [name for name in posix.listdir(folder) if name.endswith(suffix)] if is_folder else []


def _kind(entry: os.DirEntry[str]) -> int:
    return stat.S_IFLNK if entry.is_symlink() else stat.S_IFDIR if entry.is_dir() else stat.S_IFREG


def _fill(listing: str, kinds: dict[str, int]) -> None:
    """Give the folder these names, of these kinds, and no others."""
    present = {entry.name: _kind(entry) for entry in posix.scandir(listing)}
    for name, kind in present.items() - kinds.items():
        (posix.rmdir if kind == stat.S_IFDIR else posix.unlink)(f"{listing}/{name}")
    for name, kind in kinds.items() - present.items():
        if kind == stat.S_IFLNK:
            posix.symlink(name, f"{listing}/{name}")
        else:
            (posix.mkdir if kind == stat.S_IFDIR else _touch)(f"{listing}/{name}")


def _list_shared_memory(before_ns: int) -> set[str]:
    """Ranks that started sooner than this process may have made some entries already."""
    earlier = set()
    for name in _names(_SHARED_MEMORY):
        with contextlib.suppress(OSError):
            if posix.lstat(_SHARED_MEMORY + name).st_ctime_ns < before_ns:
                earlier.add(name)
    return earlier


def is_device(path: str) -> bool:
    is_shared = (path + "/").startswith(_SHARED_MEMORY)
    return path.startswith(_DEVICES) and not is_shared and "/../" not in path


def _is_special(mode: int) -> bool:
    return bool(mode) and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))


def _make_folders(folder: str) -> None:
    if not _mode(folder):
        _make_folders(os.path.dirname(folder))
        with contextlib.suppress(FileExistsError):
            posix.mkdir(folder)


def _touch(path: str) -> None:
    posix.close(posix.open(path, os.O_WRONLY | os.O_CREAT, 0o666))


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
