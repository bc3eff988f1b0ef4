"""The gateway's memory with many connections open, after many messages, and with slow readers."""

import resource
import ssl
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from websockets.sync.client import connect as open_websocket
from websockets.sync.server import ServerConnection, serve

from bench.rows import Row
from bench.stage.clients import connect, read_until, request_bytes, small_requests
from bench.stage.servers import EGRESS, HOST, Stage, Way, stage
from tests.load.accounts import assert_accounted
from tests.load.stalls import SlowOrigin, stalled_download, stalled_upload
from tests.load.traffic import gateway_pid
from tests.support.certificates import Authority
from tests.support.proxy import RunningProxy

OPEN_CONNECTIONS = 1000
BATCH = 100
FLAT = 10
"""Growth, in MB, that still counts as flat."""


def measure(quick: bool) -> list[Row]:
    with stage(EGRESS) as made:
        rows = growth(made, requests=2000 if quick else 20_000, messages=2000 if quick else 100_000)
        work = f"with {OPEN_CONNECTIONS:,} TLS connections open"
        rows.insert(0, memory_row(work, _with_connections_open(made), 350))
    size = (64 if quick else 250) * 10**6
    peaks = [
        _peak_with_stalled(reader, version, size)
        for version in ("1.1", "2")
        for reader in ("client", "origin")
    ]
    work = f"peak while {size // 10**6} MB go to a stalled reader"
    return [*rows, memory_row(work, max(peaks), 200)]


def growth(made: Stage, requests: int, messages: int) -> list[Row]:
    way = made.ways[EGRESS]
    small_requests(made, way, 500)
    before = way.megabytes("VmRSS")
    small_requests(made, way, requests)
    return [
        memory_row(f"growth over {requests:,} requests", way.megabytes("VmRSS") - before, FLAT),
        memory_row(
            f"growth over {messages:,} WebSocket messages", _over_messages(made, messages), FLAT
        ),
    ]


def memory_row(work: str, value: float, at_most: float) -> Row:
    return Row(work=work, unit="MB", samples={EGRESS: [value]}, subject=EGRESS, at_most=at_most)


def _with_connections_open(made: Stage) -> float:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * OPEN_CONNECTIONS), hard))
    way = made.ways[EGRESS]
    trust = ssl.create_default_context(cafile=way.trust)
    with ExitStack() as connections:
        for _ in range(OPEN_CONNECTIONS):
            client = connections.enter_context(connect(way, made.port, trust))
            client.sendall(request_bytes(way, made.port, "/small"))
            read_until(client, b"]}")
        return way.megabytes("VmRSS")


def _over_messages(made: Stage, count: int) -> float:
    way, port = made.ways[EGRESS], made.spare_port

    def acknowledge(connection: ServerConnection) -> None:
        for number, _ in enumerate(connection, 1):
            if number % BATCH == 0:
                connection.send("more")

    with serve(acknowledge, "127.0.0.1", port, ssl=made.authority.server_context(HOST)) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        trust = ssl.create_default_context(cafile=way.trust)
        proxy = f"http://127.0.0.1:{way.proxy_port}"
        with open_websocket(f"wss://{HOST}:{port}/", ssl=trust, proxy=proxy) as client:
            before = way.megabytes("VmRSS")
            for number in range(1, count + 1):
                client.send(f'{{"type": "progress", "step": {number}}}')
                if number % BATCH == 0:
                    client.recv(timeout=60)
            return way.megabytes("VmRSS") - before


def _peak_with_stalled(reader: str, version: str, size: int) -> float:
    transfer = stalled_download if reader == "client" else stalled_upload
    with tempfile.TemporaryDirectory(prefix="egress-bench-") as name:
        folder, env = Path(name), dict.fromkeys(("XDG_STATE_HOME", "XDG_CONFIG_HOME"), name)
        authority = Authority(folder)
        with SlowOrigin(authority, http2=version == "2") as origin:
            policy = {"allow": [f"api.test:{origin.port}"]}
            with RunningProxy(folder, authority, policy, env=env) as gateway:
                transfer(gateway, origin, version, size)
                peak = Way(authority.path, pid=gateway_pid(gateway.process.pid)).megabytes()
        assert_accounted(gateway.folder, origin.requests, env=env)
    return peak
