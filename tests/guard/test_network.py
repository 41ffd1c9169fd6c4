"""Reads go out, and nothing else does. Every server is the test's own, on 127.0.0.1."""

import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest

from trainprof.profiler.inside.guard.hosts import Hosts

CLIENTS = {
    "urllib": """
        import ssl, urllib.request as u
        def ask(method, url, body):
            context = ssl._create_unverified_context()
            return u.urlopen(u.Request(url, body, method=method), context=context).read()
    """,
    "aiohttp": """
        import aiohttp, asyncio
        async def request(method, url, body):
            async with aiohttp.ClientSession() as session:
                return await (await session.request(method, url, data=body, ssl=False)).read()
        ask = lambda *arguments: asyncio.run(request(*arguments))
    """,
}


class Recorder(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            peer = self.server.secure(self.request)
            if data := peer.recv(65536):
                self.server.received.append(data.split()[0].decode())
                peer.sendall(
                    b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\ndata"
                )
                while peer.recv(65536):
                    pass


@pytest.fixture
def server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        server.received, server.secure, server.port = [], lambda x: x, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "server.pem"
    line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    pem.write_bytes(subprocess.run([*line.split(), "-keyout", "-"], capture_output=True).stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return lambda peer: context.wrap_socket(peer, server_side=True)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_read_goes_out_and_a_write_needs_leave(either_guard, server, tls, client, scheme):
    server.secure = tls if scheme == "https" else server.secure
    code = f"""{CLIENTS[client]}
        url = "{scheme}://127.0.0.1:{server.port}/best.pt"
        print(ask("GET", url, None), flush=True)
        print(ask("PUT", url, b"barely trained"))
    """
    result = either_guard.run(code)
    assert (server.received, result.stdout) == (["GET"], "b'data'\n")
    assert "script.py:" in result.explanation
    assert f"a PUT request to 127.0.0.1:{server.port}." in result.explanation
    assert f"add --allow 127.0.0.1:{server.port}." in result.explanation
    either_guard.print(code, allowed=[f"127.0.0.1:{server.port}"])
    assert server.received == ["GET", "GET", "PUT"]


def test_a_post_that_only_reads_goes_out(guarded, server):
    code = f"""{CLIENTS["urllib"]}
        print(ask("POST", "http://127.0.0.1:{server.port}/api/2.0/mlflow/runs/search", b"{{}}"))
    """
    assert (guarded.print(code), server.received) == ("b'data'", ["POST"])


@pytest.mark.parametrize(
    "send",
    [
        "peer.sendall(b'FLUSHALL')",
        "peer.sendmsg([b'FLUSH', b'ALL'])",
        "os.write(peer.fileno(), b'FLUSHALL')",
        "print('FLUSHALL', file=peer.makefile('w'), flush=True)",
        "peer.send(b'GET / HTTP/1.1\\r\\n\\r\\nDELETE / HTTP/1.1\\r\\n\\r\\n')",
    ],
)
def test_another_protocol_counts_as_writing(either_guard, server, send):
    code = (
        f"import os, socket\npeer = socket.create_connection(('localhost', {server.port}))\n{send}"
    )
    result = either_guard.run(code)
    assert "script.py:3: " in result.explanation
    assert f"add --allow localhost:{server.port}." in result.explanation
    assert server.received == []


def test_a_datagram_counts_as_writing(either_guard):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        code = f"import socket; socket.socket(type=2).sendto(b'loss:1', {receiver.getsockname()})"
        assert "--allow 127.0.0.1:" in either_guard.run(code).explanation
        with pytest.raises(BlockingIOError):
            receiver.recv(9, socket.MSG_DONTWAIT)


def test_a_native_client_is_stopped_before_it_connects(guarded, server):
    code = f"""
        import ctypes, struct
        c = ctypes.CDLL(None)
        address = struct.pack("=H", 2) + struct.pack("!H4B8x", {server.port}, 127, 0, 0, 1)
        c.connect(peer := c.socket(2, 1, 0), address, 16)
        c.write(peer, b"DROP TABLE", 10), c.read(peer, bytes(9), 9)
    """
    result = guarded.run(code)
    assert "script.py:4: native code was about to reach 127.0.0.1:" in result.explanation
    assert server.received == []
    guarded.print(code, allowed=["localhost"])
    assert server.received == ["DROP"]


def test_the_jobs_own_processes_talk_freely(either_guard):
    code = """
        import multiprocessing.managers as managers
        for address in (None, ("127.0.0.1", 0)):
            with managers.SyncManager(address) as manager:
                print(manager.list([1]))
    """
    assert either_guard.print(code) == "[1]\n[1]"


def test_a_daemons_socket_is_closed_to_python_and_to_programs(guarded, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "daemon"
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(path)), daemon.listen()
        code = f"import socket; (s := socket.socket(1)).connect('{path}'); s.send(b'run')"
        assert f"add --allow {path}." in guarded.run(code).explanation
        result = guarded.run(code.replace("import socket", "import _socket as socket"))
        assert f"why the script failed: it could not connect to {path}" in result.explanation


@pytest.mark.parametrize(
    ("entry", "address", "is_allowed"),
    [
        ("localhost", ("bucket.localhost", 443), True),
        ("https://LocalHost:9000/", ("localhost", 9000), True),
        ("localhost:9000", ("localhost", 9001), False),
        ("localhost", ("notlocalhost", 443), False),
        ("[::1]:80", ("::1", 80), True),
    ],
)
def test_an_allowed_host_may_be_typed_in_several_ways(entry, address, is_allowed):
    assert Hosts([entry]).is_allowed(address) == is_allowed


def test_other_machines_are_open_only_to_ranks_of_a_job_that_spans_them():
    hosts, node = Hosts([]), "192.0.2.1"  # Reserved for examples. Nothing is sent to it.
    assert not hosts.is_open((node, 40000))
    hosts.store_ports.add(29500)
    assert [hosts.is_open((node, port)) for port in (29500, 40000, 5432)] == [True, True, False]
