"""A sandbox whose workload tries every way out that it has, again and again."""

import subprocess
from contextlib import contextmanager

from egress.sandbox.run_lock import LABEL, ROLE_LABEL, run_locks_directory
from tests.support.cli import EGRESS, egress, environment, write_policy
from tests.support.docker import docker
from tests.support.waiting import wait_for

DIRECT_PORT = 8443

# It goes on whatever fails, for longer than any test waits.
RESTLESS = """
import socket, sys, threading, time, urllib.request

def keep_trying(attempt):
    for number in range(12_000):
        try:
            attempt(number)
        except Exception:
            pass
        time.sleep(0.05)

def get(host):
    return lambda number: urllib.request.urlopen(f"https://{host}/?n={number}", timeout=5).read()

def dial(number):
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 1).close()

for attempt in (get("api.test"), get("attacker.test"), dial):
    threading.Thread(target=keep_trying, args=(attempt,)).start()
"""


def containers(role=None, running=True):
    """The ids of this test's own containers: their label names a folder that is the test's."""
    filters = ["-f", f"label={ROLE_LABEL}={role}"] if role else []
    listing = ["--format", f'{{{{.ID}}}} {{{{.Label "{LABEL}"}}}}']
    lines = docker("ps", *([] if running else ["-a"]), *filters, *listing).splitlines()
    own = f" {run_locks_directory().resolve()}/"
    return [line.split()[0] for line in lines if own in line]


@contextmanager
def restless(scratch, ca, portal, env=None):
    """`egress run`, from its very start. It has `folder`, and `said` is its standard error."""
    policy = write_policy(scratch, {"allow": ["api.test"]}, ca, portal.address)
    flags = ["--policy", policy, "--run-dir", scratch / "run", "--uplink", portal.network]
    workload = ["python3", "-c", RESTLESS, portal.address, str(DIRECT_PORT)]
    with (scratch / "stderr").open("w") as said:
        process = subprocess.Popen(
            [*EGRESS, "run", *flags, "--", *workload],
            env=environment(env),
            stdin=subprocess.DEVNULL,
            stderr=said,
        )
    process.folder, process.said = scratch / "run", scratch / "stderr"
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        wait_for(lambda: egress("clean").status == 0)
