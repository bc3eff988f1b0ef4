"""Each row has a usual size and ten times that, in one run. The advisories are made up: most name
one malicious package, and every tenth has a range and a list of versions. Their index exists
already when a start is timed, and a folder's files are still each checked for a change. Each of the
runs has 50 downloads."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from msgspec import convert

from bench.logs import timed
from bench.rows import Row
from egress.audit.keys import run_key
from egress.audit.log_file import LogFile, create_log
from egress.audit.writer import AuditLog
from egress.records import (
    EndRecord,
    PackageRecord,
    RequestRecord,
    ResponseRecord,
    StartRecord,
)

USUAL, LARGE = "usual size", "ten times"
_GROWTH = 12
"""The most that ten times the input may cost. The rest is for noise."""
POLICY = b"version: 1\nregistries: {npm: {url: 'https://npm.test/'}}\n"


def measure(quick: bool) -> list[Row]:
    records, runs, locked = (2500, 10, 200) if quick else (25_000, 100, 2000)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        homes = {f"XDG_{kind}_HOME": folder for kind in ("CONFIG", "STATE", "CACHE")}
        with mock.patch.dict(os.environ, homes):
            for times in (1, 10):
                _write_advisories(scratch / f"osv-{times}", records * times)
                _write_runs(scratch / f"runs-{times}", runs * times)
                _write_lock(scratch / f"lock-{times}", locked * times)

            def indexing(times: int) -> list[str]:
                os.utime(archive := scratch / f"osv-{times}.zip")
                return ["check", _policy(scratch, advisories=str(archive))]

            commands: dict[str, Callable[[int], list[str]]] = {
                f"indexing a zip of {records:,} advisories": indexing,
                f"reading a pnpm-lock.yaml of {locked:,} packages": lambda times: [
                    *("check", _policy(scratch, lockfile=f"lock-{times}")),
                ],
                f"`egress recall` on {runs:,} runs": lambda times: [
                    *("recall", f"{folder}/runs-{times}", "--advisories", f"{folder}/osv-1.zip"),
                ],
                f"`egress report` on {runs:,} runs": lambda times: [
                    *("report", f"{folder}/runs-{times}", "-o", os.devnull),
                ],
            }
            repeats = 1 if quick else 3
            rows = [row for item in commands.items() for row in _growth(*item, repeats)]
            return [*rows, *_starts(scratch, records, repeats)]


def _growth(work: str, command: Callable[[int], list[str]], repeats: int) -> Iterator[Row]:
    taken: dict[str, list[tuple[float, float]]] = {USUAL: [], LARGE: []}
    for _ in range(repeats):
        for size, times in ((USUAL, 1), (LARGE, 10)):
            taken[size].append(timed(["-m", "egress", *command(times)]))
    for at, (name, unit) in enumerate(((work, "s"), (f"{work}, memory", "MB"))):
        samples = {size: [each[at] for each in found] for size, found in taken.items()}
        yield Row(
            work=name, unit=unit, samples=samples, subject=LARGE, baseline=USUAL, at_most=_GROWTH
        )


def _starts(scratch: Path, records: int, repeats: int) -> Iterator[Row]:
    for kind, suffix in (("zip", ".zip"), ("folder", "")):
        added: dict[str, list[float]] = {USUAL: [], LARGE: []}
        for size, times in ((USUAL, 1), (LARGE, 10)):
            _start(scratch, advisories=(source := f"osv-{times}{suffix}"))
            for _ in range(2 * repeats - 1):
                added[size].append(max(_start(scratch, advisories=source) - _start(scratch), 0))
        work = f"added to a gateway's start by a {kind} of {records:,} advisories"
        yield Row(work=work, unit="s", samples=added, subject=LARGE, at_most=1)


def _start(scratch: Path, **entry: str) -> float:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    flags = ["--policy", _policy(scratch, **entry), "--listen", "127.0.0.1:0", "--run-dir", folder]
    began = time.perf_counter()
    command = [sys.executable, "-m", "egress", "proxy", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as proxy:
        while not (folder / "env").exists():
            if proxy.poll() is not None:
                raise subprocess.CalledProcessError(proxy.returncode, command)
            time.sleep(0.002)
        took = time.perf_counter() - began
        proxy.terminate()
    return took


def _policy(scratch: Path, **entry: str) -> str:
    path = scratch / "egress.yaml"
    path.write_text(json.dumps({"registries": {"npm": {"url": "https://npm.test/", **entry}}}))
    return str(path)


def _write_advisories(folder: Path, count: int) -> None:
    folder.mkdir()
    with zipfile.ZipFile(f"{folder}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(count):
            name = hashlib.sha256(b"%d" % number).hexdigest()[:18]
            events = [{"introduced": "0"}, *([] if number % 10 else [{"fixed": "1.20.0"}])]
            affected = {
                "package": {"ecosystem": "npm", "name": name},
                "ranges": [{"type": "SEMVER", "events": events}],
                "versions": [f"1.{minor}.0" for minor in range(1 if number % 10 else 20)],
            }
            about = {"summary": f"Malicious code in {name} (npm)", "details": "Some words. " * 50}
            record = {"id": f"MAL-2026-{number}", "modified": "2026-01-01T00:00:00Z", **about}
            text = json.dumps(record | {"affected": [affected]})
            (folder / f"MAL-2026-{number}.json").write_text(text)
            archive.writestr(f"MAL-2026-{number}.json", text)


def _write_lock(path: Path, count: int) -> None:
    entry = "  package-{}@1.0.0:\n    resolution: {{integrity: sha512-" + "A" * 86 + "==}}\n"
    path.write_text(
        "lockfileVersion: '9.0'\npackages:\n" + "".join(map(entry.format, range(count)))
    )


def _write_runs(top: Path, count: int) -> None:
    for number in range(count):
        (folder := top / (run := f"{number:012x}")).mkdir(parents=True)
        (folder / "policy.yaml").write_bytes(POLICY)
        secret, key = run_key(run)
        file = LogFile(create_log(folder / "audit.jsonl"))
        log = AuditLog(file, run=run, task=f"task-{number % 7}", key=secret, mask=str)
        policy_sha256, user = hashlib.sha256(POLICY).hexdigest(), f"person-{number % 12}"
        about = {"mode": "proxy", "user": user, "key": key, "policy_sha256": policy_sha256}
        log.write(convert({"event": "start", **about}, StartRecord))
        for id in range(50):
            name = f"package-{(number * id) % 2000}"
            asked = {"host": "npm.test", "path": f"/{name}.tgz", "rule": "registries.npm"}
            log.write(
                convert({"event": "request", "id": id, "decision": "allow", **asked}, RequestRecord)
            )
            log.write(PackageRecord("npm", name, "1.0.0", f"{name}.tgz", policy_sha256, id=id))
            log.write(ResponseRecord(id=id, status=200, bytes_up=200, bytes_down=5000))
        log.seal(EndRecord(outcome="exited", status=0))
