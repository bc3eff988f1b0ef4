"""The host holds the log, so what happens to `egress run` shows in the sandbox and in the log."""

import signal

import pytest

from tests.backends.docker.support import container, inspect, remains, running
from tests.load.accounts import assert_accounted
from tests.support.cli import egress, execute, read_records, write_policy
from tests.support.docker import docker
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker

TIMED_OUT = 28


def test_requests_wait_while_we_are_suspended_and_a_kill_leaves_a_signed_log(
    tmp_path, ca, portal, origin
):
    portal.serve(origin)
    policy = write_policy(tmp_path, {"allow": ["api.test"]}, ca, portal.address)
    flags = ["--policy", policy, "--uplink", portal.network]
    with running(tmp_path / "run", "echo up; sleep 600", *flags) as run:
        mounts = inspect(run.run_id, "gateway")["Mounts"]
        assert not [mount for mount in mounts if mount["Source"] == str(run.folder)]
        workload = container(run.run_id, "workload")
        run.send_signal(signal.SIGSTOP)
        try:
            patient = "curl -s --noproxy '*' https://api.test/patient > /tmp/answer"
            docker("exec", "--detach", workload, "sh", "-c", patient)
            hasty = ["curl", "-s", "--max-time", "3", "https://api.test/hasty"]
            assert execute(["docker", "exec", workload, *hasty]).status == TIMED_OUT
            assert origin.received_nothing()
        finally:
            run.send_signal(signal.SIGCONT)
        wait_for(lambda: read_records(run.folder, "response", status=200, error=None))
        wait_for(lambda: read_records(run.folder)[-1]["event"] == "checkpoint")
        assert docker("exec", workload, "cat", "/tmp/answer") == "ok"
        run.kill()
    assert [request.path for request in origin.requests] == ["/patient"]
    assert {r["path"] for r in read_records(run.folder, "request")} == {"/patient", "/hasty"}
    assert_accounted(run.folder, origin.requests, "cut-short")
    assert egress("verify", "--json", run.folder).json()["signed_up_to"] >= 6
    wait_for(lambda: egress("clean").status == 0 and remains() == [])
