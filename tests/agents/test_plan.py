import json
import os
import subprocess
from pathlib import Path

import pytest

from egress.agents.file import AgentText, load_agent, read_agent
from egress.agents.opening import from_home, opening
from egress.agents.plan import install_policy, plan_agent
from egress.agents.sandbox import sandbox_name
from egress.agents.settings import UsersSettings
from egress.agents.start import command_for, files_for
from egress.authoring.check import policy_risks
from egress.backends.docker import agent_image
from egress.ceilings.settings import narrowed
from egress.errors import EgressError
from egress.judge import Judge
from egress.policy.normalise import request_for
from egress.policyfile.ceiling import load_ceiling
from egress.policyfile.load import policy_from
from egress.sandbox.named import Choices, NamedSandbox
from tests.agents.stage import new_key, write


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", new_key("ANTHROPIC"))
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", new_key("ANTHROPIC"))
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    monkeypatch.delenv("CI", raising=False)


def policy_for(text=None, **choices):
    if text:
        Path("named.yaml").write_text(text)
        choices["policy"] = ("named.yaml",)
    plan = plan_agent(load_agent("claude"), NamedSandbox("a"), Choices(workspace=".", **choices))
    plan.named.release()
    return plan.policy


def keys(policy):
    return {binding.name: binding.origin.kind for binding in policy.credentials}


def test_each_folder_has_a_sandbox_of_its_own():
    folders = ["/a/shop", "/b/shop", "/a/" + "é ü" * 40, "/a/.-", "/a/" + "x" * 200]
    names = {NamedSandbox(sandbox_name("a" * 24, Path(each))).name for each in folders}
    assert len(names) == len(folders)


def test_the_project_chooses_ecosystems_but_no_host_credential_or_version(tmp_path):
    pinned = "--index-url https://attacker.test/simple\nprices==1.0\n"
    write(tmp_path, {"api/requirements.txt": pinned, "egress.yaml": "allow: [attacker.test]"})
    policy = policy_for()
    (entry,) = policy.registries
    assert (entry.ecosystem, entry.url, entry.credential, entry.pins) == ("pypi", None, None, None)
    assert "attacker" not in repr(policy)


def test_a_registry_that_no_client_knows_is_left_out_with_a_word(tmp_path, monkeypatch, capsys):
    write(tmp_path, {"package.json": "{}"})
    monkeypatch.setattr(agent_image, "find_registries", lambda *_: None)
    assert policy_for().registries == ()
    assert "gets no npm registry" in capsys.readouterr().err


def test_a_named_policy_takes_the_registries_place_and_the_model_stays(tmp_path):
    write(tmp_path, {"requirements.txt": ""})
    policy = policy_for("allow: [docs.test]")
    assert policy.registries == ()
    assert {"docs.test", "api.anthropic.com"} <= {rule.host for rule in policy.allow}


@pytest.mark.parametrize(
    ("part", "key", "said"),
    [
        ("install: {steps: [make]}", "setup", "`make` may not run as root"),
        ("settings: {folder: ~/.own, bring: [notes]}", "mounts", "notes may not be mounted"),
    ],
)
def test_an_agents_file_gets_round_no_ceiling(tmp_path, monkeypatch, part, key, said):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {"own.yaml": f"name: own\ncommand: sh\n{part}", "c.yaml": f"sandbox: {{{key}: []}}"}
    write(tmp_path, files | {".own/notes": ""})
    given = Choices(workspace=".", ceilings=("c.yaml",))
    with pytest.raises(EgressError, match=said):
        plan_agent(load_agent("./own.yaml"), NamedSandbox("a"), given)
    assert policy_for(ceilings=("c.yaml",)).ceilings


def test_only_one_of_the_alternative_keys_is_bound(monkeypatch):
    token = "CLAUDE_CODE_OAUTH_TOKEN"
    assert keys(policy_for()) == {"ANTHROPIC_API_KEY": "env"}
    assert keys(policy_for(credentials=(token,))) == {token: "env"}
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert keys(policy_for()) == {token: "env"}
    monkeypatch.delenv(token)
    from_a_command = "credentials: {ANTHROPIC_API_KEY: {from: 'command:pass show key'}}"
    assert keys(policy_for(from_a_command)) == {"ANTHROPIC_API_KEY": "command"}


def test_a_base_url_is_passed_on_if_the_policy_gives_that_host_the_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://llm.test/anthropic")
    policy = policy_for("{allow: [llm.test], credentials: {ANTHROPIC_API_KEY: {hosts: llm.test}}}")
    assert policy.sandbox.env["ANTHROPIC_BASE_URL"] == "https://llm.test/anthropic"


def test_the_install_gets_no_key_no_rule_and_no_file_of_the_users(tmp_path):
    users = policy_for(
        "{allow: [docs.test], sandbox: {image: mine, mounts: ['.:/a'], env: {A: b}},"
        " upstream: {proxy: {url: 'http://proxy.test', credential: PROXY_LOGIN}}, deny: [no.test]}"
    )
    policy = install_policy(load_agent("claude"), users)
    assert (policy.allow, keys(policy)) == ((), {"PROXY_LOGIN": "env"})
    assert policy.sandbox == policy_from({"sandbox": {"image": "mine"}}, tmp_path).sandbox
    assert policy.upstream == users.upstream
    assert [rule.host for rule in policy.deny] == ["no.test"]


def test_the_opening_lines_name_every_way_out(tmp_path):
    policy = policy_from(
        {
            "allow": [*(f"host{n}.test" for n in range(9)), "*", "https://docs.test/a/**"],
            "git": {"repo": "https://git.test/shop", "push": "agent/*"},
            "sandbox": {
                "workspace": "/src",
                "mounts": ["/data:/data", "/out:/out:rw"],
                "host_ports": 5432,
                "publish": "8080:3000",
            },
        },
        tmp_path,
    )
    lines = opening(policy, UsersSettings((), policy, {}), "a", asks=True)
    assert lines["reads"] == "a copy of /src, which `egress sync` updates; /data; /out"
    assert lines["writes"].endswith("on this machine /out")
    assert lines["reaches"].startswith("any public host, host0.test, ")
    assert lines["reaches"].endswith(
        " and 2 more; parts of docs.test; https://git.test/shop (fetch, push agent/*); "
        "this machine's port 5432; what you allow when asked"
    )
    assert lines["serves"] == "its port 3000 at localhost:8080"


def test_the_opening_lines_name_a_ceiling(tmp_path):
    (tmp_path / "c.yaml").write_text("allow: [a.test]")
    policy = policy_from({"sandbox": {"workspace": "/src"}}, tmp_path)
    bounded = narrowed(policy, (load_ceiling(tmp_path / "c.yaml"),))
    lines = [opening(p, UsersSettings((), p, {}), "a", asks=False) for p in (policy, bounded)]
    assert "ceiling" not in lines[0]
    assert "c.yaml" in lines[1]["ceiling"]


def test_with_no_policy_codex_can_send_little_to_anyone_but_its_maker(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", new_key("OPENAI"))
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    plan = plan_agent(load_agent("codex"), NamedSandbox("a"), Choices(workspace="."))
    plan.named.release()
    (other,) = (r for r in plan.policy.allow if r.host not in ("api.openai.com", "chatgpt.com"))
    assert 0 < other.max_upload <= 1024


def test_the_opening_lines_say_that_a_subfolder_comes_without_git(tmp_path):
    def left_out(folder):
        policy = policy_from({"sandbox": {"workspace": folder}}, tmp_path)
        return opening(policy, UsersSettings((), policy, {}), "a", asks=False).get("left out")

    write(tmp_path, {"shop/.git/HEAD": "", "shop/api/a.py": ""})
    assert left_out("shop") is None
    assert left_out("shop/api").endswith(f"start it in {from_home(str(tmp_path / 'shop'))})")


@pytest.mark.parametrize(
    ("name", "login"),
    [("claude", "platform.claude.com/v1/oauth/token"), ("codex", "auth.openai.com/oauth/token")],
)
def test_only_a_start_with_no_key_may_sign_in_and_no_model_host_is_left_unguarded(
    name, login, monkeypatch
):
    def planned(**fields):
        plan = plan_agent(agent, NamedSandbox("a"), Choices(workspace="."), **fields)
        plan.named.release()
        return plan.policy

    agent, request = load_agent(name), request_for("POST", f"https://{login}")
    monkeypatch.delenv(agent.base_url, raising=False)
    monkeypatch.setenv(agent.keys[0], new_key(agent.keys[0]))
    assert not Judge(planned(terminal=True)).route(request).decision.allowed
    for key in agent.keys:
        monkeypatch.delenv(key, raising=False)
    policy = planned(terminal=True)
    assert Judge(policy).route(request).decision.allowed
    (binding,) = policy.credentials
    assert {rule.host for rule in policy.allow if rule.api} == {rule.host for rule in binding.hosts}
    assert policy_risks(policy) == []
    assert planned(command=agent.sign_in.command).credentials == policy.credentials


@pytest.fixture
def _no_key(monkeypatch):
    for key in ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"):
        monkeypatch.delenv(key)


@pytest.mark.usefixtures("_no_key")
def test_with_nobody_to_sign_in_a_start_fails_at_once(monkeypatch):
    def refusal(**fields):
        with pytest.raises(EgressError, match="needs a key") as raised:
            plan_agent(load_agent("claude"), NamedSandbox("a"), Choices(workspace="."), **fields)
        return str(raised.value)

    assert "without --detach" in refusal(terminal=True, detached=True)
    monkeypatch.setenv("CI", "true")
    assert "unset CI" in refusal(terminal=True)


@pytest.mark.usefixtures("_no_key")
def test_a_policys_own_sign_in_at_the_models_host_takes_the_place_of_a_key():
    text = "credentials: {MINE: {kind: minted, by: 'https://login.test/token', hosts: %s}}"
    assert "MINE" in keys(policy_for(text % "api.anthropic.com"))
    with pytest.raises(EgressError, match="needs a key"):
        policy_for(text % "tools.test")


@pytest.mark.parametrize("is_set", [None, "KEY", "AWS_ACCESS_KEY_ID"])
def test_a_key_may_be_of_a_kind_that_has_no_variable_of_its_name(is_set, tmp_path, monkeypatch):
    text = (
        "{name: a, command: a, keys: [KEY, AWS, LOGIN], policy: {credentials: {"
        "KEY: {hosts: a.test}, AWS: {kind: aws, hosts: a.test},"
        "LOGIN: {kind: minted, by: 'https://a.test/token', hosts: a.test}}}}"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    monkeypatch.setenv(is_set or "UNRELATED", "1")
    agent = read_agent(AgentText(str(tmp_path / "a.yaml"), text), "a.yaml")
    plan = plan_agent(agent, NamedSandbox("a"), Choices(workspace="."))
    plan.named.release()
    assert list(keys(plan.policy)) == [(is_set or "LOGIN").partition("_")[0]]


@pytest.mark.parametrize(
    ("arguments", "has_key", "signs_in"),
    [([], False, True), (["--fast"], False, True), (["--help"], False, False), ([], True, False)],
)
def test_it_signs_in_before_any_conversation(arguments, has_key, signs_in, tmp_path):
    text = (
        "{name: a, command: 'true', resume: {command: 'true', unless: [--help]}, sign_in: {"
        "command: touch signed-in, when: 'true',"
        "policy: {credentials: {LOGIN: {kind: minted, by: 'https://a.test/token'}}}}}"
    )
    agent = read_agent(AgentText("/a.yaml", text), "a.yaml")
    files = files_for(agent, UsersSettings((), policy_from({}, tmp_path), {}), has_key=has_key)
    _, path, *words = command_for(agent, arguments, fresh=False)
    script = files[path.removeprefix("/etc/egress/")]
    outer, inner = os.openpty()
    with os.fdopen(outer), os.fdopen(inner):
        subprocess.run(["sh", "-c", script, "sh", *words], stdin=inner, check=True)
    assert Path("signed-in").exists() == signs_in


@pytest.mark.parametrize(
    ("name", "file", "sign_in"),
    [
        ("claude", ".claude/.credentials.json", {"claudeAiOauth": {"refreshToken": "dummy"}}),
        ("codex", ".codex/auth.json", {"tokens": {"refresh_token": "dummy"}}),
    ],
)
def test_a_start_with_a_key_puts_the_sign_in_aside_for_the_next(name, file, sign_in, tmp_path):
    def after_a_start(**keys):
        env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}", **keys}
        for step in agent.before:
            subprocess.run(["sh", "-c", step], env=env, check=True)
        return json.loads((tmp_path / file).read_text())

    agent = load_agent(name)
    write(tmp_path, {file: json.dumps(sign_in), "codex": "#!/bin/sh\necho {} > ~/.codex/auth.json"})
    (tmp_path / "codex").chmod(0o755)
    for key in agent.keys:
        assert after_a_start(**{key: "dummy"}) == after_a_start(**{key: "dummy"}) == {}
        assert after_a_start() == sign_in
