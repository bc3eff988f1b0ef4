import socket
import ssl
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

from egress.addons.engine import listeners
from egress.errors import EgressError
from egress.gateway.wire import Target
from egress.policy.decision import Reason
from tests.addons.engine.peers import CONNECT, GET, OK, ORIGIN_CA, TIMEOUT, Peer
from tests.addons.engine.rig import answer, eventually
from tests.support.waiting import free_port

MAIN, SPARE = "127.0.0.1", "127.0.0.2"


def question(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label for label in name.split(b"."))
    return b"\x12\x34\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0%c\0\1" % kind


def ask(*packets):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(TIMEOUT)
        for packet in packets:
            client.sendto(packet, (MAIN, listeners.DNS_PORT))
        return client.recv(512)


@pytest.fixture
def networked(make_rig, monkeypatch):
    monkeypatch.setattr(listeners, "DNS_PORT", free_port())
    rig = make_rig(network=SimpleNamespace(spare_addresses=(SPARE,)))
    rig.port = free_port()
    rig.gateway.ports = frozenset({rig.port})
    rig.gateway.carry = lambda client: answer(client, 200, b"ok")
    return rig.start()


def test_a_client_that_ignores_the_proxy_is_routed_by_sni_or_host(networked):
    place = (MAIN, networked.port)
    networked.plain(place).secure(networked.ready.ca_pem, "origin.test").send(GET).reply()
    networked.plain(place).send(GET).reply()
    seen = [(one.tls, one.sni, one.dialled_port) for one in networked.gateway.requests]
    assert seen == [(True, b"origin.test", networked.port), (False, None, networked.port)]


def test_connect_opens_no_tunnel_but_on_the_proxys_port(networked):
    networked.plain((MAIN, networked.port)).send(CONNECT + b"\r\n").reply()
    networked.https().send(CONNECT + b"\r\n").reply()
    assert [request.method for request in networked.gateway.requests] == [b"CONNECT"] * 2


def test_only_the_gateways_own_addresses_are_served(networked):
    networked.plain((SPARE, networked.port))
    with pytest.raises(ConnectionRefusedError):
        Peer.connect(("127.0.0.3", networked.port))


def test_a_stranger_is_served_on_no_port(networked):
    networked.gateway.admits = lambda address: False
    for port in (networked.ready.port, networked.port, listeners.DNS_PORT):
        with pytest.raises(ConnectionError):
            networked.plain((MAIN, port)).send(GET).some()
    verdicts = iter([False, True])
    networked.gateway.admits = lambda address: next(verdicts)
    ask(question(b"stranger.test"), question(b"friend.test"))
    assert (networked.gateway.requests, networked.gateway.questions) == (
        [],
        [(b"friend.test", "A")],
    )


def test_dns_is_answered_over_udp_and_tcp_and_a_reused_id_gets_its_own_answer(networked):
    packet = question(b"MiXed_case.test")
    assert ask(packet).endswith(socket.inet_aton(MAIN))
    assert ask(question(b"text.test", 16))[2:8] == b"\x81\x80\0\1\0\0"
    client = networked.plain((MAIN, listeners.DNS_PORT)).send(
        (len(packet).to_bytes(2) + packet) * 2
    )
    for _ in range(2):
        assert client.exactly(int.from_bytes(client.exactly(2))).endswith(socket.inet_aton(MAIN))
    assert networked.gateway.questions[:2] == [(b"MiXed_case.test", "A"), (b"text.test", "TXT")]


def test_a_dns_answer_waits_for_its_record_but_not_for_a_suspended_host(networked, monkeypatch):
    confirmation = networked.gateway.unconfirmed = networked.loop.create_future()
    monkeypatch.setattr(listeners, "DNS_RECORD_SECONDS", 0.01)
    assert ask(question(b"a.test")).endswith(socket.inet_aton(MAIN))
    monkeypatch.setattr(listeners, "DNS_RECORD_SECONDS", 600)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask, question(b"b.test"))
        assert not wait([answer], 0.3).done
        networked.loop.call_soon_threadsafe(confirmation.set_result, None)
        assert answer.result().endswith(socket.inet_aton(MAIN))


@pytest.mark.parametrize(
    "packet",
    [
        question(b"\xff\xfe.test"),
        question(b"a.test")[:-3],
        question(b"a")[:12] + b"\xc0\x0c\0\1\0\1",
    ],
    ids=["bytes", "short", "loop"],
)
def test_what_is_no_question_is_recorded_whole(networked, packet):
    assert ask(packet)[3] == 1
    assert [record.payload for record in networked.gateway.turned] == [packet]


def test_a_port_granted_live_is_open_once_the_name_is_looked_up(networked):
    networked.gateway.ports |= {granted := free_port()}
    ask(question(b"origin.test"))
    assert networked.plain((MAIN, granted)).send(GET).reply()[1] == b"ok"


def test_a_tcp_server_may_speak_first_and_half_closing_crosses(networked, make_far):
    far = networked.route_to(make_far(tls=False))
    networked.gateway.relayed = {b"db.test": "tcp"}
    networked.gateway.names = {SPARE: b"db.test"}
    for connect in (
        lambda: networked.plain((SPARE, networked.port)),
        lambda: networked.tunnel("db.test:5"),
    ):
        client = connect()
        server = far.accept().send(b"hello")
        assert client.some() == b"hello"
        client.send(b"\r\nlast").sock.shutdown(socket.SHUT_WR)
        assert server.rest() == b"\r\nlast"
        server.send(b"bye").close()
        assert client.rest() == b"bye"
    assert networked.gateway.relays == [(b"db.test", networked.port, None), (b"db.test", 5, None)]


def test_a_host_port_is_reached_through_its_unix_socket(rig, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("u") / "s")
    rig.gateway.relayed = {b"host.test": "tcp"}
    rig.gateway.target = Target("host.test", 3000, False, path)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        rig.tunnel("host.test:3000").send(b"hi")
        rig.peers.append(server := Peer(listener.accept()[0]))
        assert server.some() == b"hi"


def test_relayed_tls_shows_the_origins_own_certificate(rig, far):
    rig.gateway.relayed = {b"origin.test": "tls"}
    rig.gateway.target = Target("origin.test", far.port, False, MAIN)
    assert b"403" not in rig.tunnel().send(GET).rest()
    assert (rig.gateway.turned[0].reason, far.connections) == (Reason.PROTOCOL_NOT_ALLOWED, 0)
    client = rig.tunnel().secure(ORIGIN_CA.pem, "origin.test")
    far.accept().send(OK)
    assert client.reply()[1] == b"ok"
    assert rig.gateway.relays == [(b"origin.test", 443, b"origin.test")]


def test_a_server_name_that_is_no_host_still_reaches_the_gateway(rig, far):
    rig.gateway.relayed = {b"origin.test": "tls"}
    rig.gateway.target = Target("origin.test", far.port, False, MAIN)
    with pytest.raises(ssl.SSLCertVerificationError):
        rig.tunnel().secure(ORIGIN_CA.pem, "not a=host")
    assert rig.gateway.relays == [(b"origin.test", 443, b"not a=host")]


def distrust(rig):
    with pytest.raises(ssl.SSLError):
        rig.tunnel().secure(ORIGIN_CA.pem, "origin.test")


@pytest.mark.parametrize(
    "leave",
    [
        lambda rig: rig.tunnel().close(),
        lambda rig: rig.tunnel().send(b"\x16\3\1\2\0\1").close(),
        lambda rig: rig.tunnel().send(b"\x16\3\1\0\5\1\0\0\1\0").rest(),
        lambda rig: rig.tunnel().send(b"\x16\3\1\xff\xff" + bytes(20_000)).rest(),
        distrust,
        lambda rig: rig.https().close(),
        lambda rig: rig.https().send(GET[:-2]).close(),
    ],
    ids=["silent", "half a hello", "bad hello", "long hello", "distrust", "no request", "half one"],
)
def test_a_client_that_never_makes_a_request_leaves_one_record(rig, leave):
    leave(rig)
    [record] = eventually(lambda: rig.gateway.turned)
    assert (record.name, record.port) == (b"origin.test", 443)


def test_only_a_connection_that_is_closed_quietly_under_one_name_counts_as_idle(rig):
    hello = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, False, "origin.test").read()
    for spare in (rig.tunnel(), rig.tunnel().send(hello.read()), rig.https()):
        spare.sock.shutdown(socket.SHUT_WR)
        spare.rest()
    rig.tunnel().secure(rig.ready.ca_pem, "other.test").close()
    distrust(rig)
    eventually(lambda: len(rig.gateway.turned) == 5)
    reasons = [record.reason for record in rig.gateway.turned]
    assert reasons == [None] * 3 + [Reason.MALFORMED_REQUEST] * 2


def test_a_silent_client_is_closed_but_a_silent_stream_is_not(rig, far, monkeypatch):
    for module in ("accepting", "clients"):
        monkeypatch.setattr(f"egress.addons.engine.{module}.OPENING_SECONDS", 1.5)
    waiting = rig.https().send(GET)
    server = far.accept()
    assert [peer.rest() for peer in (rig.https("idle.test"), rig.tunnel())] == [b"", b""]
    server.send(OK)
    assert waiting.reply()[1] == b"ok"


def test_a_port_in_use_is_an_error_that_names_it(rig, make_rig):
    with pytest.raises(EgressError, match=f"{rig.ready.port}: address already in use"):
        make_rig(listen_port=rig.ready.port).start()


def sized(data, width=2):
    return len(data).to_bytes(width) + data


@pytest.mark.parametrize("names", [[b"origin.test"], [b"origin.test", b"other.test"]])
def test_a_greeting_that_names_two_hosts_is_not_relayed(rig, make_far, names):
    far = rig.route_to(make_far(tls=False))
    rig.gateway.relayed = {b"origin.test": "tls"}
    extensions = b"".join(b"\0\0" + sized(sized(b"\0" + sized(name))) for name in names)
    hello = b"\3\3" + bytes(32) + b"\0" + sized(b"\x13\1") + b"\1\0" + sized(extensions)
    greeting = b"\x16\3\1" + sized(b"\1" + sized(hello, 3))
    client = rig.tunnel().send(greeting)
    if len(names) == 1:
        assert far.accept().exactly(len(greeting)) == greeting
    else:
        assert (client.rest(), far.connections) == (b"", 0)
        assert "more than one host" in rig.gateway.turned[0].message
