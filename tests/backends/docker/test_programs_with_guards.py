"""Programs whose own guard is at odds with the sandbox: an inner sandbox, or an address check."""

import fcntl
import json
import re
import sys
from pathlib import Path

import pytest

from egress import Sandbox
from tests.support.cli import execute, write_policy
from tests.support.programs import KEPT
from tests.support.routes import Reply

pytestmark = pytest.mark.docker
CODEX_VERSION = "0.173.0"


@pytest.fixture
def codex():
    """The folder of its makers' own build. It is large, so it is installed once, and kept."""
    folder = KEPT / f"codex-{CODEX_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    with (KEPT / "codex.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            install = [sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target"]
            done = execute([*install, folder, f"openai-codex-cli-bin=={CODEX_VERSION}"])
            assert done.status == 0, done.stderr
            (folder / "installed").touch()
    return folder / "codex_cli_bin"


def model_that_runs_one_command(request):
    item = {"type": "message", "role": "assistant", "content": []}
    if b"function_call_output" not in request.body:
        arguments = json.dumps({"cmd": "echo ran > /tmp/made"})
        item = {"type": "function_call", "name": "exec_command", "call_id": "1"}
        item["arguments"] = arguments
    events = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "1"}},
    ]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return Reply(body, headers={"content-type": "text/event-stream"})


def test_codex_runs_commands_with_no_flag_for_its_own_sandbox(codex, ca, portal, origin, tmp_path):
    portal.serve(origin)
    origin.routes["/responses"] = model_that_runs_one_command
    policy = write_policy(tmp_path, {"allow": ["api.test"]}, ca, portal.address)
    command = ["/codex/bin/codex", "exec", "--skip-git-repo-check", "--disable", "plugins"]
    command += ["-m", "stand-in", "-c", "analytics.enabled=false", "-c", "model_provider=ours"]
    command += ["-c", 'model_providers.ours={name="ours",base_url="https://api.test"}']
    with Sandbox(policy, mounts=[f"{codex}:/codex"], uplink=portal.network) as box:
        nested = box.exec([*command, "--sandbox", "workspace-write", "go"], timeout=200)
        assert b"bwrap:" in nested.stderr
        assert not box.exec("cat /tmp/made").ok
        assert b"bwrap" not in box.exec([*command, "go"], timeout=200).stderr
        assert box.read_file("/tmp/made") == b"ran\n"


GUARDED_FETCH = """
import ipaddress, socket, urllib.request
if not ipaddress.ip_address(socket.gethostbyname("api.test")).is_global:
    raise SystemExit("a private address")
print(urllib.request.urlopen("https://api.test/").read().decode())
"""


def test_the_manuals_range_satisfies_a_tool_that_refuses_private_addresses(
    run_sandboxed, portal, origin
):
    """The uplink is a sealed one, so the machine gets no route to the range."""
    portal.serve(origin)
    manual = (Path(__file__).parents[3] / "docs/clients.md").read_text()
    cure = dict(re.findall(r"(EGRESS_ADDRESS_POOL)=(\S+)", manual))
    command = ({"allow": ["api.test"]}, "python3", "-c", GUARDED_FETCH)
    assert "a private address" in run_sandboxed(*command).stderr
    assert run_sandboxed(*command, env=cure).stdout == "ok\n"
