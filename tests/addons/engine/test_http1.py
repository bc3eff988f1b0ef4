import socket
import ssl
import threading
from contextlib import suppress

import pytest

from egress.addons.engine import clients
from egress.addons.engine.limits import MAX_HEAD
from egress.gateway.wire import Response
from egress.policy.decision import Reason
from tests.addons.engine.peers import GET, OK, TIMEOUT, post
from tests.addons.engine.rig import answer, eventually

CHUNKED = b"Transfer-Encoding: chunked"


def test_a_request_goes_through_tls_on_both_sides(rig, far):
    client = rig.https().send(b"GET /a?b=%2f HTTP/1.1\r\nHost: origin.test\r\nX-Case: Kept\r\n\r\n")
    server = far.accept()
    assert server.head() == b"GET /a?b=%2f HTTP/1.1\r\nHost: origin.test\r\nX-Case: Kept\r\n\r\n"
    server.send(OK)
    assert client.exactly(len(OK)) == OK


def test_every_name_that_the_client_gave_reaches_the_gateway(rig):
    rig.gateway.carry = lambda client: answer(client, 204)
    client = rig.tunnel("one.test:8443").secure(rig.ready.ca_pem, "two.test")
    client.send(b"GET https://three.test/x HTTP/1.1\r\nHost: four.test\r\nHost: five.test\r\n\r\n")
    client.head()
    [seen] = rig.gateway.requests
    assert (seen.tunnel, seen.sni, seen.authority) == (b"one.test:8443", b"two.test", b"three.test")
    assert seen.headers == ((b"Host", b"four.test"), (b"Host", b"five.test"))


@pytest.mark.parametrize("scheme", [b"http", b"https"])
def test_an_absolute_url_says_whether_to_use_tls(rig, scheme):
    rig.gateway.carry = lambda client: answer(client, 204)
    rig.plain().send(b"GET %s://origin.test:81/x HTTP/1.1\r\n\r\n" % scheme).head()
    [seen] = rig.gateway.requests
    assert (seen.tls, seen.authority, seen.target) == (scheme == b"https", b"origin.test:81", b"/x")


def test_fields_about_the_connection_stop_at_the_gateway(rig, far):
    fields = b"Connection: Upgrade, x\r\nUpgrade: h2c\r\nHTTP2-Settings: x\r\nKeep-Alive: x\r\n\r\n"
    client = rig.https().send(GET[:-2] + fields)
    server = far.accept()
    assert server.head() == GET
    server.send(OK.replace(b"OK\r\n", b'OK\r\nAlt-Svc: h3=":443"\r\n'))
    assert client.exactly(len(OK)) == OK


def test_chunks_are_framed_anew_and_trailers_cross_in_both_directions(rig, far):
    client = rig.https().send(
        post(CHUNKED) + b"2;note=hidden\r\nab\r\n1\r\nc\r\n0\r\nUp: 1\r\n\r\n"
    )
    server = far.accept()
    assert CHUNKED in server.head()
    assert server.until(b"1\r\n\r\n") == b"3\r\nabc\r\n0\r\nup: 1\r\n\r\n"
    server.send(b"HTTP/1.1 200 OK\r\n" + CHUNKED + b"\r\n\r\n2\r\nok\r\n0\r\nDown: 2\r\n\r\n")
    client.head()
    assert client.chunks() == (b"ok", b"down: 2\r\n")


def test_an_empty_write_does_not_end_a_chunked_body(rig):
    async def carry(client):
        client.respond(Response(200, b"OK", (), True))
        for part in (b"a", b"", b"b"):
            await client.write(part)
        client.end()

    rig.gateway.carry = carry
    assert rig.https().send(GET).reply()[1] == b"ab"


def test_pipelined_requests_are_answered_in_order(rig):
    rig.gateway.carry = lambda client: answer(client, 200, client.request.target)
    paths = [b"/%d" % number for number in range(1500)]
    client = rig.https().send(b"".join(GET.replace(b" / ", b" %s " % path) for path in paths))
    assert [client.reply()[1] for _ in paths] == paths


def test_a_client_is_told_to_continue_only_once_its_body_is_wanted(rig, far):
    head = post(b"Content-Length: 2", b"Expect: 100-continue")
    client = rig.https().send(head)
    server = far.accept()
    assert server.head() == head
    server.send(b"HTTP/1.1 100 Continue\r\n\r\n" * 2)
    assert client.head() == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.send(b"hi")
    assert server.exactly(2) == b"hi"
    server.send(OK)
    assert client.reply()[1] == b"ok"
    rig.gateway.carry = lambda client: answer(client, 403, b"no")
    assert client.send(head).head().startswith(b"HTTP/1.1 403")


def test_an_origins_untidy_fields_are_mended(rig, far):
    client = rig.https().send(GET)
    far.accept().send(OK.replace(b"OK\r\n", b"OK\r\nA : 1\r\n\t2\r\n"))
    assert b"\r\nA: 1 2\r\n" in client.head()


@pytest.mark.parametrize("version", [b"1.1", b"1.0"])
def test_interim_responses_reach_a_client_that_knows_of_them(rig, far, version):
    client = rig.https().send(GET.replace(b"1.1", version))
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    far.accept().send(hints + OK)
    if version == b"1.1":
        assert client.head() == hints
    assert client.reply()[1] == b"ok"


def test_a_client_that_sends_all_before_it_reads_gets_an_early_refusal(rig):
    rig.gateway.carry = lambda client: answer(client, 403, b"no")
    size = 32 << 20
    head, body = rig.https().send(post(b"Content-Length: %d" % size) + bytes(size)).reply()
    assert (b"Connection: close" in head, body) == (True, b"no")


def test_an_origin_that_answers_early_and_stops_reading_is_heard(rig, far):
    size = 32 << 20
    client = rig.https().send(post(b"Content-Length: %d" % size))
    server = far.accept()
    server.head()
    threading.Timer(0.3, server.send, [OK.replace(b"200 OK", b"413 Too Large")]).start()
    assert client.send(bytes(size)).reply()[0].startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("status", [b"200 OK", b"304 Not Modified"])
def test_a_length_without_a_body_is_kept(rig, far, status):
    reply = b"HTTP/1.1 %s\r\nContent-Length: 99\r\n\r\n" % status
    client = rig.https().send(GET.replace(b"GET", b"HEAD"))
    server = far.accept()
    server.head()
    server.send(reply)
    assert client.head() == reply
    client.send(GET)
    server.head()
    server.send(OK)
    assert client.reply()[1] == b"ok"


def test_a_body_that_ends_by_closing_is_chunked_unless_the_client_is_too_old(rig, far):
    for version, ending in ((b"1.1", b"\r\n3\r\nall\r\n0\r\n\r\n"), (b"1.0", b"close\r\n\r\nall")):
        client = rig.https().send(GET.replace(b"1.1", version))
        server = far.accept()
        server.head()
        server.send(b"HTTP/1.0 200 OK\r\n\r\nall").close()
        assert client.until(ending).startswith(b"HTTP/1.1 200")


def test_a_body_that_the_origin_cuts_short_is_cut_short_for_the_client(rig, far):
    client = rig.https().send(GET)
    server = far.accept()
    server.head()
    server.send(b"HTTP/1.1 200 OK\r\n" + CHUNKED + b"\r\n\r\n2\r\nok\r\n")
    client.until(b"ok\r\n")
    server.close()
    assert client.rest() == b""


def test_an_abort_after_the_last_byte_still_leaves_the_body_incomplete(rig):
    async def carry(client):
        client.respond(Response(200, b"OK", ((b"Content-Length", b"4"),), True))
        await client.write(b"ab")
        await client.write(b"cd")
        client.abort()

    rig.gateway.carry = carry
    assert rig.https().send(GET).rest().endswith(b"\r\n\r\nab")


def stop_sending(client):
    if isinstance(client.sock, ssl.SSLSocket):
        client.sock.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            client.sock.unwrap()
        client.sock.settimeout(TIMEOUT)
    else:
        client.sock.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("way", ["plain", "https"])
def test_a_client_that_half_closes_gets_every_answer(rig, far, way):
    client = getattr(rig, way)().send(GET * 2)
    stop_sending(client)
    server = far.accept()
    for _ in range(2):
        server.head()
        server.send(OK)
    assert (client.rest(), rig.gateway.cancelled) == (OK * 2, 0)


@pytest.mark.parametrize("limit", ["HALF_CLOSE_SECONDS", "HALF_CLOSED_SECONDS"])
def test_a_client_that_closes_late_or_hears_nothing_has_left(rig, far, monkeypatch, limit):
    monkeypatch.setattr(clients, limit, 0)
    client = rig.plain().send(GET)
    server = far.accept()
    server.head()
    client.close()
    assert server.rest() == b""


def test_a_client_that_leaves_cancels_its_request_and_frees_the_origin(rig, far):
    client = rig.https().send(GET)
    server = far.accept()
    server.head()
    client.close()
    assert server.rest() == b""
    eventually(lambda: rig.gateway.cancelled == 1)


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (b"SSH-2.0-OpenSSH_9.2 Debian\r\n", Reason.PROTOCOL_NOT_ALLOWED),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Reason.PROTOCOL_NOT_ALLOWED),
        (
            b"\0\x1d\x12\x34\1\0\0\1\0\0\0\0\0\0\6secret\4test\0\0\1\0\1",
            Reason.PROTOCOL_NOT_ALLOWED,
        ),
        (b"GET ftp://origin.test:21/ HTTP/1.1\r\n\r\n", Reason.PROTOCOL_NOT_ALLOWED),
        (b"GET / HTTP/1.1\r\nno colon\r\n\r\n", Reason.MALFORMED_REQUEST),
        (b"GET http://me@origin.test/ HTTP/1.1\r\n\r\n", Reason.MALFORMED_REQUEST),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * MAX_HEAD, Reason.MALFORMED_REQUEST),
    ],
    ids=["ssh", "h2c", "dns", "ftp", "field", "user", "long"],
)
def test_what_is_no_request_is_refused_and_recorded(rig, far, sent, reason):
    assert b"Egress-Reason: " + reason.encode() in rig.tunnel("origin.test:53").send(sent).rest()
    [record] = rig.gateway.turned
    assert (record.name, record.port, record.reason) == (b"origin.test", 53, reason)
    assert record.payload[:10] in sent
    assert (far.connections, rig.gateway.requests) == (0, [])


@pytest.mark.parametrize("chunk", [b"zz\r\n", b"1;" + b"x" * MAX_HEAD], ids=["size", "endless"])
def test_a_broken_chunk_never_completes_the_request(rig, far, chunk):
    client = rig.https().send(post(CHUNKED) + b"1\r\na\r\n")
    server = far.accept()
    server.until(b"a\r\n")
    assert client.send(chunk).head().startswith(b"HTTP/1.1 403")
    assert server.rest() == b""


def test_nothing_is_read_as_a_request_after_one_whose_end_is_unknown(rig):
    rig.gateway.carry = lambda client: answer(client, 403)
    assert rig.https().send(post(b"Content-Length: 1, 2") + GET).rest().count(b"HTTP/1.1") == 1
    assert len(rig.gateway.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: " + b"x" * MAX_HEAD, b"HTTP/1.1 101 Go\r\n\r\n"],
    ids=["nonsense", "long", "unasked upgrade"],
)
def test_an_unusable_reply_is_a_failure_upstream(rig, far, reply):
    client = rig.https().send(GET)
    server = far.accept()
    server.head()
    server.send(reply)
    assert client.head().startswith(b"HTTP/1.1 502")
