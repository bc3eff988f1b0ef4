"""Connections to the engine, over a Unix socket, ssh, TCP or TLS."""

import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakSet

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from egress.backends.docker import ssh, tls
from egress.backends.docker.endpoint import Endpoint

CONNECT_SECONDS = 20
KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 3}
"""So that a router forgets no quiet stream. The first is Linux's name, the second macOS's."""
PING_SECONDS = 15
SILENCE_SECONDS = 45
IDLE_CONNECTIONS = 32
IDLE_SSH_SESSIONS = 4
"""Few, as a server allows ten sessions to a login unless it is told otherwise."""

Duplex = socket.socket | tls.TlsDuplex


class Dialer:
    """Over TCP it also pings the engine, and ends every connection if that falls silent.

    Keepalives are not enough: a proxy on the way answers them, and none is sent while data waits.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._watched: WeakSet[socket.socket] = WeakSet()
        self._watching = threading.Lock()
        self._is_pinging = False
        self._given_up_until = 0.0

    def for_requests(self) -> socket.socket:
        """For one thread at a time."""
        return self._watch(self._secured(self._plain()))

    def for_streams(self) -> Duplex:
        """One thread may read while another writes, and the writing half can be closed alone."""
        connection = self._watch(self._plain())
        if self.endpoint.tls:
            return tls.TlsDuplex(self._context, connection, self.endpoint.host)
        return connection

    def cut(self) -> None:
        """Ends every connection to an engine that has fallen silent, and for a while makes none."""
        # Or each step of the cleaning up would wait as long again.
        self._given_up_until = time.monotonic() + SILENCE_SECONDS
        with self._watching:
            for connection in self._watched:
                # Not an SSLSocket's own, after which another thread could write in clear.
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _secured(self, connection: socket.socket) -> socket.socket:
        if not self.endpoint.tls:
            return connection
        with connection:
            return self._context.wrap_socket(connection, server_hostname=self.endpoint.host)

    def _watch(self, connection: socket.socket) -> socket.socket:
        with self._watching:
            self._watched.add(connection)
            if self.endpoint.scheme == "tcp" and not self._is_pinging:
                self._is_pinging = True
                threading.Thread(target=self._keep_pinging, daemon=True).start()
        return connection

    def _keep_pinging(self) -> None:
        while True:
            time.sleep(PING_SECONDS)
            with self._watching:
                self._is_pinging = any(each.fileno() >= 0 for each in self._watched)
                if not self._is_pinging:
                    return
            if self._is_silent():
                self.cut()

    def _is_silent(self) -> bool:
        """A refusal is no silence: the connections that are open then find out for themselves."""
        try:
            with self._secured(self._tcp(SILENCE_SECONDS)) as connection:
                connection.sendall(ssh.PING)
                connection.recv(4096)
        except OSError as error:
            return isinstance(error, TimeoutError)
        return False

    @cached_property
    def _context(self) -> ssl.SSLContext:
        assert self.endpoint.tls
        return tls.client_context(self.endpoint.tls)

    def _plain(self) -> socket.socket:
        if time.monotonic() < self._given_up_until:
            raise ConnectionAbortedError("the engine has stopped answering")
        if self.endpoint.scheme == "ssh":
            return ssh.connect(self.endpoint)
        return self._tcp(CONNECT_SECONDS) if self.endpoint.scheme == "tcp" else self._unix()

    def _tcp(self, seconds: float) -> socket.socket:
        connection = socket.create_connection((self.endpoint.host, self.endpoint.port), seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return connection

    def _unix(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(self.endpoint.path)
        except BaseException:
            connection.close()
            raise
        return connection


class _Connection(HTTPConnection):
    def __init__(self, *arguments: Any, dialer: Dialer, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._dialer = dialer

    def connect(self) -> None:
        try:
            self.sock = self._dialer.for_requests()
        except (BrokenPipeError, ConnectionResetError) as error:
            # urllib3 ignores these two, and would look for an answer with no socket.
            raise ConnectionAbortedError(str(error)) from error
        self.sock.settimeout(self.timeout if isinstance(self.timeout, int | float) else None)


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


class Adapter(HTTPAdapter):
    """Sends every request of the SDK's through one pool. The SDK's own has a pool for each URL."""

    def __init__(self, dialer: Dialer) -> None:
        super().__init__()
        self._dialer = dialer
        self._pool = self._new_pool()

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self._pool

    def get_connection(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        """The same, for requests before 2.32."""
        return self._pool

    def request_url(self, request: PreparedRequest, proxies: Mapping[str, str] | None) -> str:
        return request.path_url

    def close(self) -> None:
        """It stays usable, as a thread may still be on its way to the engine."""
        used, self._pool = self._pool, self._new_pool()
        used.close()

    def _new_pool(self) -> _Pool:
        idle = IDLE_SSH_SESSIONS if self._dialer.endpoint.scheme == "ssh" else IDLE_CONNECTIONS
        return _Pool("localhost", maxsize=idle, dialer=self._dialer)
