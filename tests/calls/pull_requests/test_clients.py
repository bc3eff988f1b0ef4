"""The real `gh` and `glab` against mocks, and real requests against a real Gitea."""

import json
import secrets

import pytest
import yaml

from egress.audit.folder import RunFolder
from egress.authoring.learn.policy import learn
from egress.authoring.replay import replay
from egress.calls.pull_requests.logins import PLACEHOLDER
from egress.policyfile.load import policy_from
from tests.calls.pull_requests.asking import JSON, QUIET, create, entry, of_repository
from tests.support.cli import read_records
from tests.support.forges import Github, Gitlab
from tests.support.git_gitea import USER, gitea
from tests.support.git_server import GIT_ENV, GitServer
from tests.support.programs import conda_program
from tests.support.routes import COMPRESSORS, Reply

TOKEN = secrets.token_hex(20)


@pytest.fixture(scope="module")
def site(shared_origin):
    return f"forge.test:{shared_origin.port}"


@pytest.fixture(scope="module")
def gateway(shared_proxy, site):
    """`gh` finds the credential's own dummy, and `glab` the placeholder."""
    policy = {
        "git": [entry(f"https://{site}/acme/shop", credential="GH_ENTERPRISE_TOKEN")],
        "allow": [f"{site}/echo"],
        "leaks": {"action": "stop"},
    }
    return shared_proxy(policy, env={"GH_ENTERPRISE_TOKEN": TOKEN})


@pytest.fixture
def client(gateway, tmp_path):
    def run(program, words):
        env = QUIET | GIT_ENV | {"HOME": tmp_path, "XDG_CONFIG_HOME": tmp_path}
        return gateway.run(conda_program(program, program), *words.split(), env=env, cwd=tmp_path)

    return run


def test_gh_opens_views_edits_and_readies_its_own_and_does_no_more(gateway, origin, client):
    github = Github(origin)
    for words in [
        "create --head agent/x --title T --body B --draft",
        "view agent/x",
        "edit 3 --title U",
        "ready 3",
        "list",
    ]:
        done = client("gh", f"pr {words} -R acme/shop")
        assert done.status == 0, done.stderr
    pull = github.pulls["PR_shop_3"]
    assert (pull["headRefName"], pull["title"], pull["isDraft"]) == ("agent/x", "U", False)
    assert {each.header("authorization") for each in origin.requests} == {f"Bearer {TOKEN}"}
    assert b"egress-lookup" not in origin.raw.lower()
    github.changes.clear()
    for words in [
        "pr merge 3 --merge -R acme/shop",
        "pr review 3 --approve -R acme/shop",
        "pr edit 1 --title U -R acme/shop",
        "pr create --head ann/other --title T --body B -R acme/shop",
        "pr view 1 -R acme/vault",
        "api user",
    ]:
        done = client("gh", words)
        assert done.status != 0
        assert "Egress refused" in done.stdout + done.stderr, done.stderr
    assert github.changes == []
    assert not [each for each in gateway.records("request") if each.get("findings")]
    opened = gateway.records("request", call={"api": "pull_requests", "operation": "create"})
    assert [(each["decision"], each.get("credentials") or []) for each in opened] == [
        ("allow", ["GH_ENTERPRISE_TOKEN"]),
        ("deny", []),
    ]


def test_glab_opens_views_and_updates_its_own_and_does_no_more(
    gateway, origin, client, site, tmp_path
):
    gitlab = Gitlab(origin)
    start = "git init -qb agent/x; git commit -qm x --allow-empty; git remote add origin $0"
    gateway.run("bash", "-ec", start, f"https://{site}/acme/shop.git", env=GIT_ENV, cwd=tmp_path)
    for words in ["create -t T -d D -s agent/x -b main -y", "view 3", "update 3 -t U"]:
        done = client("glab", f"mr {words}")
        assert done.status == 0, done.stderr
    assert gitlab.requests[7, 3]["title"] == "U"
    gitlab.changes.clear()
    for words in ["update 3 -d /merge", "update 1 -t U", "approve 3"]:
        assert "Egress refused" in client("glab", f"mr {words}").stderr
    assert gitlab.changes == []
    assert PLACEHOLDER.encode() not in origin.raw


@pytest.mark.parametrize(
    ("number", "selection", "owner", "opens"),
    [
        (1, "id name owner { login }", "acme", True),
        (2, "id name owner { login }", "moved", False),
        (3, "id: description name owner { login }", "acme", False),
        (4, "id name owner { login } owner { login: name }", "acme", False),
    ],
)
def test_an_id_that_the_forge_gave_with_a_name_needs_no_lookup(
    gateway, origin, site, number, selection, owner, opens
):
    told = {"data": {"repository": {"id": f"R{number}", "name": "shop", "owner": {"login": owner}}}}
    packed = COMPRESSORS["gzip"](json.dumps(told).encode())
    origin.routes["/api/graphql"] = lambda _: Reply(packed, headers={"content-encoding": "gzip"})

    def ask(body):
        return gateway.request("POST", f"https://{site}/api/graphql", JSON, json.dumps(body))

    assert ask(of_repository(selection)).status == 200
    assert ask(create(repositoryId=f"R{number}", headRefName="main")).status == 403
    assert ask(create(repositoryId=f"R{number}")).status == (200 if opens else 403)
    assert (b"createPullRequest" in origin.requests[-1].body) == opens


def test_a_form_reaches_gitlab_as_json(gateway, origin, site):
    gitlab = Gitlab(origin)
    url = f"https://{site}/api/v4/projects/7/merge_requests"
    gateway.curl("-d", "source_branch=agent/x&title=a+b", url)
    assert gitlab.requests[7, 3] == {"source_branch": "agent/x", "title": "a b"}


def test_what_a_rule_passes_has_neither_the_dummy_nor_the_credential(gateway, origin, site):
    login = {"Authorization": f"token {gateway.dummy('GH_ENTERPRISE_TOKEN')}"}
    assert gateway.request("GET", f"https://{site}/echo", login).status == 200
    assert origin.requests[-1].header("authorization") is None


def test_gh_needs_nothing_but_the_entry_in_a_sandbox(run_sandboxed, portal, origin, tmp_path):
    portal.serve(origin)
    GitServer(origin, tmp_path, token=TOKEN).create("acme/shop")
    github = Github(origin)
    script = """
        git clone -q https://github.com/acme/shop /tmp/shop; cd /tmp/shop
        git switch -qc agent/x; git commit -qm Mend --allow-empty; git push -qu origin agent/x
        /opt/gh/gh pr create --fill; /opt/gh/gh pr edit --body B; /opt/gh/gh pr view
    """
    mount = f"{conda_program('gh', 'gh').parent}:/opt/gh"
    policy = {"git": [entry()], "sandbox": {"mounts": [mount], "env": GIT_ENV | QUIET}}
    hosts = ["github.com", "api.github.com"]
    run = run_sandboxed(policy, "bash", "-ec", script, hosts=hosts, env={"TOKEN": TOKEN})
    assert run.status == 0, run.stderr
    assert github.changes == ["createPullRequest", "updatePullRequest"]
    assert github.pulls["PR_shop_3"]["title"] == "Mend"
    assert not read_records(run.folder, "request", decision="deny")


def test_a_real_gitea(ca, proxy, tmp_path):
    with gitea(ca) as forge:
        name, other = forge.create(), forge.create()
        repository = f"repos/{USER}/{name}"
        for branch in ("agent/x", "ann/work"):
            file = {"content": "eAo=", "new_branch": branch}
            forge.api("POST", f"{repository}/contents/{branch}", file)
        forge.api("POST", f"{repository}/pulls", {"head": "ann/work", "base": "main", "title": "A"})
        gateway = proxy({"git": [entry(forge.url(name))]}, env={"TOKEN": forge.token})

        def ask(method, path, body=None):
            url = f"https://gitea.test:{forge.port}/api/v1/{path}"
            return gateway.request(method, url, JSON, body and json.dumps(body))

        opening = {"head": "agent/x", "base": "main", "title": "T"}
        assert ask("POST", f"{repository}/pulls", opening).json()["number"] == 2
        assert ask("PATCH", f"{repository}/pulls/2", {"title": "U"}).status == 201
        assert len(ask("GET", f"{repository}/pulls?state=open").json()) == 2
        for refused in [
            ("PATCH", f"{repository}/pulls/1", {"title": "U"}),
            ("POST", f"{repository}/pulls/2/merge", {"Do": "merge"}),
            ("POST", f"{repository}/pulls/1/reviews", {"event": "COMMENT", "body": "B"}),
            ("POST", f"{repository}/pulls", opening | {"Head": "ann/work", "base": "agent/x"}),
            ("GET", f"repos/{USER}/{other}/pulls"),
        ]:
            assert ask(*refused).refusal
        pulls = forge.api("GET", f"{repository}/pulls?state=all")
        states = {each["number"]: (each["title"], each["state"]) for each in pulls}
        assert states == {1: ("A", "open"), 2: ("U", "open")}
        # The control: Gitea itself would have taken `Head` for `head`.
        twice = opening | {"Head": "ann/work", "base": "agent/x"}
        assert forge.api("POST", f"{repository}/pulls", twice)["head"]["ref"] == "ann/work"

    folder = RunFolder(gateway.stop().folder)
    learned = yaml.safe_load(learn(folder))
    assert (learned["git"], learned.get("allow")) == ([entry(forge.url(name))], None)
    same = replay(folder, policy_from(learned, tmp_path))
    assert same.unchanged == same.attempts == 8
    learned["git"][0]["push"] = ["fix/*"]
    assert replay(folder, policy_from(learned, tmp_path)).unknown
    del learned["git"][0]["pull_requests"]
    assert replay(folder, policy_from(learned, tmp_path)).now_refused == 3


def test_learn_proposes_the_key_for_a_run_that_opened_one_by_a_rule(proxy, origin, tmp_path):
    server = GitServer(origin, tmp_path)
    server.create("acme/shop")
    Github(origin)
    repo, pulls = server.url("acme/shop"), origin.url("git.test", "/api/v3/repos/acme/shop/pulls")
    gateway = proxy({"allow": [f"git.test:{origin.port}"]})
    push = f"git clone -q {repo} w; cd w; git push -q origin @:refs/heads/agent/x"
    assert gateway.run("bash", "-ec", push, env=GIT_ENV, cwd=tmp_path).status == 0
    assert gateway.request("POST", pulls, JSON, '{"head": "agent/x"}').status == 200
    learned = yaml.safe_load(learn(RunFolder(gateway.stop().folder)))
    assert learned["git"] == [{"repo": repo, "push": ["agent/x"], "pull_requests": True}]
    assert "allow" not in learned


def test_an_entry_without_a_credential_uses_the_workloads_own_login(proxy, origin):
    github, host = Github(origin), f"forge.test:{origin.port}"
    github.open("shop", headRefName="agent/x")
    keys = {"repo": f"https://{host}/acme/shop", "push": ["agent/*"], "pull_requests": True}
    policy = {"git": [keys], "credentials": {"TOKEN": {"hosts": [host]}}}
    gateway = proxy(policy, env={"TOKEN": TOKEN})
    login = {"Authorization": f"token {gateway.dummy('TOKEN')}"}
    url = f"https://{host}/api/v3/repos/acme/shop/pulls/3"
    assert gateway.request("PATCH", url, login, '{"title": "U"}').status == 200
    seen = [(each.method, each.header("authorization")) for each in origin.requests]
    assert seen == [("GET", f"token {TOKEN}"), ("PATCH", f"token {TOKEN}")]
