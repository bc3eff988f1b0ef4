"""`explain`, `learn`, `replay` and the views, on a run whose rules read bodies."""

import csv
import io
import json

import pytest
import yaml

from egress.authoring.learn.policy import learn
from egress.authoring.replay import replay
from egress.policyfile.load import load_policy
from egress.records import Call, call_fields
from tests.audit.runs import Recording, egress, found

WIDE = """
allow:
  - {host: mcp.test, mcp: {deny: [get_secret], ask: [create_*]}}
  - {host: api.test, paths: [/graphql], graphql: {mutations: ["*"]}}
  - api.test
  - images.test
  - {host: llm.test, api: anthropic}
models:
  hosted_tools: [web_search, {name: web_fetch, domains: [docs.test]}]
  max_cost: 20
"""
SEARCH, CREATE = Call("mcp", tool="search"), Call("mcp", tool="create_issue")
VIEWER = Call("graphql", operation="viewer", kind="query")
COMMENT = Call("graphql", operation="addComment", kind="mutation")
MODEL, FETCH = Call("anthropic", "claude-a"), Call("anthropic", "claude-a", "web_fetch")
IMAGE = Call("anthropic", "claude-a", operation="GET", url="https://images.test/a/b.png")


def asks(*calls):
    return {"method": "POST", "has_body": True, **call_fields(calls)}


def used():
    run = Recording(WIDE)
    run.allowed("mcp.test", "/mcp", **asks(Call("mcp", operation="initialize")))
    run.allowed("mcp.test", "/mcp")
    run.allowed("mcp.test", "/mcp", **asks(SEARCH, CREATE))
    run.allowed("api.test", "/graphql", **asks(VIEWER, COMMENT))
    run.allowed("api.test", "/rest/items", **asks())
    run.allowed("llm.test", "/v1/messages", **asks(MODEL, FETCH, IMAGE))
    socket = run.opened("llm.test", "/v1/messages", protocol="wss")
    run.log.write("call", id=socket, call=Call("anthropic", "claude-b"))
    run.closed(socket)
    return run


def policy_in(folder, text):
    (folder / "other.yaml").write_text(text)
    return load_policy(folder / "other.yaml")


def test_learn_proposes_what_was_used_and_nothing_that_the_workload_only_tried(tmp_path):
    run = used()
    run.refused(
        "mcp.test", "/mcp", reason="tool-not-allowed", **asks(Call("mcp", tool="get_secret"))
    )
    run.allowed(
        "mcp.test", "/mcp", findings=[found(outcome="sent")], **asks(Call("mcp", tool="tell"))
    )
    run.allowed("mcp.test", "/mcp", **asks(Call("mcp", tool="*"), Call("mcp", tool="a, b")))
    text = learn(run.seal())
    keys = yaml.safe_load(text)
    on_bodies = {
        (rule["host"], *rule["paths"]): {k: rule[k] for k in ("api", "mcp", "graphql") if k in rule}
        for rule in keys["allow"]
    }
    assert on_bodies == {
        ("api.test", "/rest/items"): {},
        ("api.test", "/graphql"): {"graphql": {"queries": ["viewer"], "mutations": ["addComment"]}},
        ("images.test", "/a/**"): {},
        ("llm.test", "/v1/messages"): {"api": "anthropic"},
        ("mcp.test", "/mcp"): {
            "mcp": {"tools": ["search"], "deny": ["get_secret"], "ask": ["create_issue"]}
        },
    }
    assert keys["models"] == {
        "allow": ["claude-a", "claude-b"],
        "hosted_tools": [{"name": "web_fetch", "domains": ["docs.test"]}],
        "max_cost": 20,
    }
    assert replay(used().seal(), policy_in(tmp_path, text)).changes == []


def test_learn_keeps_a_preset_and_lists_its_models():
    run = Recording("include: [anthropic]")
    run.allowed("api.anthropic.com", "/v1/messages", **asks(MODEL))
    keys = yaml.safe_load(learn(run.seal()))
    assert (keys["include"], keys["models"]) == (["anthropic"], {"allow": ["claude-a"]})
    assert "allow" not in keys


def test_learn_says_how_to_learn_what_the_run_did_not_read():
    run = Recording('allow: ["*"]')
    run.allowed("mcp.test", "/v1/mcp", **asks())
    assert "add `mcp: {}` to this rule and run again" in learn(run.seal())


MCP, GRAPHQL = "allow: [{host: api.test, mcp: {%s}}]", "allow: [{host: api.test, graphql: {%s}}]"
API, PLAIN = "allow: [{host: api.test, api: anthropic}]\nmodels: {%s}", "allow: [api.test]"
NO_TOOL = {"reason": "tool-not-allowed"}
CASES = {
    "a tool is dropped": (MCP % "", asks(SEARCH), MCP % "tools: [x]", "tool-not-allowed"),
    "a tool stays": (MCP % "", asks(SEARCH), MCP % "tools: [s*]", None),
    "a tool is added": (MCP % "tools: []", asks(SEARCH) | NO_TOOL, MCP % "", "allow"),
    "it stays refused": (MCP % "tools: []", asks(SEARCH) | NO_TOOL, MCP % "tools: []", None),
    "the rule is lifted": (MCP % "tools: []", asks(SEARCH) | NO_TOOL, PLAIN, "allow"),
    "a person is asked": (MCP % "", asks(SEARCH), MCP % "ask: [search]", "unknown"),
    "the body was not read": (PLAIN, asks(), MCP % "", "unknown"),
    "there was no body": (PLAIN, {}, MCP % "", None),
    "a mutation is dropped": (
        GRAPHQL % "mutations: [add*]",
        asks(VIEWER, COMMENT),
        GRAPHQL % "",
        "operation-not-allowed",
    ),
    "an unread body would pass": (
        GRAPHQL % "",
        asks() | {"reason": "uninspectable"},
        PLAIN,
        "unknown",
    ),
    "a model is dropped": (API % "", asks(MODEL), API % "allow: [gpt*]", "model-not-allowed"),
    "a hosted tool is dropped": (
        API % "hosted_tools: [web_fetch]",
        asks(MODEL, FETCH),
        API % "",
        "tool-not-allowed",
    ),
    "it gets domains": (
        API % "hosted_tools: [web_fetch]",
        asks(MODEL, FETCH),
        API % "hosted_tools: [{name: web_fetch, domains: [a.test]}]",
        "unknown",
    ),
    "an image's host is dropped": (
        "allow: [{host: api.test, api: anthropic}, images.test]",
        asks(MODEL, IMAGE),
        API % "",
        "host-not-allowed",
    ),
    "a URL was refused": (
        API % "",
        asks(IMAGE, MODEL) | {"reason": "host-not-allowed"},
        API % "",
        None,
    ),
    "that URL may pass": (
        API % "",
        asks(IMAGE, MODEL) | {"reason": "host-not-allowed"},
        "allow: [{host: api.test, api: anthropic}, images.test]",
        "unknown",
    ),
}


@pytest.mark.parametrize(("old", "attempt", "new", "expected"), CASES.values(), ids=CASES)
def test_replay_decides_a_call_by_its_names(tmp_path, old, attempt, new, expected):
    run = Recording(old)
    (run.refused if "reason" in attempt else run.allowed)(**{"host": "api.test"} | attempt)
    changes = replay(run.seal(), policy_in(tmp_path, new)).changes
    assert [c.reason if c.now == "deny" else c.now for c in changes] == [expected] * bool(expected)


def test_replay_reads_the_calls_of_a_websocket(tmp_path):
    narrower = policy_in(tmp_path, WIDE + "  allow: [claude-a]")
    (change,) = replay(used().seal(), narrower).changes
    assert (change.attempt, change.reason) == (
        "GET wss://llm.test/v1/messages",
        "model-not-allowed",
    )


def test_every_view_names_the_calls(tmp_path):
    run = used()
    run.refused("mcp.test", "/mcp", **NO_TOOL, **asks(Call("mcp", tool="=<b>\x1b[2J")))
    folder = run.seal().path
    log = egress("log", folder).stdout
    for words in ("(tool search, tool create_issue)", "mutation addComment", "(model claude-b)"):
        assert words in log
    assert "\x1b" not in log
    rows = csv.DictReader(io.StringIO(egress("export", folder, "--format", "csv").stdout))
    assert {row["tool"] for row in rows} == {
        "",
        "search create_issue",
        "web_fetch",
        "'=<b>\\x1b[2J",
    }
    events = map(json.loads, egress("export", folder, "--format", "ocsf").stdout.splitlines())
    calls = [call for event in events for call in event["unmapped"].get("calls", ())]
    assert {"api": "mcp", "tool": "search"} in calls
    egress("report", folder, "-o", tmp_path / "report.html")
    table = (
        (tmp_path / "report.html").read_text().partition('id="calls"')[2].partition("</table>")[0]
    )
    assert "hosted tool web_fetch" in table
    assert "model claude-b" in table
    assert "<b>" not in table


@pytest.fixture
def explain(tmp_path):
    (tmp_path / "egress.yaml").write_text(WIDE.replace('"*"', "addComment"))
    return lambda *words: egress("explain", "--policy", tmp_path / "egress.yaml", *words)


def test_explain_decides_on_a_body(explain, tmp_path):
    allowed = explain("api.test/graphql", "-d", '{"query": "mutation { addComment }"}')
    assert (allowed.exit_code, allowed.stdout.split()[:2]) == (0, ["allow", "POST"])
    assert "asks for     mutation addComment" in allowed.stdout
    (tmp_path / "body.json").write_text('{"query": "mutation { wipe }"}', "utf-8-sig")
    refused = explain("api.test/graphql", "--data", f"@{tmp_path}/body.json", "--json")
    said = json.loads(refused.stdout)
    assert (refused.exit_code, said["reason"]) == (1, "operation-not-allowed")
    assert said["source"].endswith("egress.yaml:4")
    assert "operation-not-allowed" in explain("api.test/graphql?query=mutation%7Bwipe%7D").stdout
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "create_issue"}}
    assert "if a person approves" in explain("mcp.test/mcp", "-d", json.dumps(call)).stdout


def test_explain_says_when_it_needs_the_body(explain):
    assert "Give it with --data" in explain("POST", "api.test/graphql").stdout
    assert "Give the body with --data" in explain("api.test/graphql", "--body", "{}").stderr
    assert "cannot read nowhere.json" in explain("api.test/graphql", "-d", "@nowhere.json").stderr
