import re
from pathlib import Path

import pytest
import yaml

from egress.agents.file import AgentText, read_agent
from egress.authoring.check import policy_risks
from egress.errors import EgressError
from egress.policyfile.load import policy_from
from egress.policyfile.unsafe import refuse_unsafe
from tests.support.cli import egress

LOGIN = {"kind": "minted", "by": "https://login.test:8443/oauth/token", "hosts": "api.test"}


def policy(allow=(), **credentials):
    return policy_from({"allow": [*allow], "credentials": {"LOGIN": LOGIN} | credentials}, Path())


def test_check_says_that_neither_list_allows_anything_and_its_line_works():
    by, hosts = policy_risks(policy(["https://login.test:8443/other"]))
    assert (by.code, hosts.code) == ("credential-host-not-allowed",) * 2
    line = yaml.safe_load(re.search(r"\{.*\}", by.message)[0])
    assert policy_risks(policy([line, "api.test"])) == []


def test_check_warns_of_a_sign_in_on_a_host_that_has_a_key():
    allow = ["login.test:8443", "api.test", "other.test"]
    (risk,) = policy_risks(policy(allow, KEY={"hosts": "api.test"}))
    assert risk.code == "sign-in-beside-key"
    assert policy_risks(policy(allow, KEY={"hosts": "other.test"})) == []


def test_check_and_explain_say_where_tokens_are_kept(tmp_path):
    text = {"allow": ["login.test:8443", "api.test"], "credentials": {"LOGIN": LOGIN}}
    (path := tmp_path / "egress.yaml").write_text(yaml.safe_dump(text))
    checked = egress("check", path)
    assert f"LOGIN from a sign-in at {LOGIN['by']}" in checked.stdout
    assert "not set" not in checked.stdout + checked.stderr
    assert "kept as LOGIN" in egress("explain", "--policy", path, "POST", LOGIN["by"]).stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"by": []}, "needs the URL"),
        ({"by": "login.test"}, "whole HTTPS URL"),
        ({"by": "https://login.test"}, "whole HTTPS URL"),
        ({"by": "http://login.test/token"}, "whole HTTPS URL"),
        ({"by": "https://*.test/token"}, "cannot be a pattern"),
        ({"by": "https://login.test/token?a=b"}, "query"),
        ({"from": "env:A"}, "no `from`"),
    ],
)
def test_a_mistake_in_the_binding_is_named(change, words):
    with pytest.raises(EgressError, match=words):
        policy(LOGIN=LOGIN | change)


@pytest.mark.parametrize(
    ("listed", "words"),
    [
        (LOGIN, "is valid."),
        (LOGIN | {"by": "https://other.test/token"}, "differs in `by`"),
        ({"from": "env:LOGIN"}, "may not come from a sign-in"),
    ],
)
def test_a_ceiling_that_lists_credentials_must_list_the_sign_in(tmp_path, listed, words):
    text = {"allow": ["login.test:8443", "api.test"], "credentials": {"LOGIN": LOGIN}}
    (path := tmp_path / "egress.yaml").write_text(yaml.safe_dump(text))
    (ceiling := tmp_path / "most.yaml").write_text(yaml.safe_dump({"credentials": {"ANY": listed}}))
    assert words in egress("check", path, "--ceiling", ceiling).stdout


def test_a_second_credential_that_would_never_get_a_token_is_an_error():
    refuse_unsafe(policy(SAME=LOGIN))
    refuse_unsafe(policy(MORE={**LOGIN, "by": "https://login.test/other", "hosts": "b.test"}))
    with pytest.raises(EgressError, match=r"MORE would never get a token.*the name LOGIN"):
        refuse_unsafe(policy(MORE={**LOGIN, "hosts": "b.test"}))


def test_git_cannot_log_in_with_it():
    git = {"repo": "https://git.test/a/b", "credential": "LOGIN"}
    with pytest.raises(EgressError, match="no value until the workload signs in"):
        policy_from({"git": git, "credentials": {"LOGIN": LOGIN}}, Path())


def test_an_agents_sign_in_needs_a_minted_credential():
    text = "name: a\ncommand: a\nsign_in: {policy: {allow: [login.test]}}"
    with pytest.raises(EgressError, match=r"a\.yaml:3: .*would hold the real"):
        read_agent(AgentText("/a.yaml", text), "a.yaml")
