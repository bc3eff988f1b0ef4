"""What a named sandbox remembers, and who may start it. No container is needed for that."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from egress import EgressError
from egress.audit.folder import RunFolder, create_run_folder, find_run, sandboxes_directory
from egress.credentials.dummies import make_dummy
from egress.credentials.secret import Secret
from egress.launch.prepare import prepare
from egress.policyfile.load import policy_from
from egress.sandbox.named import Choices, NamedSandbox
from egress.sandbox.named_plan import plan_named


@pytest.fixture
def notices():
    return []


@pytest.fixture
def start(notices, tmp_path, monkeypatch):
    """As a start that succeeded and has ended. Gives its policy."""
    monkeypatch.chdir(tmp_path)

    def start(**given):
        plan = plan_named("box", Choices(**given), notify=notices.append)
        plan.named.remember(plan.remembered)
        plan.named.release()
        return plan.policy

    return start


def hosts(policy):
    return sorted(rule.host for rule in policy.allow)


def test_a_policy_in_the_folder_is_not_read_unless_it_is_named(start, tmp_path):
    (tmp_path / "egress.yaml").write_text("allow: [a.test]")
    assert hosts(start()) == []
    assert hosts(start(policy=("egress.yaml",))) == ["a.test"]


def test_a_changed_policy_or_include_is_read_only_when_it_is_named_again(start, notices, tmp_path):
    (tmp_path / "egress.yaml").write_text("allow: [a.test]\ninclude: [./more.txt]")
    (tmp_path / "more.txt").write_text("b.test")
    start(policy=("egress.yaml",))
    assert hosts(start()) == ["a.test", "b.test"]
    assert notices == []
    (tmp_path / "more.txt").write_text("attacker.test")
    assert hosts(start()) == ["a.test", "b.test"]
    assert [notice.split()[0] for notice in notices] == [str(tmp_path / "more.txt")]
    assert hosts(start(policy=("egress.yaml",))) == ["a.test", "attacker.test"]
    (tmp_path / "egress.yaml").unlink()
    assert hosts(start()) == ["a.test", "attacker.test"]


def test_a_new_policy_drops_the_rules_of_earlier_flags(start, tmp_path):
    (tmp_path / "tight.yaml").write_text("allow: [a.test]")
    start(allow=("*",))
    assert hosts(start(policy=("tight.yaml",))) == ["a.test"]
    assert hosts(start(allow=("b.test",))) == ["a.test", "b.test"]
    assert hosts(start(allow=("c.test",))) == ["a.test", "c.test"]


def test_settings_last_and_mean_the_same_from_another_folder(start, tmp_path, monkeypatch):
    given = {"workspace": ".", "mounts": ("./data:/data",), "env": {"A": "1"}, "user": "root"}
    first = start(**given, limits={"memory": "1GB"}, publish=("8080:80",)).sandbox
    monkeypatch.chdir("/")
    assert start().sandbox == first
    later = start(limits={"cpus": "1"}, env={"B": "2"}).sandbox
    assert (later.limits.memory, later.limits.cpus, later.env) == (10**9, 1, {"A": "1", "B": "2"})


def test_an_empty_value_withdraws_what_a_flag_gave(start):
    given = {"mounts": ("./data:/data:rw",), "host_ports": ("5432",), "publish": ("3000",)}
    nothing = start(**dict.fromkeys([*given, "allow", "credentials"], ("",)))
    assert start(**given, allow=("a.test",)) != nothing
    assert start(mounts=("",)).sandbox.host_ports == (5432,)
    assert start(host_ports=("",), publish=("",), allow=("",)) == nothing == start()


def test_a_variable_that_has_become_a_credential_is_forgotten(start, tmp_path):
    (tmp_path / "egress.yaml").write_text("allow: [a.test]\ncredentials: {KEY: {hosts: [a.test]}}")
    start(env={"KEY": "the real one", "A": "1"})
    with pytest.raises(EgressError, match="KEY is a credential"):
        start(policy=("egress.yaml",), env={"KEY": "again"})
    assert start(policy=("egress.yaml",)).sandbox.env == {"A": "1"}
    assert "the real one" not in repr(NamedSandbox("box").remembered())


def test_a_policy_that_came_from_a_pipe_is_not_looked_for_there_again(start, notices):
    for text, given in ((b"allow: [a.test]", True), (b"the workload's input", False)):
        reader, writer = os.pipe()
        os.write(writer, text)
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            Path("stdin").unlink(missing_ok=True)
            Path("stdin").symlink_to(f"/dev/fd/{reader}")
            assert hosts(start(policy=("stdin",) * given)) == ["a.test"]
            assert pipe.read() == (b"" if given else text)
    assert notices == []


def test_a_name_never_leads_to_a_folder_or_another_run(start, tmp_path):
    own, other = (create_run_folder(run, None) for run in ("0" * 12, "box" + "0" * 9))
    (tmp_path / "box").mkdir()
    for folder in (own, other, beside := RunFolder(tmp_path / "box")):
        folder.log.touch()
    start()
    NamedSandbox("box").note_run("0" * 12, own)
    assert (find_run("box"), find_run("./box")) == (own, beside)
    own.log.write_text(json.dumps({"v": 1, "event": "start", "run": "1" * 12}) + "\n")
    with pytest.raises(EgressError, match="sandbox box has no log"):
        find_run("box")
    own.log.unlink()
    with pytest.raises(EgressError, match="sandbox box has no log"):
        find_run("box")


@pytest.mark.parametrize("change", [{"image": "other"}, {"user": "root"}, {"workspace": "/srv"}])
def test_what_the_files_were_made_with_cannot_change(start, change):
    first = start(workspace=".")
    with pytest.raises(EgressError, match=r"was made with .* `egress rm box`"):
        start(**change)
    assert start() == first


def test_the_users_policy_wins_over_the_base_and_joins_its_lists(start, tmp_path):
    (tmp_path / "mine.yaml").write_text("allow: [b.test]\nsandbox: {env: {A: mine}}")
    base = {"allow": ["a.test"], "sandbox": {"env": {"A": "base", "B": "base"}}}
    start(base=base, policy=("mine.yaml",))
    policy = start(base=base)
    assert (hosts(policy), policy.sandbox.env) == (["a.test", "b.test"], {"A": "mine", "B": "base"})


@pytest.mark.parametrize("name", ["", "..", "a/b", "-x", ".x", "a b", "é", "a" * 64, "ab12" * 3])
def test_a_name_that_could_be_taken_for_something_else_is_refused(name):
    with pytest.raises(EgressError, match="name"):
        plan_named(name, Choices())
    assert not sandboxes_directory().exists()


def test_a_refused_first_start_leaves_nothing():
    with pytest.raises(EgressError, match="cannot read"):
        plan_named("box", Choices(policy=("/nowhere.yaml",)))
    assert list(sandboxes_directory().iterdir()) == []


def test_of_many_claims_at_once_one_wins_and_a_kill_frees_the_name():
    program = """if 1:
        import sys, egress
        from egress.sandbox.named import NamedSandbox
        try:
            NamedSandbox("box").claim()
        except egress.EgressError:
            print("lost", flush=True)
        else:
            print("won", flush=True)
        sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    rivals = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(6)]
    said = sorted(rival.stdout.readline() for rival in rivals)
    for rival in rivals:
        rival.kill()
        rival.communicate()
    assert said == ["lost\n"] * 5 + ["won\n"]
    (box := NamedSandbox("box")).claim()
    box.release()


@pytest.mark.parametrize(
    ("content", "why"),
    [("", "is damaged"), ("[]", "is damaged"), ('{"v": 1}', "is damaged"), ('{"v": 2}', "newer")],
)
def test_a_record_that_cannot_be_read_is_explained_and_kept(start, content, why):
    start()
    (record := sandboxes_directory() / "box" / "sandbox.json").write_text(content)
    with pytest.raises(EgressError, match=why):
        start()
    assert record.read_text() == content


def test_a_dummy_lasts_while_its_credential_is_of_the_same_kind(monkeypatch, tmp_path):
    policy = policy_from(
        {"allow": ["a.test"], "credentials": {"KEY": {"hosts": ["a.test"]}}}, tmp_path
    )

    def dummy(prefix, earlier):
        monkeypatch.setenv("KEY", make_dummy(Secret(f"{prefix}{'aB3' * 20}".encode())))
        return prepare(policy, run_dir=None, earlier_dummies=earlier).dummies

    first = dummy("sk-ant-api03-", None)
    assert dummy("sk-ant-api03-", first) == first
    assert dummy("sk-ant-oat01-", first)["KEY"].startswith("sk-ant-oat01-")
