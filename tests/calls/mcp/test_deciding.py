import base64
import gzip
import json
from pathlib import Path

import pytest
import yaml

from egress.authoring.check import policy_risks
from egress.calls.checks import decide_on_body
from egress.calls.mcp.messages import MAX_BATCH
from egress.policyfile.load import policy_from
from egress.records import Call
from tests.calls.mcp.bodies import JSON, call, checks_of, policy_of, rpc, sent, verdict
from tests.calls.mcp.servers import RULES

POLICY = policy_of(RULES)
FORM = {"content-type": "application/x-www-form-urlencoded"}


def reason(body, headers=JSON, policy=POLICY):
    refusal = verdict(policy, body, headers).refusal
    return refusal and refusal.reason


@pytest.mark.parametrize(
    ("conditions", "tool", "outcome"),
    [
        ({}, "anything", "passes"),
        ({"tools": []}, "anything", "refused"),
        (RULES, "get_page", "passes"),
        (RULES, "Get_page", "refused"),
        (RULES, "get_secret", "refused"),
        (RULES, "create_issue", "asked"),
        (RULES, "Create_Issue", "refused"),
        ({"tools": ["a*"], "ask": ["ab"]}, "ab", "asked"),
        ({"ask": ["a*"], "deny": ["ab"]}, "ab", "refused"),
        ({"ask": ["create_issue"]}, "Create-Issue", "asked"),
    ],
)
def test_deny_wins_over_ask_and_that_over_tools(conditions, tool, outcome):
    found = verdict(policy_of(conditions), call(tool))
    assert found.calls[0] == Call(api="mcp", tool=tool)
    assert ("asked" if found.asks else "refused" if found.refusal else "passes") == outcome
    assert bool(found.refusal) == (outcome != "passes")


@pytest.mark.parametrize(
    "name",
    [
        "GET_SECRET",
        " get_secret\n",
        "get-secret",
        "get_secret\0x",
        "get_\u017fecret",
        "g\u200bét_secret",
    ],
    ids=ascii,
)
def test_deny_covers_a_name_that_a_server_might_fold(name):
    assert reason(call(name), policy=policy_of({"deny": ["get_secret"]})) == "tool-not-allowed"


def test_every_matching_rule_applies_and_a_plain_one_lifts_nothing():
    rules = ["mcp.test", {"host": "mcp.test", "mcp": {"tools": ["a", "b"]}}]
    rules += [{"host": "mcp.test", "paths": ["/MCP/"], "mcp": {"deny": ["b"]}}]
    policy = policy_from({"allow": rules}, Path())
    reasons = [reason(call(tool), policy=policy) for tool in "abc"]
    assert reasons == [None, "tool-not-allowed", "tool-not-allowed"]


def test_two_checks_ask_once_and_no_answer_lifts_the_refusal_of_either():
    what = sent([call("a"), call("a", id=2)])
    asking, denying = (checks_of(policy_of({key: ["a"]}), what) for key in ("ask", "deny"))
    assert [ask.place for ask in decide_on_body(asking * 2, what).asks] == [0, 1]
    for checks in (asking + denying, denying + asking):
        found = decide_on_body(checks, what)
        assert found.refusal
        assert not found.asks


@pytest.mark.parametrize("tool", ["drop_table", "create_issue", "two words", "a,b", "yes", "é"])
def test_the_fix_allows_the_call(tool):
    fix = verdict(POLICY, call(tool)).refusal.fix
    fixed = policy_from(yaml.safe_load(fix), Path())
    assert reason(call(tool), policy=fixed) is None
    assert reason(call("get_secret"), policy=fixed)
    assert reason(call("other"), policy=fixed)


@pytest.mark.parametrize("tool", ["get_secret", "*", " ", "d*"])
def test_no_fix_lifts_a_denial_or_lets_the_workload_write_a_pattern(tool):
    assert verdict(POLICY, call(tool)).refusal.fix is None


def test_a_batch_passes_only_if_all_of_it_does():
    good = [rpc("ping"), call("get_page", id=2), {"jsonrpc": "2.0", "id": 9, "result": {}}]
    assert reason(good) is None
    found = verdict(POLICY, [*good, call("create_issue"), call("get_secret", id=None)])
    assert (found.calls[0].tool, len(found.calls), found.asks) == ("get_secret", 4, ())
    assert reason([rpc("ping")] * MAX_BATCH) is None
    assert reason([rpc("ping")] * (MAX_BATCH + 1)) == "uninspectable"


def test_a_compressed_call_is_read():
    body = gzip.compress(json.dumps(call("get_secret")).encode())
    assert reason(body, JSON | {"content-encoding": "gzip"}) == "tool-not-allowed"


@pytest.mark.parametrize(
    "body",
    [
        *(call(name) for name in (None, 7, ["get_page"], "", "get_" + "x" * 200, "get_\ud800")),
        *(rpc(name) for name in ("Tools/Call", "tools/call ", "tools.call", "tools/run", 5, "é")),
        rpc("tools/call"),
        rpc("tools/call", ["get_secret", {}]),
        rpc("tools/call", {"name": "get_page", "Name": "get_secret"}),
        rpc("ping") | {"Method": "tools/call"},
        call("get_page") | {"PARAMS": {"name": "get_secret"}},
        {"id": 1, "result": {}, "METHOD": "tools/call"},
        {"grant_type": "x", "method\0": "tools/call"},
        [[call("get_secret")]],
        {"name": "get_secret"},
        "text",
        b'{"method": "ping"}\n{"method": "tools/call"}',
        b'{"method": "tools/call", "params": {"name": "get_secret", "name": "get_page"}}',
    ],
    ids=lambda body: ascii(body)[-50:],
)
def test_what_could_be_read_in_two_ways_is_refused(body):
    assert reason(body) == "uninspectable"


@pytest.mark.parametrize("method", ["initialize", "resources/read", "tasks/get", "acme/toolbox"])
def test_other_methods_pass_and_are_recorded(method):
    found = verdict(policy_of({"tools": []}), rpc(method, {"name": "get_secret"}))
    assert (found.refusal, found.calls) == (None, (Call(api="mcp", operation=method),))


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        (call("get_page"), {"Mcp-Method": "tools/call", "Mcp-Name": "get_page"}, None),
        (
            call("get_é"),
            {"Mcp-Name": f"=?base64?{base64.b64encode('get_é'.encode()).decode()}?="},
            None,
        ),
        (call("get_secret"), {"Mcp-Name": "get_page"}, "tool-not-allowed"),
        (call("get_secret"), {"Mcp-Method": "ping"}, "tool-not-allowed"),
        (call("get_page"), {"Mcp-Name": "get_secret"}, "uninspectable"),
        (call("get_page"), {"Mcp_Name": "get_secret"}, "uninspectable"),
        (rpc("ping"), {"Mcp-Method": "tools/call", "Mcp-Name": "get_secret"}, "uninspectable"),
        (b"", {"Mcp-Method": "tools/call", "Mcp-Name": "get_secret"}, "uninspectable"),
        (rpc("prompts/get"), {"Mcp-Method": "prompts/get", "Mcp-Name": "greet"}, None),
    ],
)
def test_a_header_allows_nothing_and_must_agree_with_the_body(body, headers, expected):
    assert reason(body, JSON | headers) == expected


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        (b"", {}, None),
        (b"grant_type=authorization_code&code=a%2Fb&resource=https://mcp.test/", FORM, None),
        ({"redirect_uris": ["http://localhost/cb"], "client_name": "agent"}, JSON, None),
        (b"grant_type=x&method=tools/call", FORM, "uninspectable"),
        (b"grant_type=x&0[method]=tools/call", FORM, "uninspectable"),
        (b'grant_type=x\n{"method":"tools/call"}', FORM, "uninspectable"),
        (b"name=get_secret", FORM, "uninspectable"),
        (call("get_secret"), FORM, "tool-not-allowed"),
        (call("get_secret") | {"grant_type": "x"}, JSON, "tool-not-allowed"),
    ],
)
def test_a_sign_in_passes_and_hides_no_call(body, headers, expected):
    assert reason(body, headers) == expected


@pytest.mark.parametrize(
    ("conditions", "warning"),
    [
        (RULES, ""),
        ({"tools": ["get_*"], "deny": ["*_secret"]}, ""),
        ({"tools": ["get_*"], "deny": ["g*"]}, "get_* in mcp.tools never applies"),
        ({"ask": ["Drop"], "deny": ["drop"]}, "Drop in mcp.ask never applies"),
        ({"deny": ["mcp__forge__drop_table"]}, "The server is sent drop_table, so write that."),
    ],
)
def test_check_warns_of_an_entry_that_never_applies(conditions, warning):
    risks = policy_risks(policy_of(conditions))
    assert [warning in risk.message for risk in risks] == [True] * bool(warning)
