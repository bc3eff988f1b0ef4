from pathlib import Path

import pytest

from egress.authoring.explain import explain, explanation_lines
from egress.errors import EgressError
from egress.policyfile.load import policy_from
from tests.support.cli import egress

POLICY = {
    "allow": [
        {"host": "a.test", "max_upload": "1MB", "leaks": {"action": "redact"}},
        {"host": "db.test", "port": 5432, "protocol": "tcp", "addresses": "10.20.0.0/16"},
        "tls://pinned.test",
    ],
    "credentials": {"KEY": {"hosts": "a.test/v1"}},
    "git": {"repo": "https://git.test/a/b", "push": "agent/*", "credential": "TOKEN"},
    "registries": {"pypi": {"url": "https://index.test/simple/", "packages": "six"}},
}


def explained(url, method="GET", **options):
    return explain(policy_from(POLICY, Path()), method, url, **options)


def test_an_allowed_request_shows_its_rule_credentials_and_conditions():
    assert list(explanation_lines(explained("a.test/v1/x", "post"))) == [
        "allow  POST https://a.test/v1/x",
        "  rule         {host: a.test, max_upload: 1MB, leaks: {action: redact}} (policy)",
        "  credentials  KEY",
        "  note         A run may send 1 MB under the rule at policy.",
        "  note         The action on a leak here is redact.",
    ]
    assert explained("a.test/v2").credentials == ()


def test_registries_and_git_decide_their_own_urls():
    assert explained("index.test/simple/six/").decision == "allow"
    assert explained("index.test/simple/seven/").reason == "package-not-allowed"
    push = explained("git.test/a/b/git-receive-pack", "POST")
    assert push.credentials == ("TOKEN",)
    assert "depends on the request's body" in push.notes[0]


@pytest.mark.parametrize(("name", "then"), [("seven", "not approved"), ("six", "its rules decide")])
def test_a_url_named_like_a_package_on_an_allowed_host_is_allowed_with_a_proviso(name, then):
    result = explained(f"a.test/{name}-1.0.tar.gz")
    assert (result.decision, result.source) == ("allow", "policy")
    assert any("lists files on a.test" in note and then in note for note in result.notes)


def test_a_url_named_like_a_package_elsewhere_hangs_on_the_registry_alone():
    assert explained("b.test/seven-1.0.tar.gz").decision == "deny"
    assert "lists this exact URL" in explained("b.test/six-1.0.tar.gz").notes[0]


def test_a_connection_is_explained_with_the_address_it_would_have():
    assert explained("tcp://db.test:5432", address="10.20.0.5").decision == "allow"
    assert explained("tcp://db.test:5432", address="10.21.0.5").reason == "private-address"
    assert explained("tcp://a.test:443").reason == "protocol-not-allowed"
    assert "relayed unread" in explained("https://pinned.test/x").notes[0]


@pytest.mark.parametrize(
    ("url", "options"),
    [("ftp://a.test", {}), ("tcp://a.test", {}), ("a.test", {"address": "b.test"})],
)
def test_what_cannot_be_explained_is_an_error(url, options):
    with pytest.raises(EgressError, match="Cannot explain"):
        explained(url, **options)


def test_the_command_exits_0_or_1_and_prints_the_fix():
    assert egress("explain", "--allow", "a.test", "https://a.test/").status == 0
    run = egress("explain", "--allow", "a.test", "PUT", "https://b.test/")
    assert run.status == 1
    assert "host-not-allowed" in run.stdout
    assert "allow: [b.test]" in run.stdout
    assert egress("explain", "--allow", "a.test", "GET").status == 2


def test_a_connection_is_explained_by_what_it_speaks():
    assert explained("tcp://pinned.test:443").reason == "protocol-not-allowed"
    assert explained("tls://db.test:5432").decision == "allow"
    assert explained("tls://other.test").fix == "allow: [tls://other.test:443]"
    wide = policy_from({"allow": "tls://*", "git": "https://git.test/a/b"}, Path())
    assert explain(wide, "GET", "tls://git.test").reason == "protocol-not-allowed"
    assert explain(wide, "GET", "tls://other.test").decision == "allow"


def test_a_scope_is_explained_by_the_entry_that_lists_it(tmp_path, monkeypatch):
    (tmp_path / "npmrc").write_text("@acme:registry=https://acme.test/npm/\n")
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
    monkeypatch.setenv("npm_config_registry", "https://public.test/")
    entries = [{}, {"scopes": "@acme", "packages": "@acme/billing"}]
    policy = policy_from({"registries": {"npm": entries}}, tmp_path)
    assert explain(policy, "GET", "acme.test/npm/@acme%2fbilling").decision == "allow"
    assert explain(policy, "GET", "acme.test/npm/@acme%2fother").reason == "package-not-allowed"
