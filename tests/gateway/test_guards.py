"""Checks on a request's path that ordinary traffic never meets."""

import gzip
import secrets

import pytest
from msgspec.structs import replace

from egress.gateway import resolver
from egress.gateway.attempt import Attempt
from egress.gateway.messages import Halted
from egress.gateway.wire import Response
from egress.policy.decision import Decision, Refused
from egress.policy.headers import header
from egress.policy.route import Route
from egress.records import RequestRecord
from tests.gateway.conftest import PUBLIC, FarSide

POLICY = {"allow": ["api.test"], "credentials": {"TOKEN": {"hosts": ["api.test"]}}}


@pytest.fixture(autouse=True)
def real(monkeypatch):
    monkeypatch.setenv("TOKEN", value := secrets.token_urlsafe(30))
    return value


def answer_with(monkeypatch, status, headers=(), body=b"ok"):
    async def response(far):
        far.parts = [body]
        return Response(status, b"", headers, True)

    monkeypatch.setattr(FarSide, "response", response)


def during_the_lookup(monkeypatch, act):
    async def look_up(_):
        act()
        return [PUBLIC]

    monkeypatch.setattr(resolver, "look_up", look_up)


def test_a_run_that_stops_during_the_lookup_lets_nothing_out(rig, monkeypatch):
    gateway = rig(POLICY)
    during_the_lookup(monkeypatch, lambda: gateway.gateway.run.halt("stopped", "enough"))
    assert (gateway.send("api.test").refusal, gateway.dials) == ("denied-by-rule", [])


def test_a_stream_may_send_nothing_more_once_the_run_has_stopped(rig):
    gateway = rig(POLICY)
    attempt = Attempt(gateway.gateway.run, RequestRecord(host="api.test", port=443))

    async def send():
        attempt.decided(Decision())
        attempt.spend(1)
        gateway.gateway.run.halted = Halted("stopped", "enough")
        with pytest.raises(Refused, match="the run has ended"):
            attempt.spend(1)
        attempt.ended()

    gateway.run(send())
    assert gateway.records("response")[0]["bytes_up"] == 1


@pytest.mark.parametrize("tls", [True, False])
def test_an_entrys_credential_is_added_over_tls_alone(rig, monkeypatch, real, tls):
    gateway, route = rig(POLICY), Route(Decision())
    route.credential = "TOKEN"
    monkeypatch.setattr(gateway.gateway.run.judge, "route", lambda _: route)
    client = gateway.client("api.test")
    client.request = replace(client.request, tls=tls)
    gateway.run(gateway.gateway.serve(client))
    assert (real in str(gateway.dials[0].headers)) == tls


def test_a_trailer_cannot_be_redacted_so_it_is_blocked(rig, real):
    gateway = rig(POLICY | {"leaks": {"action": "redact"}})
    client = gateway.send("api.test", parts=[b"x"], trailers=((b"x-note", real.encode()),))
    assert (client.refusal, gateway.dials) == ("leak", [])


@pytest.mark.parametrize(
    "name",
    [b"Host", b"authorization", b"Content-Length", b"X_HTTP_Method_Override", b"X-Forwarded-Host"],
)
def test_a_trailer_that_belongs_in_the_head_is_scanned_and_dropped(rig, real, name):
    gateway, checksum = rig(POLICY), (b"X-Checksum", b"1")
    assert gateway.send("api.test", parts=[b"x"], trailers=((name, b"1"), checksum)).ended
    assert gateway.dials[0].ended_with == (checksum,)
    leaking = gateway.send("api.test", parts=[b"x"], trailers=((name, real.encode()),))
    assert (leaking.refusal, len(gateway.dials)) == ("leak", 1)


def test_trailers_count_against_the_budget(rig):
    gateway = rig({"allow": [{"host": "api.test", "max_upload": "1KB"}]})
    client = gateway.send("api.test", parts=[b"x"], trailers=((b"x-note", b"words " * 200),))
    assert (client.refusal, gateway.dials[0].ended) == ("budget-exceeded", False)


def test_an_origin_cannot_speak_as_egress(rig, monkeypatch):
    answer_with(monkeypatch, 403, ((b"Egress-Reason", b"leak"), (b"egress-error", b"upstream")))
    response = rig(POLICY).send("api.test").response
    assert (response.status, response.headers) == (403, ())


def test_an_origin_cannot_switch_protocols_unasked(rig, monkeypatch):
    answer_with(monkeypatch, 101)
    assert rig(POLICY).send("api.test").response.status == 502


@pytest.mark.parametrize(
    ("status", "name"), [(200, b"grpc-encoding"), (206, b"Content-Encoding")], ids=["grpc", "range"]
)
def test_what_cannot_be_unpacked_is_refused_only_after_a_swap(rig, monkeypatch, status, name):
    answer_with(monkeypatch, status, ((name, b"gzip"),), gzip.compress(b"ok"))
    gateway = rig(POLICY)
    login = ((b"X-Api-Key", gateway.prepared.dummies["TOKEN"].encode()),)
    assert gateway.send("api.test", headers=login).refusal == "uninspectable"
    assert header(gateway.send("api.test").response.headers, name.lower()) == b"gzip"
