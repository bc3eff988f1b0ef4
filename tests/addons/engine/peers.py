"""Clients and origins that a test drives byte by byte, or frame by frame."""

import queue
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress

import h2.config
import h2.connection
import h2.events

from egress.addons.engine.authority import Authority

TIMEOUT = 30
ORIGIN_CA = Authority("origins")
CONNECT = b"CONNECT origin.test:443 HTTP/1.1\r\n"
GET = b"GET / HTTP/1.1\r\nHost: origin.test\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def post(*fields):
    return b"POST / HTTP/1.1\r\nHost: origin.test\r\n" + b"\r\n".join(fields) + b"\r\n\r\n"


class Peer:
    def __init__(self, sock):
        self.sock = sock
        self.sock.settimeout(TIMEOUT)
        self._held = bytearray()

    @classmethod
    def connect(cls, address):
        return cls(socket.create_connection(address))

    def secure(self, ca_pem, host, alpn=("http/1.1",)):
        context = ssl.create_default_context(cadata=ca_pem)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(alpn)
        self.sock = context.wrap_socket(self.sock, server_hostname=host)
        return self

    def send(self, data):
        self.sock.sendall(data)
        return self

    def some(self):
        data = bytes(self._held) or self.sock.recv(1 << 20)
        self._held.clear()
        return data

    def exactly(self, size):
        while len(self._held) < size:
            self._more()
        data = bytes(self._held[:size])
        del self._held[:size]
        return data

    def until(self, end):
        while (at := self._held.find(end)) < 0:
            self._more()
        return self.exactly(at + len(end))

    def _more(self):
        if not (data := self.sock.recv(1 << 20)):
            raise EOFError(bytes(self._held[:200]))
        self._held += data

    def head(self):
        return self.until(b"\r\n\r\n")

    def chunks(self):
        """A chunked body, and its trailers."""
        body = b""
        while size := int(self.until(b"\r\n"), 16):
            body += self.exactly(size + 2)[:-2]
        return body, b"".join(iter(lambda: self.until(b"\r\n"), b"\r\n"))

    def reply(self):
        head = self.head()
        _, found, rest = head.lower().partition(b"content-length: ")
        return head, self.exactly(int(rest.split()[0])) if found else self.chunks()[0]

    def rest(self):
        data = b""
        with suppress(ConnectionError, ssl.SSLError):
            while more := self.some():
                data += more
        return data

    def close(self):
        self.sock.close()


class Origin:
    """Accepts in the background; the test takes each connection and plays the server itself."""

    def __init__(self, tls=True, alpn=("http/1.1",), name="origin.test", authority=ORIGIN_CA):
        self.tls = tls
        self.connections = 0
        self.hellos = []
        self._context = authority._context_for(name)
        self._context.set_alpn_protocols(alpn)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._accepted, self._peers = queue.Queue(), []
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with suppress(OSError):
            while True:
                sock = self._listener.accept()[0]
                self.connections += 1
                with suppress(OSError):
                    if self.tls:
                        self.hellos.append(sock.recv(1 << 16, socket.MSG_PEEK))
                        sock = self._context.wrap_socket(sock, server_side=True)
                    self._peers.append(Peer(sock))
                    self._accepted.put(self._peers[-1])

    @property
    def handshakes(self):
        return len(self._peers)

    def accept(self):
        return self._accepted.get(timeout=TIMEOUT)

    def accept_http2(self, **settings):
        return H2Peer(self.accept(), client=False, **settings)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for peer in self._peers:
            peer.close()


class H2Peer:
    def __init__(self, peer, client, acknowledges=True):
        self.peer = peer
        self.acknowledges = acknowledges
        lax = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client, **lax))
        self.h2.initiate_connection()
        self.events = deque()
        self.flush()

    def flush(self):
        self.peer.send(self.h2.data_to_send())

    def request(self, method="GET", fields=(), end=True, path="/"):
        stream = self.h2.get_next_available_stream_id()
        pseudo = {"method": method, "scheme": "https", "authority": "origin.test", "path": path}
        self.head(stream, [*((f":{key}", value) for key, value in pseudo.items()), *fields], end)
        return stream

    def head(self, stream, fields, end=False):
        self.h2.send_headers(stream, fields, end_stream=end)
        self.flush()

    def send(self, stream, data, end=False):
        while data:
            while not (room := min(self.h2.local_flow_control_window(stream), 16384)):
                self.pump()
            self.h2.send_data(stream, data[:room])
            self.flush()
            data = data[room:]
        if end:
            self.h2.end_stream(stream)
            self.flush()

    def pump(self):
        if not (data := self.peer.some()):
            raise EOFError
        for event in self.h2.receive_data(data):
            self.events.append(event)
            if self.acknowledges and isinstance(event, h2.events.DataReceived):
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        self.flush()

    def expect(self, kind, stream=None):
        """The next event of a kind. Others stay for later."""
        while True:
            for event in self.events:
                if isinstance(event, kind) and stream in (None, getattr(event, "stream_id", None)):
                    self.events.remove(event)
                    return event
            self.pump()

    def status(self, stream):
        return int(dict(self.expect(h2.events.ResponseReceived, stream).headers)[b":status"])

    def body(self, stream):
        parts, kinds = [], (h2.events.DataReceived, h2.events.StreamEnded)
        while isinstance(event := self.expect(kinds, stream), h2.events.DataReceived):
            parts.append(event.data)
        return b"".join(parts)
