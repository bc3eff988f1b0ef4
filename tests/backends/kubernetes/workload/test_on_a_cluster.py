"""What only a real kubelet can show of a workload's pod. tests/platforms has the promises."""

import uuid

import pytest

from egress import Sandbox, SandboxEnded, UnknownUser
from egress.sandbox.run_lock import ROLE_LABEL, RUN_LABEL
from tests.support.cli import EGRESS, egress, read_records, write_policy
from tests.support.terminal import Terminal

EMPTY_IMAGE = "rig.invalid/pause:1"
"""The node's own. It has one static program, and no other file."""


@pytest.fixture
def project(cluster, tmp_path, monkeypatch):
    for name, value in cluster.env.items():
        monkeypatch.setenv(name, value)
    (folder := tmp_path / "project").mkdir()
    (folder / "given").write_text("mine\n")
    return folder


def chosen(run):
    return f"--selector={RUN_LABEL}={run},{ROLE_LABEL}=workload"


def test_a_sandbox_keeps_its_limits_and_tells_the_cluster_nothing(
    cluster, project, ca, origin, tmp_path
):
    cluster.portal.serve(origin)
    policy = write_policy(tmp_path, {"allow": ["api.test"]}, ca, cluster.portal.address)
    word, limits = uuid.uuid4().hex, {"memory": "200MB", "disk": "20MB"}
    options = {"workspace": project, "user": "1234:55", "env": {"WORD": word}, "limits": limits}
    with Sandbox(policy, **options) as box:
        assert box.exec("id -un; id -u; id -g; pwd; touch ~/a").text.split() == [
            *("egress", "1234", "55", "/workspace")
        ]
        assert box.exec(["env", "-i", "curl", "-sS", "https://api.test/"]).text == "ok"
        assert "KUBERNETES" not in box.exec(["env"]).text
        with pytest.raises(UnknownUser, match="one user"):
            box.exec("id", user="root")
        assert egress("exec", box.run_id, "--", "cat", input=word).stdout == word

        box.write_file(word, word)
        ours = "/proc/1/fd/1 /dev/termination-log /.egress/closed/message /.egress/a /etc/egress/a"
        told = box.exec(f"for f in {ours}; do cat {word} >$f && echo wrote $f; done; cat {word}")
        assert told.text == word
        logs = cluster.kubectl("logs", chosen(box.run_id), "--all-containers", "--tail=-1")
        stored = cluster.kubectl("get", "pods,jobs,events", "--output=json")
        assert '"interfaces"' in logs  # The self-check's answers, and so the logs were read.
        assert box.run_id in stored
        assert word not in logs + stored

        assert box.exec("(setsid sleep 99 &); sleep 99", timeout=0.5).timed_out
        assert "sleep" not in box.exec("cat /proc/*/comm").text
        with pytest.raises(SandboxEnded, match="past its disk limit of 20 MB"):
            box.exec("head -c 12M /dev/zero | tee /tmp/large >large; sleep 200")
    assert {change.path for change in box.diff().changes} == {word, "large"}
    assert cluster.kubectl("get", "pods", chosen(box.run_id), "--output=name") == ""


def test_a_terminal_works_and_a_deleted_pod_gives_its_work_back(cluster, project, tmp_path):
    command = [*EGRESS, "run", "--workspace", project, "--run-dir", tmp_path / "run", "--", "sh"]
    with Terminal(command, columns=150, rows=33) as terminal:
        terminal.wait_for("$")
        terminal.enter("cat given given >made; stty size; sleep 999")
        terminal.wait_for("33 150")
        terminal.read_for(0.5)
        terminal.press("\x03")
        terminal.enter("echo status $?")
        terminal.wait_for("status 130")
        (start,) = read_records(tmp_path / "run", "start")
        cluster.kubectl("delete", "pods", chosen(start["run"]), "--wait=false")
        assert terminal.wait() == 125
        assert "the workload's pod was deleted" in terminal.text
    assert egress("diff", tmp_path / "run").stdout.count("+mine") == 2


def test_a_workload_that_runs_out_of_memory_is_told_of_and_its_work_is_kept(project, tmp_path):
    flags = ["--memory", "100MB", "--workspace", project, "--run-dir", tmp_path / "run"]
    run = egress("run", *flags, "--", "sh", "-c", "cat >made; exec tail /dev/zero", input="work\n")
    assert run.status == 137, run.stderr
    assert "ran out of memory" in run.stderr
    assert "+work" in egress("diff", tmp_path / "run").stdout


def test_an_image_needs_no_shell_and_no_library(project):
    with Sandbox(image=EMPTY_IMAGE, workspace=project) as box:
        missing = box.exec("true")
        assert (missing.status, b"not found" in missing.stderr) == (127, True)
        box.write_file("script", "no program")
        assert box.exec(["./script"]).status == 126
        assert b"BEGIN CERTIFICATE" in box.read_file("/etc/ssl/certs/ca-certificates.crt")
        assert box.exec(["/catatonit", "--version"]).ok
    assert [change.path for change in box.diff().changes] == ["script"]
