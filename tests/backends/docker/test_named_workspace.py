"""`diff`, `apply` and `sync` on sandboxes whose workloads are alive, stopped or killed."""

import hashlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from egress.backends.docker.engine import find_socket
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_client import RunClient
from egress.workspace.changes import Store
from tests.backends.docker.support import running
from tests.support.cli import EGRESS, egress, environment, execute, read_records
from tests.support.git_server import GIT_ENV

pytestmark = pytest.mark.docker

STRANGER = 54321
SWAPPER = """
import os, sys, time
os.mkdir("swapped"); os.symlink(sys.argv[1], "link"); open("up", "w").close()
while True:
    for name, other in ("folder", "link"), ("link", "folder"):
        os.rename("swapped", name); os.rename(other, "swapped"); time.sleep(0.001)
"""


class User:
    """Someone with a project, and a sandbox named `dev` for it."""

    def __init__(self, project, prefix=(), env=None):
        self.project, self._prefix, self.env = project, prefix, GIT_ENV | (env or {})
        self.shell("git init -qb main; seq 9 > a; git add a; git commit -qm first")

    def egress(self, *arguments, status=0, **options):
        options = {"env": self.env} | options
        done = execute([*self._prefix, *EGRESS, *arguments], cwd=self.project, **options)
        assert done.status == status, done.stderr
        return done

    def shell(self, script):
        done = execute([*self._prefix, "sh", "-ec", script], cwd=self.project, env=self.env)
        assert done.status == 0, done.stderr
        return done.stdout

    def start(self, *flags):
        self.egress("run", "--name", "dev", "--detach", "--workspace", ".", *flags)

    def workload(self, script, *flags):
        return self.egress("exec", *flags, "dev", "--", "sh", "-ec", script).stdout

    def remove(self):
        self.egress("rm", "--force", "dev")


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "project").mkdir()
    yield (user := User(tmp_path / "project"))
    if NamedSandbox.find("dev"):
        user.remove()


def test_work_goes_both_ways_while_it_runs_and_after_a_kill(user, tmp_path):
    secret = os.urandom(16).hex()
    user.env["TOKEN"] = secret
    (tmp_path / "policy.yaml").write_text("credentials: {TOKEN: {hosts: [api.example.com]}}")
    user.start("--policy", tmp_path / "policy.yaml")
    first = RunClient.find("dev")
    user.workload("sed -i s/9/workload/ a; git commit -qam second")
    shown = user.egress("diff").stdout
    assert "+workload" in shown
    user.shell(shown.splitlines()[-1])

    # The workload goes on while the question waits, and what it writes then is not taken.
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*EGRESS, "apply", "dev"], env=environment({}), **pipes) as applying:
        assert applying.stderr.readline() == b"modified a\n"
        user.workload("echo later >> a")
        applying.communicate(b"y\n", timeout=60)
    assert user.shell("tail -1 a") == "workload\n"
    assert "+later" in user.egress("diff").stdout

    user.shell("sed -i s/1/user/ a; echo mine > b; git add b; git commit -qm mine; echo $TOKEN > c")
    other = GIT_ENV | {"TOKEN": secret[::-1]}
    assert "another value" in user.egress("sync", status=2, env=other).stderr
    assert "a: it was changed on both sides" in user.egress("sync", status=1).stderr
    user.egress("sync", "--merge")
    assert user.workload("ls; echo more >> b; git log -1 --format=%s host") == "a\nb\nmine\n"
    (record,) = read_records(first.folder.path, "file", path="/workspace/b", direction="write")
    assert record["sha256"] == hashlib.sha256(b"mine\n").hexdigest()

    for step in ("touch", "rm"):
        user.shell(f"{step} $(printf 'not-utf-8-\\377')")
        user.egress("sync")
    assert len(read_records(first.folder.path, "file", direction="delete")) == 1

    os.kill(first.about.pid, signal.SIGKILL)
    user.egress("apply", "--yes", first.about.run)
    assert user.shell("head -1 a; tail -1 a; cat b") == "user\nlater\nmine\nmore\n"

    user.start()
    user.workload("touch again")
    user.egress("stop", "dev")
    assert user.egress("diff", "--stat", first.about.run).stdout == "added    again\n"
    assert "1 added" in user.egress("rm", "dev", input="n\n", status=1).stderr
    user.remove()
    assert "has been removed" in user.egress("diff", status=2).stderr


def test_a_workload_that_swaps_a_folder_for_a_link_reaches_nothing_outside(user, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").write_text("not for the workload\n")
    user.start("--", "python3", "-c", SWAPPER, outside)
    user.workload("until [ -e up ]; do sleep 0.1; done")
    user.shell("mkdir swapped")
    for number in range(3):
        user.shell(f"echo {number} > swapped/file-{number}")
        execute([*EGRESS, "sync", "dev", "--merge"])
        assert "not for the workload" not in egress("diff", "dev").stdout
    user.egress("stop", "dev")
    assert [path.name for path in outside.iterdir()] == ["private"]
    assert list(Store(NamedSandbox("dev")).copy.rglob("file-*"))


def test_a_sandbox_outlives_a_move_of_its_project(user, tmp_path):
    user.egress("run", "--name", "dev", "--workspace", ".", "--", "touch", "before")
    user.project = user.project.rename(tmp_path / "moved")
    assert "is gone" in user.egress("run", "--name", "dev", "--", "touch", "between").stderr
    assert "--workspace" in user.egress("apply", "dev", status=2).stderr
    (tmp_path / "other").mkdir()
    resume = ("run", "--name", "dev", "--workspace")
    assert "lacks most" in user.egress(*resume, "../other", "--", "true", status=125).stderr
    assert "has moved" in user.egress(*resume, ".", "--", "true").stderr
    user.egress("apply", "--yes")
    assert user.shell("ls") == "a\nbefore\nbetween\n"


def test_a_live_run_with_no_name_can_be_applied_too(user, tmp_path):
    script = "echo 1 > early; echo up; read x; echo 2 > late"
    with running(tmp_path / "run", script, "--workspace", user.project) as run:
        user.egress("apply", "--yes")
        assert user.shell("cat early") == "1\n"
        run.communicate("\n", timeout=120)
    assert user.egress("diff", "--stat").stdout == "added    late\n"


@pytest.mark.parametrize("flags", [(), ("--user", "root")], ids=["own", "root"])
def test_a_user_who_is_not_root_gets_what_root_wrote(flags):
    with tempfile.TemporaryDirectory() as name:
        uid, home, prefix = os.getuid() or STRANGER, Path(name), ()
        for folder in (home, home / "project", home / "out"):
            folder.mkdir(exist_ok=True)
            os.chown(folder, uid, -1)
        if os.getuid() == 0:
            # The test's Python may be in root's home, so the stranger is let read there.
            read, group = "+dac_read_search", find_socket().stat().st_gid
            change = (f"--reuid={uid}", f"--regid={uid}", f"--groups={group}")
            prefix = ("setpriv", *change, f"--inh-caps={read}", f"--ambient-caps={read}")
        env = {"HOME": home} | {f"XDG_{kind}_HOME": None for kind in ("STATE", "CONFIG", "CACHE")}
        user = User(home / "project", prefix, env)
        user.start("--mount", f"{home}/out:/out:rw", *flags)
        try:
            root = ("--user", "root")
            user.workload("umask 077; mkdir d; echo 1 | tee d/made /out/made; ln a twin", *root)
            user.egress("apply", "--yes")
            user.shell("echo 2 > d/made; echo 3 > d/new")
            user.egress("sync")
            assert user.workload("cat d/*; find . ! -user $(id -u)") == "2\n3\n"
            user.workload("mkdir e; touch e/last", *root)
            user.egress("stop", "dev")
            assert {path.lstat().st_uid for path in home.rglob("*")} == {uid}
            user.egress("apply", "--yes")
            assert user.shell("ls e") == "last\n"
        finally:
            user.remove()
