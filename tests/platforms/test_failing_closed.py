"""When the client, the gateway or the way between them is lost, the workload ends."""

from contextlib import contextmanager

from tests.platforms.support import on
from tests.support.cli import egress, read_records
from tests.support.waiting import wait_for

# It ignores polite signals, and goes on when its output is gone.
BUSY = """
    trap '' TERM HUP PIPE
    echo work > notes
    curl -sS https://api.test/0 > /dev/null
    echo up
    for n in $(seq 600); do curl -s -m 5 https://api.test/$n; sleep 0.5; done > /dev/null 2>&1
"""
# The other ways to Docker 26 differ from these only in how the connection is made.
EACH_ENGINE = on(
    "local", "ssh", "gvisor", "rootless-docker", "podman", "rootless-podman", "kubernetes"
)


@contextmanager
def busy(user, origin, env=None):
    """A run whose requests are arriving. Once the block has broken it, it must stop."""
    with user.running(BUSY, "--workspace", user.project, env=env) as run:
        wait_for(lambda: len(origin.requests) > 1, "the workload's requests")
        assert user.is_running(run.run_id, "workload")
        assert user.remains()
        yield run
        for role in ("workload", "gateway"):
            wait_for(lambda role=role: not user.is_running(run.run_id, role), f"no {role}", 120)
    recorded = {each["path"] for each in read_records(run.folder, "request", decision="allow")}
    assert {request.path for request in origin.requests} <= recorded


def assert_failed_with_a_reason(run, word):
    status, said = run.wait(150), run.stderr.read()
    assert status == 125, said
    assert word in said
    assert "Traceback" not in said


def assert_work_is_kept(run):
    assert "+work" in egress("diff", run.folder).stdout


@EACH_ENGINE
def test_a_killed_client_takes_the_run_along(user, origin):
    with busy(user, origin) as run:
        run.kill()
    user.clean()
    assert not read_records(run.folder, "end")
    assert_work_is_kept(run)


@EACH_ENGINE
def test_a_killed_gateway_ends_the_run_and_the_work_is_kept(user, origin):
    with busy(user, origin) as run:
        user.kill_gateway(run.run_id)
        assert_failed_with_a_reason(run, "gateway")
    assert user.remains() == []
    assert egress("verify", run.folder).status == 1
    assert_work_is_kept(run)


@on("kubernetes")
def test_so_does_a_gateways_pod_that_is_deleted(user, origin):
    """It has a second of grace, in which the host may get it to seal the log."""
    with busy(user, origin) as run:
        user.delete_gateways_pod(run.run_id)
        assert_failed_with_a_reason(run, "gateway")
    assert user.remains() == []
    outcomes = [end["outcome"] for end in read_records(run.folder, "end")]
    assert (egress("verify", run.folder).status, outcomes) in ((1, []), (0, ["failed"]))
    assert_work_is_kept(run)


@on("local", "tls", "ssh", "rootless-docker", "podman", "rootless-podman", "kubernetes")
def test_a_cut_connection_ends_the_run_on_both_sides(user, origin):
    with user.connection() as connection:
        with busy(user, origin, connection.env) as run:
            connection.cut()
            assert_failed_with_a_reason(run, "connection")
        connection.mend()
        user.clean(connection.env)
    assert_work_is_kept(run)


@on("ssh", "kubernetes")
def test_so_does_a_connection_that_goes_silent(user, origin):
    """The client is told of the silence only once the far side has given up by itself."""
    with user.connection() as connection:
        with busy(user, origin, connection.env) as run:
            connection.silence()
            wait_for(lambda: not user.is_running(run.run_id, "workload"), "no workload", 150)
            connection.cut()
            assert_failed_with_a_reason(run, "connection")
        connection.mend()
        user.clean(connection.env)
    assert_work_is_kept(run)
