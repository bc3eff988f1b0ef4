"""No body gets a denied MCP tool past the check, and an answer loses nothing but hidden tools."""

import functools
import json

from egress.calls.checks import decide_on_body
from egress.calls.mcp.answers import StreamedAnswer, without_tools
from tests.calls.mcp.bodies import JSON, call, checks_of, listing, policy_of, rpc, sent
from tests.fuzz.inputs import choose, pieces

WORDS = [
    *(b'"method"', b'"tools/call"', b'"params"', b'"name"', b'"secret"', b'"result"', b'"tools"'),
    *(b"\\u0000", b"\\ud800", b"grant_type=", b"&", b"data: ", b"\n\n", b"\r", b": ping\n", b"NaN"),
]
KINDS = (JSON, {"content-type": "application/x-www-form-urlencoded"}, "answer", "stream")


def seeds():
    tools = json.dumps(listing("a", "secret")).encode()
    batch = [rpc("ping"), call("a", 2), call("asked", 3, text="x")]
    return [
        *(b"\0" + json.dumps(body).encode() for body in (call("secret"), call("a"), batch)),
        b"\1grant_type=refresh_token&refresh_token=a",
        b"\2" + tools,
        b"\3: ping\nid: 1\ndata: %s\n\ndata: {}\r\n\r\n" % tools,
    ]


@functools.cache
def policy():
    return policy_of({"deny": ["secret"], "ask": ["asked"]})


def check(data):
    kind, body = choose(KINDS, data)
    if kind == "answer":
        shown = without_tools(body, "secret".__eq__)
        assert without_tools(shown, "secret".__eq__) == shown
        assert without_tools(body, lambda _: False) == body
    elif kind == "stream":
        for hides in (True, False):
            reader = StreamedAnswer(lambda _, hides=hides: hides, lambda *_: None)
            shown = b"".join([*map(reader.feed, pieces(body)), *reader.finish()])
            assert hides or shown == body
    else:
        check_request(sent(body, kind))


def check_request(what):
    checks = checks_of(policy(), what)
    if refusal := decide_on_body(checks, what).refusal:
        if reply := checks[0].refusal(refusal):
            assert json.loads(reply.body)
        return
    try:
        body = json.loads(what.body)
    except ValueError:
        return
    for message in body if isinstance(body, list) else [body]:
        if message.get("method") == "tools/call":
            assert message["params"]["name"].strip().lower() not in ("secret", "asked")
