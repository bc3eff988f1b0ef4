"""Whatever step of the engine raises, nothing gets through, and the next client is served."""

import socket
from contextlib import suppress

import pytest

from egress.policy.decision import Reason
from tests.addons.engine.peers import GET, OK, post
from tests.addons.engine.rig import eventually
from tests.addons.engine.test_accepting import MAIN, ask, networked, question  # noqa: F401

RIG = "tests.addons.engine.rig.PassingGateway."
STEPS = [
    RIG + "admits",
    RIG + "relay_protocol",
    RIG + "serve",
    *(
        "egress.addons.engine." + name
        for name in (
            "channel.Socket.data_received",
            "accepting.parse_client_hello",
            "authority.Authority._issue",
            "tls.TlsChannel.handshake",
            "tls.TlsChannel._decrypt",
            "repairs.http1.Http1Server.read_headers",
            "repairs.http1._Http1.read_body",
            "clients.ClientSession._knows_password",
            "clients.ClientSession._raw_request",
            "clients.ClientSession._start_waiting",
            "client_stream.ClientStream.read",
            "client_stream.ClientStream.dial",
            "pool.Pool.take",
            "dial.Dialler._context",
            "repairs.http1.Http1Client.send",
        )
    ),
]


def fault(*arguments, **options):
    raise RuntimeError("a secret value")


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.rsplit(".", 1)[1])
def test_a_step_that_raises_lets_nothing_through(rig, far, monkeypatch, step):
    async def holding(client):
        body = await client.read()
        origin = await client.dial(rig.gateway.target, b"POST", b"/", client.request.headers, True)
        await origin.write(body)
        origin.end()
        client.respond(await origin.response())
        await client.write(await origin.read())
        client.end()

    rig.gateway.carry = holding
    request = post(b"Content-Length: 2") + b"hi"
    with monkeypatch.context() as patch:
        patch.setattr(step, fault)
        with suppress(OSError, EOFError):
            assert rig.https().send(request).rest() == b""
        eventually(lambda: Reason.INTERNAL_ERROR in {one.reason for one in rig.gateway.turned})
    assert "secret" not in repr(rig.gateway.turned)
    for _ in range(far.handshakes):
        stale = far.accept()
        with suppress(OSError):
            stale.sock.shutdown(socket.SHUT_WR)
        assert b"POST" not in stale.rest()
    client = rig.https().send(request)
    server = far.accept()
    assert server.reply()[1] == b"hi"
    server.send(OK)
    assert client.reply()[1] == b"ok"


def test_a_fault_on_the_way_back_cuts_the_response(rig, far, monkeypatch):
    monkeypatch.setattr("egress.addons.engine.origin_stream.OriginStream.receive", fault)
    client = rig.https().send(GET)
    far.accept().send(OK)
    assert client.reply()[1].endswith(b"the gateway failed")
    assert eventually(lambda: rig.gateway.turned)[0].reason == Reason.INTERNAL_ERROR


def test_a_fault_in_a_relay_or_in_dns_gives_no_answer(networked, make_far):  # noqa: F811
    gateway, far = networked.gateway, networked.route_to(make_far(tls=False))
    gateway.relayed, gateway.relay = {b"origin.test": "tcp"}, fault
    assert networked.tunnel().rest() == b""
    gateway.dns = lambda name, kind: fault() if name == b"bad.test" else MAIN
    assert b"good" in ask(question(b"bad.test"), question(b"good.test"))
    assert [record.reason for record in gateway.turned] == [Reason.INTERNAL_ERROR] * 2
    assert far.connections == 0
