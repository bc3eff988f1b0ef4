"""Grants for one request."""

import asyncio
import secrets

import pytest

from egress.errors import EgressError
from egress.gateway.messages import Grant
from egress.gateway.status import status_of

ONCE = Grant("approve", "docs.test", "ada", once=True)


def apply(gateway, *grants):
    """Gives the grants that are then in force."""

    async def each():
        for grant in grants:
            gateway.gateway.grants.apply(grant)
        return status_of(gateway.gateway.run, gateway.gateway.grants).approvals

    return gateway.run(each())


def test_of_many_requests_at_the_same_moment_one_leaves(rig, monkeypatch):
    gateway = rig({})
    assert [each.once for each in apply(gateway, ONCE)] == [True]
    clients = [gateway.client("docs.test") for _ in range(10)]

    async def look_up(host):
        await asyncio.sleep(0.01)  # All ten are decided before any is recorded.
        return await gateway._look_up(host)

    async def together():
        await asyncio.gather(*map(gateway.gateway.serve, clients))

    monkeypatch.setattr("egress.gateway.resolver.look_up", look_up)
    gateway.run(together())
    assert [client.refusal for client in clients].count("host-not-allowed") == 9
    assert (len(gateway.dials), apply(gateway)) == (1, ())
    (grant,) = gateway.records("grant")
    assert (grant["user"], grant["until"][:23] <= grant["time"][:23]) == ("ada", True)


def test_another_host_or_a_refused_leak_does_not_use_it_up(rig, monkeypatch):
    monkeypatch.setenv("TOKEN", secrets.token_urlsafe(30))
    gateway = rig({"credentials": {"TOKEN": {"hosts": ["api.test"]}}})
    apply(gateway, ONCE)
    assert gateway.send("other.test").refusal == "host-not-allowed"
    assert gateway.send("docs.test", parts=[gateway.prepared.dummies["TOKEN"].encode()]).refusal
    assert gateway.dials == []
    assert [gateway.send("docs.test").refusal for _ in range(2)] == [None, "host-not-allowed"]


@pytest.mark.parametrize(
    ("then", "dials"),
    [
        ([Grant("revoke", "docs.test", "ada")], 0),
        ([Grant("approve", "docs.test", "ada")], 3),
        ([Grant("approve", "docs.test", "ada", 60)], 3),
        ([Grant("revoke", "docs.test", "ada"), Grant("approve", "docs.test", "ada")], 3),
    ],
)
def test_it_can_be_revoked_or_made_to_last(rig, then, dials):
    gateway = rig({})
    apply(gateway, ONCE, *then)
    for _ in range(3):
        gateway.send("docs.test")
    assert len(gateway.dials) == dials


@pytest.mark.parametrize(
    ("before", "grant", "words"),
    [
        ([ONCE], ONCE, "already allowed for one request"),
        ([Grant("approve", "docs.test", "ada", 60)], ONCE, "already allowed for a time"),
        ([], Grant("approve", "docs.test", "ada", 60, once=True), "--once or --for"),
        ([], Grant("approve", "bad.test", "ada", once=True), "never up for approval"),
    ],
)
def test_one_that_would_mislead_is_an_error(rig, before, grant, words):
    gateway = rig({"deny": ["bad.test"]})
    in_force = apply(gateway, *before)
    with pytest.raises(EgressError, match=words):
        apply(gateway, grant)
    assert len(apply(gateway)) == len(gateway.records("grant")) == len(in_force)
