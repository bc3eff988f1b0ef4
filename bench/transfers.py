"""Large downloads and uploads, and the gateway's memory during them."""

import random
import sysconfig
from pathlib import Path

from bench.rows import Row
from bench.stage.clients import curl, interleaved
from bench.stage.servers import DIRECT, EGRESS, EVERYONE, MITMDUMP, SQUID, Stage, stage


def measure(quick: bool) -> list[Row]:
    size, label, repeats = (100 * 10**6, "100 MB", 1) if quick else (10**9, "1 GB", 2)
    with stage(*EVERYONE) as made:
        for way in made.ways.values():
            curl(way, made.url("/small"))
        fill(made.www / "large", random.Random(0).randbytes(10**7), size)
        http1 = interleaved(EVERYONE, repeats + 1, lambda name: download(made, name, "1.1"))
        # Squid does not speak HTTP/2.
        speakers = (DIRECT, MITMDUMP, EGRESS)
        http2 = interleaved(speakers, repeats, lambda name: download(made, name, "2"))
        fill(made.www / "large", source_code(), size)
        uploads = interleaved(EVERYONE, repeats + 1, lambda name: upload(made, name))
        peaks = {name: [way.megabytes()] for name, way in made.ways.items() if way.pid}

    def rate(work: str, samples: dict[str, list[float]], baseline: str, at_least: float) -> Row:
        return Row(
            work=f"{label} {work}",
            unit="MB/s",
            samples=samples,
            subject=EGRESS,
            baseline=baseline,
            at_least=at_least,
        )

    return [
        rate("download, HTTP/1.1", http1, SQUID, 1.2),
        rate("download, HTTP/2", http2, MITMDUMP, 2),
        rate("upload of text, scanned", uploads, SQUID, 0.25),
        Row(
            work="peak memory in these transfers",
            unit="MB",
            samples=peaks,
            subject=EGRESS,
            at_most=200,
        ),
    ]


def download(made: Stage, name: str, version: str) -> float:
    [done] = curl(made.ways[name], made.url("/large"), version=version)
    assert done.down == (made.www / "large").stat().st_size
    return done.down / 1e6 / done.seconds


def upload(made: Stage, name: str) -> float:
    options = ("--upload-file", made.www / "large", "-H", "Content-Type: text/plain")
    [done] = curl(made.ways[name], made.url("/uploaded"), *options)
    assert (made.www / "uploaded").stat().st_size == (made.www / "large").stat().st_size
    (made.www / "uploaded").unlink()
    return done.up / 1e6 / done.seconds


def source_code() -> bytes:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return b"".join(module.read_bytes() for module in modules)


def fill(path: Path, block: bytes, size: int) -> None:
    with path.open("wb") as file:
        for start in range(0, size, len(block)):
            file.write(block[: size - start])
