"""What scanning costs, without the gateway around it."""

import json
import time
import zlib
from collections.abc import Callable

from bench.rows import Row
from egress.credentials.dummies import make_dummy
from egress.credentials.secret import Secret
from egress.credentials.vault import Vault
from egress.leaks.inspector import Inspector
from egress.policy.model import Binding, Leaks, Origin
from tests.leaks import hostile, ordinary
from tests.leaks.samples import BLOCK, HEX, chars, checksummed, request

CHUNK = 256 * 1024


def _inspector() -> Inspector:
    values = [checksummed("ghp_"), f"sk-ant-api03-{chars(93)}AA", chars(40, HEX)]
    values += [f"hf_{chars(34)}", f"sk-proj-{chars(120)}"]
    secrets = {f"KEY_{number}": Secret(value.encode()) for number, value in enumerate(values)}
    bindings = [Binding(name=name, origin=Origin("env", name)) for name in secrets]
    dummies = {name: make_dummy(secret) for name, secret in secrets.items()}
    return Inspector(Vault(bindings, secrets, dummies), {}, Leaks())


def _milliseconds(works: dict[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            start = time.process_time()
            work()
            samples[name].append((time.process_time() - start) * 1000)
    return samples


def _chat(inspector: Inspector, repeats: int) -> Row:
    body = ordinary.chat(100_000)
    works = {
        "Egress": lambda: inspector.inspect(request(), body, BLOCK),
        "json.loads and zlib.compress": lambda: (json.loads(body), zlib.compress(body)),
    }
    return Row(
        work="scanning a 100 KB chat request",
        unit="ms",
        samples=_milliseconds(works, repeats),
        subject="Egress",
        baseline="json.loads and zlib.compress",
        at_most=2.0,
    )


def _hostile(inspector: Inspector, size: int, repeats: int) -> Row:
    def scan(size: int, times: int) -> Callable[[], object]:
        bodies = list(hostile.bodies(size).values()) * times
        return lambda: [inspector.inspect(request(), body, BLOCK) for body in bodies]

    return Row(
        work="scanning hostile bodies, the same bytes in all",
        unit="ms",
        samples=_milliseconds(
            {"8 times as long": scan(size * 8, 1), "short": scan(size, 8)}, repeats
        ),
        subject="8 times as long",
        baseline="short",
        at_most=1.5,  # Quadratic time would give 8.
        on_page=False,
    )


def _stream(inspector: Inspector, size: int, repeats: int) -> Row:
    def scan(data: bytes) -> Callable[[], object]:
        def work() -> None:
            stream = inspector.stream(request(), BLOCK)
            for at in range(0, size, CHUNK):
                stream.feed(data[at : at + CHUNK])
            stream.finish()

        return work

    source = b"".join(path.read_bytes() for path in sorted(ordinary.STDLIB.glob("*.py")))
    works = {"prose": scan(ordinary.prose(size)), "source code": scan(source[:size])}
    times = _milliseconds(works, repeats)
    speeds = {name: [size / 1000 / each for each in times[name]] for name in times}
    return Row(work="scanning a stream of prose", unit="MB/s", samples=speeds, subject="prose")


def measure(quick: bool) -> list[Row]:
    inspector = _inspector()
    return [
        _chat(inspector, 15 if quick else 100),
        _hostile(inspector, 8_000 if quick else 16_000, 1 if quick else 3),
        _stream(inspector, 4_000_000, 2 if quick else 9),
    ]
