"""When a part dies, the workload stops, the user is told, and the rest is removed."""

import json
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from pathlib import Path

import pytest

from egress import Sandbox
from egress.addons.engine.authority import Authority
from egress.backends.docker import cleanup
from egress.backends.docker.engine import DockerEngine, find_socket
from egress.backends.docker.gateway_containers import GatewayContainer
from egress.backends.docker.turns import turn
from egress.errors import EgressError
from egress.sandbox.run_lock import RunLock, run_locks_directory
from egress.workspace import snapshot
from tests.backends.docker.support import container, copy_of, inspect, remains, running
from tests.support.cli import EGRESS, egress, environment, read_records
from tests.support.docker import docker
from tests.support.waiting import wait_for

pytestmark = pytest.mark.docker

WAIT = "echo up; sleep 600"


@pytest.mark.parametrize(("role", "verdict"), [("gateway", 1), ("tripwire", 0)])
def test_the_run_stops_when_a_guard_is_killed(tmp_path, role, verdict):
    with running(tmp_path / "run", WAIT) as process:
        docker("kill", container(process.run_id, role))
        assert process.wait(120) == 125
        assert f"the {role} died" in process.stderr.read()
    assert egress("verify", process.folder).status == verdict
    assert remains() == []


@pytest.mark.parametrize(
    ("instead", "words"),
    [
        (json.dumps(Authority("forged").pem).encode(), "output was changed on its way"),
        (b"no certificate", "the gateway could not start"),
    ],
    ids=["forged", "garbled"],
)
def test_nothing_runs_if_the_cas_line_is_changed(monkeypatch, default_image, instead, words):
    lines = GatewayContainer.lines
    monkeypatch.setattr(
        GatewayContainer, "lines", lambda self: chain([instead], islice(lines(self), 1, None))
    )
    with pytest.raises(EgressError, match=words), Sandbox():
        pass
    assert remains() == []


def test_a_killed_command_takes_the_workload_along_and_clean_does_the_rest(tmp_path):
    project, shared = tmp_path / "project", tmp_path / "shared"
    project.mkdir()
    shared.mkdir()
    flags = ["--workspace", project, "--mount", f"{shared}:/shared:rw"]
    with running(
        tmp_path / "run", f"echo work | tee notes /shared/notes >&2; {WAIT}", *flags
    ) as run:
        egress("clean")
        assert inspect(run.run_id, "workload")["State"]["Running"]
        state = {role: inspect(run.run_id, role)["Id"] for role in ("gateway", "workload")}
        run.kill()
    # Another test's run may have removed them already, which needs them dead just the same.
    wait_for(lambda: not any(docker("ps", "-q", "-f", f"id={id}") for id in state.values()))
    assert not read_records(run.folder, "end")
    # Files that were handed over do not wait for anyone to clean up.
    wait_for(lambda: (shared / "notes").stat().st_uid == tmp_path.stat().st_uid)
    wait_for(lambda: egress("clean").status == 0 and remains() == [])
    assert "+work" in egress("diff", run.folder).stdout
    assert shared.stat().st_uid == tmp_path.stat().st_uid


def test_the_next_run_removes_what_a_killed_one_left(tmp_path):
    with running(tmp_path / "run", WAIT) as process:
        process.kill()
    assert remains()
    assert egress("run", "--", "true").status == 0
    wait_for(lambda: remains() == [])


@pytest.mark.parametrize(
    ("flags", "same_user"),
    [((), True), (("--name", "met"), True), (("--name", "met-by-root"), False)],
    ids=["plain", "named", "named, by another user"],
)
def test_it_does_so_too_after_a_clean_up_from_another_state_folder(tmp_path, flags, same_user):
    with ExitStack() as stranger:
        with running(tmp_path / "run", WAIT, *flags) as process:
            (lock,) = run_locks_directory().resolve().glob("[!.]*")
            if same_user:  # Each user has turns of their own.
                stranger.enter_context(turn(cleanup.turn_name(lock)))
            process.kill()
        stranger.callback(wait_for(lambda: RunLock.if_dead(lock, own=False)).abandon)
        assert egress("run", "--", "true").status == 0
        assert lock.exists()
    try:
        wait_for(lambda: remains() == [])
    finally:
        assert not flags or egress("rm", flags[1]).status == 0


def test_clean_waits_for_a_clean_up_that_is_under_way():
    cleaning = RunLock.new()
    with closing(DockerEngine()) as engine, ThreadPoolExecutor(1) as pool:
        with turn(cleanup.turn_name(cleaning.path)):
            clean = pool.submit(cleanup.remove_dead_runs, engine)
            has_returned = bool(wait([clean], timeout=2).done)
            cleaning.abandon()
        assert not has_returned
        assert cleaning.path.name in clean.result()


def test_a_container_of_the_users_is_kept_though_its_image_came_from_a_workload(tmp_path):
    with (
        running(tmp_path / "run", WAIT) as process,
        copy_of(container(process.run_id, "workload")) as own,
    ):
        process.terminate()
        process.wait(120)
        assert egress("clean").status == 0
        assert docker("ps", "-q", "-f", f"name={own}")
        assert [line.split()[-1] for line in remains()] == [own]


def test_ctrl_c_while_starting_leaves_nothing(tmp_path):
    command = [*EGRESS, "run", "--run-dir", tmp_path / "run", "--", "sleep", "600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        wait_for((tmp_path / "run").exists)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert remains() == []


def test_the_gateway_does_not_wait_for_a_slow_copy_of_the_workspace(tmp_path, monkeypatch):
    """The tripwire would give up on it, and a large workspace could never run."""
    folder, work, copy = tmp_path / "run", tmp_path / "work", snapshot.snapshot
    work.mkdir()
    (work / "note").write_text("copied")

    def slow(*arguments, **options):
        wait_for((folder / "audit.jsonl").exists, "the gateway to begin its log")
        return copy(*arguments, **options)

    monkeypatch.setattr(snapshot, "snapshot", slow)
    with Sandbox(workspace=work, run_dir=folder) as box:
        assert box.exec(["cat", "note"]).text == "copied"


class Line:
    """A way to the engine that can be cut."""

    def __init__(self, path):
        self._engine = str(find_socket())
        self._sockets = [socket.create_server(str(path), family=socket.AF_UNIX)]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._sockets[0].accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(self._engine)
                self._sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def test_losing_the_engine_ends_the_run_and_says_so(tmp_path):
    with tempfile.TemporaryDirectory() as folder:
        line = Line(Path(folder, "engine"))
        env = environment({"DOCKER_HOST": f"unix://{folder}/engine"})
        with running(tmp_path / "run", WAIT, env=env) as process:
            line.cut()
            assert process.wait(120) == 125
            assert "lost the connection to the Docker engine" in process.stderr.read()
    wait_for(lambda: not docker("ps", "-q", "-f", f"label=egress.run={process.run_id}"))
    wait_for(lambda: egress("clean").status == 0 and remains() == [])


def test_runs_that_want_the_same_subnets_each_get_their_own(monkeypatch, uplink):
    pool = f"198.18.{int(uplink[-2:], 16)}.0/24"
    monkeypatch.setenv("EGRESS_ADDRESS_POOL", pool)
    boxes = [Sandbox(uplink=uplink) for _ in range(4)]
    threads = [threading.Thread(target=box.start) for box in boxes]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert len({box.exec("echo $HTTPS_PROXY").text for box in boxes}) == 4
        crowded = egress("run", "--uplink", uplink, "--", "true")
        assert crowded.status == 125
        assert f"no free subnet is left in {pool}" in crowded.stderr
    finally:
        for box in boxes:
            box.close()
    assert remains() == []
