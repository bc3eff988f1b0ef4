"""Both ends of HTTP/1.1. Each sends the very bytes that it is given, and reads with h11."""

import socketserver
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import h11


@dataclass
class Seen:
    line: tuple = ()
    fields: list = field(default_factory=list)
    body: bytes = field(default=b"", repr=False)
    trailers: list = field(default_factory=list)
    interim: list = field(default_factory=list)


def _text(headers):
    return [(name.decode("latin-1"), text.decode("latin-1")) for name, text in headers.raw_items()]


def read_message(reader, sock):
    """None if the peer closed the connection instead."""
    seen = Seen()
    while not isinstance(event := reader.next_event(), h11.EndOfMessage):
        match event:
            case h11.NEED_DATA:
                reader.receive_data(sock.recv(1 << 18))
            case h11.Request():
                seen.line, seen.fields = (event.method, event.target), _text(event.headers)
                if reader.they_are_waiting_for_100_continue:
                    sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            case h11.InformationalResponse():
                seen.interim.append((event.status_code, _text(event.headers)))
            case h11.Response():
                seen.line, seen.fields = (event.status_code, event.reason), _text(event.headers)
            case h11.Data():
                seen.body += event.data
            case _:
                return None
    seen.trailers = [(name.lower(), value) for name, value in _text(event.headers)]
    return seen


def read_response(sock, method):
    reader = h11.Connection(h11.CLIENT)
    reader.send(h11.Request(method=method, target="/", headers=[("Host", "any")]))
    return read_message(reader, sock)


def says_close(fields):
    return any(name.lower() == "connection" and "close" in text.lower() for name, text in fields)


class ScriptedOrigin(socketserver.ThreadingTCPServer):
    """It answers each request with the next of `replies`: its bytes, and whether to close."""

    daemon_threads = True

    def __init__(self, context):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._context = self.server_address[1], context
        self.replies, self.seen = deque(), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, sock, _):
        with suppress(OSError):
            if self._context:
                sock = self._context.wrap_socket(sock, server_side=True)
            with sock:
                self._serve(sock)

    def _serve(self, sock):
        closed = False
        while request := read_message(h11.Connection(h11.SERVER), sock):
            if closed:
                return  # As a server that is slow to close would: the request is lost.
            self.seen.append(request)
            reply, ends_by_closing = self.replies.popleft()
            sock.sendall(reply)
            if ends_by_closing:
                if self._context:
                    sock.unwrap()
                return
            closed = b"close" in reply.partition(b"\r\n\r\n")[0].lower()
