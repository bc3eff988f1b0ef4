"""What scripts can do to a flow, and what passes them. A policy's `addons` run by the same code."""

import os
import re
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead
from pathlib import Path

import grpc
import pytest
from websockets.exceptions import ConnectionClosed

from tests.addons.stock import Stock
from tests.support.origin import Origin
from tests.support.routes import Reply, Reset
from tests.support.waiting import wait_for

REAL = secrets.token_hex(20)
MIB = 2**20
SCRIPT = """
import asyncio, os
from mitmproxy import ctx, http
from mitmproxy.script import concurrent

def fail_in(place, flow):
    if flow.request.query.get("fail") == place:
        raise ValueError("the script's own words")

def shouting(place, flow):
    def callback(piece):
        if b"!" in piece or b"data: 1" in piece:
            fail_in(place, flow)
        return piece.upper() + b"+" * bool(piece)
    return callback

@concurrent
def requestheaders(flow):
    fail_in("requestheaders", flow)
    if "shout-up" in flow.request.query:
        flow.request.stream = shouting("upload", flow)

async def request(flow):
    fail_in("request", flow)
    asked = flow.request.query
    print("saw", flow.request.headers.get("authorization"))
    flow.request.headers["x-script"] = "was here"
    if "host" in asked:
        flow.request.host = asked["host"]
    if "add" in asked:
        flow.request.text += os.environ.get(asked["add"], asked["add"])
    if "answer" in asked:
        flow.response = http.Response.make(418, "from the script")
    if "kill" in asked:
        flow.kill()
    if "wait" in asked:
        print("waiting", asked["wait"])
        await asyncio.sleep(300)

def responseheaders(flow):
    fail_in("responseheaders", flow)
    if "shout-down" in flow.request.query:
        flow.response.stream = shouting("download", flow)

def response(flow):
    fail_in("response", flow)
    flow.response.headers["x-script"] = "was here too"
    if flow.request.path.startswith("/echo"):
        print("saw", flow.response.text)
    if "edit" in flow.request.query:
        flow.response.text = flow.response.text.replace("GET", "a longer word")
    if "spoil" in flow.request.query:
        flow.response.headers["x-bad"] = "a\\r\\nb"

async def websocket_start(flow):
    await asyncio.sleep(0.2)
    flow.metadata["started"] = True

def websocket_end(flow):
    print("closed with", int(flow.websocket.close_code))

def websocket_message(flow):
    assert flow.metadata["started"]
    message = flow.websocket.messages[-1]
    if message.content == b"fail":
        fail_in("message", flow)
    elif message.content == b"leak":
        message.text = os.environ["KEY"]
    elif message.content == b"drop":
        message.drop()
    elif message.content == b"inject":
        ctx.master.commands.call("inject.websocket", flow, True, b"injected")
        message.drop()
    elif message.is_text and message.from_client:
        message.text = message.text[::-1]
"""


@pytest.fixture(scope="module")
def far(ca):
    with Origin(ca) as origin:
        yield origin


@pytest.fixture(scope="module")
def sink(ca):
    """The test server's HTTP/2 is slow to take an upload."""
    with Origin(ca, http2=False) as origin:
        yield origin


@pytest.fixture(scope="module")
def running(ca, confdir, far, sink, tmp_path_factory):
    hosts = [f"api.test:{far.port}", f"other.test:{far.port}", f"api.test:{sink.port}"]
    policy = {
        "allow": [*hosts, f"http://api.test:{far.plain_port}"],
        "credentials": {"KEY": {"hosts": hosts[:1]}},
    }
    scratch = tmp_path_factory.mktemp("flows")
    with Stock(scratch, ca, confdir, policy, script=SCRIPT, env={"KEY": REAL}) as running:
        yield running


@pytest.fixture
def gateway(running, far):
    far.forget()
    return running


def last_request(gateway):
    return gateway.records("request")[-1]


def line_of(text):
    return next(n for n, line in enumerate(SCRIPT.splitlines()) if text in line)


def test_a_script_sees_only_the_dummy_and_the_origin_gets_the_real_value(gateway, far):
    login = {"Authorization": f"Bearer {gateway.dummy('KEY')}"}
    answer = gateway.request("GET", far.url("api.test", "/echo"), login)
    assert far.requests[0].header("authorization") == f"Bearer {REAL}"
    assert answer.json()["headers"]["x-script"] == "was here"
    assert gateway.stderr.count(gateway.dummy("KEY")) >= 2
    assert REAL not in gateway.stderr + answer.text


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("query", ["", "&encoding=gzip", "&drip=1"])
def test_small_bodies_are_edited_as_text(gateway, far, version, query):
    url = far.url("api.test", f"/echo?edit&add=end{query}")
    seen = gateway.curl(version, "--compressed", "-d", "GET to the ", url).json()
    assert bytes(far.requests[0].body) == b"GET to the end"
    assert seen["body"] == "a longer word to the end"


def test_plain_http_and_head_pass(gateway, far):
    assert gateway.request("GET", far.url("api.test", scheme="http")).text == "ok"
    head = gateway.request("HEAD", far.url("api.test", f"/download?size={20 * MIB}"))
    assert (head.headers["content-length"], head.body) == (str(20 * MIB), b"")
    assert "content-length: 5" in gateway.curl("-I", far.url("api.test", "/download?size=5")).stdout


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_changed_host_is_decided_afterwards(gateway, far, version):
    refused = gateway.curl(version, far.url("api.test", "/?host=attacker.test"))
    assert "host-not-allowed" in refused.stdout
    assert last_request(gateway)["host"] == "attacker.test"
    assert far.received_nothing()
    assert gateway.curl(version, far.url("attacker.test", "/?host=other.test")).stdout == "ok"
    assert far.requests[0].host == "other.test"


def test_a_host_header_that_differs_from_the_tunnel_is_still_refused(gateway, far):
    answer = gateway.request("GET", far.url("api.test"), {"Host": f"other.test:{far.port}"})
    assert answer.refusal == "host-mismatch"
    assert far.received_nothing()


def test_what_a_script_adds_is_scanned_afterwards(gateway, far):
    answer = gateway.request("POST", far.url("other.test", "/?add=KEY"), body="key=")
    assert answer.refusal == "leak"
    assert [each["where"] for each in last_request(gateway)["findings"]] == ["body"]
    assert far.received_nothing()


@pytest.mark.parametrize("size", [10, 20 * MIB])
@pytest.mark.parametrize("hook", ["requestheaders", "request"])
def test_a_script_that_raises_refuses_its_request_whatever_its_size(gateway, far, hook, size):
    answer = gateway.request("POST", far.url("api.test", f"/sink?fail={hook}"), body=b"." * size)
    record = last_request(gateway)
    assert (answer.status, answer.refusal) == (403, "internal-error")
    assert (record["decision"], record["rule"], record["path"]) == ("deny", "addons", "/sink")
    assert record["source"].endswith(f"script.py:{line_of('raise ValueError')}")
    assert record["message"] in answer.text
    assert "own words" not in gateway.log + answer.text
    assert far.received_nothing()


@pytest.mark.parametrize("query", ["fail=responseheaders", "fail=response", "spoil"])
def test_a_script_that_fails_on_the_response_withholds_it(gateway, far, query):
    before = len(gateway.records("connection", rule="addons"))
    answer = gateway.request("GET", far.url("api.test", f"/status?code=200&{query}"))
    assert answer.refusal == "internal-error"
    assert "from the origin" not in answer.text
    assert len(gateway.records("connection", rule="addons", decision="deny")) == before + 1


def test_stream_callbacks_change_both_bodies(gateway, far):
    answer = gateway.request("POST", far.url("api.test", "/?shout-up&shout-down"), body="quiet")
    assert (bytes(far.requests[0].body), answer.text) == (b"QUIET+", "OK+")


def test_an_uploads_callback_that_raises_refuses_it(gateway, far):
    answer = gateway.request("POST", far.url("api.test", "/?shout-up&fail=upload"), body="now!")
    assert answer.refusal == last_request(gateway)["reason"] == "internal-error"
    assert far.received_nothing()


def test_a_downloads_callback_that_raises_cuts_it(gateway, far):
    url = far.url("api.test", "/events?gated=1&count=2&shout-down&fail=download")
    with gateway.stream("GET", url) as response:
        assert response.readline() == b"DATA: 0\n"
        far.release()
        with pytest.raises(IncompleteRead):
            response.read()
    assert "the response's stream" in gateway.records("connection")[-1]["message"]


@pytest.mark.parametrize(
    ("query", "status", "told"), [("answer", 418, "from the script"), ("kill", 403, "killed it")]
)
def test_a_request_that_a_script_ends_is_scanned_and_recorded(gateway, far, query, status, told):
    answer = gateway.request("POST", far.url("other.test", f"/?{query}"), body=REAL)
    record = last_request(gateway)
    assert answer.status == status
    assert told in answer.text
    assert (record["reason"], record["rule"]) == ("denied-by-rule", "addons")
    assert record["source"].endswith(f"script.py:{line_of('def request(')}")
    assert record["findings"]
    assert far.received_nothing()


def test_a_client_that_leaves_while_a_script_waits_is_recorded(gateway, far):
    with gateway.tls("api.test", far.port) as client:
        client.sendall(b"GET /left?wait=1 HTTP/1.1\r\nHost: api.test:%d\r\n\r\n" % far.port)
        wait_for(lambda: "waiting 1" in gateway.stderr)
        assert gateway.request("GET", far.url("other.test")).text == "ok"
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, (1).to_bytes(8, "little"))
    record = gateway.wait_for_record("request", path="/left")
    assert "broken off" in gateway.wait_for_record("response", id=record["id"])["error"]
    assert [each.host for each in far.requests] == ["other.test"]


def test_the_body_of_a_client_that_leaves_is_scanned(gateway, far):
    with gateway.tls("other.test", far.port) as client:
        head = f"PUT /half HTTP/1.1\r\nHost: other.test:{far.port}\r\nContent-Length: 999"
        client.sendall(f"{head}\r\n\r\n{REAL} and".encode())
    assert gateway.wait_for_record("request", path="/half")["findings"]
    assert far.received_nothing()


def test_an_expectation_reaches_the_origin(gateway, far):
    assert gateway.curl("-HExpect: 100-continue", "-dbody", far.url("api.test")).stdout == "ok"
    assert (far.requests[0].header("expect"), far.requests[0].body) == ("100-continue", b"body")


@pytest.mark.parametrize("kind", ["text/event-stream", "application/json"])
def test_each_part_of_a_stream_arrives_before_the_next_is_sent(gateway, far, kind):
    def parts():
        for number in range(3):
            yield b"%d\n" % number
            far.wait_for_release()

    far.routes["/parts"] = lambda _: Reply(parts(), headers={"content-type": kind})
    with gateway.stream("GET", far.url("api.test", "/parts")) as response:
        assert response.headers["x-script"] == "was here too"
        for number in range(3):
            assert response.readline() == b"%d\n" % number
            far.release()
        assert response.read() == b""


def test_a_response_that_breaks_off_is_not_passed_on_as_whole(gateway, far):
    def parts():
        yield b"data: 0\n\n"
        raise Reset

    far.routes["/breaks"] = lambda _: Reply(parts(), headers={"content-type": "text/event-stream"})
    with (
        gateway.stream("GET", far.url("api.test", "/breaks")) as response,
        pytest.raises(IncompleteRead) as broken,
    ):
        response.read()
    assert broken.value.partial == b"data: 0\n\n"


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_held_response_that_breaks_off_is_a_502_and_is_not_asked_for_again(gateway, far, version):
    """curl repeats even a POST when a connection that it has used before closes in silence."""
    urls = far.url("api.test"), far.url("api.test", "/reset?after=10")
    said = gateway.curl(version, "-dorder", "-w%{http_code}", *urls).stdout
    assert said.startswith("ok200Egress allowed this request")
    assert said.endswith("502")
    assert [each.path for each in far.requests] == ["/", "/reset"]


@pytest.mark.parametrize(("host", "path"), [("attacker.test", "/a/B"), ("api.test", "/a/B?kill")])
def test_a_grpc_client_is_told_of_a_refusal(gateway, far, host, path):
    trust = grpc.ssl_channel_credentials((gateway.folder / "ca.pem").read_bytes())
    options = [("grpc.http_proxy", gateway.url)]
    with (
        grpc.secure_channel(f"{host}:{far.port}", trust, options) as channel,
        pytest.raises(grpc.RpcError) as refused,
    ):
        channel.unary_unary(path)(b"hello", timeout=30)
    assert refused.value.code() == grpc.StatusCode.PERMISSION_DENIED
    assert far.received_nothing()


def test_trailers_pass(gateway, far):
    far.routes["/trailing"] = lambda _: Reply(iter([b"body"]), trailers={"x-status": "7"})
    assert "x-status: 7" in gateway.curl("-D-", far.url("api.test", "/trailing")).stdout


def peak_memory(gateway):
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in gateway.processes())
    return sum(int(re.search(r"VmHWM:\s*(\d+)", each)[1]) * 1024 for each in statuses)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_large_bodies_stream_both_ways_in_bounded_memory(gateway, far, sink, version, tmp_path):
    size, before = 200 * MIB, peak_memory(gateway)
    url = far.url("api.test", f"/download?size={size}")
    assert gateway.curl(version, url, "-o", os.devnull, "-w%{size_download}").stdout == str(size)
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(size)
    assert gateway.curl(version, "-T", file.name, sink.url("api.test", "/sink")).stdout == str(size)
    assert sink.requests[-1].header("x-script") == "was here"
    assert peak_memory(gateway) - before < size / 2


@pytest.mark.slow
def test_held_bodies_do_not_pile_up(stock, sink):
    script = "import gc; gc.disable()  # As if its turn had not come."
    gateway = stock({"allow": [f"api.test:{sink.port}"]}, script=script)
    before = peak_memory(gateway)
    url = sink.url("api.test", f"/download?size={7 * MIB}&n=[1-50]")
    assert gateway.curl(url, "-o", os.devnull, "-w%{http_code}").stdout == "200" * 50
    assert peak_memory(gateway) - before < 200 * MIB


def test_a_client_that_does_not_read_holds_the_origin_back(gateway, far):
    before, last = far.sent, None
    with gateway.stream("GET", far.url("api.test", f"/download?size={2000 * MIB}")):
        while last != (last := far.sent):
            threading.Event().wait(0.5)
    assert last - before < 100 * MIB


def test_websocket_messages_are_edited_dropped_and_injected(gateway, far):
    large = os.urandom(MIB).hex().encode() * 10
    with gateway.websocket(far.url("api.test", scheme="wss"), max_size=None) as client:
        for message in ("drop", "inject", "stressed", large):
            client.send(message)
        assert [client.recv() for _ in range(3)] == ["injected", "desserts", large]
        assert client.ping().wait(30)
    assert far.requests[0].messages == ["desserts", large]
    assert client.close_code == 1000
    assert gateway.wait_for_record("response", id=last_request(gateway)["id"])["error"] is None


@pytest.mark.parametrize("reason", ["internal-error", "leak"])
def test_a_websocket_ends_when_a_script_raises_or_makes_a_leak(gateway, far, reason):
    with gateway.websocket(far.url("other.test", "/?fail=message", "wss")) as client:
        client.send("leak" if reason == "leak" else "fail")
        with pytest.raises(ConnectionClosed, match=reason):
            client.recv()
    assert gateway.wait_for_record("response", id=last_request(gateway)["id"])["reason"] == reason
    assert far.requests[0].messages == []
    wait_for(lambda: f"closed with {1008 if reason == 'leak' else 1006}" in gateway.stderr)


def test_many_requests_at_once_each_get_their_own_answer(gateway, far):
    url = far.url("api.test", "/echo?n=[1-200]")
    said = gateway.curl("--parallel", "--parallel-max", 100, "-w", "\n", url).stdout
    assert sorted(map(int, re.findall(r"n=(\d+)", said))) == list(range(1, 201))


HOLDING = """
import asyncio

holding = {"request": 0, "response": 0}

async def hold(side, message):
    holding[side] += len(message.raw_content)
    print("holding", side, holding[side])
    await asyncio.sleep(0.5)
    holding[side] -= len(message.raw_content)

async def request(flow):
    await hold("request", flow.request)

async def response(flow):
    await hold("response", flow.response)
"""


@pytest.mark.parametrize("chunked", [False, True])
def test_many_large_bodies_take_turns_in_the_scripts_memory(stock, sink, chunked):
    little = "from egress.gateway import body_memory\nbody_memory.MAX_HELD_FOR_ONE_ORIGIN = 9 << 20"
    gateway = stock({"allow": [f"api.test:{sink.port}"]}, script=little + HOLDING)
    body = b"a " * (3 * MIB // 2)
    sink.routes["/both"] = lambda request: Reply(bytes(request.body))

    def exchange(_):
        sent = iter([body]) if chunked else body
        return gateway.request("POST", sink.url("api.test", "/both"), body=sent).body == body

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(exchange, range(8))) == [True] * 8
    held = re.findall(r"holding \w+ (\d+)", gateway.stderr)
    assert (len(held), max(map(int, held)) <= 9 * MIB) == (16, True)
