"""One script sets a header on every request and response. The first rows compare `egress proxy`
with `mitmdump` running [Egress's addon](addons.md) and that script. A policy's `addons` take the
same way to the script and back, without the hop through mitmdump's listener. The last row starts
a sandbox without the script and with it.
"""

import os
import random
import subprocess
import time
from functools import partial
from importlib.resources import files
from pathlib import Path
from statistics import median

from bench.rows import Row
from bench.stage.clients import CONNECTIONS, curl, interleaved, small_requests
from bench.stage.servers import CREDENTIALS, EGRESS, Stage, Way, free_port, program, stage
from bench.transfers import download, fill

SCRIPTED = "with a script"
SCRIPT = """
def request(flow):
    flow.request.headers["x-seen"] = "1"

def response(flow):
    flow.response.headers["x-seen"] = "1"
"""


def measure(quick: bool) -> list[Row]:
    repeats, count, megabytes = (2, 200, 100) if quick else (5, 1000, 500)
    with stage(EGRESS) as made:
        script = made.write("script.py", SCRIPT)
        made.ways[SCRIPTED] = _mitmdump(made, script)
        fill(made.www / "large", random.Random(0).randbytes(10**7), megabytes * 10**6)

        def delay(name: str) -> float:
            done = curl(made.ways[name], made.url(f"/small?page=[1-{count // 5}]"))
            return median(transfer.seconds for transfer in done) * 1000

        each = partial(interleaved, made.ways, repeats)
        delays = each(delay)
        rates = each(lambda name: small_requests(made, made.ways[name], count))
        downloads = each(lambda name: download(made, name, "1.1"))
        policies = {EGRESS: "{}", SCRIPTED: f"addons: [{script}]"}
        _start(made, policies[SCRIPTED])  # It builds the images.
        starts = each(lambda name: _start(made, policies[name]))
    row = partial(Row, subject=SCRIPTED, baseline=EGRESS)
    return [
        row(work=f"small requests, {CONNECTIONS} connections", unit="requests/s", samples=rates),
        row(work="one request, open connection", unit="ms", samples=delays),
        row(work=f"{megabytes} MB download, HTTP/1.1", unit="MB/s", samples=downloads),
        row(work="`egress run -- true`", unit="ms", samples=starts),
    ]


def _mitmdump(made: Stage, script: Path) -> Way:
    """With the policy of the stage's own gateway."""
    port, run = free_port(), made.folder / "scripted"
    options = {
        "confdir": made.folder / "mitmproxy",
        "egress_policy": made.folder / "policy.yaml",
        "egress_run_dir": run,
    }
    flags = [f"--set={name}={value}" for name, value in options.items()]
    flags += ["-s", str(files("egress.addons") / "addon.py"), "-s", str(script), "--quiet"]
    env = {f"TOKEN_{number}": os.urandom(20).hex() for number in range(CREDENTIALS)} | _home(made)
    listen = ("--listen-host", "127.0.0.1", "--listen-port", port)
    pid = made.run(program("mitmdump"), *flags, *listen, port=port, env=env)
    while not (run / "env").exists():
        if "egress:" in (said := (made.folder / f"{port}.log").read_text()):
            raise RuntimeError(said)
        time.sleep(0.05)
    settings = dict(line.split("=", 1) for line in (run / "env").read_text().splitlines())
    return Way(run / "ca.pem", port, pid, settings["TOKEN_0"])


def _start(made: Stage, policy: str) -> float:
    command = [program("egress"), "run", "--policy", str(made.write("start.yaml", policy)), "true"]
    env, began = os.environ | {"XDG_STATE_HOME": _home(made)["XDG_STATE_HOME"]}, time.perf_counter()
    subprocess.run(command, env=env, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return (time.perf_counter() - began) * 1000


def _home(made: Stage) -> dict[str, str]:
    """The runs are not the user's, so they stay off the user's list."""
    return dict.fromkeys(("XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(made.folder / "home"))
