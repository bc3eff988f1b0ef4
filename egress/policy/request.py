"""A request as the client sent it, and after normalising."""

from typing import Literal

from msgspec import Struct

from egress.policy.headers import Headers
from egress.policy.model import Host

RequestProtocol = Literal["http", "https", "ws", "wss"]


class RawRequest(Struct, frozen=True, kw_only=True):
    """The head of a request, unchecked."""

    method: bytes
    target: bytes
    """The path and the query."""
    headers: Headers
    tls: bool
    """Whether it is to be sent on over TLS."""
    has_body: bool
    tunnel: bytes | None = None
    """The target of the CONNECT that it came through, as `host:port`."""
    sni: bytes | None = None
    authority: bytes | None = None
    """HTTP/2's `:authority`, or that part of an absolute URL."""
    dialled_port: int | None = None
    """The port that a client which ignores the proxy settings connected to."""


class Request(Struct, frozen=True, kw_only=True):
    """The path and the query are the client's bytes as Latin-1, and go upstream unchanged."""

    protocol: RequestProtocol
    host: Host
    port: int
    method: str
    path: str
    query: str = ""
    bare_query: bool = False
    """The target ends in a `?` with nothing after it."""
    headers: Headers = ()
    has_body: bool = False
    names: tuple[bytes, ...] = ()
    """Every spelling of the host other than `host` that the client gave, for scanning."""

    @property
    def tls(self) -> bool:
        return self.protocol in ("https", "wss")

    @property
    def websocket(self) -> bool:
        return self.protocol in ("ws", "wss")

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query or self.bare_query else self.path

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.target}"
