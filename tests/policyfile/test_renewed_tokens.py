"""`kind: oauth` and `kind: github-app` in a policy, and in the commands that read one."""

import os
from pathlib import Path

import pytest
import yaml

from egress.audit.folder import create_run_folder, tokens_directory
from egress.authoring.explain import explain
from egress.errors import EgressError
from egress.policy.model import Origin
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import policy_from
from egress.sandbox.mounts import check_mounts
from egress.workspace.changes import Store
from egress.workspace.snapshot import snapshot
from tests.support.cli import egress, write_policy
from tests.support.token_servers import GithubApi, OauthServer, app_key, as_pem

OAUTH = {"kind": "oauth", "token_url": "https://login.test/token", "client_id": "agent"}
APP = {"kind": "github-app", "app_id": 1, "hosts": ["api.github.com"]}


def read(binding, **rest):
    return policy_from({"credentials": {"T": binding}, **rest}, Path("/project"))


def git(*urls):
    return {"git": [{"repo": f"https://{url}", "credential": "T"} for url in urls]}


@pytest.mark.parametrize(
    ("binding", "rest", "told"),
    [
        ({"kind": "oauth", "client_id": "a"}, {}, "needs a `token_url:`"),
        ({"kind": "oauth", "token_url": "https://a.test/"}, {}, "needs a `client_id:`"),
        (OAUTH | {"token_url": "http://login.test/token"}, {}, "starts with https://"),
        (OAUTH | {"token_url": "https://a:b@login.test/"}, {}, "has a user or a password"),
        (OAUTH | {"token_url": "https://login.test/a b?c"}, {}, "a space or a fragment"),
        (OAUTH | {"token_url": "https://169.254.169.254/"}, {}, "can never be allowed"),
        (OAUTH | {"token_url": "https://*.login.test/"}, {}, "token_url cannot be"),
        (OAUTH | {"refresh_token": "pasted"}, {}, "a secret itself never goes in a policy"),
        (OAUTH | {"refresh_token": "env:R", "client_auth": "body"}, {}, "Name the secret in"),
        (OAUTH | {"refresh_token": "env:R", "from": "env:R"}, {}, "not the refresh token"),
        (OAUTH | {"folder": "."}, {}, "folder goes with `from: command:"),
        (OAUTH | {"app_id": 1}, {}, "app_id goes with `kind: github-app` only"),
        (OAUTH, {"upstream": {"proxy": {"url": "http://p.test", "credential": "T"}}}, "that proxy"),
        ({"kind": "github-app"}, {}, "needs an `app_id:`"),
        (APP | {"app_id": "my-app"}, {}, "the App ID or the Client ID"),
        (APP | {"repositories": ["shop"]}, {}, "write OWNER/NAME"),
        (APP | {"repositories": ["acme/.."]}, {}, "write OWNER/NAME"),
        (APP | {"repositories": []}, {}, "repositories is empty"),
        (APP | {"repositories": [f"a/r{n}" for n in range(501)]}, {}, "more than 500"),
        (APP | {"permissions": {}}, {}, "permissions is empty"),
        (APP | {"permissions": {"contents": "all"}}, {}, "one of read, write, admin"),
        (APP, git("github.com/acme/shop", "github.com/bob/toy"), "of acme and bob"),
        (APP, git("git.test/a/b/c"), "not a repository as GitHub names one"),
        (APP | {"hosts": ["a.test", "b.test"]}, {}, "Add `api_url:"),
        (APP | {"hosts": []}, {}, "Add `api_url:"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(binding, rest, told):
    with pytest.raises(EgressError) as raised:
        read(binding, **rest)
    assert told in str(raised.value)


@pytest.mark.parametrize(
    ("hosts", "rest", "api"),
    [
        (["api.github.com", "mcp.corp.test"], {}, "https://api.github.com"),
        (["*.github.com"], {}, "https://api.github.com"),
        ([], git("github.com/acme/shop.git"), "https://api.github.com"),
        (["api.github.com"], {"allow": ["api.github.com:8443"]}, "https://api.github.com:8443"),
        ([], git("acme.ghe.com/acme/shop"), "https://api.acme.ghe.com"),
        (["uploads.git.test"], git("git.test:8443/acme/shop"), "https://git.test:8443/api/v3"),
        (["api.git.test"], {}, "https://api.git.test"),
        (["notgithub.com"], {}, "https://notgithub.com/api/v3"),
    ],
)
def test_githubs_api_follows_from_the_hosts(hosts, rest, api):
    assert read(APP | {"hosts": hosts}, **rest).credentials[0].token_url == api


def test_only_the_git_entries_that_name_the_app_narrow_its_token():
    entries = [*git("github.com/acme/shop.git")["git"], {"repo": "https://github.com/bob/toy"}]
    assert read(APP, git=entries).credentials[0].kind.narrowed_to == ("shop",)


def test_a_token_url_may_have_a_query():
    url = "https://login.test/token?p=sign_in"
    assert read(OAUTH | {"token_url": url}).credentials[0].token_url == url


def test_a_refresh_tokens_command_is_masked_in_a_runs_policy():
    binding = OAUTH | {"from": "env:S", "refresh_token": "command:get --password=hunter22"}
    dumped = dump_policy(read(binding))
    assert "hunter22" not in dumped
    origin = policy_from(yaml.safe_load(dumped), Path("/")).credentials[0].origins[1]
    assert origin == Origin("command", "get --password=[masked]", "/project")


def test_a_refresh_tokens_file_cannot_be_mounted(tmp_path):
    (tmp_path / "refresh").write_text("short")
    sandbox = {"mounts": [f"{tmp_path}:/data"]}
    binding = OAUTH | {"from": "env:S", "refresh_token": f"file:{tmp_path}/refresh"}
    check_mounts(read(OAUTH, sandbox=sandbox), Path("/absent"), None)
    with pytest.raises(EgressError, match="the credential T"):
        check_mounts(read(binding, sandbox=sandbox), Path("/absent"), None)


def test_a_workspace_leaves_out_a_refresh_tokens_file_and_the_kept_tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home := tmp_path / "home"))
    tokens_directory().mkdir(parents=True)
    for path in (tokens_directory() / "kept", home / "second", home / "notes"):
        path.write_text("short")
    policy = read(OAUTH | {"from": "env:S", "refresh_token": f"file:{home}/second"})
    folder = create_run_folder("run", tmp_path / "run")
    snapshot(home, folder, owner=(os.getuid(), os.getgid()), policy=policy, secrets={})
    assert [path.name for path in Store(folder).copy.rglob("*") if path.is_file()] == ["notes"]


def test_explain_tells_where_the_token_comes_from_and_keeps_that_host_shut():
    policy = read(OAUTH | {"hosts": ["api.test"]}, allow=["api.test"])
    used = explain(policy, "GET", "https://api.test/")
    assert used.credentials == ("T",)
    assert "Egress gets the token of T from https://login.test/token, and renews it." in used.notes
    assert explain(policy, "POST", "https://login.test/token").reason == "host-not-allowed"


def test_check_shows_both_kinds_and_runs_and_contacts_nothing(origin, ca, tmp_path):
    server = OauthServer(origin)
    (tmp_path / "app.pem").write_text("no key")
    policy = server.policy(refresh_token=f"command:touch {tmp_path}/ran") | git(
        "git.test/acme/shop"
    )
    policy["credentials"]["T"] = APP | {"from": "file:app.pem", "hosts": []}
    shown = egress("check", write_policy(tmp_path, policy, ca)).stdout
    assert f"renewed at {origin.url('login.test', '/token')} as shop agent" in shown
    assert "renewed at https://git.test/api/v3 as the app 1, on acme/shop" in shown
    assert "the variable SHOP_SECRET is not set" in shown
    assert "it is no private key in PEM" in shown
    assert origin.received_nothing()
    assert not (tmp_path / "ran").exists()


def test_learn_keeps_the_bindings_and_an_apps_token_stays_as_narrow(proxy, origin):
    server, api = OauthServer(origin), GithubApi(origin)
    policy = server.policy(scopes=["read"]) | git(f"git.test:{origin.port}/acme/shop")
    policy["credentials"]["T"] = {"kind": "github-app", "app_id": api.APP_ID}
    running = proxy(policy, env=server.env | {"T": as_pem(app_key())})
    assert running.request("GET", origin.url("api.test")).status == 200
    learnt = yaml.safe_load(egress("learn", running.stop().folder).stdout)
    shop, app = policy_from(learnt, Path()).credentials
    assert shop.kind == policy_from(policy, Path()).credentials[0].kind
    assert (app.kind.repositories, app.token_url) == (
        ("acme/shop",),
        origin.url("git.test", "/api/v3"),
    )
    assert "login.test" not in str(learnt["allow"])
