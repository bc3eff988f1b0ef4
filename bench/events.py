"""The delay of a server-sent event, beside that of a request measured in the same way.

One thread plays both the client and the origin, so both ends read the same clock.
"""

import socket
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench.rows import Row
from bench.stage.clients import connect, interleaved, read_until, request_bytes
from bench.stage.servers import DIRECT, EGRESS, HOST, Stage, Way, stage

ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b'event: delta\ndata: {"type": "text_delta", "index": 0, "text": "a few words"}\n\n'
ROUNDS = 200


class _Line:
    """A client and the origin at the other end of its connection."""

    def __init__(self, made: Stage, way: Way, listener: socket.socket) -> None:
        self._request = request_bytes(way, made.spare_port, "/events")
        context: ssl.SSLContext = made.authority.server_context(HOST)

        def accept() -> ssl.SSLSocket:
            raw = listener.accept()[0]
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return context.wrap_socket(raw, server_side=True)

        with ThreadPoolExecutor(1) as thread:
            accepted = thread.submit(accept)
            trust = ssl.create_default_context(cafile=way.trust)
            self._client = made.processes.enter_context(connect(way, made.spare_port, trust))
            self._client.sendall(self._request)
            self._origin = made.processes.enter_context(accepted.result())
        self._answer(ANSWER, b"done")

    def _answer(self, reply: bytes, end: bytes) -> None:
        read_until(self._origin, b"\r\n\r\n")
        self._origin.sendall(reply)
        read_until(self._client, end)

    def _ask(self) -> None:
        self._client.sendall(self._request)
        self._answer(ANSWER, b"done")

    def _tell(self) -> None:
        self._origin.sendall(b"%x\r\n%s\r\n" % (len(EVENT), EVENT))
        read_until(self._client, b"}\n\n")

    def request_delay(self) -> float:
        return _typical(self._ask)

    def event_delay(self) -> float:
        self._client.sendall(self._request)
        self._answer(STREAM, b"\r\n\r\n")
        delay = _typical(self._tell)
        self._origin.sendall(b"0\r\n\r\n")
        read_until(self._client, b"0\r\n\r\n")
        return delay


def measure(quick: bool) -> list[Row]:
    with (
        stage(DIRECT, EGRESS) as made,
        socket.create_server(("127.0.0.1", made.spare_port)) as listener,
    ):
        listener.settimeout(60)
        direct, egress = (_Line(made, way, listener) for way in made.ways.values())
        added = {
            "an event": lambda: egress.event_delay() - direct.event_delay(),
            "a request": lambda: egress.request_delay() - direct.request_delay(),
        }
        samples = interleaved(added, 2 if quick else 7, lambda name: added[name]())
    work = "added delay of a server-sent event"
    return [
        Row(
            work=work,
            unit="ms",
            samples=samples,
            subject="an event",
            baseline="a request",
            at_most=1,
        )
    ]


def _typical(step: Callable[[], None]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return median(times) * 1000
