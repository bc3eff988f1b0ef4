"""The tuning of mitmproxy's private parts, and the limits on what its layers may ask for."""

import subprocess
import sys

import pytest
from h11._receivebuffer import ReceiveBuffer
from hyperframe.frame import DataFrame
from mitmproxy import http
from mitmproxy.proxy.commands import OpenConnection
from mitmproxy.proxy.events import DataReceived, Start
from mitmproxy.proxy.layers.http import HttpRequestHook, ReceiveHttp
from mitmproxy.utils import typecheck

from egress.addons.engine.repairs.http1 import Http1Server
from egress.policy.decision import Reason
from tests.addons.engine.peers import GET, post
from tests.addons.engine.rig import answer, eventually

CHUNKED = post(b"Transfer-Encoding: chunked") + b"2;x\r\nab\r\n2\r\ncd\r\n0\r\nT: 1\r\n\r\n"


def never(*arguments):
    raise AssertionError


def started():
    layer = Http1Server()
    list(layer.handle_event(Start()))
    return layer


def events_from(layer, data):
    commands = layer.handle_event(DataReceived(layer.conn, data))
    return [command.event for command in commands if isinstance(command, ReceiveHttp)]


@pytest.mark.parametrize("request_", [b"\r\n" + post(b"Content-Length: 4") + b"abcd", CHUNKED])
def test_a_request_reads_the_same_however_it_is_cut(request_):
    data = request_ + GET
    for size in range(1, len(data) + 1):
        layer = started()
        pieces = (data[start : start + size] for start in range(0, len(data), size))
        events = [event for piece in pieces for event in events_from(layer, piece)]
        assert b"".join(getattr(event, "data", b"") for event in events) == b"abcd"
        assert type(events[-1]).__name__ == "RequestEndOfMessage"
        assert layer.take_unread() == GET


def test_the_middle_of_a_long_body_is_not_copied(monkeypatch):
    layer, middle = started(), bytes(100)
    events_from(layer, post(b"Content-Length: 101"))
    monkeypatch.setattr(ReceiveBuffer, "__iadd__", never)
    assert events_from(layer, middle)[0].data is middle


def test_heads_are_made_without_reflection(monkeypatch):
    monkeypatch.setattr(typecheck, "check_option_type", never)
    assert http.Response.make(204).status_code == 204


def test_a_frame_that_comes_in_is_not_serialised_for_a_log(rig, monkeypatch):
    async def echo(client):
        await answer(client, 200, await client.read())

    rig.gateway.carry = echo
    monkeypatch.setattr(DataFrame, "_body_repr", never)
    client = rig.http2()
    client.send(client.request("POST", end=False), b"hi", end=True)
    client.peer.until(b"hi")
    assert rig.gateway.turned == []


@pytest.mark.parametrize("command", [OpenConnection, HttpRequestHook])
def test_a_layer_can_neither_dial_nor_call_a_hook(rig, far, monkeypatch, command):
    monkeypatch.setattr(Http1Server, "handle_event", lambda layer, event: [command(layer.conn)])
    assert rig.plain().send(GET).rest() == b""
    assert eventually(lambda: rig.gateway.turned)[0].reason == Reason.INTERNAL_ERROR


def test_listening_does_not_wait_for_mitmproxy_and_none_of_its_own_proxy_is_loaded():
    program = (
        "import sys, egress.addons.engine.listeners; assert 'mitmproxy' not in sys.modules;"
        "import egress.addons.engine.accepting; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "mitmproxy.proxy.layers.http._http1" in loaded.split()
    assert not {"mitmproxy.addons", "mitmproxy.master", "mitmproxy.proxy.server"} & {
        *loaded.split()
    }
