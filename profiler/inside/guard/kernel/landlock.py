"""A backstop: Linux denies any write that the job makes itself, and not through its supervisor.

See https://docs.kernel.org/userspace-api/landlock.html. It needs no privileges.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterable

from .seccomp import call_kernel

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1

_WRITE_FILE, _MAKE_SOCKET = 1 << 1, 1 << 9
_REMOVE_AND_MAKE = (1 << 13) - (1 << 4) - _MAKE_SOCKET  # the rights in bits 4 to 12
_TRUNCATE = 1 << 14  # from version 3 on


def deny_writes(writable: Iterable[str]) -> None:
    """Except to these files and under these folders. Without Landlock it does nothing."""
    try:
        version = call_kernel(_CREATE_RULESET, 0, 0, _GET_VERSION)
    except OSError:
        return
    on_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    ruleset = call_kernel(_CREATE_RULESET, struct.pack("=Q", on_files | _REMOVE_AND_MAKE), 8, 0)
    for path in writable:
        with contextlib.suppress(OSError):  # It may be missing, or a pipe.
            descriptor = os.open(path, os.O_PATH)
            try:
                rights = on_files | (_REMOVE_AND_MAKE if os.path.isdir(path) else 0)
                rule = struct.pack("=Qi", rights, descriptor)
                call_kernel(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            finally:
                os.close(descriptor)
    call_kernel(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
