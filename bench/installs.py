"""A pinned `pip install` of ten packages, through the gateway and without it.

The index is on loopback, so no network delay hides the gateway's share.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from bench.rows import Row
from tests.registries.servers import PythonIndex, sha256, wheel
from tests.support.certificates import Authority
from tests.support.cli import execute
from tests.support.origin import Origin
from tests.support.proxy import RunningProxy

PACKAGES = 10
RELEASES = 100
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--no-cache-dir"]


def measure(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        ca = Authority(scratch)
        with Origin(ca) as origin:
            index = PythonIndex(origin.url("127.0.0.1", "/simple/"), origin.url("127.0.0.1", "/f/"))
            lock = scratch / "requirements.txt"
            lock.write_text("".join(_publish(index, f"package{n}") for n in range(PACKAGES)))
            index.serve_on(origin)
            samples = _compare(scratch, ca, index, lock, repeats=1 if quick else 5)
    return [
        Row(
            work="a pinned pip install of ten packages",
            unit="s",
            samples=samples,
            subject="Egress",
            baseline="no proxy",
            at_most=1.3,
        )
    ]


def _publish(index: PythonIndex, name: str) -> str:
    for release in range(RELEASES - 1):
        index.add(name, f"0.{release}", content=b"never fetched")
    content = wheel(name, "1.0", f"DATA = {random.Random(name).randbytes(150_000).hex()!r}")
    index.add(name, "1.0", content=content)
    for link in index.projects[name]:
        link["url"] = f"/f/{link['filename']}"
    return f"{name}==1.0 --hash=sha256:{sha256(content)}\n"


def _compare(
    scratch: Path, ca: Authority, index: PythonIndex, lock: Path, repeats: int
) -> dict[str, list[float]]:
    # The gateway reaches loopback by a pinned name, and pip alone by its address.
    named = index.url.replace("127.0.0.1", "index.test")
    policy = {"registries": {"pypi": {"url": named, "lockfile": str(lock)}}}
    own = {"PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": None, "PIP_EXTRA_INDEX_URL": None}
    direct = {"PIP_INDEX_URL": index.url, "no_proxy": "127.0.0.1"}
    direct |= dict.fromkeys(("PIP_CERT", "REQUESTS_CA_BUNDLE"), str(ca.path))
    samples: dict[str, list[float]] = {"Egress": [], "no proxy": []}
    with RunningProxy(scratch, ca, policy) as gateway:
        for _ in range(repeats):
            for who, env in (("no proxy", direct), ("Egress", gateway.env)):
                site = tempfile.mkdtemp(dir=scratch)
                started = time.perf_counter()
                done = execute([*PIP, "--target", site, "-r", lock], env=own | env)
                samples[who].append(time.perf_counter() - started)
                if done.status:
                    raise RuntimeError(f"pip failed with {who}: {done.stderr}")
        if len(gateway.records("package")) != PACKAGES * repeats:
            raise RuntimeError("the installs did not go through the gateway")
    return samples
