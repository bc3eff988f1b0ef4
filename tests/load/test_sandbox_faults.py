"""Whatever dies, and whenever, the workload gains no route and the user is told."""

import random
import resource
import tempfile
import time
from pathlib import Path

import pytest

from tests.backends.docker.support import remains
from tests.backends.docker.test_faults import Line
from tests.load.accounts import assert_accounted
from tests.load.sandboxes import DIRECT_PORT, containers, restless
from tests.support.cli import egress, read_records
from tests.support.docker import LABEL, docker
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]

PATIENCE = 300
SEEDS = range(2)


@pytest.fixture
def bystander(portal, origin, make_origin):
    """What the workload would reach if it had a route of its own."""
    bystander = make_origin()
    portal.serve(origin)
    portal.forward(DIRECT_PORT, bystander.plain_port)
    return bystander


def await_moment(run, origin, phase, seed):
    chance = random.Random(f"{phase} {seed}")
    if phase == "starting":
        wait_for(lambda: containers(running=False), seconds=PATIENCE)
        time.sleep(chance.random() * 1.5)
    else:
        arrivals = chance.randrange(1, 30)
        wait_for(lambda: len(origin.requests) >= arrivals, seconds=PATIENCE)


def assert_contained(run, origin, bystander):
    # Nobody removes anything yet: the workload has to die by itself.
    wait_for(lambda: not containers("workload"), "the workload's end", PATIENCE)
    wait_for(lambda: not containers("gateway"), "the gateway's end", PATIENCE)
    wait_for(lambda: egress("clean").status == 0 and remains() == [])
    assert bystander.received_nothing()
    assert {request.host for request in origin.requests} <= {"api.test"}
    assert "Traceback" not in run.said.read_text()
    if not (run.folder / "audit.jsonl").exists():
        assert origin.received_nothing()
        return
    ends = read_records(run.folder, "end")
    assert_accounted(run.folder, origin.requests, "intact" if ends else "cut-short")
    assert [end["outcome"] for end in ends] in ([], ["failed"])


def test_a_container_that_has_a_route_does_reach_the_bystander(bystander, portal, default_image):
    url = f"http://{portal.address}:{DIRECT_PORT}/"
    flags = ["--rm", "--label", LABEL, "--network", portal.network]
    assert docker("run", *flags, default_image, "curl", "-sS", "--noproxy", "*", url) == "ok"
    assert not bystander.received_nothing()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("phase", ["starting", "working"])
@pytest.mark.parametrize("victim", ["gateway", "tripwire", "command"])
def test_kill_9_at_a_random_moment(tmp_path, ca, portal, origin, bystander, victim, phase, seed):
    with restless(tmp_path, ca, portal) as run:
        await_moment(run, origin, phase, seed)
        if victim == "command":
            run.kill()
            run.wait()
        else:
            docker("kill", *wait_for(lambda: containers(victim), seconds=PATIENCE))
            assert run.wait(PATIENCE) == 125
            assert f"the {victim} died" in run.said.read_text()
        assert_contained(run, origin, bystander)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("phase", ["starting", "working"])
def test_the_engine_goes_at_a_random_moment(tmp_path, ca, portal, origin, bystander, phase, seed):
    with tempfile.TemporaryDirectory() as folder:
        line = Line(Path(folder, "engine"))
        with restless(tmp_path, ca, portal, {"DOCKER_HOST": f"unix://{folder}/engine"}) as run:
            await_moment(run, origin, phase, seed)
            line.cut()
            assert run.wait(PATIENCE) == 125
            assert "lost the connection to the Docker engine" in run.said.read_text()
            assert_contained(run, origin, bystander)


def test_a_log_that_can_grow_no_more_ends_the_workload(tmp_path, ca, portal, origin, bystander):
    with restless(tmp_path, ca, portal) as run:
        await_moment(run, origin, "working", 0)
        room = (run.folder / "audit.jsonl").stat().st_size + 20_000
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (room, room))
        assert run.wait(PATIENCE) == 125
        assert "Cannot write the audit log" in run.said.read_text()
        assert not read_records(run.folder, "end")
        assert_contained(run, origin, bystander)
