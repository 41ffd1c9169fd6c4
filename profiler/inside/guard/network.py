"""Looks at what a Python is about to send. Reads over HTTP go out, and anything else ends the run.

The check is on the bytes, just before the socket or TLS, so it holds for any client library.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ..patches import Function, Patches
from .kernel import messages
from .log import GuardLog

if TYPE_CHECKING:
    from .hosts import Address, Hosts

_HEAD_BYTES = 2**16  # of each send, that are looked at
# An HTTP request's method, target and headers, at the start or after another request's headers.
_REQUEST = re.compile(rb"(?:\A|(?<=\r\n\r\n))([A-Z]+) (\S+) HTTP/1\.[01]\r\n((?:[^\r\n]+\r\n)*)")
_HOST = re.compile(r"^host: *(\S+)", re.IGNORECASE | re.MULTILINE)
_HAS_BODY = re.compile(r"^(content-length: *[1-9]|transfer-encoding:)", re.I | re.MULTILINE)
_TLS_HELLO = b"\x16\x03"
# "METHOD HOST PATH" of the requests that only read or sign in.
_READS = re.compile(
    r"(GET|HEAD|OPTIONS|CONNECT|PROPFIND) "
    r"|POST \S+ \S*/api/(validate-yaml$|(models|datasets|spaces|buckets)/\S+/paths-info\b)"
    r"|POST \S+ \S*/api/\d\.0/mlflow/\S+/(search(-datasets)?|get-latest-versions)$"
    r"|POST \S+ \S*/api/\d\.0/mlflow/\S+/credentials-for-(read|download)$"
    r"|POST ((oauth2|sts)\.googleapis\.com|oidc\.\S+|login\.microsoftonline\.com) \S*/token$"
    r"|POST \S+ /(oauth|oidc/v1)/token$"
    r"|POST iamcredentials\.googleapis\.com \S+:generateAccessToken$"
    r"|POST sts\.([\w-]+\.)?amazonaws\.com /$"
    r"|PUT \S+ /latest/api/token$"
)
_SENDERS = (
    *("socket:socket.send", "socket:socket.sendall", "socket:socket.sendmsg"),
    *("ssl:SSLSocket.send", "ssl:SSLSocket.write"),
    *("OpenSSL.SSL:Connection.send", "OpenSSL.SSL:Connection.sendall"),
)
_RENDEZVOUS = (
    "torch.distributed.distributed_c10d:init_process_group",
    "torch:_C._distributed_c10d.TCPStore.__init__",
)


class _Connection:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.is_open = False  # Nothing more that is sent on it is checked.
        self.expects_body = False


class Network:
    def __init__(self, allowed: Sequence[str], log: GuardLog, temporary: str) -> None:
        self._allowed = allowed
        self._log = log
        self._temporary = temporary
        self._known_hosts: Hosts | None = None
        self._names: dict[str, str] = {}  # by the address that each was resolved to
        self._sockets: dict[int, tuple[int, _Connection]] = {}  # by descriptor, with its inode
        self._open_addresses: set[Address] = set()
        self._sessions: WeakKeyDictionary[object, _Connection] = WeakKeyDictionary()

    def install(self, patches: Patches) -> None:
        for name in ("connect", "connect_ex"):
            patches.wrap(f"socket:socket.{name}", _preceded_by(self._on_connect))
        for path in _SENDERS:
            patches.wrap(path, _preceded_by(self._on_send))
        patches.wrap("os:write", _preceded_by(self._on_write))
        patches.wrap("socket:socket.sendto", _preceded_by(self._on_datagram))
        patches.wrap("ssl:SSLObject.write", _preceded_by(self._on_session_write))
        patches.wrap("socket:getaddrinfo", self._wrap_lookup)
        for path in _RENDEZVOUS:
            patches.wrap(path, _preceded_by(_on_rendezvous))

    @property
    def _hosts(self) -> Hosts:
        from .hosts import Hosts  # It imports `socket`, which many a Python never needs.

        self._known_hosts = self._known_hosts or Hosts(self._allowed)
        return self._known_hosts

    def _wrap_lookup(self, original: Function) -> Function:
        def wrapper(host: Any, *args: Any, **kwargs: Any) -> Any:
            found = original(host, *args, **kwargs)
            if isinstance(host, str):
                self._names.update((each[4][0], host) for each in found)
            return found

        return wrapper

    def _on_connect(self, socket: Any, address: Any = None, *_: Any) -> None:
        if (known := _read_address(address)) is not None and (descriptor := socket.fileno()) >= 0:
            connection = _Connection(known)
            self._sockets[descriptor] = os.fstat(descriptor).st_ino, connection
            # Each tensor from a loader's worker comes by a connection of its own.
            connection.is_open = known in self._open_addresses
            messages.tell(messages.CHECKED)

    def _on_send(self, socket: Any, data: Any = b"", *rest: Any, **named: Any) -> None:
        if len(rest) == 3:  # `sendmsg` with an address
            self._on_datagram(socket, *rest)
        self._on_write(socket.fileno(), data or named.get("buf", b""))

    def _on_write(self, descriptor: Any = None, data: Any = b"", *_: Any) -> None:
        if descriptor in self._sockets:
            inode, connection = self._sockets[descriptor]
            if os.fstat(descriptor).st_ino == inode:
                self._check(connection, data, descriptor)
            else:
                self._sockets.pop(descriptor, None)

    def _on_datagram(self, socket: Any, *arguments: Any) -> None:
        if arguments and (address := _read_address(arguments[-1])) is not None:
            self._check(_Connection(address), b"?")

    def _on_session_write(self, session: Any, data: Any = b"") -> None:
        """TLS in memory, as asyncio has it. The socket beneath sees only cipher text."""
        if not session.server_side:
            address = session.server_hostname or "an unnamed host", 443
            self._check(self._sessions.setdefault(session, _Connection(address)), data)

    def _check(self, connection: _Connection, data: Any, descriptor: int = -1) -> None:
        if connection.is_open or not (head := _read_head(data)):
            return
        if _REQUEST.match(head):
            for method, target, headers in _REQUEST.findall(head):
                texts = (each.decode("latin-1") for each in (method, target, headers))
                self._check_request(connection, *texts)
        elif head.startswith(_TLS_HELLO):
            connection.is_open = True  # What it will carry is checked before it is encrypted.
        elif not connection.expects_body:
            if not self._is_open(connection.address, descriptor):
                self._refuse("it was about to send data that may be a write to", connection.address)
            self._open_addresses.add(connection.address)
            connection.is_open = True

    def _check_request(
        self, connection: _Connection, method: str, target: str, headers: str
    ) -> None:
        """This holds even for the job's own servers, since no rank or worker speaks HTTP."""
        from .hosts import split_host

        address = connection.address
        if (named := _HOST.search(headers)) and not isinstance(address, str):
            host, port = split_host(named[1])  # The socket may lead to a proxy.
            address = host, port or (80 if target.startswith("http:") else address[1])
        path = re.sub(r"^\w+://[^/]*|\?.*", "", target)
        connection.expects_body = _HAS_BODY.search(headers) is not None
        is_read = _READS.match(f"{method} {address[0]} {path}")
        if not is_read and not self._hosts.is_allowed(address):
            self._refuse(f"it was about to send a {method} request to", address)

    def _is_open(self, address: Address, descriptor: int) -> bool:
        from .processes import find_guarded_listener, is_guarded_peer

        if isinstance(address, str):
            is_temporary = self._temporary and address.startswith(self._temporary)
            return bool(is_temporary) or is_guarded_peer(descriptor) or self._hosts.is_open(address)
        if self._hosts.is_allowed(self._with_host_name(address)) or self._hosts.is_allowed(address):
            return True
        if self._hosts.is_system(address):
            return True
        # A server in this very process is no rank or worker.
        return find_guarded_listener(address) not in (None, os.getpid())

    def _with_host_name(self, address: Address) -> Address:
        if isinstance(address, str):
            return address
        return self._names.get(address[0], address[0]), address[1]

    def _refuse(self, action: str, address: Address) -> None:
        from .hosts import describe_refusal
        from .processes import list_lineage
        from .programs import is_trusted

        if not (os.path.isdir("/proc") and is_trusted(list_lineage(os.getpid()), self._allowed)):
            self._log.end_run(describe_refusal(action, self._with_host_name(address)))


def _preceded_by(check: Function) -> Callable[[Function], Function]:
    def make_wrapper(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            check(*args, **kwargs)
            return original(*args, **kwargs)

        return wrapper

    return make_wrapper


def _read_address(address: Any) -> Address | None:
    if isinstance(address, (str, bytes)):
        name = os.fsdecode(address)
        return name.replace("\0", "@") if name[:1] == "\0" else os.path.abspath(name)
    if isinstance(address, tuple) and len(address) > 1 and isinstance(address[0], str):
        return address[0] or "127.0.0.1", address[1]
    return None


def _read_head(data: Any) -> bytes:
    try:
        return bytes(memoryview(data).cast("B")[:_HEAD_BYTES])
    except TypeError:  # `sendmsg` takes several buffers. An iterator of them cannot be looked at.
        return b"".join(map(_read_head, data)) if isinstance(data, (list, tuple)) else b"?"


def _on_rendezvous(*arguments: Any, **named: Any) -> None:
    """Ranks are about to find each other. Tell the supervisor if some are on other machines."""
    from .processes import is_local

    host, port = map(os.environ.get, ("MASTER_ADDR", "MASTER_PORT"))
    urls = [each for each in (*arguments, *named.values()) if isinstance(each, str)]
    if arguments and type(arguments[0]).__name__ == "TCPStore":
        given = dict(zip(("host_name", "port"), arguments[1:], strict=False)) | named
        host, port = given.get("host_name"), given.get("port")
    elif url := re.search(r"tcp://\[?([^\s\]]+)\]?:(\d+)", " ".join(urls)):
        host, port = url.groups()
    counts = [os.environ.get(name) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE")]
    nodes = os.environ.get("SLURM_NNODES") or os.environ.get("GROUP_WORLD_SIZE")
    is_loopback = re.fullmatch(r"localhost|127\..*|::1", str(host or "localhost"))
    is_one_node = nodes == "1" or (counts[1] and counts[0] == counts[1])
    if not is_loopback and (not is_one_node or not is_local(str(host))):
        messages.tell(f"/{port}{messages.SPANS_NODES}")
