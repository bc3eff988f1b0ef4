"""HTTP/2. Stock layers have no flow control, remember every stream, and cut streams at a GOAWAY."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import h2.config
import h2.errors
import h2.events
import h2.exceptions
from hyperframe.frame import DataFrame, Frame, GoAwayFrame, HeadersFrame
from mitmproxy import http
from mitmproxy.proxy import events
from mitmproxy.proxy.commands import SendData
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    ReceiveHttp,
    RequestHeaders,
    ResponseHeaders,
    ResponseProtocolError,
    _http2,
)
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from ..limits import BUFFER, DOWNLOAD_WINDOW, KIB, MAX_HEAD, MAX_STREAMS, UPLOAD_WINDOW
from .base import UnreadableMessage, new_context

UNPROCESSED = "it turned the request down without processing it"
"""The failure after which any request may be sent again (RFC 9113 section 8.7)."""
NEEDS_HTTP1 = "it takes this request only over HTTP/1.1"
"""The failure after which it is to be sent again in that version (RFC 9113 section 7)."""

_LARGEST_WINDOW = 2**31 - 1
_FAULTS: dict[type, str] = {
    h2.exceptions.TooManyStreamsError: f"more than {MAX_STREAMS} HTTP/2 streams were open at once",
    h2.exceptions.DenialOfServiceError: f"a head is longer than the limit of {MAX_HEAD // KIB} KiB",
}

_Reaction = tuple[list[Frame], list[h2.events.Event]]


@dataclass
class _GoingAway(h2.events.Event):
    last_stream_id: int


class _Connection(BufferedH2Connection):
    MAX_CLOSED_STREAMS = 8 * MAX_STREAMS
    DEFAULT_MAX_HEADER_LIST_SIZE = MAX_HEAD

    def __init__(self, config: h2.config.H2Configuration, window: int) -> None:
        super().__init__(config)
        self.local_settings.initial_window_size = window
        self.local_settings.max_concurrent_streams = MAX_STREAMS
        self.local_settings.enable_push = 0
        self.local_settings.acknowledge()

    def _receive_frame(self, frame: Frame) -> list[h2.events.Event]:
        if type(frame) is DataFrame:
            # h2 makes a repr of each frame for a log that is off, which serialises the body.
            frame._body_repr = str  # type: ignore[method-assign]
        return super()._receive_frame(frame)

    def _receive_headers_frame(self, frame: HeadersFrame) -> _Reaction:
        reaction = super()._receive_headers_frame(frame)
        # h2 ends the connection when an upload stops short, as curl's does once it is refused.
        # The exchange checks the length instead.
        self.streams[frame.stream_id]._expected_content_length = None
        return reaction

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> _Reaction:
        if frame.error_code:
            return super()._receive_goaway_frame(frame)
        return [], [_GoingAway(frame.last_stream_id)]


class _Http2(_http2.Http2Connection):
    going_away = False

    def window(self, stream_id: int) -> int:
        """How much may be sent now. Keeping to it leaves mitmproxy's unbounded buffers empty."""
        if not self.is_open_for_us(stream_id):
            return BUFFER
        return min(BUFFER, self.h2_conn.local_flow_control_window(stream_id))

    def consumed(self, stream_id: int) -> bytes:
        """All that came on this stream has been read. Gives the frames that ask for more."""
        stream = self.h2_conn.streams.get(stream_id)
        if stream and not self.is_closed(stream_id):
            full = self.h2_conn.local_settings.initial_window_size
            if (used := full - stream.inbound_flow_control_window) >= full // 4:
                self.h2_conn.increment_flow_control_window(used, stream_id)
        return self.h2_conn.data_to_send()

    def forget(self, stream_id: int) -> None:
        self.streams.pop(stream_id, None)

    def discard_rest(self, stream_id: int) -> None:
        """Lift the window of a stream whose data is dropped from now on."""
        if not self.is_closed(stream_id):
            used = _LARGEST_WINDOW - self.h2_conn.streams[stream_id].inbound_flow_control_window
            self.h2_conn.increment_flow_control_window(used, stream_id)

    def dismiss(self, stream_id: int) -> None:
        """Tell a client to stop an upload that was answered (RFC 9113 section 8.1)."""
        if not self.is_closed(stream_id) and stream_id not in self.h2_conn.stream_buffers:
            self.h2_conn.reset_stream(stream_id, h2.errors.ErrorCodes.NO_ERROR)

    def close_connection(self, msg: str) -> CommandGenerator[None]:
        # Stock's text quotes what the peer sent, which has been neither scanned nor scrubbed.
        return super().close_connection("it ended the HTTP/2 connection, or broke its rules")

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.DataReceived):
            if self.streams.get(event.stream_id) is _http2.StreamState.EXPECTING_HEADERS:
                return (yield from super().handle_h2_event(event))
            yield ReceiveHttp(self.ReceiveData(event.stream_id, event.data))
            # Only streams have a real window, so that one that is stuck never holds up another.
            used = _LARGEST_WINDOW - self.h2_conn.inbound_flow_control_window
            if used > _LARGEST_WINDOW // 2:
                self.h2_conn.increment_flow_control_window(used)
            return False
        if isinstance(event, _GoingAway):
            self.going_away = True
            return False
        return (yield from super().handle_h2_event(event))


class Http2Server(_Http2, _http2.Http2Server):
    def __init__(self) -> None:
        _http2.Http2Server.__init__(self, new_context())
        self.h2_conn = _Connection(self.h2_conf, UPLOAD_WINDOW)

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.RequestReceived):
            self.streams[event.stream_id] = _http2.StreamState.HEADERS_RECEIVED
            request = _request(event.headers)
            yield ReceiveHttp(RequestHeaders(event.stream_id, request, bool(event.stream_ended)))
            return False
        if isinstance(event, h2.exceptions.ProtocolError):
            yield UnreadableMessage(
                _FAULTS.get(type(event), "the client broke the rules of HTTP/2")
            )
        return (yield from super().handle_h2_event(event))


def _request(fields: list[tuple[bytes, bytes]]) -> http.Request:
    """Stock ends the connection over an odd pseudo-header. Here it stays among the fields, where
    its colon gets the one request refused, scanned and recorded."""
    known = dict.fromkeys((b":method", b":scheme", b":authority", b":path"), b"")
    rest = []
    for name, value in fields:
        if known.get(name) == b"":
            known[name] = value
        else:
            rest.append((name, value))
    method, scheme, authority, path = known.values()
    headers = http.Headers(rest)
    return http.Request(
        "", 0, method, scheme, authority, path, b"HTTP/2.0", headers, None, None, time.time(), None
    )


class Http2Client(_Http2, _http2.Http2Client):
    def __init__(self) -> None:
        _http2.Http2Client.__init__(self, new_context())
        self.h2_conn = _Connection(self.h2_conf, DOWNLOAD_WINDOW)

    @property
    def has_room(self) -> bool:
        allowed = self.h2_conn.remote_settings.max_concurrent_streams
        limit = self.provisional_max_concurrency or min(allowed, MAX_STREAMS)
        return not self.going_away and self.h2_conn.open_outbound_streams < limit

    def next_stream_id(self) -> int:
        return self.h2_conn.get_next_available_stream_id()

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        # Stock maps stream ids in tables that only grow, and queues streams without bound.
        for command in self._handle_event2(event):
            if not isinstance(command, SendData) or command.data:
                yield command

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.InformationalResponseReceived):
            yield from _interim(event)
            return False
        unprocessed = []
        if isinstance(event, _GoingAway):
            unprocessed = [stream for stream in self.streams if stream > event.last_stream_id]
        elif isinstance(event, h2.events.StreamReset):
            if event.error_code == h2.errors.ErrorCodes.REFUSED_STREAM:
                unprocessed = [event.stream_id]
            else:
                # Stock would blame the client.
                self.forget(event.stream_id)
                older = event.error_code == h2.errors.ErrorCodes.HTTP_1_1_REQUIRED
                yield _failure(event.stream_id, NEEDS_HTTP1 if older else "it reset the stream")
        for stream_id in unprocessed:
            self.forget(stream_id)
            yield _failure(stream_id, UNPROCESSED)
        return (yield from super().handle_h2_event(event))


def _interim(event: h2.events.InformationalResponseReceived) -> Iterator[ReceiveHttp]:
    """Stock drops it, though a client may be waiting for it."""
    with suppress(ValueError):
        status, headers = _http2.parse_h2_response_headers(event.headers)
        head = http.Response(b"HTTP/2.0", status, b"", headers, None, None, 0, None)
        yield ReceiveHttp(ResponseHeaders(event.stream_id, head))


def _failure(stream_id: int, message: str) -> ReceiveHttp:
    return ReceiveHttp(ResponseProtocolError(stream_id, message, ErrorCode.GENERIC_SERVER_ERROR))
