"""Real git-lfs through `egress proxy`, against a real Gitea and a stand-in with a storage host."""

import hashlib
import json
import re
import secrets

import pytest
import yaml

from egress.audit.folder import RunFolder
from egress.authoring.learn.policy import learn
from egress.authoring.replay import replay
from egress.policyfile.load import load_policy
from tests.e2e.test_git import jwt
from tests.support.git_gitea import USER, gitea
from tests.support.git_server import GIT_ENV, GitServer
from tests.support.routes import Reply

PROTECTED = secrets.token_urlsafe(24)
PUSH = "git push -q origin @:refs/heads/agent/x"
ADD = "git lfs track '*.bin' >&2; git add .; git commit -qm data"


def shell_of(gateway, folder):
    def run(script, ok=True, **env):
        env = GIT_ENV | {"GIT_CONFIG_GLOBAL": folder / "gitconfig"} | env
        script = f"git lfs install --skip-repo >&2; mkdir -p work; cd work\n{script}"
        done = gateway.run("bash", "-ec", script, env=env, cwd=folder, timeout=90)
        assert (done.status == 0) == ok, done.stdout + done.stderr
        return done

    return run


def oid_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def forge(ca):
    with gitea(ca) as running:
        yield running


def entry(forge, name="*", **keys):
    return {"repo": forge.url(name), "credential": "GIT_TOKEN", **keys}


@pytest.fixture(scope="module")
def gateway(shared_proxy, forge):
    policy = {"git": [entry(forge, push=["agent/*"])], "leaks": {"protect": ["env:PROTECTED"]}}
    env = {"GIT_TOKEN": forge.token, "PROTECTED": PROTECTED}
    return shared_proxy(policy, env=env)


@pytest.fixture
def shell(gateway, tmp_path):
    return shell_of(gateway, tmp_path)


@pytest.fixture
def repo(forge, shell):
    name = forge.create()
    shell(f"git clone -q {forge.url(name)} .")
    return name


def test_with_the_hook_installed_a_push_without_objects_passes(shell, forge, gateway, repo):
    shell(f"git lfs install --local; git commit -q --allow-empty -m work; {PUSH}")
    assert "refs/heads/agent/x" in shell("git ls-remote").stdout
    assert [r for r in gateway.records("request", decision="deny") if repo in r["path"]] == []


def test_objects_go_up_and_come_down_whole_and_the_token_stays_outside(
    shell, forge, gateway, repo, tmp_path
):
    shell(f"head -c 9M /dev/urandom > big.bin; seq 900 > small.bin; {ADD}; {PUSH}")
    clone = f"git clone -q -b agent/x {forge.url(repo)} ../again"
    said = shell(
        f"{clone}; cmp big.bin ../again/big.bin; cmp small.bin ../again/small.bin",
        GIT_TRACE="1",
        GIT_CURL_VERBOSE="1",
        LFS_DEBUG_HTTP="1",
    ).stderr
    assert forge.has_object(oid_of(tmp_path / "work/big.bin"))
    assert "objects/batch" in said
    assert forge.token not in said + gateway.log
    assert "Authorization" not in said


def test_each_of_many_objects_is_verified_as_itself(shell, forge, gateway, repo, tmp_path):
    shell(f"for n in $(seq 30); do echo {repo} $n > $n.bin; done; {ADD}; {PUSH}")
    assert all(forge.has_object(oid_of(tmp_path / f"work/{n}.bin")) for n in range(1, 31))
    calls = gateway.records("request", method="POST")
    ids = {each["id"] for each in calls if repo in each["path"] and "lfs/verify" in each["path"]}
    assert len(ids) == 30
    assert {each["status"] for each in gateway.records("response") if each["id"] in ids} == {200}
    path = next(each["path"] for each in calls if each["id"] in ids)
    other = json.dumps({"oid": "0" * 64, "size": 1}).encode()
    answer = gateway.request("POST", f"https://gitea.test:{forge.port}{path}", body=other)
    assert answer.refusal == "malformed-request"


def test_an_object_with_a_secret_is_refused_and_git_says_why(shell, forge, repo, tmp_path):
    said = shell(f'echo "$S" > notes.bin; {ADD}; {PUSH}', ok=False, S=PROTECTED)
    oid = oid_of(tmp_path / "work/notes.bin")
    assert f"It is in the LFS object {oid[:10]}" in said.stdout + said.stderr
    assert not forge.has_object(oid)
    shell(f"git reset -q --hard origin/main; echo plain > notes.bin; {ADD}; {PUSH}")
    assert forge.has_object(oid_of(tmp_path / "work/notes.bin"))


def test_the_refusal_of_a_sample_token_gives_the_line_that_waives_it(
    proxy, shell, forge, repo, tmp_path
):
    said = shell(f'echo "$S" > sample.bin; {ADD}; {PUSH}', ok=False, S=jwt())
    fix = yaml.safe_load(re.search(r"add to the policy:\n(.*)", said.stdout + said.stderr)[1])
    policy = {"git": [entry(forge, push=["agent/*"]), *fix["git"]]}
    shell_of(proxy(policy, env={"GIT_TOKEN": forge.token}), tmp_path)(PUSH)
    assert forge.has_object(oid_of(tmp_path / "work/sample.bin"))


def test_an_upload_for_a_forbidden_branch_is_refused(shell, forge, repo, tmp_path):
    said = shell(f"echo {repo} > a.bin; {ADD}; git push origin @:main", ok=False)
    assert "refs/heads/main may not be pushed" in said.stdout + said.stderr
    assert not forge.has_object(oid_of(tmp_path / "work/a.bin"))


def test_a_fetch_only_repository_gives_objects_and_takes_none(proxy, shell, forge, repo, tmp_path):
    shell(f"echo {repo} > a.bin; {ADD}; {PUSH}")
    reader = proxy({"git": [entry(forge, repo)]}, env={"GIT_TOKEN": forge.token})
    (tmp_path / "other").mkdir()
    other = shell_of(reader, tmp_path / "other")
    assert other(f"git clone -q -b agent/x {forge.url(repo)} .; cat a.bin").stdout == f"{repo}\n"
    other(f"echo more >> a.bin; {ADD}")
    for command in ("git lfs push origin agent/x", "git lfs lock a.bin"):
        said = other(command, ok=False)
        assert "(ref-not-allowed)" in said.stdout + said.stderr
    assert not forge.has_object(oid_of(tmp_path / "other/work/a.bin"))


def test_a_lock_is_taken_and_given_back_but_not_broken(shell, repo):
    shell(f"git checkout -qb agent/x; echo {repo} > a.bin; {ADD}; {PUSH}; git lfs lock a.bin")
    assert "needs `force`" in shell("git lfs unlock --force a.bin", ok=False).stderr
    assert "a.bin" in shell("git lfs locks").stdout
    assert shell("git lfs unlock a.bin >&2; git lfs locks").stdout == ""


def test_gitea_tells_a_fast_forward_from_a_rewrite(shell, forge, repo):
    forge.api("POST", f"repos/{USER}/{repo}/branches", {"new_branch_name": "agent/x"})
    commit = "git commit -q --allow-empty -m"
    shell(f"{commit} one; {commit} two; git push -q origin @:refs/heads/agent/y; {PUSH}")
    amend = f"{commit} other --amend; git push -qf origin @:refs/heads/agent/y"
    assert "is not a fast-forward" in shell(f"{amend}; {PUSH} -f", ok=False).stderr
    tip = forge.api("GET", f"repos/{USER}/{repo}/branches/agent/x")["commit"]
    assert tip["message"] == "two\n"


def test_what_is_learned_under_a_plain_rule_carries_the_same_work(proxy, forge, tmp_path):
    name, env = forge.create(), {"GIT_TOKEN": forge.token}
    policy = {
        "allow": [f"gitea.test:{forge.port}"],
        "credentials": {"GIT_TOKEN": {"hosts": ["gitea.test"]}},
    }
    url = forge.url(name).replace("://", f"://{USER}:$GIT_TOKEN@")
    work = f"""git clone -q {url} .; git fetch -q; git merge -q origin/agent/x || true
        echo $RANDOM$RANDOM >> a.bin; {ADD}; {PUSH}; git clone -q -b agent/x {url} ../again
        cmp a.bin ../again/a.bin"""
    for each in ("first", "second"):
        (tmp_path / each).mkdir()
    first = proxy(policy, env=env)
    shell_of(first, tmp_path / "first")(work)
    assert first.records("request", decision="deny") == []
    folder = RunFolder(first.stop().folder)
    (tmp_path / "learned.yaml").write_text(learn(folder, tmp_path))
    learned = load_policy(tmp_path / "learned.yaml")
    assert (learned.allow, [each.push for each in learned.git]) == ((), [("agent/x",)])
    assert replay(folder, learned).now_refused == 0
    keys = yaml.safe_load((tmp_path / "learned.yaml").read_text())
    keys["upstream"].pop("ca")
    second = proxy(keys, env=env)
    shell_of(second, tmp_path / "second")(work)
    assert replay(RunFolder(second.stop().folder), load_policy(second.policy)).changes == []


@pytest.fixture
def stored(make_origin, tmp_path):
    """A forge that keeps objects on another host behind signed URLs, as GitHub does."""
    server, storage, objects = GitServer(make_origin(), tmp_path), make_origin(), {}
    key_id = "AKIA" + "".join(secrets.choice("ABCDEFGHJKLMNPQRSTUVWXYZ234567") for _ in range(16))
    signed = f"X-Amz-Credential={key_id}%2Fs3&X-Amz-Signature={secrets.token_hex(32)}&jwt={jwt()}"

    def batch(request):
        call = json.loads(request.body)
        for each in call["objects"]:
            href = storage.url("storage.test", f"/o/{each['oid']}?{signed}")
            each["actions"] = {call["operation"]: {"href": href, "header": {"X-Key": "open"}}}
            each["authenticated"] = True
        kind = {"content-type": "application/vnd.git-lfs+json"}
        return Reply(json.dumps({"objects": call["objects"]}), 200, kind)

    def transfer(request):
        if request.header("x-key") != "open":
            return Reply("", 403)
        if request.method == "PUT":
            objects[request.path] = bytes(request.body)
            return Reply("")
        return Reply(objects[request.path])

    server.create("acme/shop")
    server.origin.routes["/acme/shop.git/info/lfs/objects/batch"] = batch
    storage.routes["/o/*"] = transfer
    return server, storage


def test_a_large_upload_that_waits_to_be_asked_for_is_asked_for(proxy, stored, tmp_path):
    server, storage = stored
    url, file = server.url("acme/shop"), tmp_path / "big"
    file.write_bytes(bytes(9 * 2**20))
    gateway = proxy({"git": [{"repo": url, "push": "agent/*"}]}, hosts=["storage.test"])
    call = {"operation": "upload", "objects": [{"oid": oid_of(file), "size": 9 * 2**20}]}
    batch = f"{url.removesuffix('.git')}.git/info/lfs/objects/batch"
    offers = json.loads(gateway.request("POST", batch, body=json.dumps(call).encode()).text)
    href = offers["objects"][0]["actions"]["upload"]["href"]
    done = gateway.curl("--http1.1", "--expect100-timeout", 600, "-T", file, href)
    assert done.status == 0, done.stderr
    assert [request.size for request in storage.requests] == [9 * 2**20]


def test_only_an_object_that_was_offered_is_verified(proxy, stored):
    server, storage = stored
    href, path = storage.url("storage.test", "/verify"), "/acme/shop.git/info/lfs/objects/batch"
    first, second, other = ({"oid": digit * 64, "size": 1} for digit in "123")
    offers = [each | {"actions": {"verify": {"href": href}}} for each in (first, second)]
    kind = {"content-type": "application/vnd.git-lfs+json"}
    server.origin.routes[path] = lambda _: Reply(json.dumps({"objects": offers}), 200, kind)
    storage.routes["/verify"] = lambda _: Reply("")
    listed = {"repo": server.url("acme/shop"), "push": "agent/*"}
    gateway = proxy({"git": [listed]}, hosts=["storage.test"])

    def post(url, value):
        return gateway.request("POST", url, body=json.dumps(value).encode())

    post(server.origin.url("git.test", path), {"operation": "upload", "objects": [first, second]})
    for wrong in (other, first | {"size": 2}):
        assert post(href, wrong).refusal == "malformed-request"
    assert storage.received_nothing()
    assert [post(href, each | {"note": "x"}).status for each in (first, second)] == [200, 200]
    assert [json.loads(request.body) for request in storage.requests] == [first, second]


def test_a_storage_host_is_open_only_for_what_the_server_offered(proxy, stored, tmp_path):
    server, storage = stored
    url = server.url("acme/shop")
    listed = {"repo": url, "push": "agent/*", "credential": "GIT_TOKEN"}
    env = {"GIT_TOKEN": secrets.token_hex(20)}
    gateway = proxy({"git": [listed]}, env=env, hosts=["storage.test"])
    shell = shell_of(gateway, tmp_path)
    shell(f"git clone -q {url} .; seq 99 > a.bin; {ADD}; {PUSH}")
    shell(f"git clone -q -b agent/x {url} ../again; cmp a.bin ../again/a.bin")
    put, get = storage.requests
    assert (put.header("authorization"), get.header("authorization")) == (None, None)
    assert put.header("content-length") == str(put.size)
    storage.forget()
    offered = storage.url("storage.test", put.target)
    assert gateway.request("PUT", offered, body=b"x" * put.size).refusal == "malformed-request"
    assert gateway.request("GET", storage.url("storage.test", "/o/x")).refusal == "host-not-allowed"
    assert storage.received_nothing()

    # Under plain rules, as in the `github` preset.
    rules = [f"git.test:{server.origin.port}", f"storage.test:{storage.port}"]
    plain = shell_of(proxy({"allow": rules}), tmp_path)
    plain(f"git clone -q -b agent/x {url} ../third; cmp a.bin ../third/a.bin")
