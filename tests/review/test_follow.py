"""`egress export --follow`"""

import json
import shutil
import signal
import subprocess

import pytest

from egress.review.export.follow import NewRuns
from tests.audit.runs import Recording
from tests.audit.team import Team
from tests.support.cli import EGRESS, egress
from tests.support.waiting import wait_for


@pytest.fixture
def follow(tmp_path):
    started, path = [], tmp_path / "siem.jsonl"
    path.write_text('{"metadata": {"uid": "from before"}}\n')

    def following(*arguments):
        command = [*EGRESS, "export", "--follow", "-o", path, *arguments]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[0]

    def uids():
        return [json.loads(line)["metadata"]["uid"] for line in path.read_text().split("\n")[:-1]]

    following.uids = uids
    following.wait = lambda run, seq: wait_for(
        lambda: any(f"{run.run}:{seq}:" in u for u in uids())
    )
    yield following
    for process in started:
        process.kill()
        process.communicate()


def test_one_run_is_followed_to_its_end(follow):
    run = Recording()
    process = follow(run.run)
    follow.wait(run, 0)
    run.refused()
    follow.wait(run, 1)
    run.opened()
    run.seal()
    assert process.wait(60) == 0
    assert [uid.split(":")[1] for uid in follow.uids()[1:]] == ["0", "1", "2", "3"]


def test_all_brings_live_and_later_runs_once_and_none_that_is_over(follow):
    Recording().seal()
    Recording().log.checkpoint()
    live = Recording()
    process = follow("--all")
    follow.wait(live, 0)
    later = Recording()
    later.allowed()
    later.seal()
    live.refused()
    follow.wait(later, 3)
    follow.wait(live, 1)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    runs = [uid.split(":")[0] for uid in follow.uids()]
    assert sorted(runs) == sorted(["from before", *[live.run] * 2, *[later.run] * 3])
    live.seal()


def test_a_folder_of_runs_is_followed_from_a_time_on(follow, tmp_path):
    team = Team(tmp_path)
    (first := team.run("alice")).seal()
    follow(team.evidence, "--since", "1h")
    follow.wait(first, 1)
    (second := team.run("bob")).seal()
    follow.wait(second, 1)


def test_a_run_that_is_copied_in_slowly_arrives_whole(follow, tmp_path):
    team = Team(tmp_path)
    team.trust("alice")
    (first := team.run("alice")).seal()
    (slow := team.run("alice")).refused()
    slow.seal()
    aside = shutil.move(slow.folder.path, tmp_path / "aside")
    process = follow(team.evidence, "--since", "1h")
    follow.wait(first, 1)
    slow.folder.path.mkdir()
    log = (aside / "audit.jsonl").read_bytes()
    (slow.folder.path / "audit.jsonl").write_bytes(log[: len(log) // 2])
    assert slow.run in process.stderr.readline()
    shutil.copytree(aside, slow.folder.path, dirs_exist_ok=True)
    follow.wait(slow, 2)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0


def test_a_killed_run_is_not_given_again_when_its_changes_are_collected(monkeypatch):
    monkeypatch.setattr("egress.review.export.follow.SETTLE_SECONDS", 0)
    (run := Recording()).file.close()
    new = NewRuns(lambda: [run.folder])
    assert new() == [run.folder]
    run.folder.changes.parent.mkdir()
    run.folder.changes.touch()
    assert new() == []


def test_a_spreadsheet_that_is_added_to_has_one_heading(tmp_path):
    (run := Recording()).seal()
    for _ in range(2):
        egress("export", run.run, "--follow", "--format", "csv", "-o", tmp_path / "feed.csv")
    heading, *rows = (tmp_path / "feed.csv").read_text().splitlines()
    assert (len(rows), heading in rows) == (4, False)
