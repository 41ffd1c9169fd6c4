"""The addresses to which a guarded job may send anything it likes."""

from __future__ import annotations

import contextlib
import functools
import re
import shutil
import socket
from collections.abc import Iterable

from . import processes
from .settings import NATIVE

Address = tuple[str, int] | str  # a host and its port, or the path of a Unix socket

_DNS_PORT = 53
_USUAL_PORTS = (80, 443)
# Ranks listen on ports that the system picks, from here up.
_FIRST_PICKED_PORT = 32768
# They look up names and users, take a log line, show a window, or drive the GPU.
_SYSTEM_SOCKETS = re.compile(
    r"(/var)?/run/(nscd|systemd/(resolve|userdb|journal)|nvidia-[\w-]+|user/\d+/wayland-\d+)(/|$)"
    r"|/var/lib/sss/|/dev/log$|@?/tmp/\.X11-unix/|.*/nvidia-mps/|@cuda-uvmfd-"
)
# [SCHEME://]HOST[:PORT], where HOST may be an IPv6 address in brackets
_HOST_AND_PORT = re.compile(r"(?:\w+://)?(?:\[(.+)\]|([^:/]+))(?::(\d+))?/?")


class Hosts:
    def __init__(self, allowed: Iterable[str]) -> None:
        self.store_ports: set[int] = set()  # empty unless the job spans several machines
        self._allowed = [each for each in allowed if each != NATIVE and not shutil.which(each)]

    def is_open(self, address: Address) -> bool:
        """Whether it is allowed, the system's, another machine's rank, or part of the job."""
        if self.is_allowed(address) or self.is_system(address):
            return True
        if not isinstance(address, str) and not processes.is_local(address[0]):
            is_rank_port = address[1] >= _FIRST_PICKED_PORT or address[1] in self.store_ports
            return bool(self.store_ports) and is_rank_port
        return processes.find_guarded_listener(address) is not None

    def is_system(self, address: Address) -> bool:
        if isinstance(address, str):
            return _SYSTEM_SOCKETS.match(address) is not None
        return address[1] == _DNS_PORT

    def is_allowed(self, address: Address) -> bool:
        """By `--allow`, where a domain covers its subdomains, and a host all its ports."""
        if isinstance(address, str):
            return address in self._allowed
        host, port = address[0].lower(), address[1]
        for name, only_port in map(split_host, self._allowed):
            if only_port not in (None, port):
                continue
            if host == name or host.endswith("." + name) or host in _list_addresses(name):
                return True
        return False


def split_host(text: str) -> tuple[str, int | None]:
    found = _HOST_AND_PORT.fullmatch(text.lower())
    if found is None:
        return text.lower(), None
    return found[1] or found[2], int(found[3]) if found[3] else None


def describe_refusal(action: str, address: Address) -> str:
    name = address
    if not isinstance(address, str):
        name = f"[{address[0]}]" if ":" in address[0] else address[0]
        name += "" if address[1] in _USUAL_PORTS else f":{address[1]}"
    return f"{action} {name}. To let that through, add --allow {name}"


@functools.cache
def _list_addresses(name: str) -> set[str]:
    """Native code shows only the address that it connects to."""
    found = set()
    with contextlib.suppress(OSError, ValueError):
        found = {str(each[4][0]) for each in socket.getaddrinfo(name, None)}
    return found | ({"localhost", "::1"} if "127.0.0.1" in found else set())
