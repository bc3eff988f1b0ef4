"""What comes back from a server that writes its answers by hand."""

import json
import random
import secrets

import pytest
from websockets.exceptions import ConnectionClosed

from egress.calls.event_stream import MAX_EVENT_BYTES, EventStream
from egress.calls.mcp.answers import MAX_UNSENT_BYTES, JsonAnswer, StreamedAnswer, without_tools
from egress.policy.decision import Refused
from tests.calls.mcp.bodies import JSON, call, listing, rpc
from tests.calls.mcp.servers import RULES, SHOWN, TOOLS
from tests.support.login_server import jwt
from tests.support.routes import COMPRESSORS, Reply

EVENTS = {"content-type": "text/event-stream"}


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    port = shared_origin.port
    rules = [
        {"host": "mcp.test", "port": port, "mcp": RULES},
        {"host": "slow.test", "port": port, "mcp": {}, "max_rate": "1/h"},
        {"host": "gap.test", "port": port, "mcp": RULES, "paths": ["/sse"]},
        f"gap.test:{port}",
    ]
    credentials = {"TOKEN": {"from": "env:REAL", "hosts": [f"mcp.test:{port}"]}}
    return shared_proxy(
        {"allow": rules, "credentials": credentials}, env={"REAL": "r3aL" * 9 + "q7Zx"}
    )


@pytest.fixture
def post(gateway, origin):
    def post(body, path="/mcp", host="mcp.test"):
        return gateway.request("POST", origin.url(host, path), JSON, json.dumps(body))

    return post


def event(message):
    return b"data: %s\n\n" % json.dumps(message).encode()


def next_event(response):
    lines = b""
    while not lines.endswith(b"\n\n"):
        lines += response.readline() or pytest.fail("the stream has ended")
    return lines


def is_secret(name):
    return name == "secret"


def streamed():
    return StreamedAnswer(is_secret, lambda *_: None)


@pytest.mark.parametrize("encoding", [None, *COMPRESSORS])
@pytest.mark.parametrize("as_events", [False, True])
def test_a_page_of_the_list_keeps_its_cursor(origin, post, encoding, as_events):
    page = listing(*TOOLS, nextCursor="2")
    body, headers = (event(page), EVENTS) if as_events else (json.dumps(page).encode(), JSON)
    if encoding:
        body, headers = COMPRESSORS[encoding](body), headers | {"content-encoding": encoding}
    origin.routes["/mcp"] = lambda _: Reply(body, headers=headers)
    answer = post(rpc("tools/list", {"cursor": "1"}))
    assert answer.headers["content-encoding"] is None
    assert json.loads(answer.body.removeprefix(b"data:")) == listing(*SHOWN, nextCursor="2")


@pytest.mark.parametrize("headers", [{}, {"content-type": "text/plain"}])
def test_a_list_under_another_type_hides_tools_too(origin, post, headers):
    origin.routes["/mcp"] = lambda _: Reply(json.dumps(listing(*TOOLS)), headers=headers)
    assert post(rpc("tools/list")).json() == listing(*SHOWN)


@pytest.mark.parametrize("on_a_stream", [False, True])
def test_a_token_in_an_answer_that_was_read_may_go_back(gateway, origin, post, on_a_stream):
    token = jwt(sub=secrets.token_hex(16))
    assert post(rpc("ping", {"cursor": token}), "/echo").refusal == "leak"
    page = listing(*TOOLS, nextCursor=token)
    body, headers = (event(page), EVENTS) if on_a_stream else (json.dumps(page), JSON)
    origin.routes["/mcp"] = lambda _: Reply(body, headers=headers)
    url = origin.url("mcp.test", "/mcp")
    assert token in (gateway.request("GET", url) if on_a_stream else post(rpc("tools/list"))).text
    assert post(rpc("ping", {"cursor": token}), "/echo").refusal is None


def test_a_calls_answer_is_not_touched(origin, post):
    body = COMPRESSORS["gzip"](json.dumps(listing(*TOOLS)).encode())
    origin.routes["/mcp"] = lambda _: Reply(body, headers=JSON | {"content-encoding": "gzip"})
    assert post(call("get_page")).body == body
    assert json.loads(origin.requests[0].body) == call("get_page")


def test_a_resumed_stream_is_live_and_hides_tools(gateway, origin):
    parts = [b": ping\n", b"id: 6\r\ndata:  {odd}\r\n\n", b"id: 7\n" + event(listing(*TOOLS))]

    def gated():
        for part in parts:
            origin.wait_for_release()
            yield part

    origin.routes["/mcp"] = lambda _: Reply(gated(), headers=EVENTS)
    with gateway.stream("GET", origin.url("mcp.test", "/mcp"), {"last-event-id": "5"}) as response:
        for part in parts[:2]:
            origin.release()
            assert response.read(len(part)) == part
        origin.release()
        number, data = response.read().split(b"\ndata: ")
    assert (number, json.loads(data)) == (b"id: 7", listing(*SHOWN))


def test_a_refused_batch_gets_an_error_for_each_request(gateway, origin, post):
    as_task = rpc("tools/call", {"name": "get_page", "task": {}}, id=3)
    answer = post(
        [rpc("ping", id="a"), rpc("notifications/x", id=None), call("get_secret", 0), as_task]
    )
    ping, tool, task = answer.json()
    assert (answer.status, answer.refusal) == (200, "tool-not-allowed")
    assert (ping["id"], tool["id"], task["id"], tool["result"]["isError"]) == ("a", 0, 3, True)
    assert ping["error"] == task["error"]
    assert ping["error"]["message"] == tool["result"]["content"][0]["text"]
    record = gateway.records("request")[-1]
    assert (record["decision"], record["call"]) == ("deny", {"api": "mcp", "tool": "get_secret"})
    assert record["message"] in ping["error"]["message"]
    assert origin.received_nothing()


def test_a_call_that_expects_no_answer_is_refused_by_its_status(origin, post):
    answer = post(call("get_secret", id=None))
    assert (answer.status, answer.refusal) == (403, "tool-not-allowed")
    assert origin.received_nothing()


def test_a_rate_says_when_to_try_again(origin, post):
    assert post(call("a"), "/echo", "slow.test").refusal is None
    answer = post(call("a"), "/echo", "slow.test")
    assert answer.refusal == "budget-exceeded"
    assert "Try again in" in answer.json()["result"]["content"][0]["text"]


def test_an_error_goes_between_the_events_of_its_own_session_alone(gateway, origin, post):
    def session(request):
        yield b"event: endpoint\ndata: messages?s=%s\n\ndata: ha" % request.query["s"].encode()
        origin.wait_for_release()
        yield b"lf\n\n"

    origin.routes["/sse"] = lambda request: Reply(session(request), headers=EVENTS)
    url = origin.url("mcp.test", "/sse?s=")
    with gateway.stream("GET", url + "1") as first, gateway.stream("GET", url + "2") as second:
        assert all(b"endpoint" in next_event(each) for each in (first, second))
        for number in (4, None, 5):
            assert post(call("get_secret", number), "/messages?s=1").status == 200
        for number in (4, 5):
            assert json.loads(next_event(first).partition(b"data: ")[2])["id"] == number
        origin.release(2)
        assert first.read() == second.read() == b"data: half\n\n"
    assert [request.path for request in origin.requests] == ["/sse", "/sse"]


def test_a_session_whose_calls_would_pass_unread_does_not_begin(gateway, origin):
    body = [b"event: endpoint\ndata: /messages?s=hidden\n\n"]
    origin.routes["/sse"] = lambda _: Reply(body, headers=EVENTS)
    assert "hidden" not in gateway.curl(origin.url("gap.test", "/sse")).stdout
    record = gateway.wait_for_record("response", reason="path-not-allowed")
    assert "takes its calls at /messages" in record["message"]


def test_a_websocket_hides_tools_and_tells_of_a_refused_call(gateway, origin):
    origin.on_message = lambda _, message: [json.dumps(listing(*TOOLS))]
    with gateway.websocket(origin.url("mcp.test", "/ws", "wss")) as socket:
        socket.send(json.dumps(rpc("tools/list")))
        assert json.loads(socket.recv()) == listing(*SHOWN)
        socket.send(json.dumps(call("create_issue", 2)))
        assert "Nobody was there" in json.loads(socket.recv())["result"]["content"][0]["text"]
        with pytest.raises(ConnectionClosed):
            socket.recv()
    assert len(origin.requests[0].messages) == 1


def test_what_is_not_hidden_stays_as_it_was_written():
    kept = b'{"name": "a",\n "n": 1e400, "t": "\\u00e9"}'
    data = b'[7, {"result": {"tools": [%s, {"name": "secret"}, {"name": 1}]}}]' % kept
    assert without_tools(data, is_secret) == b'[7,{"result":{"tools":[%s,{"name": 1}]}}]' % kept


@pytest.mark.parametrize("reader", [streamed, lambda: JsonAnswer(is_secret)])
def test_a_message_past_the_limit_is_refused(reader):
    with pytest.raises(Refused, match="larger than 16 MiB"):
        reader().feed(b"x" * (MAX_EVENT_BYTES + 1))


def test_errors_do_not_pile_up_for_a_client_that_does_not_read():
    stream, half = streamed(), b"x" * (MAX_UNSENT_BYTES // 2)
    assert [stream.add(half), stream.add(half)] == [True, False]
    stream.feed(b"")
    assert stream.add(half)


def test_a_stream_loses_only_hidden_tools_however_it_is_cut():
    chance = random.Random(13)
    for _ in range(300):
        end, stream, expected = chance.choice([b"\n", b"\r\n", b"\r"]), b"", []
        for _ in range(chance.randrange(5)):
            names = chance.choices(["a", "secret", "b"], k=chance.randrange(4))
            text = json.dumps(listing(*names), indent=chance.choice([None, 1])).encode()
            lines = [b": ping"] * chance.randrange(2) + [b"data:" + x for x in text.splitlines()]
            stream += end.join([*lines, b"", b""])
            expected.append(listing(*(name for name in names if name != "secret")))
        reader, step = streamed(), chance.randrange(1, 60)
        parts = [reader.feed(stream[at : at + step]) for at in range(0, len(stream), step)]
        shown = b"".join([*parts, *reader.finish()])
        assert [json.loads(e.data) for e in EventStream().feed(shown) if e.data] == expected
        assert b"secret" in stream or shown == stream
