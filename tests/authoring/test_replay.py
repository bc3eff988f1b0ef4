import json

import pytest
from msgspec.structs import replace

from egress.records import Finding
from tests.audit.runs import Recording, egress, found

API = "allow: [api.test]\n"
KEY = "credentials: {API_TOKEN: {hosts: [api.test]}}\n"
GIT = "git: [{repo: 'https://api.test/a/b', push: [%s]}]\n"
PYPI = "registries: {pypi: {url: 'https://index.test/simple/'%s}}\n"
POST = {"method": "POST", "has_body": True}
PUSH = {"path": "/a/b/git-receive-pack", **POST}
FILE = {"host": "cdn.test", "path": "/six-1.0.tar.gz", "rule": "registries.pypi"}
LEAK = {"reason": "leak", "findings": [found()], **POST}
SECRET = {"reason": "leak", "findings": [found(kind="credential")], **POST}
SCRIPT = "addons: [/no/longer/there.py]\n"
ANSWERED = {"reason": "denied-by-rule", "rule": "addons"}
RECORD = "leaks: {action: record}\n"
RULE = "allow: [{host: api.test, leaks: {%s}}]"
PRINT = "sha256:1f3a9c0e5b7d2468"
JWT = Finding("pattern", "jwt", "body", "plain", "blocked", fingerprint=PRINT)
TOKEN = {"reason": "leak", "findings": [JWT], **POST}
WAIVED = {"findings": [replace(JWT, outcome="ignored")], **POST}
NPM = "registries: {npm: {url: 'https://api.test/'%s}}"
AUDIT = {"path": "/-/npm/v1/security/advisories/bulk", "rule": "registries.npm", **POST}

# name: (the run's policy, the attempt, another policy, its decision if that differs)
CASES = {
    "a host is dropped": (API, {}, "", "deny host-not-allowed"),
    "a script answered it": (API + SCRIPT, ANSWERED, API + SCRIPT, None),
    "the script that answered it is dropped": (API + SCRIPT, ANSWERED, API, "unknown"),
    "a script is added": (API, {}, API + SCRIPT, "unknown"),
    "a host is dropped behind a script": (API + SCRIPT, {}, SCRIPT, "deny host-not-allowed"),
    "a host is added": ("", {"reason": "host-not-allowed"}, API, "allow"),
    "refused for another reason": ("", {"reason": "host-not-allowed"}, "deny: [api.test]", None),
    "read-only": (
        API,
        POST,
        "allow: [{host: api.test, methods: [GET]}]",
        "deny method-not-allowed",
    ),
    "only named like a package": (
        API + PYPI % ", packages: [six]",
        {"path": "/seven-1.0.tar.gz"},
        API + PYPI % ", packages: [six]" + "deny: [other.test]",
        None,
    ),
    "malformed under any policy": ("", {"reason": "malformed-request"}, API, None),
    "a leak stays a leak": (KEY, LEAK | {"reason": "host-not-allowed"}, API + KEY, None),
    "leaks are only recorded": (API + KEY, LEAK, API + KEY + RECORD, "allow"),
    "leaks are blocked": (
        API + KEY + RECORD,
        {"findings": [found("sent")]},
        API + KEY,
        "deny leak",
    ),
    "redacting may fail": (API + KEY, SECRET, API + KEY + "leaks: {action: redact}", "unknown"),
    "the dummy might be swapped": (
        API + KEY,
        LEAK,
        API + KEY.replace("]}}", "], in: ['field:k']}}"),
        "unknown",
    ),
    "a new pattern, a body": (
        API,
        POST,
        API + "leaks: {patterns: {a: 'shop_[0-9]{9}'}}",
        "unknown",
    ),
    "a new pattern, no body": (API, {}, API + "leaks: {patterns: {a: 'shop_[0-9]{9}'}}", None),
    "a new budget": (API, {}, "allow: [{host: api.test, max_upload: 50B}]", "deny budget-exceeded"),
    "a budget goes": (
        "allow: [{host: api.test, max_upload: 50B}]",
        {"reason": "budget-exceeded"},
        API,
        "unknown",
    ),
    "uninspectable": (API, {"reason": "uninspectable"}, API, None),
    "a private network goes": (
        "allow: [{host: api.test, addresses: [10.0.0.0/8]}]",
        {"address": "10.0.0.1"},
        API,
        "deny private-address",
    ),
    "a registry may be at the private address": (
        "allow: ['*']",
        {"host": "index.test", "path": "/simple/six/", "reason": "private-address"},
        PYPI % "",
        "unknown",
    ),
    "a repository may be at the private address": (
        GIT % "",
        {"path": "/a/b/git-upload-pack", "reason": "private-address", **POST},
        "git: [{repo: 'https://api.test/a/b', addresses: [10.0.0.0/8]}]",
        "unknown",
    ),
    "a push, the same refs": (GIT % "x", PUSH, GIT % "x", None),
    "a refused push, the same refs": (
        GIT % "x",
        PUSH | {"reason": "ref-not-allowed"},
        GIT % "x",
        None,
    ),
    "a push, other refs": (GIT % "x", PUSH, GIT % "y", "unknown"),
    "a push, fetch only": (GIT % "x", PUSH, GIT % "", "deny ref-not-allowed"),
    "the same registry": (PYPI % "", FILE, "registries: {pypi: {}}", None),
    "a minimum age": (PYPI % "", FILE, PYPI % ", min_age: 7d", "unknown"),
    "no registry": (PYPI % "", FILE, "", "deny host-not-allowed"),
    "a file's host is denied": (
        PYPI % "",
        FILE,
        PYPI % "" + "deny: [cdn.test]",
        "deny denied-by-rule",
    ),
    "a format is waived": (API, TOKEN, API + "leaks: {ignore: [jwt]}", "allow"),
    "a token is waived on a rule": (API, TOKEN, RULE % f"ignore: ['{PRINT}']", "allow"),
    "another token is waived": (API, TOKEN, RULE % f"ignore: ['sha256:{'0' * 16}']", None),
    "a waiver goes": (RULE % "ignore: [jwt]", WAIVED, API, "deny leak"),
    "a waiver on a repository": (
        GIT % "x",
        TOKEN | PUSH,
        GIT.replace("}", ", leaks: {ignore: [jwt]}}") % "x",
        "allow",
    ),
    "no waiver covers a dummy": (API + KEY, LEAK, API + KEY + "leaks: {ignore: [jwt]}", None),
    "an issuer is trusted": (API, TOKEN, RULE % "tokens_from: [login.test]", "unknown"),
    "an issuer goes": (RULE % "tokens_from: [login.test]", {}, API, "unknown"),
    "a wildcard within a label": (
        API,
        {"host": "a.api.test"},
        "allow: ['b*.api.test']",
        "deny host-not-allowed",
    ),
    "the addresses of a VPN go": (
        API + "upstream: {addresses: [198.18.0.0/15]}",
        {"address": "198.18.0.1"},
        API,
        "deny private-address",
    ),
    "npm's audit goes": (NPM % ", audit: true", AUDIT, NPM % "", "deny registry-read-only"),
    "npm's audit comes": (
        NPM % "",
        AUDIT | {"reason": "registry-read-only"},
        NPM % ", audit: true",
        "allow",
    ),
    "an exception to the minimum age goes": (
        PYPI % ", min_age: 7d, min_age_except: [six]",
        FILE,
        PYPI % ", min_age: 7d",
        "unknown",
    ),
    "folded in a flood": (
        "",
        {"reason": "host-not-allowed", "host": None, "folded": True},
        API,
        "unknown",
    ),
}


@pytest.mark.parametrize(("old", "attempt", "new", "expected"), CASES.values(), ids=CASES)
def test_a_decision_changes_stays_or_is_unknown(tmp_path, old, attempt, new, expected):
    run = Recording(old)
    (run.refused if "reason" in attempt else run.allowed)(**{"host": "api.test"} | attempt)
    run.seal()
    (tmp_path / "new.yaml").write_text(new)
    result = json.loads(egress("replay", "--policy", tmp_path / "new.yaml", "--json").stdout)
    changes = [f"deny {c['reason']}" if c["now"] == "deny" else c["now"] for c in result["changes"]]
    assert (result["attempts"], changes) == (1, [expected] if expected else [])


def test_repeats_are_grouped_and_check_turns_a_change_into_an_exit_status(tmp_path):
    run = Recording(API)
    for _ in range(5):
        run.allowed()
    run.seal()
    (tmp_path / "new.yaml").write_text("allow: [{host: api.test, max_rate: 2/h}]")
    result = egress("replay", "--policy", tmp_path / "new.yaml")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "allow -> deny     GET https://api.test/  budget-exceeded  (3 times)",
        "5 attempts: 3 would now be refused, 0 now allowed, 0 unknown, 2 unchanged.",
    ]
    assert egress("replay", "--policy", tmp_path / "new.yaml", "--check").exit_code == 1
    assert egress("replay", "--policy", run.folder.policy, "--check").exit_code == 0


def test_no_tcp_rule_would_let_a_udp_packet_out(tmp_path):
    run = Recording()
    for id, protocol in enumerate(("udp", "tcp")):
        fields = {"protocol": protocol, "host": "db.test", "port": 5432}
        run.log.write("connection", id=id, decision="deny", reason="port-not-allowed", **fields)
    (tmp_path / "new.yaml").write_text("allow: tcp://db.test:5432")
    result = egress("replay", run.seal().path, "--policy", tmp_path / "new.yaml")
    assert ("tcp://" in result.stdout, "udp://" in result.stdout) == (True, False)


FORCE = "git: [{repo: 'https://api.test/a/b', push: [x], force: [x]}]"


@pytest.mark.parametrize(
    ("old", "pushes", "new", "expected"),
    [
        (GIT % "x", ["created"], GIT % "'*'", []),
        (GIT % "x", ["created"], GIT % "y", ["deny"]),
        (GIT % "x", ["moved"], GIT % "'*'", []),
        (FORCE, ["moved"], GIT % "x", ["unknown"]),
        (FORCE, ["created", "moved"], GIT % "x", []),
        (GIT % "x", ["refused"], FORCE, ["allow"]),
        (GIT % "x", ["refused"], GIT % "'*'", []),
    ],
)
def test_a_push_is_judged_by_its_refs(tmp_path, old, pushes, new, expected):
    run = Recording(old)
    for id, how in enumerate(pushes, 1):
        if how == "refused":
            run.refused("api.test", reason="ref-not-allowed", **PUSH)
        else:
            run.opened(**PUSH)
        ids = {"old": ("0" if how == "created" else "1") * 40, "new": "2" * 40}
        where = {"repo": "https://api.test/a/b", "ref": "refs/heads/x"}
        run.log.write("push", id=id, **where, **ids, accepted=how != "refused")
        if how != "refused":
            run.closed(id)
    run.seal()
    (tmp_path / "new.yaml").write_text(new)
    result = json.loads(egress("replay", "--policy", tmp_path / "new.yaml", "--json").stdout)
    assert [change["now"] for change in result["changes"]] == expected
