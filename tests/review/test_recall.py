import json

import pytest

from tests.audit.runs import CONTROLS, HOSTILE, egress, found
from tests.audit.team import Team


@pytest.fixture
def team(tmp_path):
    team = Team(tmp_path)
    team.trust("alice", "bob")
    return team


@pytest.fixture
def recall(team, osv):
    osv.add("MAL-1", "PyPI", "gear", ["1.1"], summary=HOSTILE)
    osv.add("LOW-2", "PyPI", "cog", ["1"], database_specific={"severity": "LOW"})

    def recalled(*arguments):
        done = egress("recall", "--advisories", osv, "--json", *(arguments or [team.evidence]))
        result = json.loads(done.stdout)
        assert done.exit_code == bool(result["affected"])
        return result

    return recalled


def api(run, host, **fields):
    run.allowed(host, method="POST", **fields)


def test_it_tells_who_when_and_only_what_came_after(team, recall, osv):
    run = team.run("alice", "build", machine="desk", grants={"credentials": ["OLD", "NEW", "LONG"]})
    api(run, "before.test", credentials=["OLD"])
    lasting = run.opened("lasting.test", method="POST", credentials=["LONG"])
    run.downloaded("Gear", "1.1.0")
    run.closed(lasting)
    api(run, "after.test", credentials=["NEW"])
    api(run, "after.test", findings=[found("sent")])
    run.refused()
    run.log.write("push", id=1, repo="https://git.test/a", ref="refs/heads/x", accepted=True)
    run.seal()
    clean = team.run("bob")
    clean.downloaded("gear", "1.0")
    clean.downloaded("gear", "1.1", "npm")
    clean.seal()
    result = recall()
    [affected] = result["affected"]
    assert (result["runs"], result["unknown"], result["not_checked"]) == (2, [], {"npm": 1})
    assert (affected["run"], affected["person"], affected["machine"]) == (run.run, "alice", "desk")
    assert affected["packages"][0]["time"] == run.records("package")[0]["time"]
    assert affected["afterwards"] == {
        "hosts": {
            "lasting.test": {"requests": 1, "bytes_up": 100},
            "after.test": {"requests": 2, "bytes_up": 200},
        },
        "credentials": {"LONG": ["lasting.test"], "NEW": ["after.test"]},
        "pushes": ["https://git.test/a refs/heads/x"],
        "refusals": 1,
        "leaks": 1,
        "leaks_sent": 1,
    }
    said = egress("recall", team.evidence, "--advisories", osv).stdout
    assert "NEW at after.test" in said
    assert "1 of 2 runs had a listed version." in said
    assert clean.run not in said
    assert not set(said) & set(CONTROLS)


def test_a_package_stays_in_a_named_sandbox_and_in_a_set_up_image(team, recall):
    first = team.run("alice", name="dev")
    first.downloaded("gear", "1.1")
    second = team.run("alice", name="dev", previous=first.run)
    third = team.run("alice", name="dev", previous=second.run)
    from_image = team.run("bob", setup_runs=[first.run])
    api(third, "later.test", credentials=["TOKEN"])
    for run in (first, second, third, from_image):
        run.seal()
    affected = recall()["affected"]
    assert [each["run"] for each in affected] == [r.run for r in (first, second, third, from_image)]
    assert {each["packages"][0]["run"] for each in affected} == {first.run}
    assert affected[2]["afterwards"]["credentials"] == {"TOKEN": ["later.test"]}


def test_it_lists_the_runs_about_which_it_cannot_know(team, recall, osv):
    osv.add("DSA-1", "Debian:13", "openssl", ["3"])
    causes = {}
    for cause in ("plain allow rule", "cut short", "altered", "untrusted", "is not here", "Debian"):
        start = {"previous": "abcdef012345"} if cause == "is not here" else {}
        causes[cause] = team.run("mallory" if cause == "untrusted" else "alice", **start)
    causes["plain allow rule"].allowed("files.test", "/gear-1.1-py3-none-any.whl")
    causes["Debian"].downloaded("libssl3", "3", "apt")
    causes["altered"].downloaded("gear", "1.1")
    for cause, run in causes.items():
        run.log.checkpoint() if cause == "cut short" else run.seal()
    log = causes["altered"].folder.log
    log.write_bytes(log.read_bytes().replace(b'"1.1"', b'"1.0"'))
    result = recall()
    assert not result["affected"]
    doubts = {each["run"]: each["doubts"] for each in result["unknown"]}
    for cause, run in causes.items():
        [doubt] = doubts[run.run]
        assert cause in doubt


def test_a_severity_and_a_task_narrow_it(team, recall):
    for task, name, version in (("a", "cog", "1"), ("b", "gear", "1.1")):
        run = team.run("alice", task)
        run.downloaded(name, version)
        run.seal()
    for flags, tasks in (([], "ab"), (["--severity", "High"], "b"), (["--task", "a"], "a")):
        assert [each["task"] for each in recall(team.evidence, *flags)["affected"]] == [*tasks]


def test_runs_that_name_each_other_as_their_past_end(team, recall, monkeypatch):
    ids = iter(["aaaaaaaaaaaa", "bbbbbbbbbbbb"])
    monkeypatch.setattr("tests.audit.runs.new_run_id", lambda: next(ids))
    for previous in ("bbbbbbbbbbbb", "aaaaaaaaaaaa"):
        team.run("alice", previous=previous).seal()
    assert len(recall()["unknown"]) == 2
