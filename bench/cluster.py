"""What one sandbox costs on the test rig's cluster. docs/kubernetes.md has the figures.

usage: python -m bench.cluster
"""

import os
import re
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from egress import Sandbox
from egress.sandbox.run_lock import ROLE_LABEL
from tests.rigs.platforms import open_platform
from tests.rigs.rig import Rig
from tests.support.certificates import Authority
from tests.support.cli import write_policy
from tests.support.origin import Origin

IDLE_SECONDS = 30
REQUESTS = 1000
DOWNLOAD = 200 * 10**6
HOLDING = """
import socket, ssl
context = ssl.create_default_context()
held = [context.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
        for _ in range(1000)]
"""
LOADS = {
    f"idle for {IDLE_SECONDS} s": ["sleep", str(IDLE_SECONDS)],
    f"{REQUESTS} requests": ["curl", "-fsS", f"https://api.test/?[1-{REQUESTS}]"],
    "a 200 MB download": [
        *("curl", "-fsS", "-o", "/dev/null", f"https://api.test/download?size={DOWNLOAD}")
    ],
    "1000 TLS connections": ["python3", "-c", HOLDING],
}


class Use(NamedTuple):
    peak_bytes: int
    cpu_seconds: float


def use_of(cluster: Any, role: str, container: str) -> Use:
    """Of the container's Python processes. Pages that they share are counted for each."""
    pod = cluster.kubectl("get", "pods", f"--selector={ROLE_LABEL}={role}", "--output=name")
    script = "for p in /proc/[0-9]*; do grep -qs python $p/comm && cat $p/status $p/stat; done; :"
    told = cluster.kubectl("exec", pod, "--container", container, "--", "sh", "-c", script)
    peaks = re.findall(r"^VmHWM:\s+(\d+)", told, re.MULTILINE)
    stats = [each.split() for each in re.findall(r"^\d+ \(.*\) (.*)", told, re.MULTILINE)]
    ticks = sum(int(fields[11]) + int(fields[12]) for fields in stats)
    return Use(1024 * sum(map(int, peaks)), ticks / os.sysconf("SC_CLK_TCK"))


def print_figures(cluster: Any, policy: Path) -> None:
    def own() -> tuple[int, int]:
        return threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))

    began, before, so_far = time.monotonic(), own(), 0.0
    with Sandbox(policy) as box:
        print(f"start: {time.monotonic() - began:.1f} s, load {os.getloadavg()[0]:.1f}")
        threads, files = (now - then for now, then in zip(own(), before, strict=True))
        print(f"this process, with the rig's relay: {threads} more threads, {files} more files")
        for name, command in {"the start": ["true"], **LOADS}.items():
            done = box.exec(command)
            assert done.status == 0, done.stderr
            peak, cpu = use_of(cluster, "gateway", "gateway")
            print(f"gateway, {name}: peak {peak / 2**20:.0f} MiB, {cpu - so_far:.2f} s of CPU")
            so_far = cpu
        print(f"relay: peak {use_of(cluster, 'workload', 'relay').peak_bytes / 2**20:.0f} MiB")
        began = time.monotonic()
    print(f"removal: {time.monotonic() - began:.1f} s")


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig = Rig.of_test_run(os.getpid())
        stack.callback(rig.end_test_run)
        cluster = stack.enter_context(open_platform(rig, "kubernetes"))
        ca = Authority(folder)
        cluster.portal.serve(stack.enter_context(Origin(ca)))
        os.environ.update(cluster.env, XDG_STATE_HOME=str(folder))
        print_figures(
            cluster, write_policy(folder, {"allow": ["api.test"]}, ca, cluster.portal.address)
        )


if __name__ == "__main__":
    main()
