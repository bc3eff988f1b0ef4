"""What only a cluster has: a network that may enforce nothing, and room for many sandboxes."""

import json
import shlex
import shutil
import sys
import threading
from collections import defaultdict
from pathlib import Path

import pytest

from egress.audit.folder import runs_directory
from egress.sandbox.run_lock import ROLE_LABEL
from tests.platforms.support import DIRECT, REFUSED, TIMED_OUT, TOKEN, on
from tests.support.cli import egress, execute, read_records
from tests.support.routes import Reply

HERE = Path(__file__).parent
MANY = 10
pytestmark = on("kubernetes")


def test_with_no_enforcer_the_run_is_refused_and_the_origin_sees_nothing(user, platform, origin):
    platform.set_enforcement(user.namespace, "nothing")
    command = [*DIRECT, f"http://{platform.portal.address}/"]
    run = egress("run", *user.flags, "--", *command)
    assert run.status == 125
    assert "the cluster does not enforce the workload's NetworkPolicy" in run.stderr
    assert origin.received_nothing()
    assert user.remains() == []
    # The namespace's own policy denies everything to a pod with this label.
    control = platform.uncontained(
        *command, namespace=user.namespace, labels={ROLE_LABEL: "workload"}
    )
    assert control.stdout == "ok"


def test_the_workload_waits_for_an_enforcer_that_is_late(user, platform, origin):
    platform.set_enforcement(user.namespace, "nothing")
    direct = shlex.join([*DIRECT, "--max-time", "2", f"http://{platform.portal.address}/direct"])
    with user.started(f"{direct}; echo $?; curl -sS https://api.test/allowed") as run:
        assert any("waiting for the cluster to enforce" in line for line in run.stderr)
        platform.set_enforcement(user.namespace, "enforce")
        assert run.stdout.read() in (f"{REFUSED}\nok", f"{TIMED_OUT}\nok"), run.stderr.read()
        assert run.wait(150) == 0
    assert [request.path for request in origin.requests] == ["/allowed"]


@pytest.mark.timeout(660)
def test_ten_sandboxes_of_inspect_have_no_crosstalk_and_one_report(user, origin, tmp_path):
    told, everyone = defaultdict(dict), threading.Barrier(MANY, timeout=400)

    def meet(request):
        _, step, name = request.path.split("/")
        told[step][name] = json.loads(request.body)
        everyone.wait()
        return Reply(json.dumps(told[step]))

    origin.routes |= {"/up/*": meet, "/done/*": meet}
    program = shlex.join(["python3", "-c", (HERE / "neighbour.py").read_text()])
    (tmp_path / "task.json").write_text(json.dumps({"command": program, "samples": MANY}))
    shutil.copy(HERE.parent / "integrations/inspect_task.py", tmp_path)
    command = [Path(sys.executable).with_name("inspect"), "eval", "inspect_task.py"]
    command += ["--task-config", "task.json", "--model", "mockllm/model", "--display", "plain"]
    command += ["--sandbox", f"egress:{user.policy}"]
    command += ["--max-sandboxes", MANY, "--max-samples", MANY]
    try:
        done = execute(command, cwd=tmp_path, env={"PYTHONPATH": HERE.parents[1]}, timeout=600)
    finally:
        everyone.abort()
    assert (done.status, len(told["done"])) == (0, MANY), done.stdout + done.stderr
    assert user.remains() == []

    # Each reached its own server and gateway, which is the control for the others'.
    assert len({tuple(place) for up in told["up"].values() for place in up["places"]}) == 2 * MANY
    assert told["done"] == {
        name: {"reached": up["places"], "marks": [f"mark-{name}"]}
        for name, up in told["up"].items()
    }
    assert {each.header("authorization") for each in origin.requests} == {f"Bearer {TOKEN}"}

    folders = [log.parent for log in runs_directory().glob("*/audit.jsonl")]
    logged = [[each["path"] for each in read_records(folder, "request")] for folder in folders]
    assert sorted(logged) == sorted([f"/up/{name}", f"/done/{name}"] for name in told["up"])
    answers = egress("report", "--all", "--json").json()
    assert answers["runs"]["headline"] == "Yes, all do"
    page = egress("report", "--all", "--output", "-").stdout
    assert all(read_records(folder, "start")[0]["run"] in page for folder in folders)
