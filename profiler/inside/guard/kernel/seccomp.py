"""Has Linux hold a job's system calls until another process answers them: seccomp_unotify(2).

It needs Linux 5.9, and neither privileges nor namespaces.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import signal
import struct
import sys

from . import syscalls
from .syscalls import ANSWERED, Syscall

AT_FDCWD, AT_EMPTY_PATH = -100, 0x1000
LATER = -(2**16)  # in place of an answer: it is given later, or never

_LEAST_LINUX = (5, 9)
# From <linux/prctl.h>, <linux/seccomp.h> and <linux/bpf_common.h>.
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _HOLD, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CALL, _ANSWER = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI")
_PAGE_BYTES = 4096

libc = ctypes.CDLL(None, use_errno=True)


def call_kernel(*arguments: object) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    libc.syscall.restype = ctypes.c_long
    if (result := int(libc.syscall(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def is_available() -> bool:
    """Tried on a child, since a container or Yama may forbid either half."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if sys.platform != "linux" or syscalls.AUDIT_ARCH is None or version < _LEAST_LINUX:
        return False
    known = ctypes.create_string_buffer(b"known")
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            install_filter()
            os.write(writer, b"!")
            signal.pause()
        finally:
            os._exit(0)
    os.close(writer)
    try:
        return bool(os.read(reader, 1)) and Memory().read(child, ctypes.addressof(known), 5) != b""
    except OSError:
        return False
    finally:
        os.close(reader)
        os.kill(child, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)


def install_filter() -> int:
    """Bind this process and all its descendants, and return the descriptor to answer them on."""
    code = _compile_filter()
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(buffer))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    with contextlib.suppress(OSError):  # From Linux 5.19, no signal interrupts an answer.
        return call_kernel(
            syscalls.SECCOMP, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program
        )
    return call_kernel(syscalls.SECCOMP, _SET_MODE_FILTER, _NEW_LISTENER, program)


def _compile_filter() -> list[tuple[int, int, int, int]]:
    """Classic BPF: (operation, steps to skip if true, steps to skip if false, operand)."""

    def load(argument: int) -> tuple[int, int, int, int]:
        return _LOAD, 0, 0, 16 + 8 * argument  # its low half, in `struct seccomp_data`

    hold, allow, fail = ((_RETURN, 0, 0, outcome) for outcome in (_HOLD, _ALLOW, _FAIL))
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, syscalls.AUDIT_ARCH or 0), fail, (_LOAD, 0, 0, 0)]
    code += [(_IF_AT_LEAST, 0, 1, syscalls.FIRST_UNKNOWN), fail]
    for number in syscalls.ABSENT:
        code += [(_IF_EQUAL, 0, 1, number), fail]
    for number, call in ANSWERED.items():
        body = [hold]
        if call.kind == "read" and "f" in call.arguments:  # `fstat` needs no answer.
            flags = call.arguments.index("f")
            body = [load(flags), (_IF_ANY_BIT, 1, 0, AT_EMPTY_PATH), hold, allow]
        elif call.name == "sendto":  # Nor does `send`, which is this with no address.
            body = [load(5), (_IF_EQUAL, 1, 0, 0), hold, allow]
        elif call.name == "rt_sigaction":
            body = [load(0), (_IF_EQUAL, 0, 1, signal.SIGCHLD), hold, allow]
        code += [(_IF_EQUAL, 0, len(body), number), *body]
    return [*code, allow]


class Memory:
    """Reads and writes the memory of other processes."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PAGE_BYTES)
        self._view = memoryview(self._buffer).cast("B")
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE_BYTES)
        self._remote = (ctypes.c_size_t * 2)()
        self._one, self._zero = ctypes.c_ulong(1), ctypes.c_ulong(0)

    def read(self, pid: int, address: int, size: int) -> bytes:
        """At most a page, and less where the memory ends."""
        return self._view[: self._copy(libc.process_vm_readv, pid, address, size)].tobytes()

    def read_string(self, pid: int, address: int) -> str:
        text = b""
        while (end := text.find(b"\0")) < 0 and len(text) < _PAGE_BYTES:
            at = address + len(text)
            text += self.read(pid, at, min(256, _PAGE_BYTES - at % _PAGE_BYTES))
        return os.fsdecode(text if end < 0 else text[:end])

    def write(self, pid: int, address: int, data: bytes) -> None:
        self._view[: len(data)] = data
        self._copy(libc.process_vm_writev, pid, address, len(data))

    def _copy(self, function: ctypes._NamedFuncPointer, pid: int, address: int, size: int) -> int:
        self._remote[0], self._remote[1] = address, size
        moved: int = function(pid, self._local, self._one, self._remote, self._one, self._zero)
        if moved < 0:
            raise OSError(ctypes.get_errno(), "its memory is out of reach")
        return moved


class Call:
    """A system call that waits for its answer."""

    __slots__ = ("id", "memory", "syscall", "thread", "values")

    def __init__(self, record: bytearray, memory: Memory) -> None:
        fields = _CALL.unpack(record)
        self.id: int = fields[0]
        self.thread: int = fields[1]
        self.syscall: Syscall = ANSWERED[fields[2]]
        self.values: tuple[int, ...] = fields[3:]
        self.memory = memory

    def integer(self, position: int) -> int:
        return ctypes.c_int(self.values[position]).value

    def string(self, position: int) -> str:
        return self.memory.read_string(self.thread, self.values[position])

    @property
    def flags(self) -> int:
        position = self.syscall.arguments.find("f")
        return self.values[position] if position >= 0 else 0


class Listener:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._memory = Memory()
        # From Linux 6.6 the caller hands its core over, which is several times as quick.
        with contextlib.suppress(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)

    def receive(self) -> Call | None:
        """None if the caller was killed or interrupted first."""
        record = bytearray(_CALL.size)
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, record)
        except OSError:
            return None
        return Call(record, self._memory)

    def answer(self, call: Call, result: int | None) -> None:
        """A negative result is an error's number. With None, Linux makes the call as it is."""
        value = result or 0
        answer = _ANSWER.pack(call.id, max(value, 0), min(value, 0), result is None)
        try:  # noqa: SIM105 (This is the hot path.)
            fcntl.ioctl(self._descriptor, _SEND, answer)
        except OSError:
            pass

    def hand_over(self, call: Call, descriptor: int, flags: int) -> int:
        """Move a descriptor of ours to the caller, and return its number there."""
        request = bytearray(struct.pack("=Q4I", call.id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        try:
            return int(fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, request))
        finally:
            os.close(descriptor)
