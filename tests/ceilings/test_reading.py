"""Where ceilings come from, and that one which cannot be read stops every kind of start."""

import os
from pathlib import Path

import pytest

import egress as api
from egress.agents.plan import install_policy
from egress.agents.sandbox import find_agent
from egress.authoring.past_ceiling import past_ceilings
from egress.errors import EgressError
from egress.launch import ceilings
from egress.launch.prepare import prepare
from egress.policy.model import Policy
from egress.policyfile.ceiling import ceilings_in, load_ceiling
from egress.policyfile.dump import dump_policy
from egress.policyfile.excess import in_the_sandbox, on_the_host
from egress.policyfile.load import load_policy, policy_from
from egress.sandbox.mounts import check_mounts
from egress.sandbox.named import Choices
from egress.sandbox.named_plan import plan_named
from egress.sandbox.resources import RunPlan
from egress.sandbox.setup_key import setup_key
from tests.ceilings.files import decision, held, written
from tests.policyfile.test_policy_format import FIXTURES
from tests.support.cli import egress


@pytest.fixture
def machines(tmp_path, monkeypatch):
    path = tmp_path / "etc/egress/ceiling.yaml"
    monkeypatch.setattr(ceilings, "MACHINES_CEILING", path)
    return path


def test_the_machines_the_variables_and_the_flags_all_apply(tmp_path, machines, monkeypatch):
    written(machines, {"deny": ["a.test"]})
    b, c, d = (written(tmp_path / f"{n}.yaml", {"deny": [f"{n}.test"]}) for n in "bcd")
    monkeypatch.setenv("EGRESS_CEILING", f"{b}:{c}")
    policy = ceilings.under_ceilings(policy_from({"allow": ["*"]}, tmp_path), [d, b])
    sources = [decision(policy, "GET", f"https://{n}.test/").source for n in "abcd"]
    assert sources == list(map(str, (machines, b, c, d)))
    assert len(policy.ceilings) == 4
    assert decision(policy, "GET", "https://e.test/").allowed


def test_the_machines_is_in_etc_and_an_empty_variable_does_not_lift_it(tmp_path, monkeypatch):
    assert Path("/etc/egress/ceiling.yaml") == ceilings.MACHINES_CEILING
    monkeypatch.setattr(ceilings, "MACHINES_CEILING", written(tmp_path / "c.yaml", "allow: []"))
    monkeypatch.setenv("EGRESS_CEILING", "")
    assert prepare(Policy(), run_dir=tmp_path / "run").start.ceilings[0].path.endswith("c.yaml")


def test_with_none_the_policy_is_the_same_object(machines):
    policy = Policy()
    assert ceilings.ready_to_start(policy, in_sandbox=True) is policy


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "sets no bound"),
        ("# Kept by the security team.\n", "sets no bound"),
        ("\0" * 64, "not UTF-8"),
        ("deny:\n", "deny ends with no value"),
        ("deny:\nallow: [a.test]\n", "deny ends with no value"),
        ("deny:\n  - a.test\n  -", "deny ends with no value"),
        ("deny: [a.test, b.te", "ceiling.yaml:"),
        ("allow:\n  - host: a.test\n    mcp:\n", "mcp ends with no value"),
        ("alow: [a.test]\n", "unknown key 'alow'"),
        ("include: [./empty.yaml]\n", "empty.yaml:1: it sets no bound"),
        ("include: [./gone.yaml]\n", "cannot read"),
    ],
)
def test_a_file_that_may_have_lost_a_bound_is_refused(tmp_path, text, cause):
    written(tmp_path / "empty.yaml", "")
    with pytest.raises(EgressError, match=r"the ceiling .* cannot be used") as error:
        load_ceiling(written(tmp_path / "ceiling.yaml", text))
    assert cause in str(error.value)


@pytest.mark.parametrize("broken", ["file", "folder"])
def test_a_dangling_link_in_the_machines_place_is_no_absence(tmp_path, machines, broken):
    link = machines if broken == "file" else machines.parent
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "gone")
    with pytest.raises(EgressError, match="no such file"):
        ceilings.under_ceilings(Policy())


def test_a_folder_that_may_not_be_searched_is_no_absence(machines, monkeypatch):
    def refuse(path):
        raise PermissionError(13, os.strerror(13))

    monkeypatch.setattr(Path, "lstat", refuse)  # Root, who may run the tests, is never refused.
    with pytest.raises(EgressError, match=r"cannot tell whether .* Permission denied"):
        ceilings.under_ceilings(Policy())


@pytest.mark.parametrize(
    "command", [("proxy", "--listen", "127.0.0.1:0"), ("run",), ("compose", "up")], ids=" ".join
)
def test_one_that_is_missing_stops_a_start_before_any_command_runs(tmp_path, command):
    policy = {"credentials": {"T": {"from": "command:touch ran; echo value", "hosts": ["a.test"]}}}
    flags = ("--policy", written(tmp_path / "egress.yaml", policy), "--ceiling", "gone.yaml")
    run = egress(*command, *flags, cwd=tmp_path)
    assert run.status in (2, 125)
    assert f"the ceiling {tmp_path}/gone.yaml cannot be used" in run.stderr
    assert not (tmp_path / "ran").exists()


def test_a_gateway_is_not_prepared_past_one_and_no_command_runs(tmp_path, monkeypatch):
    credentials = {"T": {"from": "command:touch ran; echo a-long-value", "hosts": ["a.test"]}}
    policy = policy_from({"credentials": credentials}, tmp_path)
    monkeypatch.setenv("EGRESS_CEILING", str(written(tmp_path / "c.yaml", {"credentials": {}})))
    with pytest.raises(EgressError, match="T may not come from command:touch ran"):
        prepare(policy, run_dir=tmp_path / "run")
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "run").exists()
    monkeypatch.delenv("EGRESS_CEILING")
    prepare(policy, run_dir=tmp_path / "run")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", [None, "shop"])
def test_the_api_takes_them_and_reads_them_at_the_start(tmp_path, name):
    sandbox = api.Sandbox(name=name, ceilings=tmp_path / "c.yaml", user="root")
    written(tmp_path / "c.yaml", {"sandbox": {"user": "1000"}})
    with pytest.raises(EgressError, match="the user may be 1000, not root"):
        sandbox.start()


def test_a_named_sandbox_keeps_a_flags_ceiling_and_reads_it_anew(tmp_path, monkeypatch):
    def start(**choices):
        plan = plan_named("shop", Choices(**choices))
        plan.named.remember(plan.remembered)
        plan.named.release()
        return plan.policy

    monkeypatch.chdir(tmp_path)
    written(tmp_path / "first.yaml", {"deny": ["a.test"]})
    assert decision(start(allow=("*",), ceilings=("first.yaml",)), "GET", "https://b.test/").allowed
    written(tmp_path / "first.yaml", {"deny": ["b.test"]})
    monkeypatch.chdir("/")
    policy = start(ceilings=(str(written(tmp_path / "second.yaml", {"deny": ["c.test"]})),))
    passed = [decision(policy, "GET", f"https://{n}.test/").allowed for n in "abc"]
    assert passed == [True, False, False]
    (tmp_path / "first.yaml").unlink()
    with pytest.raises(EgressError, match=r"first\.yaml cannot be used"):
        start(policy=(str(written(tmp_path / "egress.yaml", {})),))


def test_an_agent_is_installed_under_the_ceilings_of_its_run(tmp_path):
    agent, _ = find_agent("claude", tmp_path, None)
    policy = held(tmp_path, {}, {"allow": []})
    assert RunPlan(policy=install_policy(agent, policy)).policy.ceilings == policy.ceilings


def test_an_image_that_was_set_up_under_other_ceilings_is_not_used(tmp_path):
    def key(folder, *texts):
        return setup_key(held(tmp_path / folder, {"allow": ["*"]}, *texts), ["true"], "base")

    assert len({key("a"), key("b", "deny: [a.test]"), key("c", "deny: [b.test]")}) == 3
    assert key("elsewhere", "deny: [a.test]") == key("b", "deny: [a.test]")


@pytest.mark.parametrize("mounted", ["own", "included"])
def test_no_file_of_it_is_mounted_writable(tmp_path, mounted):
    written(tmp_path / "included/hosts.txt", "a.test\n")
    ceiling = written(tmp_path / "own/c.yaml", {"include": ["../included/hosts.txt"]})

    def check(mode):
        policy = policy_from({"sandbox": {"mounts": [f"{mounted}:/data:{mode}"]}}, tmp_path)
        check_mounts(RunPlan(policy=policy, ceilings=[ceiling]).policy, tmp_path / "socket", None)

    check("ro")
    with pytest.raises(EgressError, match="holds a ceiling or a file that it reads"):
        check("rw")


@pytest.mark.parametrize(
    "text",
    [
        "version: 1",
        "task: Fix the cart",
        "leaks: {}\nmodels: {}\nsandbox: {limits: {}}",
        "credentials:\n  TOKEN:",
        "registries:\n  pypi:",
        "allow: [a.test, '*.b.test']\ndeny: [a.test/admin, x.b.test]",
        "allow: [{host: a.test, mcp: {tools: [get, put], deny: [put]}}]",
        "include: [github]\ngit: ['https://github.com/acme/shop']",
    ],
)
def test_an_ordinary_policy_is_a_ceiling_and_goes_nowhere_past_itself(tmp_path, text):
    path = written(tmp_path / "egress.yaml", text)
    assert past_ceilings(load_policy(path), (load_ceiling(path),)) == []


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_any_policy_starts_under_itself_and_comes_back_from_a_runs_folder(path):
    policy = ceilings.under_ceilings(load_policy(path), [path])
    (ceiling,) = policy.ceilings
    assert [*on_the_host(policy, ceiling), *in_the_sandbox(policy, ceiling)] == []
    assert past_ceilings(load_policy(path), (ceiling,)) == []
    (again,) = ceilings_in(dump_policy(policy))
    assert [rule.text for rule in again.policy.allow] == [r.text for r in ceiling.policy.allow]
    assert again.policy.lines.keys() == {key for key in ceiling.policy.lines if "=" not in key}
