"""Makes the job's file calls on its behalf, on the files that the overlay puts in their place."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import stat
import threading
from collections.abc import Callable

from ..arguments import WRITE_FLAGS
from ..overlay import MOST_COPIED_BYTES, Overlay
from ..paths import is_device
from .seccomp import AT_FDCWD, LATER, Call, Listener, call_kernel
from .syscalls import ANSWERED

_AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR, _RENAME_NOREPLACE = 0x100, 0x200, 1
_TIMES_BYTES, _MOST_PATH_BYTES = 32, 4096
_NUMBERS = {syscall: number for number, syscall in ANSWERED.items()}
_THROUGH_PROC = re.compile(r"/proc/(self|thread-self|\d+)/(cwd|root|fd/\d+)(/.+)")


def read_path(call: Call, position: int) -> str:
    """The absolute path that an argument names. Empty if the call is about a descriptor alone."""
    path = call.string(position) if position >= 0 and call.values[position] else ""
    if path[:1] == "/":
        if path.startswith("/proc/") and (found := _THROUGH_PROC.fullmatch(path)):
            process = found[1] if found[1].isdecimal() else call.thread
            return os.readlink(f"/proc/{process}/{found[2]}").rstrip("/") + found[3]
        return path
    has_folder = position > 0 and call.syscall.arguments[position - 1] == "d"
    folder = call.integer(position - 1) if has_folder else AT_FDCWD
    return path and f"{_name_descriptor(call, folder).rstrip('/')}/{path}"


def _name_descriptor(call: Call, descriptor: int) -> str:
    name = "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}"
    try:
        return os.readlink(f"/proc/{call.thread}/{name}")
    except FileNotFoundError:
        raise OSError(errno.EBADF, name) from None


class FileAnswers:
    """Each public method answers one kind of call, given the first path that it names.

    It returns the call's result, or None to have Linux make the call as it is.
    """

    def __init__(
        self, overlay: Overlay, listener: Listener, is_alone: bool, deny: Callable[[str], None]
    ) -> None:
        """Unless `is_alone`, other supervisors change the same overlay."""
        self._overlay = overlay
        self._listener = listener
        self._is_alone = is_alone
        self._deny = deny
        self._untouched: dict[str, bool] = {}
        self._changes = 0

    def open(self, call: Call, path: str) -> int | None:
        after = call.syscall.arguments.index("p") + 1
        flags, mode = call.values[after], call.values[after + 1]
        if call.syscall.name == "creat":
            flags, mode = os.O_CREAT | os.O_WRONLY | os.O_TRUNC, flags
        if flags & os.O_EXCL and flags & os.O_CREAT and self._overlay.is_new_shared(path):
            if not os.access(path, os.F_OK):  # A loader's worker makes one for each tensor.
                self._overlay.leftovers.add(path)
            return None
        follow = not flags & os.O_NOFOLLOW
        if flags & WRITE_FLAGS and path:
            found, flags = self._claim(path, flags, follow)
        elif self._is_untouched(path):
            return None
        else:
            found = self._overlay.find_listing(path, follow, is_read=not flags & os.O_PATH)
            if found == path:
                return None
        kind = stat.S_IFMT(os.lstat(found).st_mode) if os.path.lexists(found) else 0
        if is_device(found) or kind in (stat.S_IFCHR, stat.S_IFSOCK):
            return None
        # A descriptor that only names a path cannot be handed over.
        arguments = call, found, flags & ~os.O_PATH & 0x7FFFFFFF, mode & 0o7777
        if kind != stat.S_IFIFO:
            return self._open(*arguments)
        threading.Thread(target=self._open_pipe, args=arguments, daemon=True).start()
        return LATER

    def read(self, call: Call, path: str) -> int | None:
        if self._is_untouched(path):
            return None
        found = self._overlay.find_listing(path, _follows_links(call), is_read=False)
        return None if found == path or is_device(found) else _call_on(call, found)

    def read_attributes(self, call: Call, path: str) -> int | None:
        is_real = self._is_untouched(path) or self._overlay.find(path, _follows_links(call)) == path
        return None if is_real else -errno.ENOTSUP

    def change_attributes(self, call: Call, path: str) -> int | None:
        return -errno.ENOTSUP if self._is_protected(call, path) else None

    def change(self, call: Call, path: str) -> int | None:
        if not path:  # A descriptor that is open for reading is enough to change a file's mode.
            return 0 if self._is_protected(call, path) else None
        follow = _follows_links(call)
        found = self._overlay.claim(path, follow=follow)
        if is_device(found):
            return None
        return 0 if self._overlay.is_protected(found, follow) else _call_on(call, found)

    def make(self, call: Call, path: str) -> int | None:
        return _call_on(call, self._overlay.claim_new(path)) if path else None

    def remove(self, call: Call, path: str) -> int | None:
        if not path or self._overlay.is_new_shared(path):
            if call.syscall.name != "rmdir" and not call.flags:
                self._overlay.leftovers.discard(path)
            return None
        is_folder = call.syscall.name == "rmdir" or bool(call.flags & _AT_REMOVEDIR)
        self._overlay.remove(path, is_folder)
        return 0

    def rename(self, call: Call, path: str) -> int | None:
        target = read_path(call, call.syscall.arguments.rindex("p"))
        if not (path and target):
            return -errno.ENOENT
        if call.flags & ~_RENAME_NOREPLACE:
            return -errno.EINVAL
        if call.flags and os.path.lexists(self._overlay.find(target, follow=False)):
            return -errno.EEXIST
        self._overlay.move(path, target)
        return 0

    def link(self, call: Call, path: str) -> int | None:
        target = read_path(call, call.syscall.arguments.rindex("p"))
        if not (path and target) or is_device(path):
            return -errno.ENOENT
        self._overlay.link(path, target)
        return 0

    def symlink(self, call: Call, path: str) -> int | None:
        if not path:
            return None
        self._overlay.symlink(call.string(0), path)
        return 0

    def enter(self, call: Call, path: str) -> int | None:
        """Nobody can change another process's folder, so the job's own is made real for it."""
        if not self._is_untouched(path):
            if not stat.S_ISDIR(os.stat(self._overlay.find(path)).st_mode):
                return -errno.ENOTDIR
            self._overlay.make_real(path)
        return None

    def _is_untouched(self, path: str) -> bool:
        """The quick test for reads, which asks the disk once for each folder."""
        folder, _, name = path.rpartition("/")
        if not name or name[-1] == ".":
            return not path
        if self._changes != self._overlay.changes or not self._is_alone:
            self._changes = self._overlay.changes
            self._untouched.clear()
        if (known := self._untouched.get(folder)) is None:
            known = self._untouched[folder] = self._overlay.is_untouched(folder)
        return known

    def _is_protected(self, call: Call, path: str) -> bool:
        if path:
            return self._overlay.is_protected(path, _follows_links(call))
        if call.syscall.arguments[0] != "d":
            return False
        name = _name_descriptor(call, call.integer(0))
        return name[:1] == "/" and self._overlay.is_protected(name, follow=False)

    def _claim(self, path: str, flags: int, follow: bool) -> tuple[str, int]:
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return self._overlay.claim_new(path), flags
        # A large file is a data set, which lmdb, SQLite and NumPy open for writing by default.
        if not flags & (os.O_TRUNC | os.O_APPEND) and self._is_large_original(path):
            self._deny(
                f"it could only read {path}, which is too large to copy. To let it write there, "
                f"add --writable {os.path.dirname(path)}"
            )
            return path, flags & ~WRITE_FLAGS
        return self._overlay.claim(path, not flags & os.O_TRUNC, follow), flags

    def _is_large_original(self, path: str) -> bool:
        if not os.path.isfile(path) or os.path.getsize(path) <= MOST_COPIED_BYTES:
            return False
        return self._overlay.is_protected(self._overlay.find(path), follow=True)

    def _open(self, call: Call, path: str, flags: int, mode: int) -> int:
        return self._listener.hand_over(call, os.open(path, flags, mode), flags)

    def _open_pipe(self, call: Call, path: str, flags: int, mode: int) -> None:
        """This waits for the pipe's other end, whose call must be answered meanwhile."""
        try:
            self._listener.answer(call, self._open(call, path, flags, mode))
        except OSError as error:
            self._listener.answer(call, -(error.errno or errno.EIO))


def _follows_links(call: Call) -> bool:
    return call.syscall.follows_links and not call.flags & _AT_SYMLINK_NOFOLLOW


def _call_on(call: Call, path: str) -> int:
    """Make the same call here on another path, and give the caller its output."""
    syscall, output = call.syscall, ctypes.create_string_buffer(_MOST_PATH_BYTES)
    replacements = {"d": AT_FDCWD, "p": os.fsencode(path), "o": output}
    arguments: list[object] = []
    for letter, value in zip(syscall.arguments, call.values, strict=False):
        if letter == "t":
            arguments.append(value and call.memory.read(call.thread, value, _TIMES_BYTES))
        else:
            arguments.append(replacements.get(letter, value))
    result = call_kernel(_NUMBERS[syscall], *arguments)
    if "o" in syscall.arguments:
        address = call.values[syscall.arguments.index("o")]
        call.memory.write(call.thread, address, output.raw[: syscall.output_bytes or result])
    return result
