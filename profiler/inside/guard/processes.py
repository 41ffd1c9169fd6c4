"""What /proc says of other processes: their programs, their ancestors and their sockets."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from typing import NamedTuple

from .settings import GUARD_VARIABLE

PYTHON = re.compile(r"(python|pypy)[\d.]*\w?", re.IGNORECASE)
_LISTENING = "0A"  # a socket's state in /proc/net/tcp


class Process(NamedTuple):
    pid: int
    parent: int
    program: str  # the name of its executable
    words: list[str]

    @property
    def is_python(self) -> bool:
        return PYTHON.fullmatch(self.program) is not None


def describe(thread: int) -> Process:
    status = _read(f"/proc/{thread}/status")
    pid, parent = (int(x) for x in re.findall(r"^(?:Tgid|PPid):\s*(\d+)", status, re.MULTILINE))
    program = ""
    with contextlib.suppress(OSError):
        program = os.path.basename(os.readlink(f"/proc/{thread}/exe"))
    return Process(pid, parent, program, _read(f"/proc/{thread}/cmdline").split("\0")[:-1])


def read_variables(pid: int) -> dict[str, str]:
    """The environment that the process was started with."""
    with contextlib.suppress(OSError):
        pairs = (each.partition("=") for each in _read(f"/proc/{pid}/environ").split("\0"))
        return {name: value for name, _, value in pairs if name}
    return {}


def list_lineage(thread: int, until: int = 0) -> list[Process]:
    """The thread's process, and then its ancestors."""
    lineage = [describe(thread)]
    with contextlib.suppress(OSError):
        while lineage[-1].parent not in (0, until):
            lineage.append(describe(lineage[-1].parent))
    return lineage


def read_status(pid: int) -> list[str]:
    """The fields of its `stat` file that follow its name: its state, its parent, and so on."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def list_descendants(root: int) -> list[int]:
    """Each parent ahead of its children."""
    children: dict[int, list[int]] = {}
    for pid in _list_pids():
        with contextlib.suppress(OSError):
            parent = int(read_status(pid)[1])
            children.setdefault(parent, []).append(pid)
    found = [root]
    for pid in found:
        found += children.get(pid, ())
    return found[1:]


def is_guarded(pid: int) -> bool:
    """Whatever such a process is asked to do is harmless too."""
    with contextlib.suppress(OSError):
        return GUARD_VARIABLE in read_variables(pid) or any(
            GUARD_VARIABLE in read_variables(each.pid) for each in list_lineage(pid)
        )
    return False


def is_guarded_peer(descriptor: int) -> bool:
    """For a connected Unix socket. This is far quicker than finding who listens on its path."""
    with contextlib.suppress(OSError, AttributeError):
        is_blocking = os.get_blocking(descriptor)
        with socket.socket(fileno=os.dup(descriptor)) as own:
            os.set_blocking(descriptor, is_blocking)  # A default timeout has just changed it.
            pid = own.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
        return is_guarded(pid)
    return False


def find_guarded_listener(address: tuple[str, int] | str) -> int | None:
    """The guarded process that serves this address, if one does."""
    wanted = {f"socket:[{inode}]" for inode in _list_listeners(address)}
    for pid in sorted(_list_pids(), reverse=True) if wanted else ():
        with contextlib.suppress(OSError):
            has_no_filter = "Seccomp:\t0" in _read(f"/proc/{pid}/status")
            if has_no_filter and not read_variables(pid).get(GUARD_VARIABLE):
                continue  # On a busy machine, this spares reading thousands of descriptors.
            if not wanted.isdisjoint(_list_open_files(pid)) and is_guarded(pid):
                return pid
    return None


def is_unused(address: tuple[str, int]) -> bool:
    """Whether it is a port of this machine on which nothing listens."""
    return is_local(address[0]) and not any(_list_listeners(address))


def is_local(host: str) -> bool:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((host, 0))
        return True
    return False


def _list_listeners(address: tuple[str, int] | str) -> Iterator[str]:
    """The inodes of the sockets that listen on the address."""
    if isinstance(address, str):
        for row in _read_table("unix"):
            # A path is listed as it was given, which may have been from another folder.
            if len(row) > 7 and (address == row[7] or address.endswith("/" + row[7])):
                yield row[6]
    elif is_local(address[0]):
        for row in (*_read_table("tcp"), *_read_table("tcp6")):
            if row[3] == _LISTENING and int(row[1].rpartition(":")[2], 16) == address[1]:
                yield row[9]


def _list_open_files(pid: int) -> Iterator[str]:
    for name in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            yield os.readlink(f"/proc/{pid}/fd/{name}")


def _read_table(name: str) -> list[list[str]]:
    with contextlib.suppress(OSError):
        lines = _read(f"/proc/net/{name}").splitlines()[1:]
        return [line.split(None, 7 if name == "unix" else -1) for line in lines]
    return []


def _list_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())
