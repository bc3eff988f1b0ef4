"""The command line on each platform, from a run's start until nothing of it is left."""

import os
import random
import shutil

from tests.platforms.support import on
from tests.support.cli import egress, execute
from tests.support.named import removing_sandboxes

WORK = """
    set -e
    cat > input
    cp data 'deep/er/a cöpy'
    echo more >> notes
    chmod +x notes
    rm gone
    ln -s notes pointer
    mkdir -p new/empty
    ./tool
    cat link
    exit 7
"""


def contents(folder):
    def of(path):
        if path.is_symlink():
            return path.readlink()
        return path.is_dir() or (path.read_bytes(), os.access(path, os.X_OK))

    return {path.relative_to(folder): of(path) for path in folder.rglob("*")}


def test_a_workspace_comes_back_as_the_same_work_leaves_it_with_no_sandbox(user, tmp_path):
    project, plain, folder = user.project, tmp_path / "plain", tmp_path / "run"
    (project / "deep/er").mkdir(parents=True)
    (project / "data").write_bytes(random.Random(3).randbytes(4 << 20))
    for name in ("notes", "gone", "deep/er/kept"):
        (project / name).write_text(f"{name}\n")
    (project / "link").symlink_to("deep/er/kept")
    (project / "tool").write_text("#!/bin/sh\necho tool\n")
    (project / "tool").chmod(0o755)
    before = contents(project)
    shutil.copytree(project, plain, symlinks=True)
    typed = random.Random(4).randbytes(1 << 20)
    expected = execute(["sh", "-c", WORK], cwd=plain, input=typed)

    flags = [*user.flags, "--workspace", project, "--run-dir", folder]
    run = egress("run", *flags, "sh", "-c", WORK, input=typed)
    assert (run.status, run.stdout) == (7, expected.stdout), run.stderr
    assert user.remains() == []
    assert egress("verify", folder).status == 0
    assert contents(project) == before
    applied = egress("apply", "--yes", folder)
    assert applied.status == 0, applied.stderr
    assert contents(project) == contents(plain)


@on("local", "ssh", "gvisor", "rootless-docker", "podman", "rootless-podman")
def test_a_named_sandbox_resumes_with_its_files(user):
    with removing_sandboxes():
        flags = ["--name", "kept", *user.flags, "--workspace", user.project]
        first = egress("run", *flags, "sh", "-c", "echo home > ~/note; echo work > note")
        assert first.status == 0, first.stderr
        again = "cat ~/note note; echo more >> note; curl -sS https://api.test/"
        second = egress("run", "--name", "kept", "sh", "-c", again)
        assert second.stdout == "home\nwork\nok", second.stderr
        assert egress("apply", "--yes", "kept").status == 0
        assert (user.project / "note").read_text() == "work\nmore\n"
    assert user.remains() == []


@on("ssh", "gvisor", "rootless-docker", "podman")
def test_a_set_up_step_runs_as_root_and_its_image_is_used(user, tmp_path):
    (more := tmp_path / "setup.yaml").write_text("sandbox: {setup: ['id -u > /etc/made-by']}")
    run = egress("run", *user.flags, "--policy", more, "cat", "/etc/made-by")
    assert run.stdout == "0\n", run.stderr
    assert user.remains() == []


@on("socket", "ssh", "rootless-docker", "podman", "rootless-podman", "kubernetes")
def test_a_mount_that_the_platform_cannot_see_is_an_error(user, origin):
    """On the local engine, tests/backends/docker has mounts that work."""
    run = egress("run", *user.flags, "--mount", f"{user.project}:/data", "curl", "https://api.test")
    assert run.status == 125
    assert "cannot mount" in run.stderr
    assert "--workspace" in run.stderr
    assert origin.received_nothing()
    assert user.remains() == []
