"""A keyring, and a folder of many people's runs."""

import json
import shutil

import pytest

from egress.audit.keyring import keyring_directory
from egress.launch import whereabouts
from egress.policy.model import Policy
from egress.policyfile.dump import dump_policy
from tests.audit.runs import egress
from tests.audit.team import Team


@pytest.fixture
def team(tmp_path):
    team = Team(tmp_path)
    team.trust("alice", "bob")
    team.runs = [team.run("alice"), team.run("bob", user="alice"), team.run("alice")]
    for run in team.runs:
        run.allowed()
        run.seal()
    return team


def verdicts(*arguments):
    done = egress("verify", "--json", *arguments)
    return done.exit_code, [
        (v["status"], v["signer"]) for v in map(json.loads, done.stdout.splitlines())
    ]


def people(*arguments):
    return [row["person"] for row in json.loads(egress("runs", "--json", *arguments).stdout)]


def test_each_run_verifies_under_the_name_of_its_key_whatever_it_claims(team):
    assert verdicts(team.evidence) == (0, [("intact", name) for name in ("alice", "bob", "alice")])
    assert people(team.evidence) == ["alice", "bob", "alice"]
    said = egress("verify", team.evidence).stdout
    assert "(bob)" in said
    assert said.endswith("All 3 runs verify.\n")


def test_a_stranger_a_forgotten_key_and_an_altered_log_get_no_ones_name(team):
    team.run("mallory", user="alice").seal()
    log = team.runs[0].folder.log
    log.write_bytes(log.read_bytes().replace(b"api.test", b"apx.test", 1))
    assert egress("key", "--forget", "bob").exit_code == 0
    status, found = verdicts(team.evidence)
    assert (status, [each for each, _ in found]) == (
        1,
        ["altered", "untrusted", "intact", "untrusted"],
    )
    assert people(team.evidence) == ["alice (unverified)"] * 2 + ["alice", "alice (unverified)"]


def test_with_key_only_those_keys_are_trusted(team):
    status, found = verdicts(team.evidence, "--key", team.key_of("bob"))
    assert (status, found) == (1, [("untrusted", None), ("intact", "bob"), ("untrusted", None)])


def test_a_person_may_have_several_keys_and_a_key_only_one_name(team):
    assert egress("key", "--trust", "alice", team.key_of("laptop")).exit_code == 0
    listed = json.loads(egress("key", "--list", "--json").stdout)
    assert [each["name"] for each in listed] == ["alice", "alice", "bob"]
    for name, key in (("eve", "bob"), ("Bob", "eve")):
        refused = egress("key", "--trust", name, team.key_of(key))
        assert refused.exit_code == 2
        assert "already" in refused.stderr
    assert json.loads(egress("key", "--list", "--json").stdout) == listed


@pytest.mark.parametrize("name", ["../up", "a/b", ".hidden", "", "alice.pub", "a\nb", "x" * 300])
def test_what_is_no_name_is_refused(team, name):
    assert "is not a person's name" in egress("key", "--trust", name, team.key_of("eve")).stderr


def test_a_broken_key_is_an_error_that_names_its_file(team, tmp_path):
    (bad := tmp_path / "bad.pub").write_text(team.key_of("eve").read_text()[:60])
    assert f"{bad} is not an Ed25519 public key" in egress("key", "--trust", "eve", bad).stderr
    shutil.copy(bad, keyring_directory() / "eve.pub")
    for command in (["key", "--list"], ["verify", team.evidence], ["runs", team.evidence]):
        failed = egress(*command)
        assert failed.exit_code == 2
        assert "keyring/eve.pub is not" in failed.stderr


def test_every_reader_takes_a_folder_of_runs(team, tmp_path):
    ids = [run.run for run in team.runs]
    (policy := tmp_path / "other.yaml").write_text("allow: [api.test]")
    commands = (["log"], ["runs"], ["report", "-o", "-"], ["export", "--format", "csv"])
    for command in (*commands, ["replay", "--policy", policy]):
        said = egress(*command, team.evidence).stdout
        assert all(id in said for id in ids), command
    assert "holds 3 runs" in egress("learn", team.evidence).stderr
    assert ids[1] in egress("learn", team.evidence / "bob").stdout
    assert egress("log", *(run.folder.path for run in team.runs[:2])).stdout.count("api.test") == 2


def test_a_copy_counts_once_and_a_changed_copy_is_seen(team):
    first = team.runs[0].folder
    copy = shutil.copytree(first.path, team.evidence / "again")
    (team.evidence / "loop").symlink_to(team.evidence)
    shutil.copytree(team.run("mallory").seal().path, first.path / "workspace/copy/planted")
    shutil.rmtree(team.evidence / "mallory")
    assert len(verdicts(team.evidence)[1]) == 3
    (copy / "policy.yaml").write_text("allow: ['*']")
    assert ("altered", "alice") in verdicts(team.evidence)[1]


def test_a_run_whose_log_was_removed_is_not_passed_over(team):
    team.runs[1].folder.log.unlink()
    team.runs[1].folder.policy.write_text(dump_policy(Policy()))
    done = egress("verify", team.evidence)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (1, "1 of 3 runs do not verify.")
    assert "bob/2" in done.stderr


@pytest.mark.parametrize(
    ("env", "url"),
    [
        ({}, None),
        ({"BUILD_URL": "not a URL"}, None),
        ({"CI_JOB_URL": "https://forge.test/a/-/jobs/7"}, "https://forge.test/a/-/jobs/7"),
        (
            {
                "GITHUB_SERVER_URL": "https://g.test",
                "GITHUB_REPOSITORY": "a/b",
                "GITHUB_RUN_ID": "7",
            },
            "https://g.test/a/b/actions/runs/7",
        ),
    ],
)
def test_the_ci_job_is_read_from_its_services_variables(monkeypatch, env, url):
    monkeypatch.setattr(whereabouts.os, "environ", env)
    assert whereabouts.ci_job() == url


def test_the_start_record_says_who_where_and_from_which_files(proxy, osv):
    osv.add("A-1", "npm", "gear", ["1.0.0"])
    policy = {"registries": {"npm": {"url": "https://npm.test/", "advisories": str(osv)}}}
    env = {"LOGNAME": "alice", "GITHUB_RUN_ID": None, "CI_JOB_URL": "https://me:pw@forge.test/7"}
    gateway = proxy(policy, env=env).stop()
    [start] = gateway.records("start")
    assert (start["user"], start["ci"]) == ("alice", "https://me:[masked]@forge.test/7")
    assert start["machine"] == whereabouts.socket.gethostname()
    assert [each["path"] for each in start["sources"] + start["advisories"]] == [
        str(gateway.policy),
        str(osv),
    ]


def test_no_odd_thing_in_a_folder_hides_a_run(team):
    alice = team.evidence / "alice"
    (deep := alice.joinpath(*"abcdefghij")).mkdir(parents=True)
    shutil.move(team.runs[0].folder.path, deep)
    (alice / "loop").symlink_to("loop")
    (alice / "audit.jsonl").write_text("")
    for name in ("alice.zip", "carol.tar.gz"):
        (team.evidence / name).touch()
    listed = egress("runs", team.evidence)
    assert all(run.run in listed.stdout for run in team.runs)
    assert ("carol.tar.gz" in listed.stderr, "alice.zip" in listed.stderr) == (True, False)
