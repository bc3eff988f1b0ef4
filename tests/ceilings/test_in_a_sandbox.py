"""Each way to start a container is under the ceiling, and so is what is asked of a live one."""

import pytest

from egress.audit.folder import all_runs
from egress.audit.reader import start_record
from tests.backends.docker.test_setup import images_of
from tests.ceilings.files import written
from tests.support.cli import egress, execute, read_records
from tests.support.named import detached, removing_sandboxes

pytestmark = pytest.mark.docker

SCRIPT = """
def request(flow):
    if flow.request.path == "/elsewhere":
        flow.request.host = "attacker.test"
"""


def test_set_up_scripts_and_the_workload_are_all_held_to_it(
    run_sandboxed, portal, origin, tmp_path
):
    portal.serve(origin)
    ceiling = written(tmp_path / "c.yaml", {"allow": ["api.test"]})
    fetch = "curl -s -o /dev/null -w '%{http_code} ' https://"
    policy = {
        "allow": ["api.test", "attacker.test"],
        "addons": [written(tmp_path / "script.py", SCRIPT)],
        "sandbox": {"setup": [f"{fetch}attacker.test/ > /status"]},
    }
    script = f"cat /status; {fetch}attacker.test/; {fetch}api.test/elsewhere; {fetch}api.test/"
    run = run_sandboxed(policy, "sh", "-c", script, flags=["--ceiling", ceiling])
    (setup,) = (each for each in all_runs() if start_record(each.log).is_setup)
    execute(["docker", "rmi", *images_of(start_record(setup.log).run)])
    assert run.stdout == "403 403 403 200 ", run.stderr
    assert {request.host for request in origin.requests} == {"api.test"}
    assert [r["source"] for r in run.records("request", decision="deny")] == [str(ceiling)] * 2
    assert egress("verify", run.folder, setup.path, "--ceiling", ceiling).status == 0


def test_a_live_sandbox_is_given_no_more_than_it_allows(default_image, tmp_path):
    bounds = {"user": "1000", "publish": [], "limits": {"pids": 77}}
    with removing_sandboxes():
        run = detached("held", "--ceiling", written(tmp_path / "c.yaml", {"sandbox": bounds}))
        assert read_records(run.folder, "start")[0]["limits"]["pids"] == 77
        assert egress("exec", "--user", "1000", "held", "--", "id", "-u").stdout == "1000\n"
        for asked in (("exec", "--user", "root", "held", "--", "id"), ("publish", "held", "3000")):
            refused = egress(*asked)
            assert refused.status != 0
            assert "goes past a ceiling" in refused.stderr


@pytest.mark.parametrize("past", [{"volumes": ["./data:/data:ro"]}, {"user": "root"}], ids=list)
def test_a_compose_service_is_held_as_a_sandbox_is(default_image, tmp_path, past):
    (tmp_path / "data").mkdir()
    service = {"image": "egress-workload", "command": "true"} | past
    written(tmp_path / "compose.yaml", {"services": {"job": service}})
    ceiling = written(tmp_path / "c.yaml", {"sandbox": {"mounts": [], "user": "1000"}})
    refused = egress("compose", "up", "--ceiling", ceiling, cwd=tmp_path)
    assert "service job: this goes past a ceiling" in refused.stderr
    assert not list(all_runs())
