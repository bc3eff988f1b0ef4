"""What the gateway needs of an engine: connections that move nothing unless told to.

Every `write` and `send` waits while the far side is slow, and what has not been read yet is
bounded, so back-pressure needs no code in the gateway. Reads may be cancelled without loss.
"""

import asyncio
from typing import Protocol

from msgspec import Struct

from egress.policy.headers import Headers
from egress.policy.model import Host
from egress.policy.request import RawRequest

Confirmation = asyncio.Future[str | None]
"""Done once some records are in the log, or with the reason why they never will be.

Many share one, so it must never be cancelled.
"""


class ClientGone(Exception):
    """The workload closed its side, or broke the protocol."""


class UpstreamFailure(Exception):
    """The far side failed: 502, or 504 for a time-out. Never a refusal."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.status = status


class Dropped(UpstreamFailure):
    """No answer came, for a cause that a new connection cures. The engine never repeats."""

    def __init__(self, message: str, unprocessed: bool) -> None:
        super().__init__(message)
        self.unprocessed = unprocessed
        """The origin said that it did not act on the request."""


class Via(Struct, frozen=True):
    """An upstream proxy, reached at `Target.address`."""

    host: Host
    port: int
    tls: bool
    authorization: bytes | None

    def __repr__(self) -> str:
        return f"Via({self.host}:{self.port})"


class Target(Struct, frozen=True):
    """Where to connect. The certificate is checked against `host`; only `address` is dialled."""

    host: Host
    port: int
    tls: bool
    address: str
    """An IP address, or the path of a Unix socket."""
    via: Via | None = None


class Response(Struct, frozen=True, tag=True):
    status: int
    phrase: bytes
    headers: Headers
    has_body: bool
    notice: str | None = None
    """What the engine saw on the connection that may explain this answer."""

    @property
    def interim(self) -> bool:
        return self.status < 200 and self.status != 101


class Message(Struct, frozen=True, tag=True):
    """A WebSocket message. One that is too long to hold comes in parts, the last one final."""

    data: bytes
    text: bool
    final: bool = True


class Ping(Struct, frozen=True, tag=True):
    data: bytes
    answer: bool
    """It is a pong."""


class Close(Struct, frozen=True, tag=True):
    code: int
    """1006 stands for a connection that ended with no close frame."""
    data: bytes = b""
    """The reason."""


Frame = Message | Ping | Close


class Socket(Protocol):
    """One side of a WebSocket. The engine answers nothing itself, not even a ping."""

    async def receive(self) -> Frame:
        """Nothing follows a Close."""

    async def send(self, frame: Frame) -> None: ...

    def close(self, code: int, reason: str = "") -> None:
        """End the connection, with a close frame unless one has been sent."""


class Stream(Protocol):
    """One side of an HTTP exchange.

    The engine frames bodies: by Content-Length if the head has one, else as its version needs.
    """

    trailers: Headers
    """Those received, once `read` has returned b""."""

    async def read(self) -> bytes:
        """The next part of the body; b"" at its end."""

    async def write(self, data: bytes) -> None: ...

    def end(self, trailers: Headers = ()) -> None:
        """The body that was being written is complete."""

    def abort(self) -> None:
        """Break off, so that the peer cannot take what it got as whole. Harmless when done."""

    def websocket(self) -> Socket:
        """This side, after a 101 response."""


class OriginStream(Stream, Protocol):
    """Its methods raise UpstreamFailure."""

    async def response(self) -> Response:
        """The next head. Interim ones may come before the final one."""


class Client(Protocol):
    def hold_until(self, confirmation: Confirmation) -> None:
        """What has not been sent yet waits for it, and so does a close. If it fails, so do they."""


class ClientStream(Stream, Client, Protocol):
    """Its methods raise ClientGone. If the client leaves, the task that serves it is cancelled."""

    request: RawRequest
    malformed: bool
    """It ended because the client broke the protocol, and not because the client left."""

    def inform(self, response: Response) -> None:
        """Send an interim head, if the client can use it."""

    def respond(self, response: Response) -> None:
        """Send the head. A body follows by `write`; `end` is always called."""

    async def dial(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        """Send a head upstream, on a new or a kept connection. `headers` starts with Host.

        It may be called again, for another target, once the last exchange has ended.
        After `Dropped` it takes a new connection.
        """

    async def dial_beside(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        """For a request of the gateway's own: the one that `dial` opened stays open."""


class Pipe(Protocol):
    """One side of a connection that is relayed unread."""

    async def read(self) -> bytes: ...

    async def write(self, data: bytes) -> None: ...

    def end(self) -> None:
        """Close the sending half."""

    def abort(self) -> None:
        """Close both halves, after what was written."""


class ClientPipe(Pipe, Client, Protocol):
    async def dial(self, target: Target) -> Pipe: ...
