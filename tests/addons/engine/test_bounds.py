"""The engine's rows of docs/limits.md, each at its edge. Long times are shortened."""

import ssl
import time
from contextlib import suppress

import pytest
from h2.events import ConnectionTerminated, RemoteSettingsChanged

from egress.addons.engine import accepting, channel, clients, session
from egress.addons.engine.limits import MAX_CLIENT_HELLO, MAX_EVIDENCE, MAX_HEAD, MAX_STREAMS
from egress.policy.decision import Reason
from tests.addons.engine.peers import CONNECT, GET, post
from tests.addons.engine.rig import answer, eventually
from tests.addons.engine.test_back_pressure import BOUND


async def read_then_answer(client):
    while await client.read():
        pass
    await answer(client, 200, b"ok")


def test_a_connection_past_the_limit_is_refused_until_another_closes(rig, monkeypatch):
    monkeypatch.setattr(accepting, "MAX_CONNECTIONS", 2)
    first, _ = rig.tunnel(), rig.tunnel()
    assert b"more than 2 connections" in rig.plain().rest()
    assert rig.gateway.turned[0].reason == Reason.BUDGET_EXCEEDED
    first.close()
    eventually(lambda: b" 200 " in rig.plain().send(CONNECT + b"\r\n").head())


def test_a_request_past_the_limit_is_refused_on_the_record(rig, monkeypatch):
    monkeypatch.setattr("egress.addons.engine.clients.MAX_REQUESTS", 2)
    rig.gateway.carry = lambda client: client.read()
    client = rig.http2()
    streams = [client.request("POST", end=False) for _ in range(3)]
    assert client.status(streams[2]) == 403
    assert (len(rig.gateway.requests), rig.gateway.turned[0].reason) == (2, Reason.BUDGET_EXCEEDED)


def test_a_client_is_told_how_many_streams_it_may_open_and_may_open_them_all(rig):
    rig.gateway.carry = read_then_answer
    client = rig.http2()
    client.expect(RemoteSettingsChanged)
    assert client.h2.remote_settings.max_concurrent_streams == MAX_STREAMS
    first, *_, last = (client.request("POST", end=False) for _ in range(MAX_STREAMS))
    for stream in (first, last):
        client.send(stream, b"", end=True)
        assert (client.status(stream), client.body(stream)) == (200, b"ok")
    assert (client.status(client.request()), rig.gateway.turned) == (200, [])


def test_a_client_that_opens_one_stream_more_loses_its_connection(rig):
    rig.gateway.carry = read_then_answer
    client = rig.http2()
    for _ in range(MAX_STREAMS):
        client.request("POST", end=False)
    eventually(lambda: len(rig.gateway.requests) == MAX_STREAMS)
    client.request("POST", end=False)
    client.expect(ConnectionTerminated)
    assert client.peer.rest() == b""
    eventually(lambda: rig.gateway.cancelled == MAX_STREAMS)
    [record] = rig.gateway.turned
    assert (record.reason, str(MAX_STREAMS) in record.message) == (Reason.MALFORMED_REQUEST, True)


def head_of(start, size):
    return (start + b"X: ").ljust(size - 4, b"x") + b"\r\n\r\n"


@pytest.mark.parametrize(("more", "status"), [(0, b"200"), (1, b"403")])
def test_a_clients_head_may_be_as_long_as_the_limit(rig, more, status):
    rig.gateway.carry = read_then_answer
    assert rig.https().send(head_of(GET[:-2], MAX_HEAD + more)).head()[9:12] == status
    assert len(rig.gateway.requests) == 1 - more


@pytest.mark.parametrize(("more", "status"), [(0, b"204"), (1, b"502")])
def test_an_origins_head_may_be_as_long_as_the_limit(rig, far, more, status):
    client, server = rig.https().send(GET), far.accept()
    server.head()
    server.send(head_of(b"HTTP/1.1 204 None\r\n", MAX_HEAD + more))
    assert client.head()[9:12] == status


@pytest.mark.parametrize(("size", "status"), [(MAX_HEAD, b"200"), (MAX_HEAD + 6, b"403")])
@pytest.mark.parametrize("part", ["chunk", "trailers"])
def test_a_chunks_header_and_trailers_may_be_as_long_as_the_limit(rig, part, size, status):
    rig.gateway.carry = read_then_answer
    body = b"0\r\n" + head_of(b"", size)
    if part == "chunk":
        body = b"1;".ljust(size - 2, b"x") + b"\r\na\r\n0\r\n\r\n"
    client = rig.https().send(post(b"Transfer-Encoding: chunked") + body)
    assert client.head()[9:12] == status


def hello_of(size):
    def hello(padding):
        context, sent = ssl.create_default_context(), ssl.MemoryBIO()
        context.set_alpn_protocols(
            ["h2", *["a" * 99] * (padding // 100), "a" * (padding % 100 + 1)]
        )
        with suppress(ssl.SSLWantReadError):
            context.wrap_bio(ssl.MemoryBIO(), sent, False, "origin.test").do_handshake()
        return sent.read()

    sized = hello(5000 + size - len(hello(5000)))
    assert len(sized) == size
    return sized


def test_a_tls_greeting_may_be_as_long_as_the_limit(rig):
    assert rig.tunnel().send(hello_of(MAX_CLIENT_HELLO)).some().startswith(b"\x16")
    assert rig.tunnel().send(hello_of(MAX_CLIENT_HELLO + 1)).rest() == b""
    [record] = rig.gateway.turned
    assert (record.reason, "16 KiB" in record.message) == (Reason.MALFORMED_REQUEST, True)


@pytest.mark.parametrize("more", [0, 1])
def test_only_the_start_of_what_is_no_request_is_handed_on_for_scanning(rig, more):
    sent = b"GET / HTTP/1.1\r\nno colon".ljust(MAX_EVIDENCE + more - 4, b"x") + b"\r\n\r\n"
    rig.tunnel().send(sent).rest()
    assert rig.gateway.turned[0].payload == sent[:MAX_EVIDENCE]


@pytest.mark.parametrize(
    "sent", [b"", hello_of(6000)[:100], hello_of(6000)], ids=["nothing", "half a greeting", "one"]
)
def test_a_client_that_stalls_before_tls_is_up_is_closed_on_the_record(rig, monkeypatch, sent):
    rig.gateway.carry = read_then_answer
    client = rig.plain().send(GET)
    client.reply()  # It is past the wait for a connection's first bytes.
    monkeypatch.setattr(accepting, "OPENING_SECONDS", 0.2)
    client.send(CONNECT + b"\r\n" + sent).rest()
    assert [record.name for record in rig.gateway.turned] == [b"origin.test"]


def test_a_first_head_that_never_ends_is_closed_but_a_kept_connection_is_not(rig, monkeypatch):
    monkeypatch.setattr(clients, "OPENING_SECONDS", 0.2)
    rig.gateway.carry = read_then_answer
    kept = rig.plain().send(GET)
    kept.reply()
    assert rig.plain().send(GET[:-2]).rest() == b""
    assert eventually(lambda: rig.gateway.turned)[0].payload == GET[:-2].strip()
    assert kept.send(GET).reply()[1] == b"ok"


def test_the_rest_of_an_answered_upload_is_dropped_for_a_while_only(rig, monkeypatch):
    monkeypatch.setattr(channel, "LINGER_SECONDS", 0.2)
    rig.gateway.carry = lambda client: answer(client, 403, b"no")
    client = rig.plain().send(post(b"Content-Length: 1000000"))
    assert client.reply()[1] == b"no"

    def is_broken_off():
        try:
            client.send(b"x")
        except ConnectionError:
            return True

    assert eventually(is_broken_off)


@pytest.mark.parametrize("limit", [session.MAX_BACKLOG, BOUND], ids=["past", "inside"])
def test_a_peer_that_leaves_too_much_untaken_is_not_read_meanwhile(rig, monkeypatch, limit):
    async def carry(client):
        if client.stream_id == 1:
            client.session.send(bytes(BOUND))  # As the answers to a flood of pings would be.
        await client.read()

    monkeypatch.setattr(session, "MAX_BACKLOG", limit)
    rig.gateway.carry, requests = carry, rig.gateway.requests
    client = rig.http2()
    client.request("POST", end=False)
    eventually(lambda: requests)
    client.request("POST", end=False)
    if limit < BOUND:
        time.sleep(0.3)
        assert len(requests) == 1
        client.peer.exactly(BOUND)
    eventually(lambda: len(requests) == 2)
