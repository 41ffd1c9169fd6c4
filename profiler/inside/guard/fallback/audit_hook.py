"""Ends the run ahead of any write that got past the overlay, and of any unknown program."""

from __future__ import annotations

import os
import posix
import re
import sys
from collections.abc import Sequence
from typing import Any

from ..arguments import WRITE_FLAGS, as_path
from ..log import GuardLog
from ..overlay import Overlay
from ..paths import make_folders
from .libraries import is_read_only, split_database

# event: (verb, whether a link is followed, the position of each path and of its dir_fd)
_CHANGES: dict[str, tuple[str, bool, dict[int, int | None]]] = {
    "os.remove": ("delete", False, {0: 1}),
    "os.rmdir": ("delete", False, {0: 1}),
    "os.rename": ("rename or replace", False, {0: 2, 1: 3}),
    "os.mkdir": ("create", False, {0: 2}),
    "os.link": ("link", False, {0: 2, 1: 3}),
    "os.symlink": ("create", False, {1: 2}),
    "os.truncate": ("truncate", True, {0: None}),
    "os.chmod": ("change", False, {0: 2}),
    "os.chown": ("change", False, {0: 3}),
    "os.utime": ("change", False, {0: 3}),
    "os.setxattr": ("change", False, {0: None}),
    "os.removexattr": ("change", False, {0: None}),
}
# event: the position of the command
_PROGRAMS = {"os.system": 0, "subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1}
_WATCHED = frozenset({"open", "sqlite3.connect", *_CHANGES, *_PROGRAMS})

# One command, with no pipe, substitution or redirection to a file.
_PLAIN_LINE = re.compile(r"[\w./=+@%:,' -]+( [12]?> ?(/dev/null|&1))*")


def watch_events(overlay: Overlay, allowed: Sequence[str], log: GuardLog) -> None:
    def check(verb: str, path: str | None, follow: bool) -> None:
        if path is not None and overlay.is_protected(path, follow):
            log.end_run(
                f"it was about to {verb} {path} in a way that cannot be diverted. To let it, add "
                f"--writable {os.path.dirname(path) or '.'}"
            )

    def check_program(command: Any) -> None:
        import shlex
        import shutil

        from ..programs import find_objection

        given = ["sh", "-c", command] if isinstance(command, (str, bytes)) else command
        words = [os.fsdecode(word) for word in given]
        # Nobody sees what a shell runs, so its line must be one plain command.
        is_shell = os.path.basename(words[0]) == "sh" and words[1:2] == ["-c"]
        if is_shell and _PLAIN_LINE.fullmatch(words[-1]) and words[-1].count("'") % 2 == 0:
            words = shlex.split(words[-1]) or ["true"]
        path = shutil.which(words[0]) if "=" not in words[0] else "sh"
        if path and (reason := find_objection(path, words, None, allowed)):
            log.end_run(reason)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event == "os.mkdir" and sys._getframe(1).f_code is make_folders.__code__:
            return  # The overlay is making the way to a folder that may be written.
        if event == "open":
            if args[2] & WRITE_FLAGS:
                check("write", as_path(args[0]), follow=True)
        elif event == "sqlite3.connect":
            path, query = split_database(args[0])
            check("write", None if is_read_only(query) else path, follow=True)
        elif event in _PROGRAMS:
            check_program(args[_PROGRAMS[event]])
        elif _CHANGES[event][0] == "change" and isinstance(args[0], int):
            # A descriptor that is open only for reading is enough to change a real file's mode.
            path = os.path.normpath(as_path(".", dir_fd=args[0]) or "")
            check("change", path if posix.access(path, os.F_OK) else None, follow=True)
        else:
            verb, follow, positions = _CHANGES[event]
            for position, folder in positions.items():
                dir_fd = args[folder] if folder is not None and args[folder] >= 0 else None
                check(verb, as_path(args[position], dir_fd), follow)

    sys.addaudithook(hook)
