"""HTTP/1. Stock layers hold heads of any size, crash on trailers and take a 1xx as final.

They also refuse some heads that ordinary clients and servers send and read.
"""

import re
import time

import h11
from h11._readers import ContentLengthReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy import http
from mitmproxy.net.http import http1
from mitmproxy.proxy import events
from mitmproxy.proxy.commands import CloseConnection, SendData
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import (
    ErrorCode,
    HttpEvent,
    ReceiveHttp,
    RequestHeaders,
    RequestTrailers,
    ResponseHeaders,
    ResponseTrailers,
    _http1,
)

from egress.policy.decision import Reason
from egress.policy.hosts import split_authority

from ..fields import mended
from ..limits import BUFFER, KIB, MAX_EVIDENCE, MAX_HEAD
from .base import UnreadableMessage, new_context

# A request line, or the start of one that is still arriving.
_REQUEST_START = re.compile(rb"[!-~]+(?: [^\n]* HTTP/1\.\d\r?\n| [^\n]*\Z|\Z)")
_REQUEST_LINE = re.compile(rb"(\S+)\s+(\S+)\s+(HTTP/\d\.\d)\s*")
# With no login before the host: the log would take its password for a part of the name.
_URL = re.compile(rb"([A-Za-z][-+.A-Za-z0-9]*)://([^/?@]+)(?![^/?])/?(.*)")
_BLANK_LINES = re.compile(rb"[\r\n]+")
_TOO_LONG = f"head is longer than the limit of {MAX_HEAD // KIB} KiB"
_CUT_SHORT = "body was cut short"
_CHUNK_SIZE = re.compile(rb"\s*[0-9A-Fa-f]{0,8}\s*")
# What h11 may take in the same step as a chunk's header or the trailers.
_CHUNK_ENDS = len(b"\r\n0\r\n")


class _FramingTooLong(Exception):
    pass


class _Http1(_http1.Http1Connection):
    ReceiveTrailers: type[RequestTrailers | ResponseTrailers]
    _trailers = b""

    def window(self, stream_id: int) -> int:
        return BUFFER

    def forget(self, stream_id: int) -> None:
        """Nothing is kept of a finished exchange."""

    @property
    def backlog(self) -> int:
        """What came for later, and is not being parsed yet."""
        return len(self.buf) if self.state in (self.wait, self.done) else 0

    def take_unread(self) -> bytes:
        return bytes(self.buf.maybe_extract_at_most(len(self.buf)) or b"")

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        # The middle of a long body needs no parsing, which saves three copies of it.
        if type(event) is events.DataReceived and self.state == self.read_body and not self.buf:
            reader = self.body_reader
            if type(reader) is ContentLengthReader and reader._remaining > len(event.data):
                assert self.stream_id
                reader._remaining -= len(event.data)
                yield ReceiveHttp(self.ReceiveData(self.stream_id, event.data))
                return
        yield from super()._handle_event(event)

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        assert self.stream_id
        closed = isinstance(event, events.ConnectionClosed)
        try:
            part = self.body_reader.read_eof() if closed else self._next_part()
            pieces = []
            while isinstance(part, h11.Data):
                pieces.append(part.data)
                part = self._next_part()
        except _FramingTooLong:
            yield from self.give_up(f"chunk {_TOO_LONG}")
            return
        except h11.ProtocolError:
            # h11's message quotes the bytes, which no one has scanned.
            yield from self.give_up(_CUT_SHORT if closed else "chunks are malformed")
            return
        if pieces:
            yield ReceiveHttp(self.ReceiveData(self.stream_id, b"".join(pieces)))
        if part is None:
            return
        if part.headers:
            trailers = http.Headers(part.headers.raw_items())
            yield ReceiveHttp(self.ReceiveTrailers(self.stream_id, trailers))
        yield from self.received_all()

    def _next_part(self) -> h11.Data | h11.EndOfMessage | None:
        """A chunk's header and trailers are bounded whether they come whole or never end."""
        before = len(self.buf)
        part = self.body_reader(self.buf)
        framing = before - len(self.buf) - (len(part.data) if isinstance(part, h11.Data) else 0)
        if framing > MAX_HEAD + _CHUNK_ENDS or (part is None and len(self.buf) > MAX_HEAD):
            raise _FramingTooLong
        return part

    def received_all(self) -> CommandGenerator[None]:
        assert self.stream_id
        yield ReceiveHttp(self.ReceiveEndOfMessage(self.stream_id))
        # Stock goes on reading a body after an early response has ended.
        self.state = self.wait
        is_server = isinstance(self, Http1Server)
        yield from self.mark_done(request=is_server, response=not is_server)

    def send(self, event: HttpEvent) -> CommandGenerator[None]:
        if isinstance(event, RequestTrailers | ResponseTrailers):
            self._trailers = bytes(event.trailers)
            return
        for command in super().send(event):
            if self._trailers and isinstance(command, SendData) and command.data == b"0\r\n\r\n":
                command.data = b"0\r\n%s\r\n" % self._trailers
            yield command
        self._trailers = b""

    def give_up(self, fault: str) -> CommandGenerator[None]:
        raise NotImplementedError


def _take_head(buffer: ReceiveBuffer) -> list[bytes] | None:
    """The lines of a head, once it is whole. ValueError if it is too long."""
    size = len(buffer)
    lines = buffer.maybe_extract_lines()
    if (size if lines is None else size - len(buffer)) > MAX_HEAD:
        raise ValueError(_TOO_LONG)
    return None if lines is None else [bytes(line) for line in lines]


class _BadTunnel(ValueError):
    """Its text quotes nothing that the client sent."""


def _parse_request(lines: list[bytes]) -> http.Request:
    """Raises ValueError. Stock also does for a URL that is not ASCII, and for IDNA 2008 names."""
    if not (line := _REQUEST_LINE.fullmatch(lines[0])):
        raise ValueError("not a request line")
    method, target, version = line.groups()
    scheme, authority, port = b"", b"", 0
    if method == b"CONNECT":
        authority, target, port = target, b"", _tunnel_port(target)
    elif url := _URL.fullmatch(target):
        scheme, authority, target = url[1].lower(), url[2], b"/" + url[3]
    elif not (target.startswith(b"/") or target == b"*"):
        raise ValueError("neither a path nor a URL")
    headers = http1.read._read_headers(lines[1:])
    return http.Request(
        "", port, method, scheme, authority, target, version, headers, None, None, time.time(), None
    )


def _tunnel_port(target: bytes) -> int:
    try:
        _, port = split_authority(target)
    except ValueError as error:
        raise _BadTunnel(f"CONNECT target is not valid ({error})") from None
    if not port:
        raise _BadTunnel("CONNECT target has no port")
    return port


class Http1Server(_Http1, _http1.Http1Server):
    ReceiveTrailers = RequestTrailers

    def __init__(self) -> None:
        _http1.Http1Server.__init__(self, new_context())

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if blank := _BLANK_LINES.match(self.buf._data):
            self.buf.maybe_extract_at_most(blank.end())
        if not (start := bytes(self.buf._data[:MAX_EVIDENCE])):
            return
        if isinstance(event, events.ConnectionClosed):
            yield from self._refuse(UnreadableMessage("the request's head was cut short", start))
        elif not _REQUEST_START.match(start):
            message = "the client spoke something other than HTTP/1, or HTTP/2 over TLS"
            yield from self._refuse(UnreadableMessage(message, start, Reason.PROTOCOL_NOT_ALLOWED))
        else:
            yield from self._read_request(event, start)

    def _read_request(self, event: events.Event, start: bytes) -> CommandGenerator[None]:
        try:
            if not (lines := _take_head(self.buf)):
                return
            self.request = _parse_request(lines)
        except ValueError as error:
            ours = isinstance(error, _BadTunnel) or str(error) == _TOO_LONG
            fault = str(error) if ours else "head cannot be parsed"
            yield from self._refuse(UnreadableMessage(f"the request's {fault}", start))
            return
        try:
            size = http1.expected_http_body_size(self.request)
        except ValueError:
            size = -1
        if size == -1 or self.request.data.method == b"CONNECT":
            # No request follows this one: it opens a tunnel, or where it ends is unknown.
            self.state = self.done
            yield ReceiveHttp(RequestHeaders(self.stream_id, self.request, end_stream=True))
            return
        yield ReceiveHttp(RequestHeaders(self.stream_id, self.request, size == 0))
        if size == 0:
            yield from self.received_all()
        else:
            self.body_reader = _http1.make_body_reader(size)
            self.state = self.read_body
            yield from self.state(event)

    @property
    def in_step(self) -> bool:
        """The request was read to its end, so the next one's start is known."""
        return self.request_done

    def switch_protocols(self) -> bytes:
        """From now on all that comes is data. Gives what has come already."""
        self.state = self.passthrough
        return self.take_unread()

    def abandoned(self) -> bytes:
        """The start of a request that was never reached, once the connection has ended."""
        return self.take_unread().strip() if self.state in (self.read_headers, self.wait) else b""

    def give_up(self, fault: str) -> CommandGenerator[None]:
        rest = self.take_unread()
        if fault == _CUT_SHORT and _CHUNK_SIZE.fullmatch(rest):
            # The client has left, and all that it said is with its exchange.
            self.state = self.done
            yield CloseConnection(self.conn)
        else:
            yield from self._refuse(UnreadableMessage(f"the request's {fault}", rest))

    def _refuse(self, command: UnreadableMessage) -> CommandGenerator[None]:
        self.state = self.done
        yield command
        yield CloseConnection(self.conn)


def _is_interim(head: http.Response) -> bool:
    return 100 <= head.status_code < 200 and head.status_code != 101


class Http1Client(_Http1, _http1.Http1Client):
    ReceiveTrailers = ResponseTrailers

    def __init__(self) -> None:
        _http1.Http1Client.__init__(self, new_context())
        self._opened = 0

    @property
    def has_room(self) -> bool:
        return self.stream_id is None

    def next_stream_id(self) -> int:
        self._opened += 1
        return self._opened

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if not (self.request and self.stream_id) or isinstance(event, events.ConnectionClosed):
            yield CloseConnection(self.conn)
            return
        try:
            while (head := self._next_head()) and _is_interim(head):
                yield ReceiveHttp(ResponseHeaders(self.stream_id, head))
            if not head:
                return
            self.response = head
            size = http1.expected_http_body_size(self.request, head)
        except ValueError as error:
            yield from self.give_up(_TOO_LONG if str(error) == _TOO_LONG else "head is malformed")
            return
        if self.response.status_code == 101:
            yield ReceiveHttp(ResponseHeaders(self.stream_id, self.response))
            yield from self.make_pipe()
            return
        yield ReceiveHttp(ResponseHeaders(self.stream_id, self.response, size == 0))
        self.body_reader = _http1.make_body_reader(size)
        self.state = self.read_body
        yield from self.state(event)

    def _next_head(self) -> http.Response | None:
        while (lines := _take_head(self.buf)) is not None:
            if lines:
                head = http1.read_response_head(lines)
                # Its fields are mended first, since they say where the body and the connection end.
                head.headers.fields = mended(head.headers.fields)
                return head
        return None

    def give_up(self, fault: str) -> CommandGenerator[None]:
        assert self.stream_id
        self.state = self.done
        code = ErrorCode.GENERIC_SERVER_ERROR
        yield ReceiveHttp(self.ReceiveProtocolError(self.stream_id, f"its reply's {fault}", code))
        yield CloseConnection(self.conn)
