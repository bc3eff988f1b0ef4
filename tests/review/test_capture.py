"""`audit.capture`, through a real gateway."""

import base64
import gzip
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from mitmproxy import io

from egress.gateway import capture
from tests.leaks.samples import checksummed
from tests.support.cli import egress, execute
from tests.support.routes import Reply, json_reply

JSON = {"Content-Type": "application/json"}
TOKEN, PLAN, ISSUED = (os.urandom(20).hex() for _ in range(3))
UNKNOWN_KEY = checksummed("ghp_", 15)


@pytest.fixture
def gateway(proxy, origin):
    policy = {
        "allow": [f"{host}:{origin.port}" for host in ("llm.test", "other.test")],
        "credentials": {
            "TOKEN": {"hosts": ["llm.test"], "in": ["header:authorization", "field:k", "message:k"]}
        },
        "leaks": {"protect": ["env:PLAN"], "action": "record"},
        "audit": {"capture": ["llm.test"]},
    }
    return proxy(policy, env={"TOKEN": TOKEN, "PLAN": PLAN})


def stored(gateway):
    return b"".join(path.read_bytes() for path in (gateway.folder / "captures").iterdir())


def shown(gateway, id):
    return egress("show", gateway.folder, id, "--json").json()


def test_what_is_kept_is_the_exchange_with_no_secret_in_it(gateway, origin):
    dummy, login = gateway.dummy("TOKEN"), {"access_token": ISSUED, "leaked": UNKNOWN_KEY, "n": 1}
    origin.routes["/login"] = lambda _: Reply(
        json.dumps(login), 200, JSON | {"Set-Cookie": f"s={ISSUED}"}
    )
    headers = JSON | {"Authorization": f"Bearer {dummy}"}
    plan = base64.b64encode(PLAN.encode()).decode()
    body = json.dumps({"prompt": "héllo \x1b[2J", "k": dummy, "plan": plan}, ensure_ascii=False)
    for coding in ("identity", "gzip", "br", "zstd"):
        gateway.request(
            "POST", origin.url("llm.test", f"/echo?encoding={coding}"), headers, body.encode()
        )
    gateway.request("GET", origin.url("llm.test", "/login"))
    with gateway.websocket(origin.url("llm.test", "/chat", "wss")) as socket:
        socket.send(json.dumps({"k": dummy, "say": "hi"}))
        socket.recv()
    gateway.request("POST", origin.url("other.test"), body=b"not for keeping")
    gateway.stop()
    assert all(TOKEN.encode() in bytes(request.body) for request in origin.requests[:4])
    assert TOKEN in origin.requests[5].messages[0]
    for secret in (TOKEN, dummy, PLAN, plan[:40], ISSUED, UNKNOWN_KEY, "not for keeping"):
        assert secret.encode() not in stored(gateway)
    for id in (1, 2, 3, 4):
        exchange = shown(gateway, id)
        assert json.loads(exchange["request"]["body"])["prompt"] == "héllo \x1b[2J"
        assert '"target": "/echo' in exchange["response"]["body"]
    assert json.loads(shown(gateway, 5)["response"]["body"])["n"] == 1
    assert '"say": "hi"' in shown(gateway, 6)["response"]["body"]
    said = egress("show", gateway.folder, 1).stdout
    assert "> Authorization: [masked]" in said
    assert "\x1b" not in said
    assert "(captured as 5)" in egress("log", gateway.folder).stdout
    assert "not under audit.capture" in egress("show", gateway.folder, 7).stderr


def test_a_long_body_passes_whole_and_is_kept_in_part_with_no_half_of_a_secret(gateway, origin):
    body = (
        b"word " * (capture.MAX_BODY_BYTES // 5 - 4) + f" {PLAN} ".encode() + b"more " * 2_000_000
    )
    origin.routes["/bomb"] = lambda _: Reply(
        gzip.compress(bytes(50 * 2**20)), 200, {"content-encoding": "gzip"}
    )
    assert gateway.request("POST", origin.url("llm.test", "/sink"), body=body).text == str(
        len(body)
    )
    gateway.request("GET", origin.url("llm.test", "/bomb"))
    gateway.stop()
    assert [each["capture"]["cut"] for each in gateway.records("response")] == [
        ["request"],
        ["response"],
    ]
    assert capture.MAX_BODY_BYTES < len(stored(gateway)) < 2 * capture.MAX_BODY_BYTES + 4096
    assert PLAN[:10].encode() not in stored(gateway)


def test_the_signature_covers_what_is_kept(gateway, origin):
    gateway.request("POST", origin.url("llm.test"), body=b"pay 10")
    folder = gateway.stop().folder
    body = folder / "captures" / gateway.records("response")[0]["capture"]["request"]
    assert egress("verify", folder).status == 0
    assert egress("show", folder, 1, "--body", "request").stdout == "pay 10"
    for tamper in (lambda: body.write_bytes(b"pay 99"), body.unlink):
        tamper()
        assert egress("verify", folder, "--json").json()["cause"] == "capture-changed"
        assert egress("show", folder, 1).status == 1
    shutil.rmtree(body.parent)
    assert "so not checked: its captures" in egress("verify", folder).stdout
    assert "is missing" in egress("show", folder, 1).stderr


def test_mitmproxy_opens_the_har_export(gateway, origin, tmp_path):
    picture = bytes(range(256))
    origin.routes["/picture"] = lambda _: Reply(picture, 200, {"content-type": "image/png"})
    origin.routes["/chat"] = lambda _: json_reply({"answer": "ünï"}, 201)
    gateway.request("POST", origin.url("llm.test", "/chat?a=1"), JSON, '{"ask": "é"}'.encode())
    gateway.request("GET", origin.url("llm.test", "/picture"))
    gateway.request("GET", origin.url("llm.test", "/echo?encoding=gzip"))
    har, flows = tmp_path / "run.har", tmp_path / "flows"
    assert egress("export", gateway.stop().folder, "--format", "har", "-o", har).status == 0
    mitmdump = [Path(sys.executable).with_name("mitmdump"), "--set", f"confdir={tmp_path}"]
    assert execute([*mitmdump, "--no-server", "-r", har, "-w", flows]).status == 0
    with flows.open("rb") as file:
        chat, image, packed = io.FlowReader(file).stream()
    assert (chat.request.url, chat.request.json()) == (
        origin.url("llm.test", "/chat?a=1"),
        {"ask": "é"},
    )
    assert (chat.response.status_code, chat.response.json()) == (201, {"answer": "ünï"})
    assert image.response.content == picture
    assert packed.response.json()["method"] == "GET"


def test_past_a_runs_limit_the_record_says_that_nothing_was_kept(monkeypatch):
    monkeypatch.setattr(capture, "MAX_RUN_BYTES", 10_000)
    sent = []
    captures = capture.Captures((), None, sent.append)
    kept = [captures.store(bytes([letter]) * 4000) for letter in b"aabc"]
    assert (kept[0] == kept[1], kept[3], len(sent)) == (True, None, 2)
