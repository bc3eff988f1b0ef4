"""Connections to the engine, over a Unix socket, ssh, TCP or TLS."""

import socket
import ssl
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from egress.backends.docker import ssh, tls
from egress.backends.docker.endpoint import Endpoint

CONNECT_SECONDS = 20
KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 3}
"""A silent peer is given up after a minute. The first is Linux's name, the second macOS's."""
IDLE_CONNECTIONS = 32
IDLE_SSH_SESSIONS = 4
"""Few, as a server allows ten sessions to a login unless it is told otherwise."""

Duplex = socket.socket | tls.TlsDuplex


class Dialer:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def for_requests(self) -> socket.socket:
        """For one thread at a time."""
        if not self.endpoint.tls:
            return self._plain()
        return self._context.wrap_socket(self._plain(), server_hostname=self.endpoint.host)

    def for_streams(self) -> Duplex:
        """One thread may read while another writes, and the writing half can be closed alone."""
        connection: Duplex
        if self.endpoint.tls:
            connection = tls.TlsDuplex(self._context, self._plain(), self.endpoint.host)
        else:
            connection = self._plain()
        connection.settimeout(None)
        return connection

    @cached_property
    def _context(self) -> ssl.SSLContext:
        assert self.endpoint.tls
        return tls.client_context(self.endpoint.tls)

    def _plain(self) -> socket.socket:
        endpoint = self.endpoint
        if endpoint.scheme == "ssh":
            return ssh.connect(endpoint)
        if endpoint.scheme == "tcp":
            connection = socket.create_connection((endpoint.host, endpoint.port), CONNECT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in KEEPALIVE.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            return connection
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(endpoint.path)
        except BaseException:
            connection.close()
            raise
        return connection


class _Connection(HTTPConnection):
    def __init__(self, *arguments: Any, dialer: Dialer, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._dialer = dialer

    def connect(self) -> None:
        self.sock = self._dialer.for_requests()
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
