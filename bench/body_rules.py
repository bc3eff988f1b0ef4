"""What rules on the body add to a large request, and to a request under a rule without them."""

import json
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from bench.rows import Row
from bench.stage.clients import connect, interleaved
from bench.stage.servers import HOST, Stage, Way, egress, stage
from egress.threads import in_background
from tests.leaks import ordinary

MODEL = "claude-sonnet-4-5"
ANSWER = json.dumps(
    {"type": "message", "model": MODEL, "usage": {"input_tokens": 250_000, "output_tokens": 100}}
).encode()
MODELS = {"allow": ["claude-*"], "max_tokens": 10**11, "max_cost": 900_000}


class _Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionResetError):  # How the gateway ends an idle connection.
            super().handle()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.wfile.write(head % len(ANSWER) + ANSWER)


@contextmanager
def _provider(made: Stage) -> Iterator[None]:
    with ThreadingHTTPServer(("127.0.0.1", made.spare_port), _Provider) as server:
        context = made.authority.server_context(HOST)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        in_background(server.serve_forever)
        yield
        server.shutdown()


def _milliseconds(made: Stage, way: Way, path: str, body: bytes, times: int) -> float:
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}:{made.spare_port}\r\n"
    head += f"Authorization: Bearer {way.token}\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    with connect(way, made.spare_port, ssl.create_default_context(cafile=way.trust)) as client:
        return median(_one(client, request) for _ in range(times))


def _one(client: socket.socket, request: bytes) -> float:
    began = time.perf_counter()
    client.sendall(request)
    with HTTPResponse(client) as response:
        response.begin()
        if (answer := response.read()) != ANSWER:
            raise RuntimeError(f"the call failed: {answer[:300]!r}")
    return (time.perf_counter() - began) * 1000


def _turns() -> str:
    """The worst case: the most JSON to read, around the text that is quickest to scan."""
    prose, size = ordinary.prose(1_000_000).decode(), 500
    texts = (prose[at : at + size] for at in range(0, len(prose), size))
    messages = [{"role": "user", "content": [{"type": "text", "text": text}]} for text in texts]
    return json.dumps({"model": MODEL, "max_tokens": 1000, "messages": messages})


def measure(quick: bool) -> list[Row]:
    chat = json.dumps({**json.loads(ordinary.chat(1_000_000)), "model": MODEL, "max_tokens": 1000})
    with stage() as made, _provider(made):
        where = {"host": HOST, "port": made.spare_port}
        rules = [
            {**where, "paths": ["/v1/messages"], "api": "anthropic"},
            {**where, "paths": ["/mcp"], "mcp": {"tools": ["get_*"]}},
            {**where, "paths": ["/graphql"], "graphql": {}},
        ]
        with_rules, without = egress(made, {}, rules, models=MODELS), egress(made, {})

        def compared(
            ways: dict[str, Way], path: str, body: str, times: int
        ) -> dict[str, list[float]]:
            return interleaved(
                ways,
                3 if quick else 21,
                lambda name: _milliseconds(made, ways[name], path, body.encode(), times),
            )

        short = compared(
            {"Egress": with_rules, "a plain rule": without}, "/v1/messages", _turns(), 5
        )
        large = compared({"Egress": with_rules, "a plain rule": without}, "/v1/messages", chat, 5)
        small = compared({"Egress": with_rules, "with none": without}, "/other", "{}", 200)
    return [
        Row(
            work="a 1 MB chat request under `api`, with caps",
            unit="ms",
            samples=large,
            subject="Egress",
            baseline="a plain rule",
            at_most=1.33,
        ),
        Row(
            work="the same, as 2,000 short messages of prose",
            unit="ms",
            samples=short,
            subject="Egress",
            baseline="a plain rule",
            at_most=1.33,
        ),
        Row(
            work="a small request under a plain rule, with body rules on other paths",
            unit="ms",
            samples=small,
            subject="Egress",
            baseline="with none",
            at_most=1.1,  # Two gateways with the same policy differ by about this much.
        ),
    ]
