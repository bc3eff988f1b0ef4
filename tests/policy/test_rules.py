import random
from pathlib import Path

import pytest
import yaml

from egress.policy.normalise import request_for
from egress.policy.rules import covers
from egress.policyfile.load import policy_from
from tests.policy.deciding import decide, judge

READ_ONLY = {"host": "a.test", "methods": ["GET"]}


@pytest.mark.parametrize(
    ("rule", "url", "reason"),
    [
        ("example.com", "DELETE EXAMPLE.com./x", None),
        ("example.com", "www.example.com", "host-not-allowed"),
        ("example.com", "notexample.com", "host-not-allowed"),
        ("example.com", "example.com.attacker.test", "host-not-allowed"),
        ("example.com", "example.com:22", "port-not-allowed"),
        ("example.com", "http://example.com", "port-not-allowed"),
        ("example.com", "http://example.com:443", "protocol-not-allowed"),
        ("example.com", "example.com@attacker.test", "malformed-request"),
        ("bücher.example", "xn--bcher-kva.example", None),
        ("*.example.com", "a.b.example.com", None),
        ("*.example.com", "example.com", "host-not-allowed"),
        (".example.com", "example.com", None),
        (".example.com", "notexample.com", "host-not-allowed"),
        ("*", "anything.test", None),
        ("*", "93.184.216.34", None),
        ("*", "2130706433", "host-not-allowed"),
        ("*", "[::ffff:10.0.0.1]", "host-not-allowed"),
        ("*", "anything.test:22", "port-not-allowed"),
        ("10.0.0.5", "0xa.5", None),
        ("http://a.test/assets/", "http://a.test/assets/x/y?z", None),
        ("http://a.test/assets", "http://a.test/assets-private", "path-not-allowed"),
        ("tls://a.test", "a.test", "protocol-not-allowed"),
    ],
)
def test_a_rule_allows_what_it_says_and_no_more(rule, url, reason):
    assert decide(judge(allow=rule), url).reason == reason


@pytest.mark.parametrize(
    "path",
    [
        *("/public/../admin", "/public/%2e%2e/admin", "/public/..%2fadmin", "/public/.%2E/admin"),
        *("/public/..\\admin", "/public/..%5cadmin", "/public/..;/admin", "/public//../admin"),
        *("/public/%252e%252e/admin", "/public/%c0%ae%c0%ae/admin", "/public/%u002e%u002e/admin"),
        *("/admin/../public/x", "/public%2fx", "/public/..", "/public/..%00/x", "/PUBLIC/x"),
    ],
)
def test_a_path_must_be_allowed_under_every_reading(path):
    decision = decide(judge(allow="a.test/public"), f"a.test{path}")
    assert decision.reason == "path-not-allowed"


@pytest.mark.parametrize("path", ["/public", "/public/a/../b", "/%70ublic/a%2fb", "/public/a;b//c"])
def test_an_odd_path_that_stays_inside_is_allowed(path):
    assert decide(judge(allow="a.test/public"), f"a.test{path}").allowed


@pytest.mark.parametrize(
    "path",
    [
        *("/admin", "//admin/x", "/%61dmin/x", "/x/../admin/x", "/admin/../x", "/./admin"),
        *("/admin;a/x", "/ADMIN/x", "/admin./x", "/admin%20/x", "/admin%00", "/%2fadmin"),
        *("/\\admin", "/%2561dmin", "/1/lock/", "/1/lock%3f", "/CAF%C3%89"),
    ],
)
def test_a_path_is_denied_under_any_reading(path):
    deny = {"host": "a.test", "paths": ["/admin/**", "/*/lock", "/café"]}
    rules = judge(allow="a.test", deny=deny)
    assert decide(rules, f"a.test{path}").reason == "denied-by-rule"
    assert decide(rules, "a.test/administration").allowed


def test_an_escaped_slash_in_a_rule_matches_one_in_a_request():
    rules = judge(allow="a.test/projects/acme%2Fshop")
    assert decide(rules, "a.test/projects/acme%2fshop/issues").allowed
    assert not decide(rules, "a.test/projects/acme%2fshop-private").allowed


def test_deny_covers_all_that_it_does_not_narrow():
    allow = [".a.test", "http://a.test:8080", "tcp://a.test:5432"]
    rules = judge(allow=allow, deny=["a.test", {"host": "b.a.test", "methods": "DELETE"}])
    assert decide(rules, "http://a.test:8080").reason == "denied-by-rule"
    assert rules.connection("a.test", 5432).reason == "denied-by-rule"
    assert decide(rules, "delete b.a.test").reason == "denied-by-rule"
    assert decide(rules, "b.a.test").allowed


def test_a_connection_is_not_relayed_unread_past_a_deny_rule_for_a_path():
    rules = judge(allow="tls://.a.test", deny="a.test/admin")
    assert rules.connection("a.test", 443).reason == "denied-by-rule"
    assert rules.connection("b.a.test", 443).allowed


def test_only_tcp_and_tls_rules_allow_what_is_not_http():
    rules = judge(allow=["*", "a.test", "tcp://db.test:5432", "tls://pinned.test"])
    assert rules.connection("a.test", 443).reason == "protocol-not-allowed"
    assert rules.connection("a.test", 22).reason == "port-not-allowed"
    assert rules.connection("db.test", 5432).allowed
    relayed = [rules.relay_protocol(host, 443) for host in ("a.test", "pinned.test", "b.test")]
    assert relayed == [None, "tls", None]


def test_a_wildcard_does_not_relay_a_listed_repositorys_host_unread():
    rules = judge(allow="tls://*", git="https://git.test/a/b")
    assert [rules.relay_protocol(host, 443) for host in ("git.test", "b.test")] == [None, "tls"]


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        ("a.test/", {"X-HTTP-Method-Override": "delete"}),
        ("a.test/", {"x_http_method": "DELETE"}),
        ("a.test/", {"X-Method-Override": "GET, DELETE"}),
        ("a.test/?a=1&%5Fmethod=DELETE", {}),
    ],
)
def test_an_override_does_not_turn_an_allowed_method_into_another(line, headers):
    assert decide(judge(allow=READ_ONLY), line, headers).reason == "method-not-allowed"
    denying = judge(allow="a.test", deny={"host": "a.test", "methods": "DELETE"})
    assert decide(denying, line, headers).reason == "denied-by-rule"
    assert decide(judge(allow="a.test"), line, headers).allowed


def test_an_override_does_not_turn_an_allowed_path_into_another():
    decision = decide(judge(allow="a.test/public"), "a.test/public", {"X-Original-URL": "/admin"})
    assert decision.reason == "path-not-allowed"


def test_a_rule_for_get_alone_allows_neither_a_body_nor_a_websocket():
    rules = judge(allow=READ_ONLY)
    assert decide(rules, "a.test").allowed
    assert decide(rules, "a.test", body=True).reason == "method-not-allowed"
    assert decide(rules, "wss://a.test").reason == "method-not-allowed"
    assert decide(judge(allow=READ_ONLY | {"methods": ["GET", "POST"]}), "wss://a.test").allowed


def test_the_method_of_one_rule_does_not_combine_with_the_path_of_another():
    post = {"host": "a.test", "methods": "POST", "paths": "/write"}
    rules = judge(allow=[READ_ONLY | {"paths": "/read"}, post])
    assert decide(rules, "POST a.test/read").reason == "method-not-allowed"
    assert decide(rules, "POST a.test/other").reason == "path-not-allowed"
    assert decide(rules, "PUT a.test/other").reason == "method-not-allowed"


def test_every_rule_that_any_reading_falls_under_is_matched():
    budget = {"host": "a.test", "paths": "/upload/**", "max_upload": "1MB"}
    rules = judge(allow=[".a.test", budget, "a.test/other"])
    matched = decide(rules, "a.test/x/../upload").matched
    assert {rule.max_upload for rule in matched} == {None, 10**6}
    assert len(matched) == 2


def test_order_never_matters():
    allow = ["a.test/a", "*.a.test", READ_ONLY, "http://a.test", "a.test:8443", ".a.test/b"]
    deny = ["b.a.test/b", {"host": "*", "methods": "PUT"}]
    hosts = ["a.test", "b.a.test", "http://a.test", "b.a.test:8443"]
    lines = [f"{m} {h}/{p}" for m in ("GET", "POST", "PUT") for h in hosts for p in "abc"]
    chance, outcomes = random.Random(6), set()
    for _ in range(20):
        rules = judge(allow=chance.sample(allow, len(allow)), deny=chance.sample(deny, len(deny)))
        decisions = [decide(rules, line) for line in lines]
        outcomes.add(tuple((d.reason, frozenset(d.matched)) for d in decisions))
    assert len(outcomes) == 1


@pytest.mark.parametrize(
    ("line", "message", "fix"),
    [
        ("b.test/x", "b.test is not an allowed host.", "allow: [b.test]"),
        (
            "www.a.test",
            "www.a.test is not an allowed host: the rule for a.test does not cover its subdomains.",
            "allow: [www.a.test]",
        ),
        (
            "http://a.test",
            "a.test is allowed on port 443, but not on port 80 (plain HTTP).",
            "allow: [http://a.test]",
        ),
        (
            "POST a.test/v1/x",
            "POST is not allowed on a.test/v1/x: the rules allow GET.",
            "allow: [{host: a.test, methods: [POST], paths: [/v1/x]}]",
        ),
        (
            "a.test/v1/..%2fadmin",
            "GET /v1/..%2fadmin is not allowed on a.test: "
            "a server could take it for a path outside /v1/**.",
            None,
        ),
        (
            "169.254.169.254",
            "169.254.169.254 is not an allowed host: "
            "link-local and cloud metadata addresses never are.",
            None,
        ),
    ],
)
def test_a_refusal_says_why_and_what_would_allow_it(line, message, fix):
    decision = decide(judge(allow=READ_ONLY | {"paths": "/v1/**"}), line)
    assert (decision.message, decision.fix) == (message, fix)


@pytest.mark.parametrize(
    "line",
    [
        *("b.test:8443", "http://b.test:81", "[2606:2800::1]:8443", "10.0.0.5", "wss://a.test/v1"),
        *("a.test/a,b:[c]", "a.test/a*b", "a.test/@s%2fn", "a.test/é", "PUT a.test/", "no"),
    ],
)
def test_pasting_the_fix_allows_the_request(line):
    rule = READ_ONLY | {"paths": "/v1/**"}
    added = yaml.safe_load(decide(judge(allow=rule), line).fix)["allow"]
    fixed = judge(allow=[rule, *added])
    assert decide(fixed, line).allowed
    assert not decide(fixed, "a.test/axb").allowed


def test_a_binding_covers_a_request_only_under_every_reading():
    policy = policy_from({"credentials": {"KEY": {"hosts": "a.test/v1"}}}, Path())
    [rule] = policy.credentials[0].hosts
    assert covers(rule, request_for("GET", "https://a.test:8443/v1/x"))
    assert not covers(rule, request_for("GET", "https://a.test/v1/..%2fgists"))
    assert not covers(rule, request_for("GET", "https://b.a.test/v1/x"))


def test_a_credential_bound_to_any_host_is_not_bound_to_a_private_address():
    [binding] = policy_from({"credentials": {"KEY": {"hosts": "*"}}}, Path()).credentials
    assert covers(binding.hosts[0], request_for("GET", "https://a.test/"))
    assert not covers(binding.hosts[0], request_for("GET", "https://10.0.0.5/"))
