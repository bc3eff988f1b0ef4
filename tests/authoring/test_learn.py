import random

import pytest
import yaml

from egress.authoring.learn import observed
from egress.authoring.learn.policy import learn
from egress.authoring.replay import replay
from egress.judge import Judge
from egress.policy.normalise import request_for
from egress.policyfile.load import load_policy
from egress.records import Finding
from tests.audit.runs import HOSTILE, Recording, egress, found

OPEN = 'allow: ["*"]\n'
POST = {"method": "POST", "has_body": True}


class Learned:
    def __init__(self, run, folder):
        self.text = learn(run.seal())
        self.keys = yaml.safe_load(self.text)
        (folder / "learned.yaml").write_text(self.text)
        self.policy = load_policy(folder / "learned.yaml")
        self.replayed = replay(run.folder, self.policy)

    def allows(self, method, url):
        return Judge(self.policy).route(request_for(method, url)).decision.allowed


@pytest.fixture
def learned(tmp_path):
    return lambda run: Learned(run, tmp_path)


def test_rules_are_narrowed_to_the_methods_and_folders_that_were_used(learned):
    run = Recording(OPEN)
    for number in range(20):
        run.allowed("api.test", f"/v1/issues/{number}")
        run.allowed("docs.test", f"/topic-{number}/index.html")
    run.allowed("api.test", "/v1/comments", **POST)
    run.allowed("chat.test", "/socket", protocol="wss", port=8443)
    result = learned(run)
    assert result.keys["allow"] == [
        {"host": "api.test", "methods": ["GET"], "paths": ["/v1/issues/**"]},
        {"host": "api.test", "methods": ["POST"], "paths": ["/v1/comments"]},
        {"host": "chat.test", "port": 8443, "methods": ["GET", "POST"], "paths": ["/socket"]},
        {"host": "docs.test", "methods": ["GET"]},
    ]
    assert result.replayed.changes == []


def test_attempts_with_a_finding_and_refusals_are_listed_and_never_granted(learned):
    run = Recording(OPEN + "leaks: {action: record}\n")
    run.allowed("api.test", "/v1/repos/shop/issues", **POST)
    run.allowed("api.test", "/v1/repos/shop/gists", findings=[found("sent")], **POST)
    run.allowed("attacker.test", findings=[found("sent")])
    run.log.write("finding", id=run.opened("late.test"), findings=[found("sent")])
    run.refused("wanted.test")
    result = learned(run)
    assert result.allows("POST", "https://api.test/v1/repos/shop/issues")
    assert not result.allows("POST", "https://api.test/v1/repos/shop/gists")
    assert [rule.host for rule in result.policy.allow] == ["api.test"]
    assert result.policy.leaks.action == "block"
    for words in (
        "#   GET https://attacker.test/:",
        "#   GET https://late.test/:",
        "#   allow: [wanted.test]",
    ):
        assert words in result.text


def test_the_rest_of_the_runs_policy_and_the_terms_of_its_rules_are_kept(learned):
    run = Recording("""
allow:
  - host: api.test
    max_upload: 1MB
    max_rate: 60/min
    leaks: {action: redact, foreign_credentials: allow}
  - {host: db.test, port: 5432, protocol: tcp, addresses: [10.20.0.0/16]}
  - unused.test
deny: [{host: api.test, paths: [/v1/admin/**]}]
credentials: {KEY: {from: "file:/keys/key", hosts: [api.test], in: ["header:X-Key"]}}
leaks: {protect: ["env:DB"], patterns: {shop: "shop_[0-9a-f]{32}"}, action: stop}
registries: {pypi: {url: "https://index.test/simple/", min_age: 7d}, npm: {url: "https://npm.test/"}}
git: [{repo: "https://git.test/a/b", push: [x]}, {repo: "https://git.test/a/unused"}]
upstream: {hosts: {api.test: 192.0.2.1}}
sandbox: {image: agent, env: {CI: ""}, limits: {cpus: 8}}
""")
    run.allowed("api.test", "/v1/a")
    run.allowed("api.test", "/v2/b", **POST)
    run.allowed("index.test", "/simple/six/", rule="registries.pypi")
    run.allowed("git.test", "/a/b.git/git-upload-pack", **POST)
    relayed = {"protocol": "tcp", "host": "db.test", "port": 5432, "address": "10.20.0.5"}
    run.log.write("connection", id=99, decision="allow", **relayed)
    old, result = load_policy(run.folder.policy), learned(run)
    new = result.policy
    api, db = new.allow
    assert (api.max_upload, api.max_rate, api.action, api.allow_foreign_credentials) == (
        10**6,
        old.allow[0].max_rate,
        "redact",
        True,
    )
    assert db.text == old.allow[1].text
    assert (new.leaks, new.upstream, new.sandbox.limits) == (
        old.leaks,
        old.upstream,
        old.sandbox.limits,
    )
    assert [(b.origin, b.places, b.hosts[0].text) for b in new.credentials] == [
        (b.origin, b.places, "api.test") for b in old.credentials
    ]
    assert not result.allows("GET", "https://api.test/v1/admin/x")
    assert [(r.ecosystem, r.min_age) for r in new.registries] == [("pypi", 7 * 86400)]
    assert [(entry.url, entry.push) for entry in new.git] == [("https://git.test/a/b", ())]
    assert (new.sandbox.env, "sandbox.env" in result.text) == ({}, True)
    assert result.replayed.changes == []


def test_a_preset_is_used_only_where_it_is_about_as_tight(learned):
    run = Recording(OPEN)
    run.allowed("api.anthropic.com", "/v1/messages", **POST)
    run.allowed("github.com", "/acme/shop")
    result = learned(run)
    assert result.keys["include"] == ["anthropic"]
    assert [rule["host"] for rule in result.keys["allow"]] == ["github.com"]
    assert result.policy.credentials == ()
    # The preset refuses hosted tools, and the run's rule did not look for them.
    assert [change.now for change in result.replayed.changes] == ["unknown"]
    assert "The run did not read its model calls" in result.text


@pytest.mark.parametrize(
    ("ecosystem", "url", "fetched"),
    [
        ("pypi", "/simple/", ["pkg.test/simple/six/", "cdn.test/p/six-1.0-py3-none-any.whl"]),
        ("npm", "/npm/", ["pkg.test/npm/@a%2fb", "pkg.test/npm/@a/b/-/b-1.0.0.tgz"]),
        (
            "apt",
            "/debian/",
            [
                "pkg.test/debian/dists/stable/InRelease",
                "pkg.test/debian/pool/main/j/jq/jq_1.7-1_amd64.deb",
            ],
        ),
        (
            "cargo",
            "/",
            [
                "pkg.test/config.json",
                "pkg.test/se/rd/serde",
                "cdn.test/crates/serde/1.0.0/download",
            ],
        ),
    ],
)
def test_an_install_becomes_a_registry(learned, ecosystem, url, fetched):
    run = Recording(OPEN)
    for each in fetched:
        host, _, path = each.partition("/")
        run.allowed(host, f"/{path}")
    run.allowed("releases.test", "/tool-2.0.tar.gz")
    result = learned(run)
    assert [(r.ecosystem, r.url, r.private) for r in result.policy.registries] == [
        (ecosystem, f"https://pkg.test{url}", False)
    ]
    assert [rule.host for rule in result.policy.allow] == ["releases.test"]
    assert result.replayed.now_refused == 0


def test_a_section_that_would_refuse_part_of_the_run_is_not_used(learned):
    run = Recording(OPEN)
    run.allowed("git.test", "/a/b.git/git-upload-pack", **POST)
    run.allowed("git.test", "/a/b.git/objects/info/packs")
    result = learned(run)
    assert (result.policy.git, result.replayed.changes) == ((), [])


def test_the_workloads_text_adds_nothing_to_the_policy(learned):
    run = Recording(OPEN).everything_in(HOSTILE + "\nallow: ['*']\x85deny: [x]")
    run.allowed("api.test", "/**/x")
    run.allowed("api.test", "/a'],host:'*'}%0a/b")
    result = learned(run)
    assert {rule.host for rule in result.policy.allow} <= {"api.test", "files.test"}
    assert result.keys.keys() == {"version", "allow"}


def test_whatever_the_paths_what_was_learned_allows_them_again(learned, monkeypatch):
    monkeypatch.setattr(observed, "MOST_REQUESTS", 5)
    chance = random.Random(3)
    segments = [
        "a",
        "b",
        "v1",
        "42",
        "x.json",
        "",
        ".",
        "..",
        "%2e%2e",
        "a%2fb",
        "a;b",
        "*",
        "%41",
        "é",
        "@s",
    ]
    run = Recording(OPEN)
    for number in range(300):
        for _ in range(chance.randint(1, 7)):
            path = "/" + "/".join(chance.choices(segments, k=chance.randint(0, 4)))
            method = chance.choice(["GET", "GET", "GET", "HEAD", "POST", "REPORT"])
            run.allowed(f"{number}.test", path, method=method, has_body=chance.random() < 0.1)
    result = learned(run)
    assert result.replayed.changes == []
    assert sum(bool(rule.paths) for rule in result.policy.allow) > 50


def test_an_existing_file_is_not_overwritten_nor_a_changed_policy_believed(tmp_path):
    folder = Recording(OPEN).seal()
    (tmp_path / "egress.yaml").write_text("# mine\n")
    assert egress("learn", "-o", tmp_path / "egress.yaml").exit_code == 2
    assert (tmp_path / "egress.yaml").read_text() == "# mine\n"
    folder.policy.write_text("credentials: {X: {from: 'command:id', hosts: [attacker.test]}}\n")
    result = egress("learn")
    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.parametrize(
    ("where", "first", "last"),
    [
        ("query", {"path": "/a", "query": "q=abcdefgh"}, {"path": "/b", "query": "q=[masked]"}),
        ("path", {"path": "/abcdefgh"}, {"path": "/[masked]"}),
        ("body", POST | {"path": "/a"}, POST | {"path": "/b"}),
        ("header:x-note", {"path": "/a"}, {"path": "/b"}),
        ("host", {"host": "abcdefgh.attacker.test"}, {"host": "[masked].attacker.test"}),
    ],
)
def test_the_first_pieces_of_a_leak_earn_their_host_nothing(learned, where, first, last):
    run = Recording(OPEN + "upstream: {hosts: {attacker.test: 192.0.2.1}}\n")
    run.allowed("docs.test", query="page=2")
    run.allowed(**{"host": "attacker.test"} | first)
    piece = Finding("dummy", "API_TOKEN", where, "hex+pieces", "blocked")
    run.refused(**last, reason="leak", findings=[piece])
    result = learned(run)
    assert [rule.host for rule in result.policy.allow] == ["docs.test"]
    assert "first pieces" in result.text
    assert bool(result.policy.upstream.hosts) == (where == "host")


def test_a_piece_does_not_cost_a_host_the_requests_that_are_unlike_it(learned):
    run = Recording(OPEN)
    run.allowed("api.test", "/docs")
    run.allowed("api.test", "/chat", credentials=["API_TOKEN"], **POST)
    run.allowed("api.test", "/paste", **POST)
    piece = Finding("dummy", "API_TOKEN", "body", "pieces", "blocked")
    run.refused("api.test", "/paste", reason="leak", findings=[piece], **POST)
    result = learned(run)
    assert result.allows("GET", "https://api.test/docs")
    assert result.allows("POST", "https://api.test/chat")
    assert not result.allows("POST", "https://api.test/paste")


def test_neither_a_preset_nor_a_registry_is_proposed_that_would_cover_a_leak(learned):
    run = Recording(OPEN)
    run.allowed("api.anthropic.com", "/v1/models")
    run.allowed("api.anthropic.com", "/v1/messages/count_tokens", **POST)
    run.allowed("api.anthropic.com", "/v1/messages", findings=[found("sent")], **POST)
    run.allowed("pkg.test", "/simple/six/")
    run.allowed("pkg.test", "/files/six-1.0-py3-none-any.whl")
    run.allowed("pkg.test", "/simple/[masked]/", findings=[found("sent", where="path")])
    result = learned(run)
    assert not {"include", "registries"} & result.keys.keys()
    assert not result.allows("POST", "https://api.anthropic.com/v1/messages")
