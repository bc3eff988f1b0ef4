"""The gateway's rows of docs/limits.md: just inside each a request passes, and past it not."""

import asyncio
import base64
import gzip
import json

import pytest

from egress.compression import MOST_LAYERS
from egress.credentials.places import MOST_FIELDS
from egress.errors import EgressError
from egress.gateway import grants, request_body, resolver
from egress.gateway.messages import Answer, Grant
from egress.gateway.replies import MAX_MESSAGE
from egress.gateway.resolver import look_up
from egress.leaks import hit, issued, redaction, transcripts
from egress.leaks.verdict import MAX_FINDINGS
from egress.leaks.work_limit import FREE_DECLARED, FREE_IN_A_HEAD, MAX_ARCHIVES, MAX_LAYERS
from egress.policy.decision import Decision
from egress.policy.headers import header
from egress.policy.hosts import MAX_NAME_LENGTH
from egress.policy.limits import MAX_HEADER_BYTES, MAX_HEADERS, MAX_URL_BYTES
from egress.policy.normalise import request_for
from egress.policy.route import Route
from tests.gateway.conftest import PUBLIC
from tests.gateway.test_ask import answering
from tests.gateway.test_guards import answer_with
from tests.gateway.test_sending_again import drop
from tests.git.test_bodies import commands, pack
from tests.leaks.samples import TOKEN, chars, checksummed
from tests.load.test_limits import wrapped

BINDING = {"hosts": ["api.test"], "in": ["field:key"]}
POLICY = {"allow": [".api.test"], "credentials": {"TOKEN": BINDING}}
REAL = chars(40)
JSON = ((b"Content-Type", b"application/json"),)


@pytest.fixture(autouse=True)
def _credential(monkeypatch):
    monkeypatch.setenv("TOKEN", REAL)


def words(size):
    return (b"plain words " * (size // 12 + 1))[: size - 1] + b"."


def name_of(length):
    return ("b" + "a." * length)[: length - 10] + "z.api.test"


def layered(layers):
    encoding = (b"Content-Encoding", b",".join([b"gzip"] * layers))
    return {"parts": [wrapped(gzip.compress, layers)], "headers": (encoding,)}


HOST_FIELD = len("Host" + "api.test")
SIZED = {
    "URL": (
        MAX_URL_BYTES,
        lambda n: {"path": "/" + words(n - len("GET/")).decode().replace(" ", "-")},
    ),
    "headers": (MAX_HEADER_BYTES, lambda n: {"headers": ((b"A", words(n - 1 - HOST_FIELD)),)}),
    "header count": (MAX_HEADERS, lambda n: {"headers": ((b"A", b"b"),) * (n - 1)}),
    "host": (MAX_NAME_LENGTH, lambda n: {"host": name_of(n)}),
    "overrides": (8, lambda n: {"path": "/?" + "_method=PUT&" * n}),
}
NESTED = {
    "encodings": (MAX_LAYERS, lambda n: {"parts": [wrapped(base64.b64encode, n)]}),
    "archives": (MAX_ARCHIVES, lambda n: {"parts": [wrapped(gzip.compress, n)]}),
    "Content-Encoding": (MOST_LAYERS, layered),
}


@pytest.mark.parametrize("row", SIZED | NESTED)
def test_a_request_at_a_limit_passes_and_one_past_it_does_not(rig, row):
    gateway, (limit, make) = rig(POLICY), (SIZED | NESTED)[row]
    at, past = (gateway.send(**{"host": "api.test"} | make(n)) for n in (limit, limit + 1))
    reason = "malformed-request" if row in SIZED else "uninspectable"
    assert (at.refusal, past.refusal, len(gateway.dials)) == (None, reason, 1)


def test_a_head_may_unpack_to_its_free_share_and_a_hundred_times_its_size(rig):
    gateway = rig(POLICY)
    notes = [base64.b64encode(gzip.compress(bytes(n * FREE_IN_A_HEAD))) for n in (1, 2)]
    sent = [gateway.send("api.test", headers=((b"X-Note", note),)) for note in notes]
    assert ([each.refusal for each in sent], len(gateway.dials)) == ([None, "uninspectable"], 1)


def test_a_body_may_unpack_to_its_free_share_and_a_hundred_times_its_size(rig):
    gateway, megabyte = rig(POLICY), gzip.compress(bytes(2**20))
    coding, free = ((b"Content-Encoding", b"gzip"),), FREE_DECLARED >> 20
    sent = [gateway.send("api.test", "/", [megabyte * n], coding) for n in (free, free * 5 // 4)]
    assert ([each.refusal for each in sent], len(gateway.dials)) == ([None, "uninspectable"], 1)


def test_too_many_possible_secrets_are_refused_even_where_leaks_are_only_recorded(rig, monkeypatch):
    monkeypatch.setattr(hit, "MAX_HITS", 200)
    gateway = rig(POLICY | {"leaks": {"action": "record"}})
    sent = [gateway.send("api.test", parts=[(TOKEN + b" ") * n]) for n in (200, 201)]
    assert ([each.refusal for each in sent], len(gateway.dials)) == ([None, "uninspectable"], 1)


def test_a_finding_in_too_large_a_compressed_body_is_blocked_instead_of_redacted(rig, monkeypatch):
    monkeypatch.setattr(redaction, "MAX_REDACTED", 5000)
    gateway, packed = rig(POLICY | {"leaks": {"action": "redact"}}), layered(1)["headers"]
    bodies = [gzip.compress((TOKEN + b" " + words(size))[:size]) for size in (5000, 5001)]
    sent = [gateway.send("api.test", parts=[body], headers=packed) for body in bodies]
    assert [each.refusal for each in sent] == [None, "leak"]
    assert [TOKEN in gzip.decompress(dial.written) for dial in gateway.dials] == [False]


def test_a_dummy_after_the_last_field_that_is_searched_is_a_leak(rig):
    gateway, form = rig(POLICY), ((b"Content-Type", b"application/x-www-form-urlencoded"),)
    field = b"key=" + gateway.prepared.dummies["TOKEN"].encode()
    bodies = [b"a=b&" * before + field for before in (MOST_FIELDS - 1, MOST_FIELDS)]
    sent = [gateway.send("api.test", parts=[body], headers=form) for body in bodies]
    assert [each.refusal for each in sent] == [None, "leak"]
    assert [REAL.encode() in dial.written for dial in gateway.dials] == [True]


@pytest.mark.parametrize("names", [MAX_FINDINGS, MAX_FINDINGS + 1])
def test_a_scan_gives_so_many_findings_and_no_more(rig, names):
    gateway = rig(POLICY)
    gateway.send("api.test", headers=tuple((b"X-Note-%d" % n, TOKEN) for n in range(names)))
    assert len(gateway.records("request")[0]["findings"]) == MAX_FINDINGS


@pytest.mark.parametrize(("more", "dials"), [(0, 0), (1, 1)])
def test_only_a_body_that_is_held_whole_is_refused_before_any_of_it_leaves(rig, more, dials):
    gateway, leak = rig(POLICY), b" " + TOKEN
    size = request_body.MAX_WHOLE_BODY + (more or -len(leak))
    assert gateway.send("api.test", parts=[words(size), leak]).refusal == "leak"
    assert [TOKEN[:12] in dial.written for dial in gateway.dials] == [False] * dials


@pytest.mark.parametrize("limit", [None, "QUIET_SECONDS", "OPEN_SECONDS"])
def test_a_body_of_unknown_length_streams_once_it_has_been_held_for_long(rig, monkeypatch, limit):
    for name in ("QUIET_SECONDS", "OPEN_SECONDS"):
        monkeypatch.setattr(request_body, name, 0.01 if name == limit else 60)
    gateway, go_on = rig(POLICY), asyncio.Event()
    client = gateway.client("api.test", parts=[words(100), go_on, b" " + TOKEN])

    async def story():
        task = asyncio.create_task(gateway.gateway.serve(client))
        await asyncio.sleep(0.05)
        async with asyncio.timeout(30):
            while limit and not gateway.dials:
                await asyncio.sleep(0.01)
        go_on.set()
        await task

    gateway.run(story())
    assert client.refusal == "leak"
    assert [TOKEN[:12] in dial.written for dial in gateway.dials] == [False] * bool(limit)


@pytest.mark.parametrize(("more", "status", "dials"), [(0, 200, 2), (1, 502, 1)])
def test_only_a_body_that_is_still_held_is_sent_again(rig, monkeypatch, more, status, dials):
    gateway = rig(POLICY)
    drop(monkeypatch, 1, unprocessed=True)
    client = gateway.send(
        "api.test", parts=[words(request_body.MAX_WHOLE_BODY + more), *[b"."] * more]
    )
    assert (client.response.status, len(gateway.dials)) == (status, dials)


@pytest.mark.parametrize(("answers", "status"), [(True, 200), (False, 504)])
def test_a_lookup_that_takes_too_long_is_a_timeout(rig, monkeypatch, answers, status):
    gateway = rig(POLICY)

    async def getaddrinfo(*_, **__):
        if not answers:
            await asyncio.Event().wait()
        return [(None, None, None, "", (PUBLIC, 0))]

    monkeypatch.setattr(resolver, "look_up", look_up)
    monkeypatch.setattr(resolver, "LOOKUP_SECONDS", 0.01)
    monkeypatch.setattr(asyncio.BaseEventLoop, "getaddrinfo", getaddrinfo)
    client = gateway.send("api.test")
    assert (client.response.status, client.refusal, len(gateway.dials)) == (status, None, answers)
    assert gateway.records("response")[0]["status"] == status


def test_a_request_that_finds_too_many_waiting_for_a_person_is_refused_at_once(rig):
    gateway = rig({}, ask_seconds=60)
    *waiting, last = (gateway.client("docs.test") for _ in range(grants.MAX_WAITING + 1))

    async def story():
        tasks = [asyncio.create_task(gateway.gateway.serve(client)) for client in waiting]
        await asyncio.sleep(0)
        await gateway.gateway.serve(last)
        gateway.gateway.grants.answer(Answer(gateway.notices[0].id, "run", "ada"))
        await asyncio.gather(*tasks)

    gateway.run(story())
    assert ({client.refusal for client in waiting}, last.refusal) == ({None}, "host-not-allowed")
    assert (len(gateway.dials), len(gateway.notices)) == (grants.MAX_WAITING, 1)


def test_a_host_declined_after_too_many_others_is_asked_about_again(rig, monkeypatch):
    monkeypatch.setattr(grants, "MAX_DECLINED", 1)
    gateway = rig({}, ask_seconds=60)
    for host in ("a.test", "b.test") * 2:
        answering(gateway, "no", host)
    assert [question.rule for question in gateway.notices] == ["a.test", "b.test", "b.test"]


@pytest.mark.parametrize("ends", [True, False])
def test_a_refused_push_is_read_to_its_end_for_a_while_only(rig, monkeypatch, ends):
    monkeypatch.setattr(request_body, "MAX_WHOLE_BODY", 10)
    monkeypatch.setattr(request_body, "DISCARD_SECONDS", 60 if ends else 0.01)
    gateway = rig({"git": [{"repo": "https://git.test/shop", "push": ["agent/*"]}]})
    parts = [commands("refs/heads/main"), *[asyncio.Event()] * (not ends), pack()]
    client = gateway.send("git.test", "/shop/git-receive-pack", parts)
    assert (b"ng refs/heads/main" in client.written, gateway.dials) == (True, [])
    assert (client.parts == []) == ends


def test_a_grant_lasts_a_year_at_most(rig):
    gateway = rig({})

    async def approve(seconds):
        gateway.gateway.grants.apply(Grant("approve", "docs.test", "ada", seconds))

    with pytest.raises(EgressError, match="at most 365d"):
        gateway.run(approve(365 * 86400 + 1))
    assert gateway.send("docs.test").refusal
    gateway.run(approve(365 * 86400))
    assert gateway.send("docs.test").refusal is None


@pytest.mark.parametrize(("more", "reason"), [(0, None), (1, "package-not-allowed")])
def test_a_file_is_decided_within_so_many_index_requests(rig, monkeypatch, more, reason):
    gateway = rig(POLICY)

    def route(request):
        found = Route(Decision())
        if request.path == "/file" and len(gateway.dials) < Route.most_lookups + more:
            found.lookup = request_for("GET", "https://api.test/index")
        return found

    monkeypatch.setattr(gateway.gateway.run.judge, "route", route)
    assert gateway.send("api.test", "/file").refusal == reason
    fetched = gateway.records("request", path="/file", decision="allow")
    assert len(fetched) == len(gateway.dials) - Route.most_lookups == (reason is None)


def test_tcp_hosts_past_the_last_spare_address_share_the_gateways_own(rig):
    names = ["a.test", "b.test", "c.test"]
    gateway = rig({"allow": [f"tcp://{name}:5432" for name in names]}).gateway
    known = [gateway.name_at(gateway.dns(name.encode(), "A")) for name in names]
    assert known == [b"a.test", b"b.test", None]
    assert gateway.relay_protocol(b"c.test", 5432) == "tcp"


def test_a_long_refusal_is_cut_for_the_client(rig):
    gateway = rig({"allow": [{"host": "api.test", "paths": ["/v1"]}]})
    sent = [gateway.send("api.test", "/a" * n) for n in (1, 1000)]
    short, long = (header(each.response.headers, b"x-error-message") for each in sent)
    assert len(short) < len(long) <= MAX_MESSAGE


def issue(gateway, monkeypatch, token, size=100):
    body = json.dumps({"token": token}).encode().ljust(size)
    answer_with(monkeypatch, 200, JSON, body)
    gateway.send("api.test", parts=[b"log in"])
    answer_with(monkeypatch, 200)


def sent_back(gateway, token):
    return gateway.send("api.test", headers=((b"Authorization", f"Bearer {token}".encode()),))


@pytest.mark.parametrize("more", [0, 1])
def test_a_token_issued_in_too_long_an_answer_cannot_be_sent_back(rig, monkeypatch, more):
    gateway, token = rig(POLICY), checksummed("ghs_", 1)
    issue(gateway, monkeypatch, token, transcripts.MOST_READ_AT_ONCE + more)
    assert (bool(sent_back(gateway, token).refusal), len(gateway.dials)) == (more, 2 - more)


def test_the_oldest_issued_token_is_forgotten_first(rig, monkeypatch):
    monkeypatch.setattr(issued, "MOST", 2)
    gateway, tokens = rig(POLICY), [checksummed("ghs_", seed) for seed in range(3)]
    for token in tokens:
        issue(gateway, monkeypatch, token)
    assert [bool(sent_back(gateway, token).refusal) for token in tokens] == [True, False, False]
