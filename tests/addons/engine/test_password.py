"""A proxy with a password serves nobody without it, and never passes it on."""

import base64
from contextlib import suppress
from types import SimpleNamespace

import pytest

from egress.addons.engine import listeners
from egress.credentials.secret import Secret
from tests.addons.engine.peers import CONNECT, GET
from tests.addons.engine.rig import answer
from tests.support.waiting import free_port


def login(text):
    return b"Proxy-Authorization: Basic " + base64.b64encode(text) + b"\r\n"


@pytest.mark.parametrize(
    "given", [b"", login(b"me:wrong"), login(b"right"), b"Proxy-Authorization: Basic \xff\r\n"]
)
@pytest.mark.parametrize("line", [CONNECT, b"GET http://origin.test/ HTTP/1.1\r\n", GET[:-2]])
def test_without_the_proxys_password_nothing_is_served(make_rig, line, given):
    rig = make_rig(proxy_password=Secret(b"right")).start()
    reply = rig.plain().send(line + given + b"\r\n" + GET).rest()
    assert reply.startswith(b"HTTP/1.1 407 ")
    assert b"Proxy-Authenticate: Basic" in reply
    assert rig.gateway.requests == []
    assert rig.gateway.turned


def test_the_password_works_with_any_user_and_never_reaches_the_gateway(make_rig):
    rig = make_rig(proxy_password=Secret(b"ri:ght")).start()
    rig.gateway.carry = lambda client: answer(client, 200, b"ok")
    rig.plain().send(b"GET http://origin.test/ HTTP/1.1\r\n" + login(b":ri:ght") + b"\r\n").reply()
    tunnel = rig.plain().send(CONNECT + login(b"me:ri:ght") + b"\r\n" + GET)
    assert [tunnel.head()[9:12], tunnel.reply()[1]] == [b"200", b"ok"]
    rig.plain().send(CONNECT + login(b"me:ri:ght") + b"no colon\r\n\r\n").rest()
    assert len(rig.gateway.requests) == 2
    assert "Basic" not in repr(rig.gateway.requests + rig.gateway.turned)


@pytest.mark.parametrize("password", [None, Secret(b"right")], ids=["none", "demanded"])
def test_tls_straight_to_the_proxys_port_is_no_way_round_it(make_rig, monkeypatch, password):
    monkeypatch.setattr(listeners, "DNS_PORT", free_port())
    rig = make_rig(proxy_password=password, network=SimpleNamespace(spare_addresses=())).start()
    rig.gateway.carry = lambda client: answer(client, 200, b"ok")
    with suppress(OSError):
        rig.plain().secure(rig.ready.ca_pem, "origin.test").send(GET).reply()
    assert len(rig.gateway.requests) == (password is None)
    assert ["http://" in record.message for record in rig.gateway.turned] == [True] * bool(password)
