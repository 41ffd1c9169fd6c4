"""The job's own view of the file system: it reads the real files, and changes only copies.

`SCRATCH/files/PATH` is the job's version of PATH, and `SCRATCH/gone/PATH.gone` says that the real
one counts as removed. `SCRATCH/lists/PATH/.list` stands for a real folder whose names have changed.
All state is on disk, so ranks on other machines share the one view.

A path is *resolved* if it is absolute and passes through no link.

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

from .paths import (
    SHARED_MEMORY,
    fill_listing,
    follow_links,
    is_device,
    is_special,
    kind_of,
    list_names,
    list_shared_memory,
    make_folders,
    mode_of,
    os_error,
    read_link,
    size_of,
    touch,
)
from .settings import GuardSettings

# A copy that takes longer than a few seconds would be most of what the run measures.
MOST_COPIED_BYTES = 2 * 2**30

_GONE, _LIST = ".gone", "/.list"
_COPY_BLOCK_BYTES = 2**20


class Overlay:
    def __init__(self, settings: GuardSettings, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse
        self.changes = 0  # how many this process has made
        self.leftovers: set[str] = set()  # what had to be real, and must go at the end
        scratch = settings.scratch
        self._files = scratch + "/files"
        self._gone = scratch + "/gone"
        self._lists = scratch + "/lists"
        self._links_changed = scratch + "/links-changed"
        self._has_changed_links = False
        folders = filter(None, (scratch, settings.notes, settings.temporary, *settings.writable))
        starts = [re.escape(folder.rstrip("/") + "/") for folder in folders]
        self._writable = re.compile("|".join([*starts, *settings.caches]))
        self._earlier_shared = list_shared_memory(before_ns=settings.started_ns)
        self._real_folders: dict[str, str] = {}

    def find(self, path: str, follow: bool = True) -> str:
        """The path to read in place of `path`."""
        resolved, is_direct = self._resolve(path, follow)
        found = self._locate(resolved)
        return path if is_direct and found == resolved else found

    def claim(self, path: str, keep: bool = True, follow: bool = True) -> str:
        """The path to write in place of `path`. With `keep`, it starts with the same contents."""
        return self._copy_up(self._resolve(path, follow)[0], keep)

    def claim_new(self, path: str) -> str:
        """The path at which to make a folder or a link, where nothing may be yet."""
        resolved = self._resolve(path, follow=False)[0]
        if mode_of(self._locate(resolved)):
            raise os_error(errno.EEXIST, path)
        return self._prepare_own_path(resolved)

    def symlink(self, target: str, path: str) -> None:
        posix.symlink(target, self.claim_new(path))
        touch(self._links_changed)

    def link(self, source: str, path: str) -> None:
        """A write through a hard link would change the real file, so that is copied instead."""
        found, target = self.find(source), self.claim_new(path)
        if not self.is_protected(found, follow=True):
            with contextlib.suppress(OSError):
                return posix.link(found, target)
        return self._copy(found, target)

    def add_file(self, path: str, data: bytes) -> None:
        """Show the job a file of ours, even in a folder that it may write for real."""
        resolved = self._resolve(path, follow=True)[0]
        if not mode_of(self._files + resolved):
            make_folders(os.path.dirname(self._files + resolved))
            with open(self._files + resolved, "wb") as file:
                file.write(data)
            self._note_change(resolved, changes_names=True)

    def is_new_shared(self, path: str) -> bool:
        """Whether it is an entry of shared memory that was not there before the run."""
        name = path.removeprefix(SHARED_MEMORY)
        return "/" not in name and name.strip(".") != "" and name not in self._earlier_shared

    def is_untouched(self, folder: str) -> bool:
        """Whether each name in the folder still means the real file."""
        resolved, is_direct = self._resolve(folder + "/", follow=True)
        is_same = is_direct or resolved == follow_links(folder, True, read_link)
        return is_same and not (mode_of(self._files + resolved) or mode_of(self._gone + resolved))

    def find_listing(self, path: str, follow: bool, is_read: bool) -> str:
        """As `find`, but a folder whose names have changed gives one of empty stand-ins."""
        resolved, is_direct = self._resolve(path, follow)
        found, listing = self._locate(resolved), self._lists + resolved + _LIST
        if found != resolved or not mode_of(listing):
            return path if is_direct and found == resolved else found
        if is_read:
            kinds = {entry.name: kind_of(entry) for entry in posix.scandir(resolved)}
            if mode_of(self._files + resolved):
                kinds |= {x.name: kind_of(x) for x in posix.scandir(self._files + resolved)}
            fill_listing(listing, {name: kinds[name] for name in self._list(resolved)})
        return listing

    def make_real(self, folder: str) -> None:
        """Make one of the job's folders for real, empty, for a call that cannot be diverted."""
        resolved = self._resolve(folder, follow=True)[0]
        if not mode_of(resolved) and stat.S_ISDIR(mode_of(self._locate(resolved))):
            self.make_real(os.path.dirname(resolved))
            posix.mkdir(resolved)
            self.leftovers.add(resolved)
            self._note_change(resolved + "/", changes_names=True)

    def allow_socket(self, path: str) -> None:
        """Let the job make a socket at this path, for real."""
        resolved = self._resolve(path, follow=False)[0]
        if not mode_of(resolved):
            self.make_real(os.path.dirname(resolved))
            self.leftovers.add(resolved)

    def list_changed(self, path: str) -> list[str] | None:
        """The names in a folder, or None if the real folder will do."""
        resolved = self._resolve(path, follow=True)[0]
        is_touched = mode_of(self._files + resolved) or mode_of(self._gone + resolved)
        return self._list(resolved) if is_touched or self.find(path) != path else None

    def remove(self, path: str, is_folder: bool) -> None:
        resolved = self._resolve(path, follow=False)[0]
        mode = self._check_removable(resolved, is_folder)
        is_socket = resolved in self.leftovers and stat.S_ISSOCK(mode)
        own = resolved if is_socket or self._is_writable(resolved) else self._files + resolved
        if own == resolved:
            self.leftovers.discard(resolved)
        if mode_of(own):
            (posix.rmdir if is_folder else posix.unlink)(own)
        self._mark_gone(resolved, mode)

    def move(self, source: str, target: str) -> None:
        old, new = (self._resolve(path, follow=False)[0] for path in (source, target))
        mode, replaced = mode_of(self._locate(old)), mode_of(self._locate(new))
        if not mode:
            raise os_error(errno.ENOENT, source)
        if old == new:
            return
        if replaced:
            self._check_removable(new, is_folder=stat.S_ISDIR(mode))
        tree = dict(self._walk(old))
        self._check_size(source, sum(size_of(path) for path in tree if self._is_original(path)))
        own = [self._copy_up(path, keep=True) for path in tree]
        try:
            posix.rename(own[0], self._prepare_own_path(new))
        except OSError as error:
            # The real paths may share a disk, though the scratch folder is on another.
            if error.errno != errno.EXDEV or len(own) > 1:
                raise
            self._copy(own[0], self._prepare_own_path(new))
            (posix.rmdir if stat.S_ISDIR(mode) else posix.unlink)(own[0])
        for path, was in (*tree.items(), (new, replaced)):
            self._mark_gone(path, was)

    def to_script_path(self, path: str) -> str:
        """The path that the script knows for one in scratch space."""
        if path.startswith(self._lists + "/"):
            return path[len(self._lists) :].replace(_LIST, "", 1) or "/"
        return path[len(self._files) :] if path.startswith(self._files + "/") else path

    def is_protected(self, path: str, follow: bool) -> bool:
        """Whether a write to `path`, made past the overlay, would reach the user's files."""
        path = path if path.startswith("/") else f"{posix.getcwd()}/{path}"
        if is_device(path):
            return False
        resolved = follow_links(path, follow, read_link)
        return not self._is_writable(resolved) and not is_special(mode_of(resolved))

    def _resolve(self, path: str, follow: bool) -> tuple[str, bool]:
        """The absolute path without links, and whether the kernel would come to the same."""
        absolute = path if path.startswith("/") else f"{posix.getcwd()}/{path}"
        known = self.to_script_path(absolute)
        if is_device(known):
            return known, True
        self._has_changed_links = posix.access(self._links_changed, os.F_OK)
        if self._has_changed_links:
            return follow_links(known, follow, self._read_link), False
        # The real folders never change, and a data set has many files in each.
        folder, _, name = known.rpartition("/")
        if folder not in self._real_folders:
            self._real_folders[folder] = follow_links(folder, True, read_link).rstrip("/")
        resolved = f"{self._real_folders[folder]}/{name}"
        if name in ("", ".", "..") or (follow and read_link(resolved)):
            resolved = follow_links(resolved, follow, read_link)
        return resolved, known == absolute and "/../" not in known

    def _read_link(self, resolved: str) -> str | None:
        target = read_link(self._locate(resolved))
        return target and self.to_script_path(target)

    def _locate(self, resolved: str) -> str:
        """The job's version if it has one or has removed the real one, and else the real one."""
        own = self._files + resolved
        own_mode = mode_of(own)
        if own_mode and not stat.S_ISDIR(own_mode):
            return own
        is_own = self._is_gone(resolved) or (own_mode and not mode_of(resolved))
        return own if is_own else resolved

    def _is_gone(self, resolved: str) -> bool:
        if posix.access(self._gone + resolved + _GONE, os.F_OK):
            return True
        # A folder goes only after all that it holds, but a link to one goes alone.
        above = resolved.rpartition("/")[0]
        return self._has_changed_links and bool(above) and self._is_gone(above)

    def _is_writable(self, resolved: str) -> bool:
        """Whether the job may write it for real."""
        if self._writable.match(resolved + "/") or is_device(resolved):
            return True
        if not resolved.startswith(SHARED_MEMORY):
            return False
        return resolved.removeprefix(SHARED_MEMORY).partition("/")[0] not in self._earlier_shared

    def _is_original(self, resolved: str) -> bool:
        return not self._is_writable(resolved) and self._locate(resolved) == resolved

    def _list(self, resolved: str) -> list[str]:
        found, own = self._locate(resolved), self._files + resolved
        names = posix.listdir(found)
        if found != own:
            gone = {name.removesuffix(_GONE) for name in list_names(self._gone + resolved, _GONE)}
            names = [name for name in names if name not in gone] + list_names(own)
        return list(dict.fromkeys(names))

    def _walk(self, resolved: str) -> Iterator[tuple[str, int]]:
        mode = mode_of(self._locate(resolved))
        yield resolved, mode
        if stat.S_ISDIR(mode):
            for name in self._list(resolved):
                yield from self._walk(f"{resolved}/{name}")

    def _prepare_own_path(self, resolved: str) -> str:
        """Where the job's version belongs, with the folders above it made."""
        if is_device(resolved):
            return resolved
        folder = os.path.dirname(resolved)
        if not stat.S_ISDIR(mode := mode_of(self._locate(folder))):
            raise os_error(errno.ENOTDIR if mode else errno.ENOENT, resolved)
        if not self._is_writable(resolved):
            make_folders(self._files + folder)
            self._note_change(resolved, changes_names=not mode_of(resolved))
            return self._files + resolved
        if folder + "/" == SHARED_MEMORY and not self._writable.match(resolved + "/"):
            if not mode_of(resolved):
                self.leftovers.add(resolved)
        elif not mode_of(folder):
            make_folders(folder)
            self._note_change(resolved, changes_names=True)
        return resolved

    def _note_change(self, resolved: str, changes_names: bool) -> None:
        self.changes += 1
        folder = resolved.rpartition("/")[0]
        if changes_names and mode_of(folder or "/"):
            make_folders(self._lists + folder + _LIST)
            posix.utime(self._lists + folder + _LIST)  # Python's importer goes by this time.

    def _copy_up(self, resolved: str, keep: bool) -> str:
        """Make the job's version, if there is none yet, and return its path."""
        own = self._prepare_own_path(resolved)
        mode = mode_of(resolved) if self._is_original(resolved) else 0
        if is_special(mode):
            return resolved
        if stat.S_ISREG(mode) and not keep:
            touch(own)
        elif mode:
            self._copy(resolved, own)
        return own

    def _copy(self, source: str, target: str) -> None:
        facts = posix.lstat(source)
        if stat.S_ISDIR(facts.st_mode):
            make_folders(target)
            return
        self._check_size(source, facts.st_size)
        # Another process of the job must never meet half a copy.
        partial = f"{os.path.dirname(target)}/.trainprof-{os.getpid()}-{os.urandom(4).hex()}"
        if stat.S_ISLNK(facts.st_mode):
            posix.symlink(posix.readlink(source), partial)
            touch(self._links_changed)
        else:
            made = posix.open(partial, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(facts.st_mode))
            with open(made, "wb") as writer, open(posix.open(source, os.O_RDONLY), "rb") as reader:
                while block := reader.read(_COPY_BLOCK_BYTES):
                    writer.write(block)
            posix.utime(partial, ns=(facts.st_atime_ns, facts.st_mtime_ns))
        posix.rename(partial, target)

    def _check_removable(self, resolved: str, is_folder: bool) -> int:
        if not (mode := mode_of(self._locate(resolved))):
            raise os_error(errno.ENOENT, resolved)
        if stat.S_ISDIR(mode) != is_folder:
            raise os_error(errno.ENOTDIR if is_folder else errno.EISDIR, resolved)
        if is_folder and self._list(resolved):
            raise os_error(errno.ENOTEMPTY, resolved)
        return mode

    def _check_size(self, path: str, size: int) -> None:
        if size > MOST_COPIED_BYTES:
            self._refuse(
                f"it was about to change or move {path}, which at {size / 2**30:.1f} GiB is too "
                f"large to copy. To let it, add --writable {os.path.dirname(path) or '.'}"
            )

    def _mark_gone(self, resolved: str, mode: int) -> None:
        if stat.S_ISLNK(mode):
            touch(self._links_changed)
        if self._is_writable(resolved):
            return
        self._note_change(resolved, changes_names=True)
        if mode_of(resolved):
            make_folders(os.path.dirname(self._gone + resolved))
            touch(self._gone + resolved + _GONE)
