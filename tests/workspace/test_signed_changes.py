"""The signature covers a run's changes, and `apply` checks it."""

import gzip
import hashlib
import json
import shutil

import pytest

from egress.audit.folder import RunFolder
from egress.launch.host_log import HostLog
from egress.workspace.signed import add_held_end
from tests.audit.runs import Recording
from tests.audit.team import Team
from tests.support.cli import egress, read_records

WORK = """echo honest > new.txt; git init -q
git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m x"""


def rewrite_a_file(run):
    """As someone would who knows the format."""
    old, new = (hashlib.sha256(text).hexdigest() for text in (b"honest\n", b"hostil\n"))
    (run / "workspace/contents" / new).write_text("hostil\n")
    listed = run / "workspace/changes.json"
    listed.write_text(listed.read_text().replace(old, new))


def drop_the_end(run):
    log = run / "audit.jsonl"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))


def rewrite_the_end_too(run):
    before = read_records(run, "end")[0]["changes_sha256"]
    rewrite_a_file(run)
    after = hashlib.sha256((run / "workspace/changes.json").read_bytes()).hexdigest()
    (run / "audit.jsonl").write_text((run / "audit.jsonl").read_text().replace(before, after))


def replace_the_log(run):
    forged = Team(run.parent).run("mallory").seal()
    for file in (forged.log, forged.policy):
        shutil.copy(file, run)


FORGERIES = [
    [rewrite_a_file],
    [rewrite_the_end_too],
    [rewrite_a_file, drop_the_end],
    [rewrite_a_file, drop_the_end, lambda run: (run / "workspace/changes.sig").unlink()],
    [rewrite_a_file, replace_the_log],
    [lambda run: (run / "workspace/commits.bundle").write_text("other commits")],
]


@pytest.mark.docker
def test_changes_that_are_not_those_signed_are_not_applied(run_sandboxed, tmp_path):
    (project := tmp_path / "project").mkdir()
    run = run_sandboxed({}, "sh", "-c", WORK, flags=["--workspace", project]).folder
    listed = (run / "workspace/changes.json").read_bytes()
    assert read_records(run, "end")[0]["changes_sha256"] == hashlib.sha256(listed).hexdigest()
    assert json.loads(listed)["bundles"]
    assert egress("verify", run).status == 0
    for number, steps in enumerate(FORGERIES):
        copy = shutil.copytree(run, tmp_path / f"copy-{number}", symlinks=True)
        for step in steps:
            step(copy)
        refused = egress("apply", copy, "--yes")
        assert (refused.status, list(project.iterdir())) == (1, []), number
        assert "Nothing was applied" in refused.stderr
        assert egress("verify", copy).status == 1
    egress("apply", tmp_path / "copy-0", "--yes", "--no-verify")
    assert (project / "new.txt").read_text() == "hostil\n"

    # A run that was killed before its end record has its changes signed apart.
    killed = shutil.copytree(run, tmp_path / "killed", symlinks=True)
    drop_the_end(killed)
    for honest in (run, killed):
        (project / "new.txt").unlink()
        assert egress("apply", honest, "--yes").status == 0
        assert (project / "new.txt").read_text() == "honest\n"


@pytest.mark.docker
def test_a_sandboxs_captures_and_its_end_reach_the_host_and_the_collector(
    run_sandboxed, portal, origin, make_origin, tmp_path
):
    portal.serve(origin)
    collector = make_origin()
    policy = {
        "allow": ["llm.test"],
        "audit": {"capture": ["llm.test"], "otlp": collector.url("127.0.0.1", "", "http")},
        "sandbox": {"workspace": str(tmp_path)},
    }
    run = run_sandboxed(policy, "sh", "-c", "curl -s -d question https://llm.test/ > answer")
    id = run.records("request")[0]["id"]
    assert egress("show", run.folder, id, "--body", "request").stdout == "question"
    assert egress("verify", run.folder).status == 0
    assert b"changes_sha256" in gzip.decompress(collector.requests[-1].body)


def test_a_run_that_is_killed_while_its_changes_are_collected_keeps_its_end(tmp_path):
    (run := Recording()).seal()
    lines = run.folder.log.read_bytes()
    (folder := RunFolder(tmp_path)).policy.write_bytes(run.folder.policy.read_bytes())
    log = HostLog(folder)
    log.holds_end = True
    log.append(lines)
    add_held_end(folder)
    assert not read_records(tmp_path, "end"), "it is still live"
    log.close()
    add_held_end(folder)
    assert (folder.log.read_bytes(), folder.held_end.exists()) == (lines, False)
