"""`verify`, `log` and `report` on a million records, against a plain loop of json.loads."""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from msgspec import convert, structs

from bench.rows import Row
from egress.audit.folder import RunFolder
from egress.audit.keys import run_key
from egress.audit.log_file import LogFile, create_log
from egress.audit.writer import AuditLog
from egress.records import (
    EndRecord,
    Finding,
    RequestRecord,
    ResponseRecord,
    RunKey,
    StartRecord,
    Totals,
)

PLAIN = "a loop of json.loads"
LOOP = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
COMMANDS = {"verify": [], "log": [], "report": ["-o", os.devnull]}
POLICY = b"version: 1\nallow: ['*.example.com']\n"
LEAK = Finding("dummy", "API_TOKEN", "body", "base64", "blocked")


def measure(quick: bool) -> list[Row]:
    records = 50_000 if quick else 1_000_000
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, XDG_CONFIG_HOME=scratch, XDG_STATE_HOME=scratch),
    ):
        folder = RunFolder(Path(scratch))
        _record(folder, records)
        programs = {PLAIN: ["-c", LOOP, str(folder.log)]}
        programs |= {
            name: ["-m", "egress", name, scratch, *more] for name, more in COMMANDS.items()
        }
        seconds: dict[str, list[float]] = {name: [] for name in programs}
        megabytes: dict[str, list[float]] = {name: [] for name in programs}
        for _ in range(1 if quick else 2):
            for name, arguments in programs.items():
                took, peak = timed(arguments)
                seconds[name].append(took)
                megabytes[name].append(peak)
    rows = []
    for name in COMMANDS:
        work = f"`egress {name}` on {records:,} records"
        times = {"Egress": seconds[name], PLAIN: seconds[PLAIN]}
        memory = {"Egress": megabytes[name]}
        rows += [
            Row(work=work, unit="s", samples=times, subject="Egress", baseline=PLAIN, at_most=5),
            Row(work=f"{work}, memory", unit="MB", samples=memory, subject="Egress", at_most=300),
        ]
    return rows


def _record(folder: RunFolder, records: int) -> None:
    """Every path differs and there are 20,000 hosts, so that grouping has its hardest job."""
    folder.policy.write_bytes(POLICY)
    secret, key = run_key("bench")
    log = AuditLog(LogFile(create_log(folder.log)), run="bench", task="bench", key=secret, mask=str)
    log.write(
        StartRecord(
            mode="proxy", key=convert(key, RunKey), policy_sha256=hashlib.sha256(POLICY).hexdigest()
        )
    )
    written = 1
    while written < records - 1:
        request = RequestRecord(
            id=written,
            by="workload",
            decision="allow",
            rule="*.example.com",
            source="egress.yaml:2",
            protocol="https",
            host=f"host-{written // 2 % 20_000}.example.com",
            port=443,
            method="GET",
            path=f"/v1/items/{written}",
            query="page=2",
            address="192.0.2.10",
            credentials=("API_TOKEN",),
        )
        if written % 11 == 0:
            refusal = {"decision": "deny", "reason": "path-not-allowed", "credentials": ()}
            log.write(structs.replace(request, **refusal, findings=(LEAK,) * (written % 7 == 0)))
            written += 1
        else:
            log.write(request)
            log.write(ResponseRecord(id=written, status=200, ms=12, bytes_up=310, bytes_down=5200))
            written += 2
        if written % 5000 < 2:
            log.tick()
    log.seal(EndRecord(outcome="exited", status=0, totals=Totals()))


_TIMER = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
"""A small process of its own starts the command, since a child inherits its parent's peak."""


def timed(arguments: list[str]) -> tuple[float, float]:
    """A Python command's seconds, and its peak memory in MB."""
    command = [sys.executable, "-c", _TIMER, sys.executable, *arguments]
    seconds, kibibytes = map(float, subprocess.check_output(command).split())
    return seconds, kibibytes * 1024 / 1e6
