"""Real git against `git http-backend`, through `egress proxy` and from a sandbox."""

import base64
import json
import re
import secrets
import uuid

import pytest
import yaml

from tests.git.test_bodies import commands, pack
from tests.support.git_server import GIT_ENV, GitServer
from tests.support.origin import Origin
from tests.support.routes import Reply
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

TOKEN = secrets.token_urlsafe(24)
PROTECTED = secrets.token_urlsafe(24)


@pytest.fixture(scope="module")
def forge(ca, tmp_path_factory):
    with Origin(ca) as origin:
        forge = GitServer(origin, tmp_path_factory.mktemp("forge"), token=TOKEN)
        for name in ("acme/shop", "acme/shop-private", "acme/docs"):
            forge.create(name)
            forge.commit(name, {"second": "text\n"})
        yield forge


@pytest.fixture(scope="module")
def gateway(shared_proxy, forge):
    """Its `allow` is wide open, which must make no difference to git."""
    writable = {"push": ["agent/*", "refs/tags/v*"], "delete": ["agent/tmp-*"]}
    writable |= {"force": ["agent/wip-*"], "forge_api": "allow"}
    policy = {
        "allow": ["*", f"git.test:{forge.origin.port}"],
        "leaks": {"protect": ["env:PROTECTED"]},
        "git": [
            {"repo": forge.url("acme/shop"), "credential": "GIT_TOKEN", **writable},
            {"repo": forge.url("acme/docs"), "credential": "GIT_TOKEN", "forge_api": "allow"},
            {"repo": forge.url("team/waived"), "leaks": {"ignore": ["jwt"]}, "forge_api": "allow"},
            {"repo": forge.url("team/*"), "credential": "GIT_TOKEN", **writable},
        ],
    }
    env = {"GIT_TOKEN": TOKEN, "PROTECTED": PROTECTED}
    return shared_proxy(policy, env=env)


@pytest.fixture
def shell(gateway, forge, tmp_path):
    def run(script, ok=True, **env):
        env = GIT_ENV | {"FORGE": forge.url("").rstrip("/"), "GIT_SSH_COMMAND": "false"} | env
        done = gateway.run("bash", "-ec", script, env=env, cwd=tmp_path, timeout=90)
        assert (done.status == 0) == ok, done.stderr
        return done

    forge.origin.forget()
    return run


@pytest.fixture
def repo(forge, shell):
    """A repository of this test's own, cloned, with a new commit to push."""
    name = f"team/{uuid.uuid4().hex[:8]}"
    forge.create(name, {"long": "".join(f"line {n}\n" for n in range(2000))})
    shell(f"git clone -q $FORGE/{name} .; echo a > new; git add .; git commit -qm work")
    forge.origin.forget()
    return name


def pushes(gateway, forge, name, count):
    """Each `push` record's ref, and whether it was accepted."""
    wait_for(lambda: len(gateway.records("push", repo=forge.url(name))) >= count)
    return [(r["ref"], r["accepted"]) for r in gateway.records("push", repo=forge.url(name))]


def posted(forge):
    return [bytes(r.body) for r in forge.origin.requests if r.method == "POST"]


@pytest.mark.parametrize("version", [0, 2])
@pytest.mark.parametrize(
    ("options", "commits"), [("", "2"), ("--depth 1", "1"), ("--filter=blob:none", "2")]
)
def test_a_fetch_only_repository_clones(shell, forge, version, options, commits):
    clone = f"clone -q {options} $FORGE/acme/docs ."
    done = shell(f"git -c protocol.version={version} {clone}; git rev-list --count @; cat second")
    assert done.stdout.split() == [commits, "text"]
    assert (b"command=fetch" in b"".join(posted(forge))) == (version == 2)


@pytest.mark.parametrize("version", [0, 2])
def test_a_shallow_clone_is_deepened_in_every_way(shell, forge, repo, version):
    for number in range(4):
        forge.commit(repo, {"file": f"{number}\n"})
    forge.git(repo, "tag", "old", "main~4")
    done = shell(
        f"git config protocol.version {version}; count() {{ git rev-list --count origin/main; }}\n"
        "git fetch -q --depth 1; count; git fetch -q --deepen 1; count\n"
        "git fetch -q --shallow-exclude old; count; git fetch -q --shallow-since 1990-01-01; count"
    )
    assert done.stdout.split() == ["1", "2", "4", "5"]


@pytest.mark.parametrize("name", ["shop", "shop.git", "Shop"])
def test_spellings_of_a_name_are_one_repository(shell, name):
    assert "refs/heads/main" in shell(f"git ls-remote $FORGE/acme/{name}").stdout


@pytest.mark.parametrize("remote", ["git@git.test:acme/shop.git", "ssh://git@git.test/acme/shop"])
def test_ssh_remotes_go_over_https(shell, remote):
    assert "refs/heads/main" in shell(f"git ls-remote {remote}").stdout


@pytest.mark.parametrize(
    ("remote", "works"),
    [
        ("work:acme/shop.git", True),
        ("ssh://ann@git.test:2222/acme/shop", True),
        ("git@ssh.git.test:acme/shop.git", True),
        ("work:acme/docs.git", False),
    ],
)
def test_the_workspaces_own_remote_goes_over_https_if_it_is_listed(
    proxy, forge, shell, tmp_path, remote, works
):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("Host work\n  HostName git.test\n")
    shell(f"git init -q; git remote add upstream {remote}")
    entry = {"repo": forge.url("acme/shop"), "credential": "GIT_TOKEN"}
    policy = {"git": [entry], "sandbox": {"workspace": str(tmp_path)}}
    gateway = proxy(policy, env={"GIT_TOKEN": TOKEN, "HOME": str(tmp_path)})
    env = GIT_ENV | {"GIT_SSH_COMMAND": "false"}
    done = gateway.run("git", "ls-remote", "upstream", env=env, cwd=tmp_path)
    assert ("refs/heads/main" in done.stdout, forge.origin.received_nothing()) == (works, not works)


def test_an_unlisted_repository_is_refused_and_git_says_why(shell, forge):
    said = shell("git clone $FORGE/acme/shop-private", ok=False).stderr
    assert "path-not-allowed" in said
    assert "shop-private is not a listed git repository" in said
    assert forge.origin.received_nothing()


@pytest.mark.parametrize(
    "path", ["HEAD", "info/refs", "objects/info/packs", "info/lfs/objects/" + "a" * 64]
)
def test_the_dumb_protocol_and_objects_that_lfs_did_not_offer_are_refused(
    gateway, forge, shell, path
):
    assert gateway.request("GET", forge.url(f"acme/shop.git/{path}")).refusal == "path-not-allowed"
    assert forge.origin.received_nothing()


def test_the_credential_goes_with_the_entrys_requests_only(gateway, forge, shell):
    assert gateway.request("GET", forge.url("acme/shop/pulls")).status == 401
    assert forge.origin.requests[0].header("authorization") is None


def test_a_server_that_echoes_the_credential_does_not_reveal_it(gateway, forge, shell):
    def echo(request):
        return Reply(request.header("authorization"), 500)

    forge.origin.routes["/team/echo/info/refs"] = echo
    answer = gateway.request("GET", forge.url("team/echo/info/refs?service=git-upload-pack"))
    login = base64.b64decode(answer.text.removeprefix("Basic "))
    assert login == b"x-access-token:" + gateway.dummy("GIT_TOKEN").encode()


def test_a_gzipped_fetch_request_works(shell, forge, repo):
    for number in range(30):
        forge.commit(repo, {"file": f"{number}\n"}, branch=f"b{number}")
    done = shell("GIT_TRACE_CURL=1 git fetch -q; git branch -r | grep -c /b")
    assert "content-encoding: gzip" in done.stderr.lower()
    assert done.stdout == "30\n"


def test_named_refs_are_pushed_deleted_and_recorded(shell, forge, gateway, repo):
    head = shell("git push origin @:refs/heads/agent/tmp-1 @:refs/tags/v1; git rev-parse @").stdout
    shell("git push origin :agent/tmp-1")
    assert set(forge.refs(repo)) == {"refs/heads/main", "refs/tags/v1"}
    refs = ["refs/heads/agent/tmp-1", "refs/tags/v1", "refs/heads/agent/tmp-1"]
    assert pushes(gateway, forge, repo, 3) == [(ref, True) for ref in refs]
    last = gateway.records("push", repo=forge.url(repo))[-1]
    assert (last["old"], last["new"]) == (head.strip(), "0" * 40)


@pytest.mark.parametrize(
    "refspec", ["@:main", "@:refs/heads/agent-x", "@:refs/tags/agent/x", ":agent/keep"]
)
def test_a_push_with_one_forbidden_ref_changes_nothing(shell, forge, gateway, repo, refspec):
    forge.commit(repo, {"file": "text"}, branch="agent/keep")
    before = forge.refs(repo)
    said = shell(f"git push origin @:refs/heads/agent/ok {refspec}", ok=False).stderr
    assert said.count("[remote rejected]") == 2
    assert "Egress refused this push (ref-not-allowed)" in said
    assert (forge.refs(repo), posted(forge)) == (before, [])
    assert [accepted for _, accepted in pushes(gateway, forge, repo, 2)] == [False, False]


def test_a_fetch_only_repository_takes_no_push(shell, forge):
    shell("git clone -q $FORGE/acme/docs .")
    forge.origin.forget()
    said = shell("git push origin @:agent/x", ok=False).stderr
    assert "remote: Egress refused this request (ref-not-allowed)" in said
    assert "listed for fetching only" in said
    assert forge.origin.received_nothing()


def test_a_ref_that_the_server_rejects_is_recorded_as_not_accepted(shell, forge, gateway, repo):
    hook = forge.path(repo) / "hooks/update"
    hook.write_text('#!/bin/sh\ntest "$1" = refs/heads/agent/yes\n')
    hook.chmod(0o755)
    shell("git push origin @:refs/heads/agent/yes @:refs/heads/agent/no", ok=False)
    assert dict(pushes(gateway, forge, repo, 2)) == {
        "refs/heads/agent/yes": True,
        "refs/heads/agent/no": False,
    }


PUSH = "git push origin @:refs/heads/agent/x"
CARRIERS = {
    "file": f'echo "$S" > f; git add f; git commit -qm f; {PUSH}',
    "history": f'echo "$S" > f; git add f; git commit -qm f; git revert --no-edit @; {PUSH}',
    "message": f'git commit -q --allow-empty -m "key: $S"; {PUSH}',
    "name": f'touch "./$S"; git add .; git commit -qm f; {PUSH}',
    "delta": f'sed -i "900a $(seq -s: 42) $S" long; git commit -qam f; {PUSH}',
    "tag": 'git tag -am "key: $S" v1; git push origin v1',
    "ref": 'git push origin "@:refs/heads/agent/$S"',
    "option": f'{PUSH} -o "note=$S"',
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_secret_anywhere_in_a_push_is_a_leak(shell, forge, gateway, repo, carrier):
    said = shell(CARRIERS[carrier], ok=False, S=PROTECTED).stderr
    assert "Egress refused this push (leak)" in said
    assert posted(forge) == []
    record = gateway.wait_for_record("request", path=f"/{repo}/git-receive-pack")
    assert (record["reason"], record["findings"][0]["kind"]) == ("leak", "protected")
    assert PROTECTED not in gateway.log
    shell(
        f"git tag -l | xargs git tag -d; git reset -q --hard origin/main; {CARRIERS[carrier]}",
        S="ok",
    )
    assert len(forge.refs(repo)) == 2


def key():
    return "sk-ant-" + "api03-" + secrets.token_urlsafe(70)[:93] + "AA"


def jwt():
    parts = ({"alg": "HS256", "typ": "JWT"}, {"sub": secrets.token_hex(8), "name": "Ann"})
    encoded = [base64.urlsafe_b64encode(json.dumps(each).encode()).decode() for each in parts]
    return ".".join([*encoded, secrets.token_urlsafe(32)]).replace("=", "")


def refusal_of(gateway, name):
    return gateway.wait_for_record("request", path=f"/{name}/git-receive-pack", decision="deny")


PLACEHOLDER = """mkdir -p conf; { seq 500; echo "KEY=${S:0:13}xxxx"; seq 500; } > conf/app.ini
    git add .; git commit -qm placeholder"""
TYPED_OVER = 'sed -i "s/KEY=.*/KEY=$S/" conf/app.ini; git commit -qam key'


@pytest.mark.parametrize(
    "script",
    [
        f"{PLACEHOLDER}; {PUSH}; {TYPED_OVER}",
        # The longer version is sent whole, and the one with the key as a delta of it.
        f"{PLACEHOLDER}; {TYPED_OVER}; git checkout @~ conf; seq 900 >> conf/app.ini\n"
        "git commit -qam undo; git tag key @~",
    ],
    ids=["the server has the base", "the pack has the base"],
)
def test_a_key_typed_over_a_placeholder_is_found_with_its_file(shell, forge, gateway, repo, script):
    commit = shell(f"{script}; git rev-parse -q --verify key || git rev-parse @", S=key()).stdout
    forge.origin.forget()
    said = shell(PUSH, ok=False).stderr
    assert f"conf/app.ini, in commit {commit[:12]}" in said
    assert posted(forge) == []
    (finding,) = refusal_of(gateway, repo)["findings"]
    assert (finding["file"], finding["commit"]) == ("conf/app.ini", commit.strip())


def test_a_client_that_sends_a_thin_pack_anyway_is_refused(shell, forge, gateway, repo, tmp_path):
    old = shell(f"{PLACEHOLDER}; {PUSH}; git rev-parse @", S=key()).stdout.strip()
    pack = "printf '@\\n^@~\\n' | git pack-objects -q --revs --thin --stdout > .git/thin"
    new = shell(f"{TYPED_OVER}; {pack}; git rev-parse @", S=key()).stdout.strip()
    body = commands(old=old, new=new) + (tmp_path / ".git/thin").read_bytes()
    forge.origin.forget()
    answer = gateway.request("POST", forge.url(f"{repo}/git-receive-pack"), body=body)
    assert (answer.refusal, "--no-thin" in answer.text) == ("uninspectable", True)
    assert forge.origin.received_nothing()


def test_one_line_waives_the_sample_tokens_of_a_push_and_no_other(
    proxy, shell, forge, repo, tmp_path
):
    add = 'mkdir -p tests; echo "token = \'$S\'" > "tests/$F"; git add .; git commit -qm test'
    for file in ("test_a.py", "é b.py"):
        shell(add, S=jwt(), F=file)
    said = shell(PUSH, ok=False).stderr
    fix = yaml.safe_load(re.search(r"add to the policy: (.*)\)$", said, re.MULTILINE)[1])
    entry = {"repo": forge.url(repo), "push": "agent/*", "credential": "GIT_TOKEN"}
    waiving = proxy({"git": [entry, *fix["git"]]}, env={"GIT_TOKEN": TOKEN})
    assert waiving.run("bash", "-ec", PUSH, env=GIT_ENV, cwd=tmp_path).status == 0
    findings = waiving.wait_for_record("request", method="POST")["findings"]
    assert {(each["file"], each["outcome"]) for each in findings} == {
        ("tests/test_a.py", "ignored"),
        ("tests/é b.py", "ignored"),
    }
    shell(add, S=jwt(), F="test_c.py")
    assert "tests/test_c.py" in waiving.run("bash", "-ec", PUSH, env=GIT_ENV, cwd=tmp_path).stderr


def test_an_entrys_waiver_covers_its_format_and_never_protected_data(shell, forge):
    forge.create("team/waived")
    shell(f"git clone -q $FORGE/team/waived .; {CARRIERS['file']}", S=jwt())
    said = shell(CARRIERS["file"], ok=False, S=PROTECTED).stderr
    assert ("(leak)" in said, "ignore" in said) == (True, False)


def test_a_finding_early_in_a_long_file_still_names_it(shell, forge, gateway, repo):
    big = '{ echo "$S"; head -c 10M /dev/urandom; } > big; git add big; git commit -qm big'
    assert "It is in big, in commit" in shell(f"{big}; {PUSH}", ok=False, S=PROTECTED).stderr
    assert all(len(body) < 1000 for body in posted(forge))


@pytest.fixture
def shared(forge, shell, repo):
    """`agent/x` is someone else's, with two commits of its own, and is checked out."""
    forge.git(repo, "branch", "agent/x", "main")
    for number in range(2):
        forge.commit(repo, {"theirs": f"{number}\n"}, branch="agent/x")
    shell("git fetch -q; git checkout -q agent/x")
    return repo


COMMIT = "git commit -q --allow-empty -m more"
FORWARD = {
    "a commit": COMMIT,
    "a merge": "git merge -q --no-edit main",
    "a merge into another branch": "git checkout -q main; git merge -q --no-edit agent/x",
    "a shallow clone": "git clone -q --depth 1 -b agent/x $(git remote get-url origin) s\n"
    f"cd s; {COMMIT}",
    "commits that the server has": f"{COMMIT}; {COMMIT}; git push origin @:refs/heads/agent/y",
    "a commit upon those": f"{COMMIT}; git push origin @:refs/heads/agent/y; {COMMIT}",
    "the same, streamed": f"{COMMIT}; git push origin @:refs/heads/agent/y\n"
    "head -c 9M /dev/urandom > big; git add big; git commit -qm big",
}


@pytest.mark.parametrize("how", FORWARD)
def test_a_branch_that_the_run_did_not_create_moves_forward(shell, forge, shared, how):
    head = shell(f"{FORWARD[how]}; {PUSH}; git rev-parse @").stdout.strip()
    assert forge.refs(shared)["refs/heads/agent/x"] == head


REWRITES = {
    "amended": "git commit -q --amend -m other",
    "wound back": "git reset -q --hard @~",
    "another branch": "git checkout -q main",
    "no history": "git checkout -q --orphan empty; git commit -qm empty",
    "pushed elsewhere": "git commit -q --amend -m other; git push origin @:refs/heads/agent/y",
    "named in a message": 'git commit -q --amend -m "parent $(git rev-parse @)"',
    "streamed": "head -c 9M /dev/urandom > big; git add big; git commit -q --amend -m big",
}


@pytest.mark.parametrize("how", REWRITES)
def test_a_branch_that_the_run_did_not_create_is_not_rewritten(shell, forge, shared, how):
    shell(REWRITES[how])
    before = forge.refs(shared)
    forge.origin.forget()
    said = shell(f"{PUSH} --force", ok=False).stderr
    assert "(ref-not-allowed)" in said
    assert "is not a fast-forward" in said
    assert "force: [agent/x]" in said
    assert forge.refs(shared) == before
    whole = [r for r in forge.origin.requests if r.path.endswith("receive-pack") and r.complete]
    assert all(r.size == 4 for r in whole)


@pytest.mark.parametrize("branch", ["agent/own", "agent/wip-1"])
def test_the_runs_own_branch_and_one_under_force_are_rewritten(shell, forge, repo, branch):
    if "wip" in branch:
        forge.git(repo, "branch", branch, "main")
    push = f"git push -f origin @:refs/heads/{branch}"
    head = shell(f"{push}; {REWRITES['no history']}; {push}; git rev-parse @").stdout.strip()
    assert forge.refs(repo)[f"refs/heads/{branch}"] == head


def test_claiming_to_create_a_branch_does_not_make_it_the_runs(shell, forge, gateway, shared):
    claim = commands(new=forge.refs(shared)["refs/heads/main"]) + pack()
    assert (
        b"ng " in gateway.request("POST", forge.url(f"{shared}/git-receive-pack"), body=claim).body
    )
    assert "not a fast-forward" in shell(f"{REWRITES['amended']}; {PUSH} -f", ok=False).stderr


def test_a_tag_that_the_run_did_not_create_stays_where_it_is(shell, forge, repo):
    forge.git(repo, "tag", "v1", "main")
    assert "would move the tag" in shell("git push -f origin @:refs/tags/v1", ok=False).stderr
    assert posted(forge) == []


def test_a_server_that_does_not_answer_the_question_gets_no_push(shell, forge, shared):
    shell(FORWARD["commits that the server has"])
    forge.origin.routes[f"/{shared}/git-upload-pack"] = lambda request: Reply("", 500)
    before = forge.refs(shared)
    assert "did not say whether" in shell(PUSH, ok=False).stderr
    assert forge.refs(shared) == before


@pytest.mark.parametrize("command", ["push origin @:refs/heads/$REF", "fetch origin $REF"])
def test_a_ref_that_is_too_long_is_refused_with_the_limit(shell, repo, command):
    said = shell(f"git {command}", ok=False, REF="agent" + "/abcdefghij" * 100).stderr
    assert "the limit is 1,024" in said


def test_a_push_under_a_plain_rule_is_scanned_and_recorded_too(proxy, forge, shell, repo, tmp_path):
    plain = proxy(
        {"allow": [f"git.test:{forge.origin.port}"], "credentials": {"T": {"hosts": ["git.test"]}}},
        env={"T": TOKEN},
    )
    url = forge.url(repo).replace("://", f"://ann:{plain.dummy('T')}@")
    script = f"git remote set-url origin {url}; {PLACEHOLDER}; {PUSH} -o kept; {TYPED_OVER}; {PUSH}"
    said = plain.run("bash", "-ec", script, env=GIT_ENV | {"S": key()}, cwd=tmp_path).stderr
    assert "It is in conf/app.ini" in said
    assert [b"kept" in body for body in posted(forge)] == [True]
    assert [accepted for _, accepted in pushes(plain, forge, repo, 2)] == [True, False]


def test_source_code_that_only_looks_escaped_is_pushed(shell, forge, repo):
    code = 'p = &value; printf("' + "%s " * 12 + '");'
    shell(CARRIERS["file"], S=code)
    assert forge.git(repo, "show", "agent/x:f") == code + "\n"


def test_a_forbidden_push_is_scanned_too(shell, gateway, repo):
    shell('git commit -q --allow-empty -m "$S"; git push origin @:main', ok=False, S=PROTECTED)
    record = gateway.wait_for_record("request", path=f"/{repo}/git-receive-pack")
    assert (record["reason"], len(record["findings"])) == ("ref-not-allowed", 1)


def test_push_options_and_server_options_do_not_arrive(shell, forge, gateway, repo):
    shell(f"git fetch -o some-note; {PUSH} -o some-note", GIT_USER_AGENT="git/some-note")
    assert "refs/heads/agent/x" in forge.refs(repo)
    assert b"some-note" not in forge.origin.raw
    assert "without its push options" in gateway.log


def test_a_shallow_sha256_clone_pushes(shell, forge, gateway):
    forge.create("team/wide", object_format="sha256")
    forge.commit("team/wide", {"second": "text"})
    shell(f"git clone -q --depth 1 $FORGE/team/wide .; git commit -qm x --allow-empty; {PUSH}")
    assert pushes(gateway, forge, "team/wide", 1) == [("refs/heads/agent/x", True)]


@pytest.mark.parametrize("http", ["HTTP/1.1", "HTTP/2"])
@pytest.mark.parametrize("megabytes", [2, 12], ids=["held", "streamed"])
def test_a_push_larger_than_the_post_buffer(shell, forge, gateway, repo, megabytes, http):
    shell(f"git config http.version {http}; head -c {megabytes}M /dev/urandom > big; git add big")
    shell(
        'git commit -qm big; git branch clean; echo "$S" > z; git add z; git commit -qm z',
        S=PROTECTED,
    )
    assert "(ref-not-allowed)" in shell("git push origin clean:main", ok=False).stderr
    assert set(posted(forge)) == {b"0000"}
    assert "(leak)" in shell(PUSH, ok=False).stderr
    assert set(forge.refs(repo)) == {"refs/heads/main"}
    assert not any(r.complete and r.size > 4 for r in forge.origin.requests)
    shell("git push origin clean:refs/heads/agent/x")
    assert forge.git(repo, "cat-file", "-s", "agent/x:big") == f"{megabytes * 2**20}\n"
    assert [accepted for _, accepted in pushes(gateway, forge, repo, 3)] == [False, False, True]


def test_a_pack_cannot_be_redacted_so_it_is_blocked(proxy, forge, repo, tmp_path):
    entry = {"repo": forge.url(repo), "push": "agent/*", "credential": "GIT_TOKEN"}
    policy = {"git": [entry], "leaks": {"action": "redact", "protect": ["env:S"]}}
    gateway = proxy(policy, env={"GIT_TOKEN": TOKEN, "S": PROTECTED})
    done = gateway.run(
        "bash", "-ec", CARRIERS["file"], env=GIT_ENV | {"S": PROTECTED}, cwd=tmp_path
    )
    assert "(leak)" in done.stderr
    assert posted(forge) == []


@pytest.mark.docker
def test_a_sandbox_clones_and_pushes_by_a_git_entry(run_sandboxed, portal, forge):
    portal.serve(forge.origin)
    entry = {"repo": "https://git.test/acme/shop", "push": ["agent/*"], "credential": "GIT_TOKEN"}
    script = """cd /tmp; git clone -q git@git.test:acme/shop.git; cd shop; cat README; env
        git -c user.name=A -c user.email=a@example.com commit -qm work --allow-empty
        git push -q origin @:refs/heads/agent/boxed; ! git push origin @:main
        ! git clone https://git.test/acme/shop-private"""
    main = forge.refs("acme/shop")["refs/heads/main"]
    run = run_sandboxed({"git": [entry]}, "sh", "-ec", script, env={"GIT_TOKEN": TOKEN})
    assert run.status == 0, run.stderr
    assert "This is acme/shop." in run.stdout
    assert TOKEN not in run.stdout + run.stderr
    assert "refs/heads/main may not be pushed" in run.stderr
    assert [(r["ref"], r["accepted"]) for r in run.records("push")] == [
        ("refs/heads/agent/boxed", True),
        ("refs/heads/main", False),
    ]
    assert forge.refs("acme/shop")["refs/heads/main"] == main
    assert "refs/heads/agent/boxed" in forge.refs("acme/shop")


@pytest.mark.docker
def test_a_sandbox_clones_with_a_dummy_in_the_url(run_sandboxed, portal, forge):
    portal.serve(forge.origin)
    policy = {"allow": ["git.test"], "credentials": {"GIT_TOKEN": {"hosts": ["git.test"]}}}
    script = """cd /tmp; ! git clone -q https://git.test/acme/docs
        git clone -q "https://ann:$GIT_TOKEN@git.test/acme/docs"
        cat docs/README docs/.git/config"""
    run = run_sandboxed(policy, "sh", "-ec", script, env={"GIT_TOKEN": TOKEN})
    assert "This is acme/docs." in run.stdout, run.stderr
    assert TOKEN not in run.stdout
    assert run.records("request")[-1]["credentials"] == ["GIT_TOKEN"]
