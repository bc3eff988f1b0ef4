"""The origin's side of an exchange, as the gateway sees it."""

import asyncio
import re
import time
from collections import deque

from mitmproxy import http
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    HttpEvent,
    RequestData,
    RequestEndOfMessage,
    RequestHeaders,
    RequestProtocolError,
    RequestTrailers,
    ResponseHeaders,
)

from egress.gateway.exchange import IDEMPOTENT
from egress.gateway.wire import Dropped, Response, Target, UpstreamFailure
from egress.policy.headers import Headers

from .dial import authority, failure, wants_a_certificate
from .fields import CHUNKED, TOKEN, UPGRADE, declared_length, end_to_end, mended
from .limits import ANSWER_SECONDS
from .pool import ClientPool, OriginSession, Use
from .repairs.http2 import NEEDS_HTTP1, UNPROCESSED
from .session import MessageStream
from .tls import TlsChannel
from .websocket import WebSocket

_PATH = re.compile(rb"[^\0- \x7f]+")
_MOST_INTERIM = 16
"""Waiting to be read. Older ones are dropped."""
_NO_CERTIFICATE = (400, 495, 496)
"""How nginx and others answer over TLS that lacked a client's certificate."""


class OriginStream(MessageStream):
    Data = RequestData
    Trailers = RequestTrailers
    End = RequestEndOfMessage

    def __init__(self, pool: ClientPool, target: Target, prefer_http2: bool) -> None:
        self._pool = pool
        self._target = target
        self._use = Use.HTTP2 if prefer_http2 and target.tls else Use.HTTP1
        self._opened = False
        self._response: Response | None = None
        self._interim: deque[Response] = deque(maxlen=_MOST_INTERIM)
        self._owing_since: float | None = None
        """Since when the origin has been the one to hold things up."""
        self._watch: asyncio.TimerHandle | None = None
        self._timed_out = False
        self.dropped = False

    def error(self, fault: str) -> Exception:
        return failure(self._target, fault, 504 if self._timed_out else 502)

    async def open(
        self, method: bytes, path: bytes, headers: Headers, has_body: bool, *, fresh: bool
    ) -> None:
        try:
            self._fields, self._length = end_to_end(headers)
            if not (TOKEN.fullmatch(method) and _PATH.fullmatch(path)) or method == b"CONNECT":
                raise ValueError("its method or path is malformed")
            if self._length and not has_body:
                raise ValueError("it declares a body and has none")
        except ValueError as error:
            raise UpstreamFailure(f"the request cannot be sent on: {error}") from None
        self._method, self._path, self._has_body = method, path, has_body
        for name, value in headers:
            lower = name.lower()
            if lower == b"upgrade" and value.lower() == b"websocket":
                self._use = Use.WEBSOCKET
            elif lower == b"te" and b"trailers" in value.lower() and self._use is Use.HTTP2:
                # gRPC servers insist on it.
                self._fields.append((b"te", b"trailers"))
        session = await self._pool.take(
            self._target, self._use, headers, repeatable=method.decode() in IDEMPOTENT, fresh=fresh
        )
        self._send_head(session)

    def _send_head(self, session: OriginSession) -> None:
        self.attach(session, session.layer.next_stream_id())
        self._opened = True
        self._connection, self._reused = session, session.used
        session.used, session.spoke = True, False
        self._watch_for_a_stall(ANSWER_SECONDS)
        self._to_send = self._length
        fields, via, named = self._fields, self._target.via, b""
        if not session.http2:
            fields = [field for field in fields if field[0] != b"te"]
            if self._has_body and self._length is None:
                fields.append(CHUNKED)
            if self._use is Use.WEBSOCKET:
                fields += UPGRADE
            elif via and not self._target.tls:
                named = authority(self._target)
                if via.authorization:
                    fields.append((b"Proxy-Authorization", via.authorization))
        scheme = b"https" if self._target.tls else b"http"
        head = http.Request(
            "", 0, self._method, scheme, named, self._path, b"HTTP/1.1",
            http.Headers(fields), None, None, 0, None,
        )  # fmt: skip
        session.feed(RequestHeaders(self.stream_id, head, end_stream=not self._has_body))
        if not self._has_body:
            self.end()

    def receive(self, event: HttpEvent) -> None:
        if isinstance(event, ResponseHeaders):
            self._receive_head(event.response, has_body=not event.end_stream)
        super().receive(event)

    def _receive_head(self, head: http.Response, has_body: bool) -> None:
        status, headers = head.status_code, head.headers.fields
        if self.session.http2:
            headers = mended(headers)
        if (response := Response(status, b"", headers, False)).interim and status >= 100:
            self._interim.append(response)
            return
        if self.session.http2 and self._method != b"HEAD" and status not in (204, 304):
            self._to_receive = declared_length(headers)
        if status == 101 and self._use is Use.WEBSOCKET and not self.session.http2:
            self._upgraded, self.sent_all, self._to_send = True, False, None
        elif not 200 <= status <= 999:
            self.break_off(f"it answered with the status {status}")
            return
        elif status == 407 and self._target.via and not self._target.tls:
            self.break_off("the upstream proxy wants a password, or another one")
            return
        self._stop_watching()
        notice = None
        if status in _NO_CERTIFICATE and self._was_asked_for_a_certificate:
            notice = f"{self._target.host} answered {status}; {wants_a_certificate(self._target)}"
        has_body = has_body and status != 101
        self._response = Response(status, head.data.reason, headers, has_body, notice)

    @property
    def _was_asked_for_a_certificate(self) -> bool:
        channel = self._connection.channel
        return self._target.tls and isinstance(channel, TlsChannel) and channel.certificate_asked

    async def response(self) -> Response:
        while not self._interim:
            if self._response:
                return self._response
            if self.fault:
                raise self._why_unanswered(self.fault)
            await self._arrived.wait()
        return self._interim.popleft()

    def _why_unanswered(self, fault: str) -> Exception:
        """An origin may close a kept connection just as a request is on its way."""
        session, error = self._connection, self.error(fault)
        if self._was_asked_for_a_certificate and not (self._reused or session.spoke):
            # Under TLS 1.3 the handshake has ended before the origin looks for it.
            return self.error(f"{fault}; {wants_a_certificate(self._target)}")
        lost = self._reused and session.closed and (session.http2 or not session.spoke)
        unprocessed = fault in (UNPROCESSED, NEEDS_HTTP1)
        self.dropped = unprocessed or (lost and not self._timed_out)
        return Dropped(str(error), unprocessed) if self.dropped else error

    def _watch_for_a_stall(self, seconds: float) -> None:
        self._watch = asyncio.get_running_loop().call_later(seconds, self._check_for_a_stall)

    def _check_for_a_stall(self) -> None:
        owed = 0 if self._owing_since is None else time.monotonic() - self._owing_since
        if owed < ANSWER_SECONDS:
            self._watch_for_a_stall(ANSWER_SECONDS - owed)
        else:
            self._timed_out = True
            self.break_off(f"no answer within {ANSWER_SECONDS:g} seconds")

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.cancel()
            self._watch = None

    def fail(self, fault: str) -> None:
        self._stop_watching()
        super().fail(fault)

    async def write(self, data: bytes) -> None:
        self._owing_since = time.monotonic()
        try:
            await super().write(data)
        except UpstreamFailure:
            # An origin that has answered needs no more of the body, and its answer is to be read.
            if self._response is None or self._upgraded:
                raise
        self._owing_since = None

    def end(self, trailers: Headers = ()) -> None:
        self._owing_since = time.monotonic()
        if not (self.fault and self._response):
            super().end(trailers)

    def progressed(self) -> None:
        if not self.received_all or self._upgraded:
            return
        if self.sent_all:
            self.session.release(self.stream_id)
        elif self._response and self._response.status >= 300:
            # It may never read the rest.
            self.abort()

    def abort(self) -> None:
        if not self._opened or self.fault or (self.sent_all and self.received_all):
            return
        why = "the exchange was broken off"
        if self.session.http2:
            self.session.feed(RequestProtocolError(self.stream_id, why, ErrorCode.CANCEL))
        elif self._upgraded:
            self.session.close(why)
        else:
            self.session.reset(why)
        self.fail(why)

    def websocket(self) -> WebSocket:
        return WebSocket(self, toward_origin=True)
