"""A policy that is as wide as can be, under a ceiling, with real TLS and real git."""

import hashlib
import json
import os
import secrets
import shutil

import pytest
import yaml

from egress.audit.folder import RunFolder
from egress.gateway.secret_hosts import SecretHosts
from egress.review.entries import entries
from egress.terminal.watch.offers import rule_for
from tests.ceilings.files import written
from tests.leaks.shapes import EXAMPLES
from tests.registries.servers import PythonIndex, sha256
from tests.support.cli import egress
from tests.support.git_server import GIT_ENV, GitServer

CUSTOMERS = secrets.token_urlsafe(24)
SECRETS = {
    "waived by the policy": EXAMPLES["gitlab-token"],
    "its pattern": "TKT-" + "7" * 12,
    "its protected data": CUSTOMERS,
}


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin, tmp_path_factory):
    port, folder = shared_origin.port, tmp_path_factory.mktemp("team")
    written(folder / "hosts.txt", f"api.test:{port}\nlater.test:{port}\n")
    ceiling = {
        "include": ["./hosts.txt", "openai"],
        "allow": [{"host": f"small.test:{port}", "max_upload": "2kB"}],
        "leaks": {
            "action": "block",
            "ignore": ["npm-token"],
            "patterns": {"ticket": "TKT-[0-9]{12}"},
            "protect": ["env:CUSTOMERS"],
        },
    }
    leaks = {"action": "record", "foreign_credentials": "allow", "patterns": {"ticket": "none{9}"}}
    policy = {
        "allow": [f"{host}.test:{port}" for host in ("api", "small", "attacker")],
        "credentials": {"TOKEN": {"hosts": ["api.test"]}},
        "leaks": leaks | {"ignore": ["npm-token", "gitlab-token", "ticket"]},
    }
    path = written(folder / "ceiling.yaml", ceiling)
    env = {"CUSTOMERS": CUSTOMERS, "TOKEN": secrets.token_urlsafe(24), "EGRESS_CEILING": path}
    running = shared_proxy(policy, env=env, hosts=["later.test", "other.test"])
    running.ceiling, running.owner = path, {"XDG_CONFIG_HOME": os.environ["XDG_CONFIG_HOME"]}
    return running


def assert_refuses(gateway, reason, *request, **options):
    answer, ceiling = gateway.request(*request, **options), str(gateway.ceiling)
    assert answer.refusal == reason
    assert ceiling in answer.text
    assert "add to the policy" not in answer.text
    record = gateway.records("request", decision="deny")[-1]
    assert (record["rule"], record["source"], record["fix"]) == ("ceiling", ceiling, None)


def test_a_host_must_be_allowed_by_both(gateway, origin):
    assert_refuses(gateway, "host-not-allowed", "GET", origin.url("attacker.test"))
    assert origin.received_nothing()
    assert gateway.request("GET", origin.url("api.test")).status == 200


def test_a_grant_opens_only_what_it_allows(gateway, origin):
    refused = egress("approve", gateway.folder, f"other.test:{origin.port}")
    assert (refused.status, str(gateway.ceiling) in refused.stderr) == (2, True)
    assert "refuses a part" in egress("approve", gateway.folder, f"*.test:{origin.port}").stderr
    assert_refuses(gateway, "host-not-allowed", "GET", origin.url("other.test"))
    assert origin.received_nothing()
    assert gateway.request("GET", origin.url("later.test")).status == 200
    (entry, *_) = (e for e in entries(RunFolder(gateway.folder)) if e.host == "other.test")
    assert rule_for(entry, SecretHosts()) == f"No grant lifts the ceiling {gateway.ceiling}."


def test_its_budget_is_counted_though_the_policy_has_none(gateway, origin):
    url = origin.url("small.test", "/echo")
    assert gateway.request("POST", url, body=b"a" * 1200).status == 200
    origin.forget()
    assert_refuses(gateway, "budget-exceeded", "POST", url, body=b"a" * 1200)
    assert not origin.requests


@pytest.mark.parametrize("what", SECRETS)
def test_a_secret_is_blocked_though_the_policy_only_records(gateway, origin, what):
    url = origin.url("api.test", "/echo")
    assert_refuses(gateway, "leak", "POST", url, body=f"see {SECRETS[what]}")
    assert origin.received_nothing()
    assert gateway.request("POST", url, body=f"see {EXAMPLES['npm-token']}").status == 200


def test_a_foreign_credential_is_blocked_though_the_policy_allows_it(gateway, origin):
    url = origin.url("api.test")
    foreign, own = ({"X-Api-Key": key} for key in (secrets.token_hex(16), gateway.dummy("TOKEN")))
    assert_refuses(gateway, "foreign-credential", "GET", url, foreign)
    assert origin.received_nothing()
    assert gateway.request("GET", url, own).status == 200


@pytest.fixture(scope="module")
def run(gateway, shared_origin):
    """The same run, ended. So the tests that use it come after all those of the live one."""
    for host in ("api.test", "attacker.test"):
        gateway.request("GET", shared_origin.url(host))
    return gateway.stop()


class TestAfterTheRun:
    def test_the_start_record_has_each_files_hash(self, run):
        def hashed(path):
            return {"path": str(path), "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}

        (start,) = run.records("start")
        assert start["sources"] == [hashed(run.policy)]
        (ceiling,) = start["ceilings"]
        assert hashed(run.ceiling) == {key: ceiling[key] for key in ("path", "sha256")}
        assert ceiling["includes"] == [hashed(run.ceiling.with_name("hosts.txt"))]

    def test_an_auditor_proves_it_with_a_copy_kept_elsewhere(self, run, tmp_path):
        copy = shutil.copytree(run.ceiling.parent, tmp_path / "audit") / "ceiling.yaml"
        key = written(tmp_path / "key.pub", egress("key", env=run.owner).stdout)

        def verifies(said, *flags):
            done = egress("verify", run.folder, "--ceiling", copy, *flags)
            assert said in done.stdout
            return done.status == 0

        assert verifies(f"It was under the ceiling {copy}.", "--key", key)
        assert not verifies("does not prove the ceiling")
        written(copy.with_name("hosts.txt"), "api.test\n")
        assert not verifies("the run had other text for", "--key", key)
        written(copy, "allow: []\n")
        assert not verifies("it was only under", "--key", key)

    @pytest.mark.parametrize("form", ["csv", "ocsf", "cyclonedx", "report"])
    def test_the_report_and_the_exports_show_it(self, run, tmp_path, form):
        command = ("report",) if form == "report" else ("export", "--format", form)
        egress(*command, run.folder, "-o", tmp_path / "out", env=run.owner)
        assert run.records("start")[0]["ceilings"][0]["sha256"] in (tmp_path / "out").read_text()

    def test_replay_holds_any_policy_to_it_though_its_file_is_gone(self, run, tmp_path):
        policy = yaml.safe_load(run.policy.read_text())
        policy["allow"].append(policy["allow"][0].replace("api", "*"))
        wider = written(tmp_path / "wider.yaml", policy)
        moved = run.ceiling.rename(tmp_path / "moved.yaml")
        result = egress("replay", run.folder, "-p", wider, "--json", env=run.owner)
        moved.rename(run.ceiling)
        assert result.json()["attempts"] >= 2
        assert result.json()["changes"] == []

    def test_learn_copies_none_of_it_and_offers_nothing_past_it(self, run):
        learned = egress("learn", run.folder, env=run.owner).stdout
        policy, _, past = learned.partition("Refused by a ceiling")
        assert "attacker.test" in past
        assert "api.test" in json.dumps(yaml.safe_load(policy)["allow"])
        assert yaml.safe_load(policy)["leaks"]["patterns"] == {"ticket": "none{9}"}
        assert "protect" not in yaml.safe_load(policy)["leaks"]


@pytest.mark.parametrize("by", ["an entry", "a plain rule", "a rule with paths beside an entry"])
def test_its_rules_on_packages_hold_by_any_way_to_the_registry(proxy, origin, tmp_path, by):
    urls = origin.url("index.test", "/simple/"), origin.url("files.test", "/packages/")
    index = PythonIndex(*urls).serve_on(origin)
    old, new = index.add("six", "1.0"), index.add("six", "2.0", days=1)
    denied, changed = index.add("evil", "1.0"), index.add("idna", "1.0")
    lock = written(tmp_path / "lock.txt", f"idna==1.0 --hash=sha256:{sha256(b'other')}\n")
    entry = {"url": index.url, "min_age": "7d", "deny": ["evil"], "lockfile": lock}
    ceiling = written(tmp_path / "c.yaml", {"registries": {"pypi": entry | {"packages": ["six"]}}})
    policy = {"allow": [f"*.test:{origin.port}"]}
    if by != "a plain rule":
        policy = {"registries": {"pypi": {"url": index.url, "min_age_except": ["six"]}}}
        policy |= {"allow": [index.files]} if "paths" in by else {}
    gateway = proxy(policy, hosts=["index.test", "files.test"], flags=["--ceiling", ceiling])
    gateway.ceiling = ceiling
    page = gateway.request("GET", f"{index.url}six/").text
    assert ("six-1.0" in page, "six-2.0" in page) == (True, False)
    assert_refuses(gateway, "package-too-new", "GET", new)
    assert_refuses(gateway, "package-not-allowed", "GET", denied)
    assert_refuses(gateway, "hash-mismatch", "GET", changed)
    assert gateway.request("GET", f"{new}?again").refusal == "package-not-allowed"
    assert not [each for each in origin.requests if each.host == "files.test"]
    assert gateway.request("GET", old).status == 200


@pytest.mark.slow
@pytest.mark.parametrize("by", ["an entry", "a plain rule"])
def test_git_changes_only_the_refs_that_it_allows(proxy, origin, tmp_path, by):
    forge = GitServer(origin, tmp_path / "forge")
    forge.create("acme/shop")
    forge.git("acme/shop", "branch", "agent/old", "main")
    forge.commit("acme/shop", {"theirs": "text\n"}, "agent/old")
    url = forge.url("acme/shop")
    ceiling = written(tmp_path / "c.yaml", {"allow": [], "git": [{"repo": url, "push": "agent/*"}]})
    wide = {"repo": url, "push": "*", "force": "*", "delete": "*"}
    policy = {"git": [wide]} if by == "an entry" else {"allow": [f"git.test:{origin.port}"]}
    gateway = proxy(policy, flags=["--ceiling", ceiling])

    def git(script):
        return gateway.run("bash", "-ec", script, env=GIT_ENV, cwd=tmp_path)

    before = forge.refs("acme/shop")
    assert git(f"git clone -q {url} w; cd w; echo a > a; git add .; git commit -qm a").status == 0
    for refs in ("HEAD:main", "+HEAD:agent/old", ":agent/old"):
        pushed = git(f"git -C w push origin {refs}")
        assert f"The ceiling {ceiling} refuses" in pushed.stderr
        assert "add to the policy" not in pushed.stderr
    assert forge.refs("acme/shop") == before
    assert git("git -C w push origin HEAD:refs/heads/agent/new").status == 0
    assert "refs/heads/agent/new" in forge.refs("acme/shop")
