"""Hosted tools, and their domains."""

import json

import pytest
import yaml

from egress.calls.checks import decide_on_body
from egress.policy.body import Sent
from egress.policy.normalise import request_for
from tests.calls.models.asking import (
    CHAT,
    GENERATE,
    HOSTED,
    INTERACTIONS,
    MESSAGES,
    POSTED,
    RESPONSES,
    SOCKET,
    policy,
    reason,
    tools,
    verdict,
)

CLOSED = policy()
DOCS = ["docs.far.test", "wiki.test"]
NAMES = ("web_search", "web_fetch", "shell", "environment")
HELD = policy(hosted_tools=[{"name": name, "domains": DOCS} for name in NAMES])
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch", "max_uses": 2}
CODEX = {"originator": "codex_exec"}


def rewritten(url, body, rules=HELD, headers=None):
    """What leaves, which must then pass as it is."""
    first = verdict(rules, url, body, headers)
    assert first.refusal is None
    second = verdict(rules, url, first.body or body, headers)
    assert (second.refusal, second.body) == (None, None)
    return json.loads(first.body) if first.body else body


@pytest.mark.parametrize("case", HOSTED)
def test_a_hosted_tool_is_refused_until_its_fix_lists_it(case):
    name, *asked = HOSTED[case]
    refused = verdict(CLOSED, *asked)
    assert (refused.refusal.reason, refused.calls[0].tool) == ("tool-not-allowed", name)
    fix = yaml.safe_load(refused.refusal.fix)["models"]
    assert fix == {"hosted_tools": [name]}
    passed = verdict(policy(**fix), *asked)
    assert (passed.refusal, passed.body) == (None, None)
    assert name in [call.tool for call in passed.calls]
    assert reason(policy(hosted_tools=["other"]), *asked) == "tool-not-allowed"


@pytest.mark.parametrize(
    ("listed", "case", "allowed"),
    [
        ("web_search", "gemini search", True),
        ("web_search", "responses preview", True),
        ("web_search", "gemini url", False),
        ("web_search", "anthropic fetch", False),
        ("web_fetch", "gemini url", True),
        ("urlContext", "gemini url", True),
        ("web_fetch_20250910", "anthropic fetch", True),
        ("google_search", "responses search", False),
        ("web_*", "anthropic search", True),
        ("mcp", "responses connector", True),
        ("mcp:drive", "responses connector", False),
        ("agent", "interactions agent", True),
    ],
)
def test_a_name_covers_the_tools_that_do_the_same_job(listed, case, allowed):
    assert (reason(policy(hosted_tools=[listed]), *HOSTED[case][1:]) is None) == allowed


def test_listing_every_tool_does_not_allow_a_url():
    assert reason(policy(hosted_tools=["*"]), *POSTED["responses mcp"]) == "host-not-allowed"


def test_a_name_with_a_star_gets_no_fix():
    assert verdict(CLOSED, MESSAGES, tools({"type": "*"})).refusal.fix is None


@pytest.mark.parametrize(
    ("given", "leaves"),
    [
        (None, DOCS),
        ([], DOCS),
        (["*"], DOCS),
        (["a.Wiki.test/pages/*"], ["a.Wiki.test/pages/*"]),
        (["wiki.test", "other.test", "notwiki.test"], ["wiki.test"]),
        (["far.test/api"], ["docs.far.test/api"]),
        (["wiki.test", "wiki.test@other.test", "other.test,a.wiki.test"], ["wiki.test"]),
    ],
)
def test_a_filter_is_narrowed_to_the_domains(given, leaves):
    fetch = rewritten(MESSAGES, tools(FETCH | {"allowed_domains": given}))
    assert fetch == tools(FETCH | {"allowed_domains": leaves})
    search = rewritten(SOCKET, tools({"type": "web_search", "filters": {"allowed_domains": given}}))
    assert search["tools"][0]["filters"] == {"allowed_domains": leaves}


def test_a_filter_within_the_domains_is_sent_as_it_came():
    assert verdict(HELD, MESSAGES, tools(FETCH | {"allowed_domains": DOCS[:1]})).body is None


def test_a_nested_tool_is_held_too():
    block = rewritten(*HOSTED["anthropic compaction"][1:])["messages"][0]["content"][0]
    assert block["tool_changes"][0]["tool"]["definition"]["allowed_domains"] == DOCS


def test_a_hosted_sandboxs_network_is_held_to_the_domains():
    shell = rewritten(*HOSTED["responses shell"][1:])["tools"][0]
    assert shell["environment"]["network_policy"]["allowed_domains"] == ["docs.far.test"]
    entry = {"domain": "wiki.test", "credential": "c1"}
    asked = {"environment": {"network": {"allowlist": [entry, {"domain": "other.test"}]}}}
    assert rewritten(INTERACTIONS, asked) == {"environment": {"network": {"allowlist": [entry]}}}
    unlimited = rewritten(INTERACTIONS, {"environment": {"type": "remote"}})["environment"]
    assert unlimited["network"] == {"allowlist": [{"domain": each} for each in DOCS]}


def test_blocked_domains_stay_blocked():
    asked = tools(FETCH | {"blocked_domains": ["far.test", "other.test"]})
    assert rewritten(MESSAGES, asked) == tools(FETCH | {"allowed_domains": ["wiki.test"]})
    both = tools(FETCH | {"allowed_domains": DOCS, "blocked_domains": ["other.test"]})
    assert reason(HELD, MESSAGES, both) == "tool-not-allowed"
    for part in ("a.wiki.test", "wiki.test/a"):
        assert (
            reason(HELD, MESSAGES, tools(FETCH | {"blocked_domains": [part]})) == "tool-not-allowed"
        )


def test_a_filter_for_other_domains_is_refused_with_a_fix_that_works():
    asked = tools(FETCH | {"allowed_domains": ["other.test"]})
    (more,) = yaml.safe_load(verdict(HELD, MESSAGES, asked).refusal.fix)["models"]["hosted_tools"]
    rules = policy(hosted_tools=[{"name": "web_fetch", "domains": DOCS}, more])
    assert rewritten(MESSAGES, asked, rules) == asked


@pytest.mark.parametrize(
    "case",
    ["responses preview", "chat options", "chat model", "gemini url", "responses shell by id"],
)
def test_a_tool_with_no_filter_is_refused_under_domains(case):
    assert "no way to limit its domains" in verdict(HELD, *HOSTED[case][1:]).refusal.message


def test_a_wider_entry_does_not_lift_domains_but_a_tools_own_name_does():
    held = {"name": "web_fetch", "domains": DOCS}
    rules = policy(hosted_tools=["*", "web_fetch", held])
    assert rewritten(MESSAGES, tools(FETCH), rules)["tools"][0]["allowed_domains"] == DOCS
    asked = GENERATE, tools({"urlContext": {}})
    assert verdict(rules, *asked).refusal.fix == "models: {hosted_tools: [url_context]}"
    assert reason(policy(hosted_tools=[held, "url_context"]), *asked) is None


def test_a_rewrite_keeps_the_rest_of_the_body_and_what_was_parsed():
    asked = tools(FETCH) | {"system": "é \ud800 \\", "seed": 2**70, "top_p": 0.1}
    sent = Sent(request_for("POST", MESSAGES), json.dumps(asked).encode())
    body = decide_on_body(HELD.route(sent.request).checks, sent).body
    assert json.loads(body.decode()) == asked | tools(FETCH | {"allowed_domains": DOCS})
    assert sent.json == asked


def test_a_number_that_cannot_be_written_again_is_refused():
    asked = b'{"top_p": 1e999, "tools": [{"type": "web_fetch_20250910"}]}'
    assert reason(HELD, MESSAGES, asked) == "uninspectable"


def test_a_function_needs_no_type():
    assert reason(CLOSED, CHAT, tools({"function": {"name": "f"}})) is None
    assert reason(CLOSED, CHAT, tools({"function": {}, "web_search": {}})) == "uninspectable"


def test_codexs_search_is_taken_offline_unless_it_is_listed():
    asked = tools({"type": "web_search", "external_web_access": True})
    assert rewritten(SOCKET, asked, CLOSED, CODEX)["tools"][0]["external_web_access"] is False
    assert rewritten(SOCKET, asked, policy(hosted_tools=["web_search"]), CODEX) == asked
    assert reason(CLOSED, RESPONSES, tools({"type": "web_search_preview"}), CODEX)
    assert reason(CLOSED, CHAT, {"web_search_options": {}}, CODEX)
