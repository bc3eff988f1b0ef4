"""The real `egress proxy`, and clients that go through it."""

import http.client
import json
import socket
import ssl
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from websockets.sync.client import connect

from tests.support.cli import EGRESS, environment, execute, read_env, read_records, write_policy
from tests.support.waiting import wait_for

TIMEOUT = 60


def for_two_threads(context):
    """The `websockets` client reads and writes one SSLSocket at once. With TLS 1.3, whose tickets
    come after the handshake, about one connection in 2,000 then hangs, even with no gateway."""
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    return context


@dataclass
class Response:
    status: int
    phrase: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def refusal(self):
        """The reason's code, or None."""
        return self.headers["Egress-Reason"]

    @property
    def text(self):
        return self.body.decode(errors="replace")

    def json(self):
        return json.loads(self.body)


class RunningProxy:
    """`folder` is the run folder, and `env` its settings, the dummies among them."""

    def __init__(self, scratch: Path, ca, policy, *, env=None, hosts=(), flags=()):
        self.policy = write_policy(scratch, policy, ca, hosts=hosts)
        self.folder = scratch / "run"
        self._said = scratch / "stderr"
        command = [*EGRESS, "proxy", "--policy", self.policy, "--listen", "127.0.0.1:0"]
        with self._said.open("wb") as said:
            self.process = subprocess.Popen(
                [*command, "--run-dir", self.folder, *flags],
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stderr=said,
            )
        self._wait_until_listening()

    def _wait_until_listening(self):
        try:
            wait_for(lambda: (self.folder / "env").exists() or self.process.poll() is not None)
            assert self.process.poll() is None, self.stderr
        except BaseException:
            self.stop()
            raise
        self.env = read_env(self.folder)
        self.url = self.env["HTTPS_PROXY"]
        self.address = ("127.0.0.1", urlsplit(self.url).port)

    @property
    def stderr(self):
        return self._said.read_text(errors="replace")

    @property
    def log(self):
        return (self.folder / "audit.jsonl").read_text()

    def dummy(self, name):
        return self.env[name]

    def records(self, event=None, **fields):
        return read_records(self.folder, event, **fields)

    def wait_for_record(self, event, **fields):
        """The latest such record, once there is one."""
        return wait_for(lambda: self.records(event, **fields), f"a {event} record {fields}")[-1]

    def context(self, alpn=None):
        context = ssl.create_default_context(cafile=self.folder / "ca.pem")
        if alpn:
            context.set_alpn_protocols(alpn)
        return context

    def tunnel(self, host, port):
        """A socket after a successful CONNECT."""
        tunnel = socket.create_connection(self.address, TIMEOUT)
        # As real clients do. Otherwise the first request waits 40 ms for the handshake's ACK.
        tunnel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tunnel.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := tunnel.recv(1)):
            head += byte
        assert head[9:12] == b"200", head
        return tunnel

    def tls(self, host, port, *, sni=None, alpn=None):
        return self.context(alpn).wrap_socket(self.tunnel(host, port), server_hostname=sni or host)

    def connection(self, host, port):
        """An HTTPSConnection, for several requests in a row."""
        connection = http.client.HTTPSConnection(
            *self.address, timeout=TIMEOUT, context=self.context()
        )
        connection.set_tunnel(host, port)
        return connection

    @contextmanager
    def stream(self, method, url, headers=None, body=None):
        """The unread response. The URL is sent as written, and an iterable body in chunks."""
        parts = urlsplit(url)
        if parts.scheme == "https":
            connection = self.connection(parts.hostname, parts.port or 443)
            url = url.removeprefix(f"https://{parts.netloc}") or "/"
        else:
            connection = http.client.HTTPConnection(*self.address, timeout=TIMEOUT)
        with closing(connection):
            connection.request(method, url, body, headers or {})
            yield connection.getresponse()

    def request(self, method, url, headers=None, body=None) -> Response:
        with self.stream(method, url, headers, body) as response:
            return Response(response.status, response.reason, response.headers, response.read())

    def websocket(self, url, **options):
        """A connection of the `websockets` library."""
        context = for_two_threads(self.context()) if url.startswith("wss") else None
        return connect(url, proxy=self.url, ssl=context, open_timeout=TIMEOUT, **options)

    def run(self, *command, env=None, **options):
        """A program of the host's, with the run's settings."""
        return execute(command, env=self.env | (env or {}), **options)

    def curl(self, *arguments, **options):
        """It speaks HTTP/2 unless given --http1.1."""
        return self.run("curl", "-sS", "--max-time", TIMEOUT, *arguments, **options)

    def stop(self):
        """Seals the log. The exit status is then `process.returncode`."""
        self.process.terminate()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
