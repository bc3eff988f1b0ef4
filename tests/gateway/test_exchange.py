import asyncio
import secrets

import pytest

from egress.audit.log_file import LogUnwritable
from egress.gateway import body_memory, exchange, request_body
from egress.gateway.messages import Halted

API = {"allow": ["api.test"]}
WITH_TOKEN = API | {"credentials": {"TOKEN": {"hosts": ["api.test"]}}}


@pytest.fixture(autouse=True)
def real(monkeypatch):
    monkeypatch.setenv("TOKEN", value := secrets.token_urlsafe(30))
    return value


def dummy(gateway):
    return gateway.prepared.dummies["TOKEN"].encode()


def test_an_allowed_request_is_in_the_log_before_it_is_dialled(rig):
    gateway = rig(API)
    assert gateway.send("api.test").written == b"ok"
    (dial,) = gateway.dials
    assert dial.log_when_dialled[-1]["decision"] == "allow"
    assert dial.log_when_dialled[-1]["address"] == dial.target.address


def test_a_refused_host_is_not_even_looked_up(rig):
    gateway = rig(API)
    assert gateway.send("other.test").refusal == "host-not-allowed"
    assert gateway.lookups == gateway.dials == []
    gateway.send("api.test")
    assert gateway.lookups == ["api.test"]


def test_a_leak_in_an_allowed_name_is_not_looked_up(rig):
    gateway = rig(WITH_TOKEN | {"allow": ["*.api.test"]})
    name = dummy(gateway).hex()
    assert gateway.send(f"{name[:40]}.{name[40:]}.api.test").refusal == "leak"
    assert gateway.lookups == []


STEPS = [
    ("judge", "route"),
    ("inspector", "inspect"),
    ("budgets", "admit"),
    ("resolver", "target"),
    ("vault", "swap"),
    (exchange, "normalise"),
    (exchange, "upstream_headers"),
]


@pytest.mark.parametrize(("owner", "step"), STEPS)
def test_a_fault_in_any_step_lets_nothing_out_and_prints_no_secret(
    rig, monkeypatch, real, owner, step
):
    gateway = rig(WITH_TOKEN)

    def fail(*_, **__):
        raise RuntimeError(real)

    with monkeypatch.context() as patch:
        patch.setattr(
            getattr(gateway.gateway.run, owner) if isinstance(owner, str) else owner, step, fail
        )
        client = gateway.send("api.test")
    assert gateway.dials == []
    assert client.aborted or client.refusal == "internal-error"
    assert real not in f"{client.written} {client.response} {gateway.records()}"
    assert gateway.records(reason="internal-error")
    assert gateway.send("api.test").written == b"ok"


def test_a_log_that_cannot_be_written_stops_the_run(rig, monkeypatch):
    gateway = rig(API)

    def full(*_, **__):
        raise LogUnwritable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(gateway.gateway.run.log, "write", full)
        assert gateway.send("api.test").refusal == "internal-error"
    assert gateway.send("api.test").refusal == "internal-error"
    assert gateway.dials == []
    assert gateway.notices == [Halted("failed", "the disk is full")]


@pytest.mark.parametrize(
    ("host", "step"), [("api.test", "write"), ("other.test", "write_repeatable")]
)
def test_a_fault_in_making_a_record_stops_the_run(rig, monkeypatch, real, host, step):
    gateway = rig(API)

    def fail(*_, **__):
        raise RuntimeError(real)

    with monkeypatch.context() as patch:
        patch.setattr(gateway.gateway.run.log, step, fail)
        first = gateway.send(host)
    assert (bool(first.refusal), gateway.send("api.test").refusal) == (True, "internal-error")
    assert (gateway.dials, [notice.outcome for notice in gateway.notices]) == ([], ["failed"])
    assert real not in f"{first.written} {gateway.notices} {gateway.records()}"


def test_hanging_up_does_not_hide_a_leak(rig):
    gateway = rig(WITH_TOKEN)
    gateway.send("api.test", parts=[dummy(gateway), gateway.gone()])
    (record,) = gateway.records("request")
    assert (record["decision"], record["findings"][0]["kind"]) == ("deny", "dummy")
    assert gateway.dials == []


def test_a_refused_host_is_the_reason_given_and_its_leak_is_still_recorded(rig):
    gateway = rig(WITH_TOKEN)
    assert gateway.send("other.test", parts=[dummy(gateway)]).refusal == "host-not-allowed"
    assert gateway.records("request")[0]["findings"][0]["outcome"] == "blocked"


def test_a_leak_in_a_trailer_is_refused(rig):
    gateway = rig(WITH_TOKEN)
    client = gateway.send("api.test", parts=[b"x"], trailers=((b"x-note", dummy(gateway)),))
    assert (client.refusal, gateway.dials) == ("leak", [])
    assert gateway.send("api.test", parts=[b"x"], trailers=((b"x-note", b"hi"),)).ended


def test_a_leak_late_in_a_stream_is_cut_off_and_marks_its_request(rig, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_WHOLE_BODY", 1000)
    gateway = rig(WITH_TOKEN)
    client = gateway.send("api.test", parts=[b"plain words\n" * 2000, dummy(gateway), b"\n"])
    (far,) = gateway.dials
    assert far.aborted
    assert far.written.startswith(b"plain words")
    assert dummy(gateway)[:8] not in far.written
    assert client.refusal == "leak"
    request, finding, response = gateway.records()[1:]
    assert request["id"] == finding["id"] == response["id"]
    assert response["reason"] == "leak"


def test_a_stream_is_cut_at_its_budget(rig, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_WHOLE_BODY", 1000)
    gateway = rig({"allow": [{"host": "api.test", "max_upload": "50KB"}]})
    client = gateway.send("api.test", parts=[b"plain words\n" * 1000] * 10)
    assert client.refusal == "budget-exceeded"
    assert 0 < len(gateway.dials[0].written) <= 50_000


def test_the_strictest_action_of_the_matching_rules_wins(rig):
    rules = [
        {"host": "api.test", "leaks": {"action": "record"}},
        {"host": "api.test", "paths": ["/strict"], "leaks": {"action": "block"}},
    ]
    gateway = rig(WITH_TOKEN | {"allow": rules})
    assert gateway.send("api.test", "/strict", [dummy(gateway)]).refusal == "leak"
    assert gateway.send("api.test", "/other", [dummy(gateway)]).refusal is None
    assert [r["findings"][0]["outcome"] for r in gateway.records("request")] == ["blocked", "sent"]


def test_after_a_stop_nothing_more_leaves(rig):
    gateway = rig(WITH_TOKEN | {"leaks": {"action": "stop"}})
    assert gateway.send("api.test", parts=[dummy(gateway)]).refusal == "leak"
    assert gateway.send("api.test").refusal
    assert gateway.lookups == gateway.dials == []
    assert [notice.outcome for notice in gateway.notices] == ["stopped"]


def test_the_two_hundredth_blocked_leak_stops_the_run(rig):
    gateway = rig(WITH_TOKEN)
    for _ in range(199):
        gateway.send("api.test", parts=[dummy(gateway)])
    assert gateway.send("api.test").written == b"ok"
    gateway.send("api.test", parts=[dummy(gateway)])
    assert gateway.send("api.test").refusal
    assert "200" in gateway.notices[0].message


def test_held_bodies_take_turns_when_the_body_memory_is_too_small_for_all(rig, monkeypatch):
    monkeypatch.setattr(body_memory, "MAX_HELD_FOR_ONE_ORIGIN", 250_000)
    gateway = rig(API)
    half, length = b"plain word" * 10_000, ((b"Content-Length", b"200000"),)

    async def both():
        go_on = asyncio.Event()
        first = gateway.client("api.test", parts=[half, go_on, half], headers=length)
        second = gateway.client("api.test", parts=[half, half], headers=length)
        tasks = [asyncio.create_task(gateway.gateway.serve(each)) for each in (first, second)]
        await asyncio.sleep(0.05)
        assert second.parts == [half]
        go_on.set()
        await asyncio.gather(*tasks)

    gateway.run(both())
    assert [far.written for far in gateway.dials] == [half * 2] * 2
