"""Generated exchanges look the same at both ends, with the gateway and without."""

import re
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import pytest
from h2.events import ResponseReceived, TrailersReceived
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.addons.engine.peers import H2Peer, Peer
from tests.support.proxy import for_two_threads
from tests.support.routes import Reply
from tests.support.waiting import wait_for
from tests.with_and_without import differences, generate
from tests.with_and_without.scripted import read_response, says_close

SEEDS = range(8)
EXCHANGES = 25
INTERIM = [b"", b"", b"", b"HTTP/1.1 102 Processing\r\n\r\n"]
INTERIM.append(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n")


def assert_same(direct, through):
    assert len(direct) == len(through) > 0
    for number, (expected, got) in enumerate(zip(direct, through, strict=True)):
        assert (number, got) == (number, expected)


def http1_story(way, origin, seed, tls):
    random, story, sock = Random(seed), [], None
    with ExitStack() as stack:
        for _ in range(EXCHANGES):
            case = generate.case(random)
            case.request.fields.append(("Host", f"api.test:{origin.port}"))
            if case.login and tls:
                case.request.fields.append(("Authorization", f"Bearer {way.token}"))
            if case.request.body and random.random() < 0.2:
                case.request.fields.append(("Expect", "100-continue"))
            line = f"{case.method} {case.target} HTTP/1.1"
            request, _ = generate.http1(
                random, line, case.request, generate.REQUEST_HOPS, framings=["length", "chunks"]
            )
            reply, ends_by_closing = generate.http1(
                random,
                f"HTTP/1.1 {case.status} Some Words",
                case.response,
                generate.RESPONSE_HOPS,
                framings=["length", "length", "two lengths", "chunks", "closing"],
                head_only=case.method == "HEAD",
            )
            origin.replies.append((random.choice(INTERIM) + reply, ends_by_closing))
            sock = sock or stack.enter_context(way.connect(origin.port, tls and "http/1.1"))
            sock.sendall(request)
            response = read_response(sock, case.method)
            if says_close(response.fields) or (ends_by_closing and not way.proxy):
                sock = None
            assert response.line[0] == case.status, (line, case.request.fields, response)
            for seen in (origin.seen[-1], response):
                seen.fields = way.fields(seen.fields)
                story.append(seen)
    return story


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("tls", [True, False], ids=["https", "http"])
def test_http1(ways, peers, seed, tls):
    origin = peers.scripted if tls else peers.plain
    origin.replies.clear()
    assert_same(*(http1_story(way, origin, f"{seed} {tls}", tls) for way in ways))


def lower(fields):
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in fields]


def text(event):
    return [(name.decode(), value.decode("latin-1")) for name, value in event.headers]


def http2_story(way, origin, seed):
    random, story = Random(seed), []
    with closing(way.connect(origin.port, "h2")) as sock:
        client = H2Peer(Peer(sock), client=True)
        for _ in range(EXCHANGES):
            case = generate.case(random)
            request, response = case.request, case.response
            trailers = dict(response.trailers)
            reply = Reply(response.body or b"", case.status, lower(response.fields), trailers)
            origin.routes["*"] = lambda _, reply=reply: reply
            fields = [(":method", case.method), (":scheme", "https"), (":path", case.target)]
            fields += [(":authority", f"api.test:{origin.port}"), *request.fields]
            fields += [("authorization", f"Bearer {way.token}")] * case.login
            if request.body is not None and not request.trailers and random.random() < 0.5:
                fields.append(("content-length", str(len(request.body))))
            stream = client.h2.get_next_available_stream_id()
            client.head(stream, lower(fields), end=request.body is None)
            if request.body is not None:
                client.send(stream, request.body, end=not request.trailers)
            if request.trailers:
                client.head(stream, request.trailers, end=True)
            head, body = text(client.expect(ResponseReceived, stream)), client.body(stream)
            last = [text(event) for event in client.events if isinstance(event, TrailersReceived)]
            client.events.clear()
            seen = origin.requests[-1]
            sent = [(name, value.replace(str(origin.port), "PORT")) for name, value in seen.headers]
            story.append((seen.method, seen.target, way.fields(sent), seen.body, seen.trailers))
            story.append((way.fields(head), last, body))
    return story


@pytest.mark.parametrize("seed", SEEDS)
def test_http2_to_an_origin_of_either_version(ways, peers, seed):
    direct, through = ways
    expected = http2_story(direct, peers.http2, seed)
    for origin in (peers.http2, peers.http1):
        assert_same(expected, http2_story(through, origin, seed))


def websocket_story(way, origin, seed):
    random, got = Random(seed), []
    url, login = origin.url("api.test", "/a?b=c", "wss"), {"Authorization": f"Bearer {way.token}"}
    options = {"ssl": for_two_threads(way.context()), "additional_headers": login, "max_size": None}
    with connect(url, sock=way.socket(origin.port), ping_interval=None, **options) as client:
        for _ in range(EXCHANGES):
            size = random.choice([0, 1, 125, 126, 70_000])
            kind = random.choice(["text", "bytes", "fragments", "ping", "pong"])
            if kind == "ping":
                got.append(client.ping(random.randbytes(size % 126)).wait(30))
            elif kind == "pong":
                client.pong(random.randbytes(size % 126))
            else:
                words, data = ("wörds € " * size)[:size], random.randbytes(size)
                client.send({"text": words, "bytes": data, "fragments": [words, "é", words]}[kind])
                got.append(client.recv(30))
        client.close(random.choice([1000, 1001, 4000]), random.choice(["", "done", "fertig ✓"]))
        with pytest.raises(ConnectionClosed):
            client.recv(30)
    seen = origin.requests[-1]
    wait_for(lambda: seen.controls and seen.controls[-1][0] == "close")
    fields = [field for field in way.fields(seen.headers) if field[0] != "sec-websocket-key"]
    return [fields, *seen.messages, *seen.controls, *got, client.close_code, client.close_reason]


@pytest.mark.parametrize("seed", SEEDS)
def test_websocket(ways, peers, seed):
    assert_same(*(websocket_story(way, peers.http1, seed) for way in ways))


def test_the_manual_lists_the_fields_that_differ_and_no_others():
    page = (Path(__file__).parents[2] / "docs/gateway.md").read_text()
    section = page.split("## What the gateway changes")[1].split("\n## ")[0]
    named = {name.lower() for name in re.findall(r"`([A-Z][-A-Za-z0-9]+)`", section)}
    assert named == differences.DROPPED | differences.REWRITTEN
