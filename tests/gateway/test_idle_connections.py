import asyncio

import pytest

from egress.gateway import idle_connections
from egress.gateway.attempt import Attempt
from egress.policy.decision import Decision
from egress.records import RequestRecord

POLICY = {
    "allow": [{"host": "api.test", "methods": ["GET"], "paths": ["/v1/**"]}, ".org.test"],
    "deny": ["bad.org.test", {"host": "api.test", "paths": ["/v1/admin"]}],
    "registries": {"pypi": {"url": "https://index.test/simple/"}},
    "leaks": {"patterns": {"shop": "shop_[0-9]{12}"}},
}


@pytest.fixture
def gateway(rig, monkeypatch):
    monkeypatch.setattr(idle_connections, "FIRST_WAIT_SECONDS", 0.01)
    return rig(POLICY)


def leave(gateway, host, port=443, payload=b""):
    return gateway.gateway.left_idle("tls", host.encode(), port, "it left", payload)


@pytest.mark.parametrize(
    ("host", "port", "payload", "reason"),
    [
        ("api.test", 443, b"", None),
        ("index.test", 443, b"", None),
        ("api.test", 8443, b"", "port-not-allowed"),
        ("other.test", 443, b"", "host-not-allowed"),
        ("bad.org.test", 443, b"", "denied-by-rule"),
        ("no host", 443, b"", "malformed-request"),
        ("api.test", 443, b"\0shop_123456789012\0", "leak"),
    ],
)
def test_it_is_a_refusal_unless_it_is_clean_and_its_port_is_allowed(
    gateway, host, port, payload, reason
):
    gateway.run(leave(gateway, host, port, payload))
    [record] = gateway.records("connection")
    assert (record["host"], record["reason"]) == (host, reason)
    assert record.get("unused", False) == (reason is None) == bool(gateway.records("response"))
    assert (gateway.lookups, gateway.dials) == ([], [])


def test_one_to_a_file_host_waits_for_the_request_that_won_the_race(gateway):
    run = gateway.gateway.run

    async def race():
        run.underway[asyncio.current_task()] = None
        loser = asyncio.create_task(leave(gateway, "files.test"))
        await asyncio.sleep(0.1)
        Attempt(run, RequestRecord(host="files.test", port=443)).decided(
            Decision(rule="registries.pypi")
        )
        await loser

    gateway.run(race())
    assert gateway.records("connection")[0]["unused"]


def test_the_end_of_the_run_does_not_lose_one_that_waits(gateway):
    async def end():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await leave(gateway, "files.test")

    gateway.run(end())
    assert gateway.records("connection")[0]["reason"] == "host-not-allowed"
