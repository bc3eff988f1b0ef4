"""What the judge says under a ceiling. The control for a refusal is the policy without it."""

import hashlib
import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

from egress.calls.checks import decide_on_body
from egress.errors import EgressError
from egress.gateway.vetting import first_allowed, vet_pin, vet_proxy
from egress.judge import Judge
from egress.policy.body import Sent
from egress.policy.decision import Refused
from egress.policy.shorthand import parse_rule
from egress.registries.discovery import find_registries
from tests.ceilings.files import decision, held, request

PYPI = "https://mirror.test/simple/"
SHOP = "https://git.test/acme/shop"
FETCH, PUSH = (f"/info/refs?service=git-{each}-pack" for each in ("upload", "receive"))
ANY = {"allow": ["*"]}
PUBLIC = "93.184.216.34"


def pypi(**entry):
    return {"registries": {"pypi": {"url": PYPI} | entry}}


def assert_by_ceiling(refusal, reason, folder):
    assert (refusal.reason, refusal.source) == (reason, str(folder / "ceiling.yaml"))
    assert refusal.fix is None


NPM = {"url": "https://npm.test/"}
REFUSED = {
    "an unlisted host": (ANY, {"allow": ["a.test"]}, "GET https://b.test/", "host-not-allowed"),
    "allow: []": (ANY, {"allow": []}, "GET https://a.test/", "host-not-allowed"),
    "deny alone": (ANY, {"deny": ["a.test/x"]}, "GET https://a.test/X/", "denied-by-rule"),
    "a method": (
        ANY,
        {"allow": [{"host": "a.test", "methods": ["GET"]}]},
        "POST https://a.test/",
        "method-not-allowed",
    ),
    "a path": (ANY, {"allow": ["a.test/x"]}, "GET https://a.test/x/../y", "path-not-allowed"),
    "a preset's hosts": (ANY, {"include": ["openai"]}, "GET https://a.test/", "host-not-allowed"),
    "a registry's host": (pypi(), {"allow": []}, f"GET {PYPI}six/", "host-not-allowed"),
    "a registry, by deny": (pypi(), {"deny": ["*.test"]}, f"GET {PYPI}six/", "denied-by-rule"),
    "another registry": (
        pypi(url="https://b.test/simple/"),
        pypi(),
        "GET https://b.test/simple/six/",
        "host-not-allowed",
    ),
    "any registry": (pypi(), {"registries": {}}, f"GET {PYPI}six/", "host-not-allowed"),
    "a mirror, under an entry with no url": (
        pypi(),
        {"allow": [], "registries": {"pypi": {}}},
        f"GET {PYPI}six/",
        "host-not-allowed",
    ),
    "a denied package": (pypi(), pypi(deny=["six"]), f"GET {PYPI}six/", "package-not-allowed"),
    "a package, at any url": (
        pypi(packages=["six"]),
        {"registries": {"pypi": {"packages": ["idna"]}}},
        f"GET {PYPI}six/",
        "package-not-allowed",
    ),
    "a package by a rule": (ANY, pypi(deny=["six"]), f"GET {PYPI}six/", "package-not-allowed"),
    "a file whose index the policy lacks": (
        {"allow": ["files.test"]},
        pypi(deny=["six"]),
        "GET https://files.test/six-1.0.tar.gz",
        "package-not-allowed",
    ),
    "the same on the index's host": (
        {"allow": ["mirror.test/files"]},
        pypi(min_age="7d"),
        "GET https://mirror.test/files/six-1.0.tar.gz",
        "package-not-allowed",
    ),
    "an upload by a rule": (ANY, pypi(), f"POST {PYPI}", "registry-read-only"),
    "a registry as another kind": (
        {"registries": {"apt": {"url": PYPI}}},
        pypi(),
        f"GET {PYPI}pool/six_1_all.deb",
        "registry-read-only",
    ),
    "a scope from another registry": (
        {"registries": {"npm": NPM}},
        {"registries": {"npm": [NPM, {"url": "https://b.test/", "scopes": ["@a"]}]}},
        "GET https://npm.test/@a%2fgear",
        "package-not-allowed",
    ),
    "a scope, at any url": (
        {"registries": {"npm": NPM}},
        {"registries": {"npm": [{}, {"scopes": ["@a"]}]}},
        "GET https://npm.test/@a%2fgear",
        "package-not-allowed",
    ),
    "a repository's host": (
        {"git": [SHOP]},
        {"allow": []},
        f"GET {SHOP}{FETCH}",
        "host-not-allowed",
    ),
    "a repository": (
        {"git": [SHOP]},
        {"git": [f"{SHOP}s"]},
        f"GET {SHOP}{FETCH}",
        "path-not-allowed",
    ),
    "git: []": ({"git": [SHOP]}, {"git": []}, f"GET {SHOP}{FETCH}", "host-not-allowed"),
    "a push": (
        {"git": [{"repo": SHOP, "push": ["x"]}]},
        {"git": [SHOP]},
        f"GET {SHOP}{PUSH}",
        "ref-not-allowed",
    ),
    "a push by a rule": (ANY, {"git": [SHOP]}, f"GET {SHOP}{PUSH}", "ref-not-allowed"),
    "a push elsewhere": (
        ANY,
        ANY | {"git": [SHOP]},
        "POST https://b.test/x/git-receive-pack",
        "host-not-allowed",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_refuses_what_the_policy_alone_allows(tmp_path, case):
    policy, ceiling, asked, reason = REFUSED[case]
    policy = held(tmp_path, policy, ceiling)
    assert_by_ceiling(decision(policy, *asked.split()), reason, tmp_path)
    assert decision(replace(policy, ceilings=()), *asked.split()).allowed


PASSED = {
    "no allow": (ANY, {"deny": ["b.test"]}, "POST https://a.test/"),
    "its own registry": (pypi(), pypi() | {"allow": []}, f"GET {PYPI}six/"),
    "its own registry by a rule": (ANY, pypi() | {"allow": []}, f"GET {PYPI}six/"),
    "a registry by allow": (pypi(), {"allow": ["mirror.test"]}, f"GET {PYPI}six/"),
    "another kind of registry": (pypi(), {"registries": {"npm": []}}, f"GET {PYPI}six/"),
    "a tarball": ({"allow": ["a.test"]}, pypi(min_age="7d"), "GET https://a.test/x-1.0.tar.gz"),
    "its own repository": ({"git": [SHOP]}, {"allow": [], "git": [SHOP]}, f"GET {SHOP}{FETCH}"),
    "a fetch by allow": ({"git": [SHOP]}, ANY | {"git": []}, f"GET {SHOP}{FETCH}"),
    "read where it may be unread": (ANY, {"allow": ["tls://a.test"]}, "GET https://a.test/"),
}


@pytest.mark.parametrize("case", PASSED)
def test_it_passes_what_both_allow_under_the_policys_name(tmp_path, case):
    policy, ceiling, asked = PASSED[case]
    passed = decision(held(tmp_path, policy, ceiling), *asked.split())
    assert passed.allowed
    assert passed.source.startswith(str(tmp_path / "egress.yaml"))


def test_it_grants_nothing_and_the_policys_fix_is_offered_only_where_it_would_work(tmp_path):
    policy = held(tmp_path, {}, pypi(credential="LOGIN") | {"allow": ["a.test"], "git": [SHOP]})
    assert decision(policy, "GET", "https://a.test/").fix == "allow: [a.test]"
    for url in (f"{PYPI}six/", SHOP + FETCH):
        assert decision(policy, "GET", url).reason == "host-not-allowed"
    assert_by_ceiling(decision(policy, "GET", "https://b.test/"), "host-not-allowed", tmp_path)


def test_an_entry_with_no_url_opens_the_registry_that_this_machine_uses(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", PYPI)
    own = {"allow": ["a.test"], "registries": {"pypi": {}}}
    policy, _ = find_registries(held(tmp_path, own, own), None)
    assert decision(policy, "GET", f"{PYPI}six/").allowed


def test_git_goes_to_another_forge_that_a_rule_of_its_own_names(tmp_path):
    own = {"allow": ["b.test"], "git": [SHOP]}
    assert decision(held(tmp_path, own, own), "GET", f"https://b.test/x{PUSH}").allowed


def test_its_entry_lends_a_plain_rule_no_login_and_no_private_address(tmp_path):
    entry = {"repo": SHOP, "credential": "LOGIN", "addresses": ["10.0.0.0/8"]}
    entry["leaks"] = {"ignore": ["jwt"]}
    judge = Judge(held(tmp_path, ANY, pypi(credential="LOGIN") | {"git": [entry]}))
    for url in (f"{PYPI}six/", SHOP + FETCH, f"{SHOP}/info/lfs/locks"):
        route = judge.route(request("GET", url))
        assert route.decision.allowed
        assert not any((route.credential, route.private, route.addresses, route.chosen))
    assert route.listing.ignore == ()


@pytest.mark.parametrize(
    ("rule", "ceiling", "reason"),
    [
        ("tcp://a.test:443", {"allow": ["b.test"]}, "host-not-allowed"),
        ("tls://a.test:443", {"allow": ["a.test"]}, "protocol-not-allowed"),
        ("tcp://a.test:443", {"allow": ["tls://a.test"]}, "protocol-not-allowed"),
        ("tls://a.test:443", {"deny": ["a.test/admin"]}, "denied-by-rule"),
        ("tls://mirror.test:443", pypi(), "protocol-not-allowed"),
        ("tls://git.test:443", {"git": [SHOP]}, "protocol-not-allowed"),
        ("tls://api.openai.com:443", {"models": {"max_cost": 1}}, "protocol-not-allowed"),
        ("tls://a.test:443", {"allow": ["tcp://a.test:443"]}, None),
        ("tcp://a.test:443", {"deny": ["b.test"]}, None),
    ],
)
def test_an_unread_connection_gets_round_none_of_its_rules(tmp_path, rule, ceiling, reason):
    policy = held(tmp_path, {"allow": [rule]}, ceiling)
    host = parse_rule(rule, "").host
    assert Judge(replace(policy, ceilings=())).connection(host, 443).allowed
    decided = Judge(policy).connection(host, 443)
    assert decided.reason == reason
    if reason:
        assert_by_ceiling(decided, reason, tmp_path)


def test_a_port_of_the_host_is_a_host_like_any_other(tmp_path):
    def reaches(ceiling):
        judge = Judge(held(tmp_path, {"sandbox": {"host_ports": [5432]}}, ceiling))
        return judge.connection("host.docker.internal", 5432).allowed

    assert not reaches(ANY)
    assert reaches(ANY | {"sandbox": {"host_ports": [5432]}})


def test_a_name_is_listed_only_if_it_is_by_all(tmp_path):
    judge = Judge(held(tmp_path, ANY, {"allow": ["*.a.test"]}, {"deny": ["x.a.test"]}))
    assert list(map(judge.lists, ("y.a.test", "x.a.test", "b.test"))) == [True, False, False]
    assert [judge.origin(host, 443).allowed for host in ("y.a.test", "b.test")] == [True, False]


def test_a_private_address_must_be_in_its_ranges_too(tmp_path):
    def rule(network):
        return {"allow": [{"host": "a.test", "addresses": [network]}]}

    policy = held(tmp_path, rule("10.0.0.0/8"), rule("10.1.0.0/16"))
    route = Judge(policy).route(request("GET", "https://a.test/"))
    assert first_allowed("a.test", ["10.2.0.1", "10.1.0.1"], route, policy.upstream) == "10.1.0.1"
    with pytest.raises(Refused) as refused:
        first_allowed("a.test", ["10.2.0.1"], route, policy.upstream)
    assert_by_ceiling(refused.value.decision, "private-address", tmp_path)


def test_upstream_leads_to_no_public_server_that_it_does_not_allow(tmp_path):
    policy = ANY | {"upstream": {"hosts": {"a.test": PUBLIC}, "proxy": "http://proxy.test:3128"}}

    def vets(*allow):
        passed = decision(held(tmp_path, policy, {"allow": allow}), "GET", "https://a.test/")
        return lambda to: vet_pin(passed, "a.test", to), lambda to: vet_proxy(passed, to)

    for vet in vets("a.test"):
        vet("10.0.0.1")
        with pytest.raises(Refused, match="not an allowed host"):
            vet(PUBLIC)
    for vet in vets("a.test", PUBLIC, "http://proxy.test:3128"):
        vet(PUBLIC)


def test_a_grant_is_refused_if_it_leaves_nothing_and_noted_if_it_leaves_a_part(tmp_path):
    ceiling = {"allow": ["a.test", "b.test/docs"], "deny": ["a.test/admin"], "git": [SHOP]}
    check = Judge(held(tmp_path, {}, ceiling)).ceilings.check_grant
    for text in ("c.test", "tls://a.test", "b.test/api", "a.test/admin/users"):
        with pytest.raises(EgressError, match=r"would still be refused: .*ceiling\.yaml"):
            check(parse_rule(text, "approve"))
    for text in ("*", "a.test", "b.test", "git.test"):
        assert "still refuses a part" in check(parse_rule(text, "approve"))
    assert check(parse_rule("b.test/docs/new", "approve")) is None


@pytest.mark.parametrize("policy", [{"git": [SHOP]}, ANY], ids=["an entry", "a plain rule"])
def test_an_lfs_object_of_its_repository_comes_from_any_store(tmp_path, policy):
    ceiling = {"allow": [], "git": [{"repo": SHOP, "credential": "LOGIN"}]}
    judge, wanted = Judge(held(tmp_path, policy, ceiling)), {"oid": "a" * 64, "size": 1}
    download = request("GET", "https://store.test/object")
    assert not judge.route(download).decision.allowed
    batch = judge.route(request("POST", f"{SHOP}.git/info/lfs/objects/batch"))
    upload = batch.upload()
    list(upload.feed(json.dumps({"operation": "download", "objects": [wanted]}).encode()))
    upload.finish()
    assert batch.credential is None
    _, answer = batch.incoming(200, ())
    offered = wanted | {"actions": {"download": {"href": download.url}}}
    answer.feed(json.dumps({"objects": [offered]}).encode())
    answer.finish()
    assert judge.route(download).decision.allowed


def pinning(*hashes, **more):
    pins = [{"name": "gear", "version": "1.0.0", "hashes": hashes}]
    return {"registries": {"npm": NPM | {"pins": pins} | more}}


def locked_download(policy):
    return Judge(policy).route(request("GET", "https://npm.test/gear/-/gear-1.0.0.tgz"))


def test_a_locked_file_must_have_a_hash_that_both_lock_files_accept(tmp_path):
    ours, theirs = (f"sha512:{hashlib.sha512(each).hexdigest()}" for each in (b"ours", b"theirs"))

    def passes(content):
        _, download = locked_download(
            held(tmp_path, pinning(ours, theirs), pinning(theirs))
        ).incoming(200, ())
        download.feed(content)
        with suppress(Refused):
            return b"".join(download.finish()) == content
        return False

    assert (passes(b"ours"), passes(b"theirs")) == (False, True)


def test_a_locked_file_waits_for_its_date_under_its_min_age(tmp_path):
    policy = pinning(f"sha512:{'a' * 128}")
    assert not locked_download(held(tmp_path, policy)).lookup
    assert locked_download(
        held(tmp_path, policy, {"registries": {"npm": {"min_age": "7d"}}})
    ).lookup


def verdict(policy, url, body):
    asked = request("POST", url, (b"content-type", b"application/json"))
    route = Judge(policy).route(asked)
    assert route.decision.allowed
    return decide_on_body(route.checks, Sent(asked, json.dumps(body).encode()))


def chat(model="small", image=None, **more):
    content = [{"type": "image", "source": {"type": "url", "url": image}}] if image else "hello"
    return {"model": model, "messages": [{"role": "user", "content": content}], **more}


def calling(tool):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}


LLM = {"host": "llm.test", "api": "anthropic"}
MESSAGES, PRESETS = "https://llm.test/v1/messages", "https://api.anthropic.com/v1/messages"
SMALL = {"models": {"allow": ["small"]}}
SEARCH = chat(tools=[{"type": "web_search_20250305", "name": "web_search"}])
SEARCHING = {"allow": [LLM], "models": {"hosted_tools": ["web_search"]}}
IMAGE = chat(image="https://b.test/a.png")
BODIES = {
    "the policy's api": ({"allow": [LLM]}, SMALL, MESSAGES, chat("large"), "model-not-allowed"),
    "its own api": (ANY, SMALL | {"allow": [LLM]}, MESSAGES, chat("large"), "model-not-allowed"),
    "nobody's api": (ANY, SMALL, PRESETS, chat("large"), "model-not-allowed"),
    "a tool": (SEARCHING, {"models": {"hosted_tools": []}}, MESSAGES, SEARCH, "tool-not-allowed"),
    "a URL": ({"allow": [LLM, "b.test"]}, {"deny": ["b.test"]}, MESSAGES, IMAGE, "denied-by-rule"),
    "a URL, no api": (ANY, {"allow": ["api.anthropic.com"]}, PRESETS, IMAGE, "host-not-allowed"),
    "a price of the policy's own": (
        {"allow": [LLM], "models": {"prices": {"small": {"input": 0.01, "output": 0.01}}}},
        {"models": {"max_cost": 5}},
        MESSAGES,
        chat(max_tokens=5),
        "model-not-allowed",
    ),
    "an MCP tool": (
        ANY,
        {"allow": [{"host": "a.test", "mcp": {"deny": ["drop"]}}]},
        "https://a.test/mcp",
        calling("drop"),
        "tool-not-allowed",
    ),
    "a mutation": (
        {"allow": [{"host": "a.test", "graphql": {"mutations": ["*"]}}]},
        {"allow": [{"host": "a.test", "graphql": {}}]},
        "https://a.test/graphql",
        {"query": "mutation { drop }"},
        "operation-not-allowed",
    ),
}


@pytest.mark.parametrize("case", BODIES)
def test_its_rules_on_the_body_hold_whatever_the_policy_says(tmp_path, case):
    policy, ceiling, url, body, reason = BODIES[case]
    policy = held(tmp_path, policy, ceiling)
    assert_by_ceiling(verdict(policy, url, body).refusal, reason, tmp_path)
    assert verdict(replace(policy, ceilings=()), url, body).refusal is None


def test_without_hosted_tools_it_sets_no_bound_on_them_and_domains_narrow_each_other(tmp_path):
    assert not verdict(held(tmp_path, SEARCHING, SMALL), MESSAGES, SEARCH).refusal

    def searching(*domains):
        return {"models": {"hosted_tools": [{"name": "web_search", "domains": domains}]}}

    policy = {"allow": [LLM]} | searching("a.test", "b.test")
    sent = verdict(held(tmp_path, policy, searching("b.test", "c.test")), MESSAGES, SEARCH)
    assert json.loads(sent.body)["tools"][0]["allowed_domains"] == ["b.test"]


def test_a_url_that_only_the_policy_refuses_is_the_policys_to_allow(tmp_path):
    policy = held(tmp_path, {"allow": [LLM]}, SMALL)
    assert verdict(policy, MESSAGES, IMAGE).refusal.fix == "allow: [b.test]"


def test_a_tool_that_it_asks_about_is_asked_about_under_any_policy(tmp_path):
    policy = held(tmp_path, ANY, {"allow": [{"host": "a.test", "mcp": {"ask": ["send"]}}]})
    (ask,) = verdict(policy, "https://a.test/mcp", calling("send")).asks
    assert_by_ceiling(ask.refusal, "tool-not-allowed", tmp_path)
