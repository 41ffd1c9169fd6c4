"""The system calls that the supervisor answers, and those that no guarded job may make."""

from __future__ import annotations

import os
from typing import NamedTuple

_MACHINE = os.uname().machine
_COLUMN = 1 if _MACHINE == "aarch64" else 0  # in each pair of numbers below
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}.get(_MACHINE)


class Syscall(NamedTuple):
    name: str
    kind: str  # the method that answers it
    # A letter for each: `d` a descriptor, or the folder of the `p` after it; `p` a path; `f` AT_
    # flags; `o` an output buffer; `t` file times; `s` a string; `i` anything else.
    arguments: str
    follows_links: bool = True
    output_bytes: int = 0  # 0: as many as it returns


_STAT_BYTES = (144, 128)[_COLUMN]
# By their numbers on x86-64 and Arm64.
_TABLE: dict[tuple[int, int | None], Syscall] = {
    (2, None): Syscall("open", "open", "pii"),
    (257, 56): Syscall("openat", "open", "dpii"),
    (85, None): Syscall("creat", "open", "pi"),
    (4, None): Syscall("stat", "read", "po", True, _STAT_BYTES),
    (6, None): Syscall("lstat", "read", "po", False, _STAT_BYTES),
    (262, 79): Syscall("newfstatat", "read", "dpof", True, _STAT_BYTES),
    (332, 291): Syscall("statx", "read", "dpfio", True, 256),
    (137, 43): Syscall("statfs", "read", "po", True, 120),
    (21, None): Syscall("access", "read", "pi"),
    (269, 48): Syscall("faccessat", "read", "dpi"),
    (439, 439): Syscall("faccessat2", "read", "dpif"),
    (89, None): Syscall("readlink", "read", "poi", False),
    (267, 78): Syscall("readlinkat", "read", "dpoi", False),
    (191, 8): Syscall("getxattr", "read_attributes", "p"),
    (192, 9): Syscall("lgetxattr", "read_attributes", "p", False),
    (194, 11): Syscall("listxattr", "read_attributes", "p"),
    (195, 12): Syscall("llistxattr", "read_attributes", "p", False),
    (188, 5): Syscall("setxattr", "change_attributes", "p"),
    (189, 6): Syscall("lsetxattr", "change_attributes", "p", False),
    (190, 7): Syscall("fsetxattr", "change_attributes", "d"),
    (197, 14): Syscall("removexattr", "change_attributes", "p"),
    (198, 15): Syscall("lremovexattr", "change_attributes", "p", False),
    (199, 16): Syscall("fremovexattr", "change_attributes", "d"),
    (76, 45): Syscall("truncate", "change", "pi"),
    (90, None): Syscall("chmod", "change", "pi"),
    (91, 52): Syscall("fchmod", "change", "di"),
    (268, 53): Syscall("fchmodat", "change", "dpi"),
    (92, None): Syscall("chown", "change", "pii"),
    (93, 55): Syscall("fchown", "change", "dii"),
    (94, None): Syscall("lchown", "change", "pii", False),
    (260, 54): Syscall("fchownat", "change", "dpiif"),
    (132, None): Syscall("utime", "change", "pt"),
    (235, None): Syscall("utimes", "change", "pt"),
    (261, None): Syscall("futimesat", "change", "dpt"),
    (280, 88): Syscall("utimensat", "change", "dptf"),
    (83, None): Syscall("mkdir", "make", "pi"),
    (258, 34): Syscall("mkdirat", "make", "dpi"),
    (133, None): Syscall("mknod", "make", "pii"),
    (259, 33): Syscall("mknodat", "make", "dpii"),
    (87, None): Syscall("unlink", "remove", "p"),
    (84, None): Syscall("rmdir", "remove", "p"),
    (263, 35): Syscall("unlinkat", "remove", "dpf"),
    (82, None): Syscall("rename", "rename", "pp"),
    (264, 38): Syscall("renameat", "rename", "dpdp"),
    (316, 276): Syscall("renameat2", "rename", "dpdpf"),
    (86, None): Syscall("link", "link", "pp"),
    (265, 37): Syscall("linkat", "link", "dpdpf"),
    (88, None): Syscall("symlink", "symlink", "sp"),
    (266, 36): Syscall("symlinkat", "symlink", "sdp"),
    (80, 49): Syscall("chdir", "enter", "p"),
    (49, 200): Syscall("bind", "bind", "iii"),
    (42, 203): Syscall("connect", "connect", "iii"),
    (44, 206): Syscall("sendto", "connect", "iiiiii"),
    (59, 221): Syscall("execve", "execute", "pii"),
    (322, 281): Syscall("execveat", "execute", "dpii"),
    (62, 129): Syscall("kill", "kill", "ii"),
    (13, 134): Syscall("rt_sigaction", "set_handler", "iii"),
}
ANSWERED = {x: call for numbers, call in _TABLE.items() if (x := numbers[_COLUMN]) is not None}

SECCOMP = (317, 277)[_COLUMN]
# These would get past the supervisor, or change what a path means. Callers have to expect ENOSYS
# from io_uring and openat2, and from any call that is newer than the table.
ABSENT = [
    numbers[_COLUMN]
    for numbers in {
        "io_uring_setup": (425, 425),
        "openat2": (437, 437),
        "open_by_handle_at": (304, 265),
        "mount": (165, 40),
        "umount2": (166, 39),
        "move_mount": (429, 429),
        "pivot_root": (155, 41),
        "chroot": (161, 51),
        "setns": (308, 268),
        "reboot": (169, 142),
    }.values()
]
FIRST_UNKNOWN = 452
