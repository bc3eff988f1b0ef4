"""The workspace in a volume, as on an engine that sees none of the host's folders."""

import json
import shutil
from contextlib import closing

import pytest

from egress.backends.docker.cleanup import remove_and_restore, turn_name
from egress.backends.docker.engine import DockerEngine
from egress.backends.docker.turns import turn
from egress.backends.docker.workspace_volume import read_note
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_folders import VOLUME_NOTE
from egress.sandbox.run_lock import RunLock, run_locks_directory
from tests.backends.docker.support import inspect, remains, running
from tests.support.cli import egress
from tests.support.docker import docker
from tests.support.named import detached, kill_holder, removing_sandboxes
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("EGRESS_WORKSPACE_VOLUME", "1")
    (folder := tmp_path / "project").mkdir()
    (folder / "old").write_text("first\n")
    return folder


def volumes_of(home):
    return docker("volume", "ls", "-q", "-f", f"label=egress.workspace={home}").split()


def succeeds(*arguments):
    done = egress(*arguments)
    assert done.status == 0, done.stderr
    return done.stdout


def test_a_killed_runs_work_stays_in_its_volume_until_its_own_engine_is_asked(project, tmp_path):
    script = "cat old > new; echo up; read x; echo later >> new; echo up; sleep 600"
    with running(tmp_path / "run", script, "--workspace", project) as run:
        kinds = {m["Destination"]: m["Type"] for m in inspect(run.run_id, "workload")["Mounts"]}
        assert kinds == {"/etc/egress": "volume", "/workspace": "volume"}
        assert "+first" in succeeds("diff", run.folder)
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "up\n"
        run.kill()
    file = run.folder / "workspace" / VOLUME_NOTE
    true = file.read_text()
    elsewhere = {"name": "egress-workspace-absent", "engine": "other", "address": "ssh://first"}
    file.write_text(json.dumps(json.loads(true) | elsewhere))
    for command in (["diff", run.folder], ["clean"]):
        refused = egress(*command)
        assert refused.status
        assert "ssh://first" in refused.stderr
    assert volumes_of(run.folder)

    file.write_text(true)
    shutil.rmtree(run_locks_directory())
    assert "+later" in succeeds("diff", run.folder)
    assert volumes_of(run.folder) == remains() == []


def test_a_volume_that_holds_skipped_work_outlasts_a_second_cleanup(project, tmp_path):
    script = "truncate -s 50M sparse; echo up; sleep 600"
    with running(tmp_path / "run", script, "--workspace", project, "--disk", "10MB") as run:
        run.kill()
    [lock] = run_locks_directory().glob("[!.]*")
    with closing(DockerEngine()) as engine, turn(turn_name(lock)):
        run_lock = wait_for(lambda: RunLock.if_dead(lock))
        for _ in range(2):
            remove_and_restore(engine, run_lock)
        run_lock.abandon()
    succeeds("clean")
    [volume] = volumes_of(run.folder)
    docker("volume", "rm", volume)


def test_the_disk_limit_counts_the_volume_and_the_end_brings_the_work_back(project, tmp_path):
    (project / "given").write_bytes(b"x" * 3_000_000)
    script = "echo kept > new; head -c 4000000 /dev/zero | tee /tmp/half > half; sleep 100"
    flags = ["--run-dir", tmp_path / "run", "--workspace", project, "--disk", "6MB"]
    run = egress("run", *flags, "--", "sh", "-c", script)
    assert "past its disk limit" in run.stderr
    succeeds("apply", tmp_path / "run", "--yes")
    assert (project / "new").read_text() == "kept\n"
    assert volumes_of(tmp_path / "run") == remains() == []


def test_a_named_sandbox_keeps_its_files_through_a_move_to_a_volume_a_kill_and_a_prune(
    project, monkeypatch
):
    named = NamedSandbox("dev")
    with removing_sandboxes():
        with monkeypatch.context() as earlier:
            earlier.delenv("EGRESS_WORKSPACE_VOLUME")
            succeeds("run", "--name", "dev", "--workspace", project, "--", "sh", "-c", "echo 1 > a")
        assert read_note(named) is None

        detached("dev")
        (project / "old").write_text("synced\n")
        succeeds("sync", "dev")
        assert succeeds("exec", "dev", "--", "sh", "-c", "cat a old; echo 2 >> a") == "1\nsynced\n"
        as_root = "echo 3 > roots; echo x > /etc/egress/ca.pem"
        assert "Read-only" in egress("exec", "-u", "root", "dev", "--", "sh", "-c", as_root).stderr
        kill_holder("dev")
        first = volumes_of(named.path)
        assert succeeds("run", "--name", "dev", "--", "cat", "a") == "1\n2\n"
        assert volumes_of(named.path) == first

        docker("volume", "rm", *first)
        script = "echo 4 >> a; cat a roots"
        assert succeeds("run", "--name", "dev", "--", "sh", "-c", script) == "1\n2\n4\n3\n"
        assert "+4" in succeeds("diff", "dev")
    assert volumes_of(named.path) == remains() == []
