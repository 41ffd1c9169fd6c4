"""Decides on the calls by which a job starts programs, connects, or signals other processes."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import socket
import struct
import subprocess
import time

from ...frames import is_user_file
from ...protocol import HOOKS_FOLDER
from ...settings import VARIABLE
from .. import processes, programs
from ..hosts import Address, Hosts, describe_refusal
from ..log import GuardLog
from ..overlay import Overlay
from ..settings import GUARD_VARIABLE, GuardSettings
from . import messages
from .seccomp import LATER, Call

_MOST_WORDS = 200  # of a command, that are read
_MOST_ADDRESS_BYTES = 128  # the size of `struct sockaddr_storage`
_SA_RESTART = 0x10000000
_MOST_DUMP_SECONDS = 5  # for py-spy
_IGNORES_VARIABLES = re.compile(r"-[a-zA-Z]*[IE][a-zA-Z]*")  # Python's -I and -E
_TORCH = "/libtorch_python.so"
_NO_HOOKS = (
    "it imported torch in a Python that the profiler could not enter, so all of the job would "
    "have run. Use Python 3.10 or later, without the flag -S"
)


class Refusal(Exception):
    """Its text completes "The guard ended the run: ..."."""


class ProcessAnswers:
    """As `FileAnswers`, for the calls that are not about files."""

    WATCHED = (messages.SUFFIX, _TORCH, "/site-packages", "/dist-packages")

    def __init__(
        self, settings: GuardSettings, overlay: Overlay, log: GuardLog, is_started_by_launcher: bool
    ) -> None:
        self._is_started_by_launcher = is_started_by_launcher
        self._settings = settings
        self._overlay = overlay
        self._log = log
        self._hosts = Hosts(settings.allowed)
        # The threads that have sent each of the `messages`.
        self._hooked: set[int] = set()
        self._checked: set[int] = set()
        self._trainers: set[int] = set()

    def on_path(self, call: Call, path: str) -> bool:
        """Look at a call on one of the `WATCHED` paths, and return whether it was a message."""
        if path == messages.HOOKED:
            self._hooked.add(call.thread)
        elif path == messages.CHECKED:
            self._checked.add(call.thread)
        elif path == messages.TRAINS:
            if not self._trainers:
                self._log.note_waited(time.thread_time())
            self._trainers.add(call.thread)
        elif path.endswith(messages.SPANS_NODES):
            self._hosts.store_ports.update(map(int, re.findall(r"\d+", path)))
        elif call.syscall.kind == "open":
            process = processes.describe(call.thread)
            if process.is_python and process.pid not in self._hooked:
                if path.endswith(_TORCH):
                    raise Refusal(_NO_HOOKS)
                self._restore_hooks(process, path)
        return path.endswith(messages.SUFFIX)

    def execute(self, call: Call, path: str) -> int | None:
        path = path or f"/proc/{call.thread}/fd/{call.integer(0)}"
        path = path.replace("/proc/self/", f"/proc/{call.thread}/")
        found = self._overlay.find(path)
        if not os.access(found, os.X_OK) or os.path.isdir(found):
            return None if found == path else -errno.ENOENT  # One of the misses along PATH.
        if not os.path.exists(path):
            reason = f"it could not start {path}, a program that it had just written"
            self._log.note_denied(f"{reason}. To let it, add --writable {os.path.dirname(path)}")
            return -errno.EACCES
        lineage = processes.list_lineage(call.thread, until=os.getpid())
        is_over = self._trainers and not any(os.path.exists(f"/proc/{x}") for x in self._trainers)
        if is_over and not any(each.is_python for each in lineage):
            self._log.note_finished(os.path.basename(path))
            return LATER
        is_typed = lineage[0].words == processes.describe(os.getpid()).words
        is_typed &= self._is_started_by_launcher and not self._hooked
        words, allowed = self._read_words(call), self._settings.allowed
        if objection := programs.find_objection(path, words, lineage, allowed, is_typed):
            raise Refusal(objection)
        self._hooked.discard(lineage[0].pid)
        return None

    def connect(self, call: Call, path: str) -> int | None:
        is_datagram = call.syscall.name == "sendto"
        if call.thread in self._checked and not is_datagram:
            self._checked.remove(call.thread)
            return None
        address = self._read_address(call, 4 if is_datagram else 1)
        if address is None or self._hosts.is_open(address):
            return None
        if not is_datagram and _is_udp(call):
            return None  # This sends nothing. It is how a program finds its own address.
        if programs.is_trusted(processes.list_lineage(call.thread), self._settings.allowed):
            return None
        if isinstance(address, str):  # Libraries try the desktop's services, and do without.
            if os.path.exists(address):
                self._log.note_denied(describe_refusal("it could not connect to", address))
            return -errno.ECONNREFUSED
        if not is_datagram and processes.is_unused(address):
            return -errno.ECONNREFUSED  # A rank's store may not be up yet.
        raise Refusal(describe_refusal("native code was about to reach", address))

    def bind(self, call: Call, path: str) -> int | None:
        address = self._read_address(call, 1)
        if isinstance(address, str) and address[:1] == "/":
            self._overlay.allow_socket(address)
        return None

    def kill(self, call: Call, path: str) -> int | None:
        target = call.integer(0)
        if not call.integer(1) or "kill" in self._settings.allowed:
            return None
        if target in (0, -os.getpgrp()) or (target != -1 and processes.is_guarded(abs(target))):
            return None
        if not os.path.exists(f"/proc/{abs(target)}"):
            return -errno.ESRCH
        raise Refusal(
            f"it was about to signal process {target}, which is no part of the job. To let it, "
            "add --allow kill"
        )

    def set_handler(self, call: Call, path: str) -> int | None:
        """Add SA_RESTART. Else SIGCHLD would interrupt a held call, and `stat` would raise."""
        if action := call.values[1]:
            with contextlib.suppress(OSError):
                (flags,) = struct.unpack("=Q", call.memory.read(call.thread, action + 8, 8))
                call.memory.write(call.thread, action + 8, struct.pack("=Q", flags | _SA_RESTART))
        return None

    def find_line(self, thread: int) -> tuple[str, int] | None:
        """The user's line that led to a call, in the nearest Python at or above its process."""
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            for process in processes.list_lineage(thread, until=os.getpid()):
                if process.pid not in self._hooked or not self._settings.py_spy:
                    continue
                flags = ["dump", "--json", "--nonblocking", "--full-filenames", "--pid"]
                command = [self._settings.py_spy, *flags, str(process.pid)]
                dump = subprocess.run(command, capture_output=True, timeout=_MOST_DUMP_SECONDS)
                traces = json.loads(dump.stdout)
                order = {thread: 0, process.pid: 1}
                traces.sort(key=lambda x: order.get(x["os_thread_id"], 2))
                library = (HOOKS_FOLDER.rpartition("/")[0], *_list_library_folders(traces))
                for frame in (frame for trace in traces for frame in trace["frames"]):
                    if is_user_file(frame["filename"], library):
                        return frame["filename"], frame["line"]
        return None

    def _restore_hooks(self, process: processes.Process, packages: str) -> None:
        """A Python that has lost PYTHONPATH finds a .pth file that does the same."""
        variables = processes.read_variables(process.pid)
        has_hooks = HOOKS_FOLDER in variables.get("PYTHONPATH", "") and GUARD_VARIABLE in variables
        if has_hooks and not any(map(_IGNORES_VARIABLES.fullmatch, process.words[1:3])):
            return
        ours = {name: os.environ[name] for name in (VARIABLE, GUARD_VARIABLE) if name in os.environ}
        line = f"import os, sys; os.environ.update({ours!a}); sys.path.insert(0, {HOOKS_FOLDER!a})"
        self._overlay.add_file(packages + "/trainprof-hooks.pth", line.encode())

    def _read_words(self, call: Call) -> list[str]:
        array, words = call.values[call.syscall.arguments.index("p") + 1], list[str]()
        while array and len(words) < _MOST_WORDS:
            (word,) = struct.unpack("P", call.memory.read(call.thread, array + 8 * len(words), 8))
            if not word:
                break
            words.append(call.memory.read_string(call.thread, word))
        return words

    def _read_address(self, call: Call, position: int) -> Address | None:
        """None for the families by which a program only asks the kernel."""
        size = min(call.integer(position + 1), _MOST_ADDRESS_BYTES)
        data = call.memory.read(call.thread, call.values[position], size) if size > 2 else b"\0\0"
        (family,), port = struct.unpack_from("=H", data), int.from_bytes(data[2:4], "big")
        if family in (socket.AF_INET, socket.AF_INET6):
            packed = data[4:8] if family == socket.AF_INET else data[8:24]
            return socket.inet_ntop(family, packed).removeprefix("::ffff:"), port
        if family != socket.AF_UNIX:
            return None
        if data[2] == 0:
            return "@" + os.fsdecode(data[3:]).replace("\0", "@")
        name = os.fsdecode(data[2:].partition(b"\0")[0])
        return os.path.join(os.readlink(f"/proc/{call.thread}/cwd"), name)


def _is_udp(call: Call) -> bool:
    descriptor = f"/proc/{call.thread}/fd/{call.integer(0)}"
    return os.getxattr(descriptor, "system.sockprotoname").startswith(b"UDP")


def _list_library_folders(traces: list[dict[str, list[dict[str, str]]]]) -> set[str]:
    """The script's Python need not be the supervisor's."""
    files = (frame["filename"] for trace in traces for frame in trace["frames"])
    return {found[0] for file in files if (found := re.match(r".*/lib(64)?/python3[.\w]*/", file))}
