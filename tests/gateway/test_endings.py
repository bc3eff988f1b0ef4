"""However a request ends, and whatever happens meanwhile, the log tells what left."""

import asyncio
import gc
import secrets
import threading
import tracemalloc

import pytest

from egress.gateway import request_body, resolver
from egress.gateway.messages import Grant
from egress.gateway.wire import UpstreamFailure
from tests.gateway.conftest import PUBLIC, FarSide

POLICY = {"allow": ["api.test"], "credentials": {"TOKEN": {"hosts": ["api.test"]}}}
TEXT = b"plain words\n" * 1000


@pytest.fixture(autouse=True)
def real(monkeypatch):
    monkeypatch.setenv("TOKEN", value := secrets.token_urlsafe(30))
    return value


def dummy(gateway):
    return gateway.prepared.dummies["TOKEN"].encode()


async def running_loop():
    return asyncio.get_running_loop()


def story(gateway):
    return [(r["id"], r.get("decision") or r["status"]) for r in gateway.records() if "id" in r]


@pytest.mark.parametrize("hangs_up", [False, True])
def test_no_number_of_cancellations_during_a_scan_loses_the_record(rig, monkeypatch, hangs_up):
    gateway = rig(POLICY)
    inspector = gateway.gateway.run.inspector
    began, go_on, inspect = threading.Event(), threading.Event(), inspector.inspect

    def slow(*arguments):
        began.set()
        go_on.wait(30)
        return inspect(*arguments)

    async def story():
        parts = [TEXT + dummy(gateway), *[gateway.gone()] * hangs_up]
        task = asyncio.create_task(gateway.gateway.serve(gateway.client("api.test", parts=parts)))
        await asyncio.to_thread(began.wait, 30)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0)
        go_on.set()
        await task

    monkeypatch.setattr(inspector, "inspect", slow)
    gateway.run(story())
    (record,) = gateway.records("request")
    assert (record["decision"], record["findings"][0]["kind"]) == ("deny", "dummy")


def test_what_had_arrived_unread_when_the_client_left_is_scanned(rig):
    gateway = rig(POLICY)
    gateway.send("api.test", parts=[b"a ", asyncio.CancelledError(), dummy(gateway)])
    assert gateway.records("request")[0]["findings"]


def test_a_client_that_leaves_during_the_lookup_is_not_called_refused(rig, monkeypatch):
    gateway = rig(POLICY)

    async def cancelled(_):
        raise asyncio.CancelledError

    monkeypatch.setattr(resolver, "look_up", cancelled)
    gateway.send("api.test")
    assert (story(gateway), gateway.dials) == ([(1, "allow"), (1, None)], [])


def test_a_rule_revoked_while_the_body_is_awaited_lets_nothing_out(rig):
    gateway = rig(POLICY)
    go_on = asyncio.Event()
    client = gateway.client("api.test", parts=[b"a", go_on, b"b"])

    async def story():
        task = asyncio.create_task(gateway.gateway.serve(client))
        await asyncio.sleep(0)
        gateway.gateway.grants.apply(Grant("revoke", "api.test", "me"))
        go_on.set()
        await task

    gateway.run(story())
    assert (client.refusal, gateway.dials) == ("host-not-allowed", [])


def test_a_rule_revoked_during_the_lookup_lets_nothing_out(rig, monkeypatch):
    gateway = rig(POLICY)

    async def revoking(_):
        gateway.gateway.grants.apply(Grant("revoke", "api.test", "me"))
        return [PUBLIC]

    monkeypatch.setattr(resolver, "look_up", revoking)
    assert (gateway.send("api.test").refusal, gateway.dials) == ("host-not-allowed", [])


def test_a_body_is_let_go_once_it_is_sent_however_long_the_answer_lasts(rig, monkeypatch):
    gateway, held, measured = rig(POLICY), [], threading.Event()
    loop = gateway.run(running_loop())
    wake = loop.call_soon_threadsafe

    def wake_and_stall(*arguments):
        """On a busy machine, a scan's thread may get no turn after it has given its result."""
        wake(*arguments)
        measured.wait(30)

    async def discard(far, data):
        pass

    async def measure(far):
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        measured.set()
        return b""

    gateway.send("api.test", parts=[TEXT])
    monkeypatch.setattr(loop, "call_soon_threadsafe", wake_and_stall)
    monkeypatch.setattr(FarSide, "write", discard)
    monkeypatch.setattr(FarSide, "read", measure)
    tracemalloc.start()
    try:
        gateway.send("api.test", parts=[TEXT] * 300)
    finally:
        tracemalloc.stop()
    assert held[0] < len(TEXT) * 100


def test_a_field_is_not_swapped_in_the_first_part_of_a_stream(rig, monkeypatch, real):
    monkeypatch.setattr(request_body, "MAX_WHOLE_BODY", 1000)
    binding = {"hosts": ["api.test"], "in": ["field:key"]}
    gateway = rig(POLICY | {"credentials": {"TOKEN": binding}, "leaks": {"action": "record"}})
    form = ((b"Content-Type", b"application/x-www-form-urlencoded"),)
    for rest in (b"", TEXT * 9):
        gateway.send(
            "api.test", parts=[b"key=%s&a=%s" % (dummy(gateway), rest), b"."], headers=form
        )
    assert [real.encode() in dial.written for dial in gateway.dials] == [True, False]


def test_a_head_that_cannot_be_passed_on_is_a_502(rig):
    gateway = rig(POLICY)
    client = gateway.client("api.test")

    def respond(response):
        if response.status == 200:
            raise UpstreamFailure("the reply cannot be passed on")
        client.response = response

    client.respond = respond
    gateway.run(gateway.gateway.serve(client))
    assert client.response.status == 502
