"""A client's HTTP connection. Each request on it becomes one call of `Gateway.serve`."""

import asyncio
import base64
import binascii
import time
from dataclasses import dataclass
from hmac import compare_digest
from typing import Literal

from mitmproxy import http
from mitmproxy.proxy.layers.http import HttpEvent, RequestHeaders
from msgspec import Struct

from egress.gateway.gateway import Gateway
from egress.policy.decision import Reason
from egress.policy.headers import Headers, header, without
from egress.policy.request import RawRequest

from .authority import Authority
from .channel import Channel
from .client_stream import ClientStream
from .guard import Guard
from .limits import (
    HALF_CLOSE_SECONDS,
    HALF_CLOSED_SECONDS,
    MAX_EVIDENCE,
    MAX_REQUESTS,
    OPENING_SECONDS,
)
from .pool import ClientPool, Pool
from .repairs.base import UnreadableMessage
from .repairs.http1 import Http1Server
from .repairs.http2 import Http2Server
from .replies import challenge, last_words, refusal
from .session import Session
from .tls import TlsChannel


class ConnectionInfo(Struct, frozen=True, kw_only=True):
    """What is known of a client's connection before its requests are read."""

    proxy: bool = False
    """It is talking to us as a proxy, so it may CONNECT and must give the password."""
    tls: bool = False
    tunnel: bytes | None = None
    sni: bytes | None = None
    dialled_port: int | None = None
    name: bytes | None = None
    """The host that CONNECT, or the address that was dialled, stands for."""
    port: int | None = None

    def turn_away(
        self, gateway: Gateway, reason: Reason, message: str, payload: bytes = b""
    ) -> None:
        if self.names_differ:
            payload = b"%s\n%s" % (self.sni, payload)
        name = self.name or self.sni
        gateway.turned_away(self.protocol, name, self.port, reason, message, payload[:MAX_EVIDENCE])

    @property
    def protocol(self) -> Literal["tcp", "tls"]:
        return "tls" if self.tls else "tcp"

    @property
    def names_differ(self) -> bool:
        """SNI has no final dot (RFC 6066 section 3), where CONNECT may."""
        return bool(self.name and self.sni and self.sni.lower() != self.name.lower().rstrip(b"."))


@dataclass
class Shared:
    """What all connections have in common."""

    gateway: Gateway
    guard: Guard
    authority: Authority
    pool: Pool
    requests: int = 0


class ClientSession(Session):
    def __init__(self, channel: Channel, info: ConnectionInfo, shared: Shared) -> None:
        self.tunnel: http.Request | None = None
        """The CONNECT that took the connection over."""
        self.heard = False
        """Whether anything came that is on the record."""
        self._info = info
        self._shared = shared
        self._pool = ClientPool(shared.pool)
        self._waiting: list[ClientStream] = []
        self._reading = False
        self._last_input = 0.0
        self._deadline = asyncio.get_running_loop().call_later(
            OPENING_SECONDS, self.close, "no request came"
        )
        http2 = isinstance(channel, TlsChannel) and channel.http2
        super().__init__(channel, Http2Server() if http2 else Http1Server())

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._deadline.cancel()
            self._pool.close()
        if isinstance(self.layer, Http1Server) and (rest := self.layer.abandoned()):
            self._turn_away(Reason.MALFORMED_REQUEST, "the client left a request unfinished", rest)

    async def input_ended(self) -> None:
        """`nc` and scripts stop sending after their request, and still wait for its answer.

        That looks the same as leaving, which it is if it comes late or in the middle of an
        answer that may have no end.
        """
        late = time.monotonic() - self._last_input > HALF_CLOSE_SECONDS
        if self.http2 or late or self._streaming or not self.channel.half_closed:
            return
        while self.exchanges and not self.socket.lost:
            if not all(stream.received_all for stream in self.exchanges.values()):
                return
            writes = self.writes
            try:
                async with asyncio.timeout(HALF_CLOSED_SECONDS):
                    await self.socket.changed.wait()
            except TimeoutError:
                if writes == self.writes and not self.socket.congested:
                    return

    @property
    def _answering(self) -> bool:
        streams = self.exchanges.values()
        return any(isinstance(stream, ClientStream) and stream.responded for stream in streams)

    @property
    def _streaming(self) -> bool:
        return self._answering and not all(each.sends_a_length for each in self.exchanges.values())

    def receive(self, event: HttpEvent) -> None:
        if not isinstance(event, RequestHeaders):
            super().receive(event)
            return
        self._deadline.cancel()
        head = event.request
        if self._info.proxy and not self._knows_password(head.headers.fields):
            message = "the proxy's password is missing or wrong"
            self._turn_away(Reason.MALFORMED_REQUEST, message)
            self.send(last_words(*challenge(message)))
            self.close(message)
        elif self._info.proxy and head.data.method == b"CONNECT":
            self._open_tunnel(head)
        elif head.data.scheme not in (b"", b"http", b"https"):
            fault = "the URL's scheme is neither http nor https"
            payload = b"%s://%s%s" % (head.data.scheme, head.data.authority, head.data.path)
            self.unreadable(UnreadableMessage(fault, payload, Reason.PROTOCOL_NOT_ALLOWED))
            self.close(fault)
        elif not self.closed:
            request = self._raw_request(head, has_body=not event.end_stream)
            version, pool = head.data.http_version, self._pool
            self._waiting.append(ClientStream(self, event.stream_id, request, version, pool))
            self.heard = True
            if not self._reading:
                # A pipelined one, read as the last response ended inside that one's task.
                asyncio.get_running_loop().call_soon(self._start_waiting)

    def _raw_request(self, head: http.Request, has_body: bool) -> RawRequest:
        info, data = self._info, head.data
        # Inside a tunnel it is no login of ours, so it is scanned before it is dropped.
        headers = without(head.headers.fields, (b"proxy-authorization",) if info.proxy else ())
        return RawRequest(
            method=bytes(data.method),
            target=bytes(data.path),
            headers=_from_http2(headers) if self.http2 else headers,
            tls=info.tls or (data.scheme == b"https"),
            has_body=has_body,
            tunnel=info.tunnel,
            sni=info.sni,
            authority=bytes(data.authority) or None,
            dialled_port=None if info.proxy and data.authority else info.dialled_port,
        )

    def _knows_password(self, headers: Headers) -> bool:
        if (password := self._shared.gateway.launch.proxy_password) is None:
            return True
        scheme, _, login = (header(headers, b"proxy-authorization") or b"").partition(b" ")
        try:
            _, colon, given = base64.b64decode(login.strip(), validate=True).partition(b":")
        except binascii.Error:
            return False
        return (
            scheme.lower() == b"basic" and bool(colon) and compare_digest(given, password.reveal())
        )

    def _open_tunnel(self, head: http.Request) -> None:
        assert isinstance(self.layer, Http1Server)
        self.tunnel = head
        self.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self.flush()
        self.channel.unread(self.layer.take_unread())
        self.closed = True

    def take_in(self, data: bytes) -> None:
        self._reading, self._last_input = True, time.monotonic()
        super().take_in(data)
        self._reading = False
        # Only now, so that a body which came with its head is there for the first read.
        self._start_waiting()

    def _start_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for stream in waiting:
            stream.note_an_empty_body()
            task = self._shared.guard.spawn(self._serve(stream), stream.finish, eager=True)
            if not task.done():
                stream.task = task
                if stream.fault and not stream.sent_all:
                    task.cancel()

    async def _serve(self, stream: ClientStream) -> None:
        shared = self._shared
        shared.requests += 1
        try:
            if shared.requests > MAX_REQUESTS:
                await self._too_many(stream)
            else:
                await shared.gateway.serve(stream)
        finally:
            shared.requests -= 1
            stream.finish()

    async def _too_many(self, stream: ClientStream) -> None:
        message = f"more than {MAX_REQUESTS} requests are in progress at once"
        self._turn_away(Reason.BUDGET_EXCEEDED, message, stream.request.target)
        head, body = refusal(Reason.BUDGET_EXCEEDED, message)
        if not stream.fault:
            stream.respond(head)
            await stream.write(body)
            stream.end()

    def unreadable(self, fault: UnreadableMessage) -> None:
        self._turn_away(fault.reason, fault.message, fault.payload)
        for stream in self.exchanges.values():
            if isinstance(stream, ClientStream) and not stream.received_all:
                stream.malformed = True
        if not (self.http2 or self._answering):
            self.send(last_words(*refusal(fault.reason, fault.message)))

    def _turn_away(self, reason: Reason, message: str, payload: bytes = b"") -> None:
        self.heard = True
        self._info.turn_away(self._shared.gateway, reason, message, _without_login(payload))
        self.socket.hold_until(self._shared.gateway.confirmation())


def _from_http2(headers: Headers) -> Headers:
    """Cookies come in pieces, and are one field everywhere else (RFC 9113 section 8.2.3)."""
    cookies = [value for name, value in headers if name == b"cookie"]
    rest = tuple((bytes(name), bytes(value)) for name, value in headers if name != b"cookie")
    return (*rest, (b"cookie", b"; ".join(cookies))) if cookies else rest


def _without_login(payload: bytes) -> bytes:
    lines = payload.split(b"\n")
    return b"\n".join(line for line in lines if line[:20].lower() != b"proxy-authorization:")
