"""A server on loopback that records all that reaches it."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.certificates import Authority
from tests.support.protocols import Http1, Http2
from tests.support.routes import ROUTES, Received, Reply

MOST_KEPT = 32 * 2**20


@dataclass
class Connection:
    """Recorded when it is accepted, before any handshake."""

    tls: bool
    sni: str | None = None
    alpn: str | None = None
    raw: bytearray = field(default_factory=bytearray)
    """What arrived, after TLS, up to MOST_KEPT."""
    closed: bool = False


class Origin:
    """TLS on `port`, under whatever name is asked for, and plain HTTP on `plain_port`.

    `certificate` may also be "untrusted", "expired" or "wrong-name". A handler in `routes` takes a
    whole Received and gives a Reply; it runs in a thread, so it may block.
    """

    def __init__(self, ca, *, http2=True, certificate="good"):
        self.routes = dict(ROUTES)
        self.on_message = lambda request, message: [message]
        self.connections: list[Connection] = []
        self.requests: list[Received] = []
        self.sent = 0
        self.threads = ThreadPoolExecutor(256)
        self._ca = Authority(ca.folder) if certificate == "untrusted" else ca
        self._certificate = certificate
        self._alpn = ["h2", "http/1.1"] if http2 else ["http/1.1"]
        self._contexts = {}
        self._releases = threading.Semaphore(0)
        self._listeners = [socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(2)]
        self.port, self.plain_port = (each.getsockname()[1] for each in self._listeners)
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def url(self, host, path="/", scheme="https"):
        port = self.port if scheme in ("https", "wss") else self.plain_port
        return f"{scheme}://{host}:{port}{path}"

    @property
    def raw(self):
        """Everything received. HTTP/2 compresses its headers, so they are added as text."""
        heads = [f"{r.target} {r.headers} {r.trailers} {r.messages}" for r in self.requests]
        return b"\n".join([*(c.raw for c in self.connections), *map(str.encode, heads)])

    def received_nothing(self):
        """Not even a connection, since it started or was told to `forget`."""
        return not self.connections and not self.requests

    def certificate(self, name):
        """The one that it shows for this name, in DER. Asking leaves no trace."""
        known = len(self.connections)
        with (
            socket.create_connection(("127.0.0.1", self.port)) as plain,
            self._ca.client_context().wrap_socket(plain, server_hostname=name) as secured,
        ):
            del self.connections[known:]
            return secured.getpeercert(binary_form=True)

    def forget(self):
        self.connections, self.requests = [], []

    def release(self, count=1):
        self._releases.release(count)

    def wait_for_release(self):
        self._releases.acquire(timeout=300)

    def answer(self, request) -> Reply:
        prefixes = [
            key for key in self.routes if key[-1] == "*" and request.path.startswith(key[:-1])
        ]
        key = request.path if request.path in self.routes else max(prefixes, key=len)
        return self.routes[key](request)

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(30)
        self.release(10_000)
        self.threads.shutdown(wait=False, cancel_futures=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self):
        secure, plain = self._listeners
        servers = [
            await asyncio.start_server(
                lambda *ends: self._serve(*ends, True), sock=secure, backlog=1024
            ),
            await asyncio.start_server(
                lambda *ends: self._serve(*ends, False), sock=plain, backlog=1024
            ),
        ]
        await self._closing.wait()
        for server in servers:
            server.close()

    async def _serve(self, reader, writer, tls):
        connection = Connection(tls)
        self.connections.append(connection)
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        async def read():
            data = await reader.read(2**18)
            connection.raw += data[: MOST_KEPT - len(connection.raw)]
            return data

        try:
            with suppress(OSError, asyncio.CancelledError):
                if tls:
                    await writer.start_tls(self._context("localhost"))
                    secured = writer.get_extra_info("ssl_object")
                    connection.sni = getattr(secured, "asked_for", None)
                    connection.alpn = secured.selected_alpn_protocol()
                await (Http2 if connection.alpn == "h2" else Http1)(self, read, writer).serve()
        finally:
            connection.closed = True
            writer.close()

    def _context(self, name):
        if name not in self._contexts:
            names = ["other.invalid"] if self._certificate == "wrong-name" else [name, "127.0.0.1"]
            context = self._ca.server_context(*names, expired=self._certificate == "expired")
            context.set_alpn_protocols(self._alpn)
            context.sni_callback = self._choose_certificate
            self._contexts[name] = context
        return self._contexts[name]

    def _choose_certificate(self, secured, name, _):
        secured.asked_for = name
        secured.context = self._context(name or "localhost")
