"""The workload's side of an exchange, as the gateway sees it."""

import asyncio
from contextlib import suppress

from mitmproxy import http
from mitmproxy.net.http.status_codes import RESPONSES
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    ResponseData,
    ResponseEndOfMessage,
    ResponseHeaders,
    ResponseProtocolError,
    ResponseTrailers,
)
from msgspec.structs import replace

from egress.gateway.wire import ClientGone, Confirmation, Response, Target, UpstreamFailure
from egress.policy.headers import Headers, tokens
from egress.policy.request import RawRequest

from .fields import CHUNKED, LINE_BREAK, UPGRADE, declared_length, end_to_end
from .limits import LINGER_SECONDS
from .origin_stream import OriginStream
from .pool import ClientPool
from .repairs.http1 import Http1Server
from .repairs.http2 import NEEDS_HTTP1, Http2Server
from .session import MessageStream, Session
from .websocket import WebSocket

_BODILESS = (b"GET", b"HEAD")


class ClientStream(MessageStream):
    Data = ResponseData
    Trailers = ResponseTrailers
    End = ResponseEndOfMessage

    def __init__(
        self,
        session: Session,
        stream_id: int,
        request: RawRequest,
        version: bytes,
        pool: ClientPool,
    ) -> None:
        self.attach(session, stream_id)
        self.request = request
        self.received_all = not request.has_body
        self.responded = False
        self.malformed = False
        self.task: asyncio.Task[None] | None = None
        self._old_client = version == b"HTTP/1.0"
        self._pool = pool
        self._origin: OriginStream | None = None
        self._asked_for_body = False
        self._sends_body = True
        self._ends_by_closing = False
        self._closes = False
        if session.http2 and request.has_body:
            self._to_receive = declared_length(request.headers)

    def note_an_empty_body(self) -> None:
        """Some HTTP/2 clients end a GET with an empty DATA frame, which is no body."""
        request = self.request
        empty = self.received_all and not (self._inbox or self.trailers)
        if empty and request.has_body and self.session.http2 and request.method in _BODILESS:
            self.request = replace(request, has_body=False)

    def error(self, fault: str) -> Exception:
        return ClientGone(fault)

    def hold_until(self, confirmation: Confirmation) -> None:
        self.session.socket.hold_until(confirmation)

    def inform(self, response: Response) -> None:
        if response.status == 100:
            if self._asked_for_body:
                return
            self._asked_for_body = True
        elif self.session.socket.congested:
            return
        if not (self._old_client or self.responded or self.fault):
            with suppress(ValueError):
                self._send_head(response.status, b"", end_to_end(response.headers)[0], last=False)

    def respond(self, response: Response) -> None:
        if self.fault:
            raise self.error(self.fault)
        try:
            fields, length = end_to_end(response.headers)
        except ValueError as error:
            raise UpstreamFailure(f"the reply cannot be passed on: {error}") from None
        self.responded = True
        status = response.status
        if status == 101:
            self._switch_protocols(response.phrase, fields)
            return
        bodiless = self.request.method.upper() == b"HEAD" or status in (204, 304)
        self._sends_body = response.has_body and not bodiless
        if not bodiless:
            self._to_send = length
        if not self.session.http2:
            if length is None and not bodiless:
                self._frame(fields)
            self._say_whether_kept(fields)
        self._send_head(status, response.phrase, fields, last=not self._sends_body)

    def _frame(self, fields: list[tuple[bytes, bytes]]) -> None:
        if not self._sends_body:
            fields.append((b"Content-Length", b"0"))
        elif self._old_client:
            self._ends_by_closing = True
        else:
            fields.append(CHUNKED)

    def _say_whether_kept(self, fields: list[tuple[bytes, bytes]]) -> None:
        assert isinstance(self.session.layer, Http1Server)
        asked = tokens(self.request.headers, b"connection")
        if self._old_client or not self.session.layer.in_step or b"close" in asked:
            self._closes = True
            fields.append((b"Connection", b"close"))

    def _switch_protocols(self, phrase: bytes, fields: list[tuple[bytes, bytes]]) -> None:
        layer = self.session.layer
        if not (isinstance(layer, Http1Server) and layer.in_step):
            raise UpstreamFailure("it switched protocols in the middle of a request")
        self._send_head(101, phrase, [*fields, *UPGRADE], last=False)
        self.received_all = False
        self._upgraded = True
        self._receive_data(layer.switch_protocols())

    def _send_head(
        self, status: int, phrase: bytes, fields: list[tuple[bytes, bytes]], *, last: bool
    ) -> None:
        if not phrase or LINE_BREAK.search(phrase):
            phrase = RESPONSES.get(status, "").encode()
        head = http.Response(b"HTTP/1.1", status, phrase, http.Headers(fields), None, None, 0, None)
        self.session.feed(ResponseHeaders(self.stream_id, head, last))

    async def write(self, data: bytes) -> None:
        if self._sends_body:
            await super().write(data)

    def end(self, trailers: Headers = ()) -> None:
        layer = self.session.layer
        if isinstance(layer, Http2Server) and not (
            self.received_all or self.sent_all or self.fault
        ):
            # Some clients read no answer until all is sent. And curl reads no frame after the
            # answer's last, so the room to finish must come first.
            layer.discard_rest(self.stream_id)
            asyncio.get_running_loop().call_later(
                LINGER_SECONDS, _dismiss, self.session, self.stream_id
            )
        super().end(trailers)

    def progressed(self) -> None:
        if not self.sent_all:
            return
        session = self.session
        session.release(self.stream_id)
        if self._closes:
            session.close("the request was answered")
        if not self.received_all:
            self.fail("the request was already answered")

    def fail(self, fault: str) -> None:
        """The client has left."""
        first = self.fault is None
        super().fail(fault)
        # A WebSocket's last messages are still to be read, and its reader then sees the end.
        finishing = self.sent_all or (self._upgraded and self.received_all)
        if first and self.task and not finishing:
            self.task.cancel()

    def break_off(self, fault: str) -> None:
        self.malformed = not self.responded
        super().break_off(fault)
        if self.task and self.task is not asyncio.current_task():
            self.task.cancel()

    def abort(self) -> None:
        if self.sent_all or self.fault:
            return
        why = "the exchange was broken off"
        super().fail(why)
        if self.session.http2:
            self.session.feed(ResponseProtocolError(self.stream_id, why, ErrorCode.KILL))
        elif self._ends_by_closing:
            self.session.reset(why)
        else:
            self.session.close(why)

    def finish(self) -> None:
        """The gateway is done with it. Whatever it left open is broken off."""
        self.task = None
        self.abort()
        if self._origin:
            self._origin.abort()

    def websocket(self) -> WebSocket:
        return WebSocket(self, toward_origin=False)

    async def dial(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        last = self._origin
        if last:
            last.abort()
        http2 = self.session.http2 and not (last and last.fault == NEEDS_HTTP1)
        self._origin = origin = OriginStream(self._pool, target, http2)
        await origin.open(method, path, headers, has_body, fresh=bool(last and last.dropped))
        return origin

    async def dial_beside(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        origin = OriginStream(self._pool, target, self.session.http2)
        await origin.open(method, path, headers, has_body, fresh=False)
        return origin


def _dismiss(session: Session, stream_id: int) -> None:
    if not session.closed and isinstance(session.layer, Http2Server):
        session.layer.dismiss(stream_id)
        session.consumed(stream_id)
