"""No socket is opened here: names resolve from a table, and dials go to a list."""

import asyncio

import pytest
import yaml

from egress.gateway import resolver
from egress.gateway.resolver import _as_written
from egress.gateway.wire import UpstreamFailure
from egress.policy.decision import Refused

API = {"allow": ["api.test"]}
PROXY = {"url": "http://proxy.test:3128"}
VPN = {"upstream": {"addresses": ["198.18.0.0/15"]}}
PUBLIC = ["93.184.216.34", "93.184.216.35"]


@pytest.mark.parametrize("address", ["10.1.2.3", "127.0.0.1", "169.254.169.254", "fd00::1"])
def test_a_name_that_turns_private_the_second_time_is_refused(rig, address):
    gateway = rig(API)
    assert gateway.send("api.test").refusal is None
    gateway.addresses["api.test"] = [address]
    assert gateway.send("api.test").refusal == "private-address"
    assert len(gateway.dials) == 1


@pytest.mark.parametrize(
    ("address", "reached"),
    [
        ("10.1.2.3", True),
        ("192.168.0.1", False),
        ("10.99.0.3", False),  # The task's own network.
    ],
)
def test_a_private_address_is_reached_only_within_the_rules_addresses(rig, address, reached):
    gateway = rig({"allow": [{"host": "api.test", "addresses": ["10.0.0.0/8"]}]})
    gateway.addresses["api.test"] = [address]
    gateway.send("api.test")
    assert [far.target.address for far in gateway.dials] == [address] * reached


def test_the_fix_for_a_private_address_widens_nothing_else(rig):
    gateway = rig(API)
    gateway.addresses["api.test"] = ["10.1.2.3"]
    gateway.send("api.test")
    fix = gateway.records("request")[0]["fix"]
    assert fix == "addresses: [10.1.2.3]  # in the rule api.test"
    assert yaml.safe_load(fix) == {"addresses": ["10.1.2.3"]}


def test_of_mixed_answers_only_a_vetted_one_is_dialled(rig):
    gateway = rig(API)
    gateway.addresses["api.test"] = ["10.1.2.3", PUBLIC[0]]
    gateway.send("api.test")
    assert gateway.dials[0].target.address == PUBLIC[0]


def test_after_a_dead_address_the_next_one_is_tried_and_recorded(rig):
    gateway = rig(API)
    gateway.addresses["api.test"] = PUBLIC
    gateway.dead.add(PUBLIC[0])
    failed = gateway.send("api.test")
    assert (failed.response.status, failed.refusal) == (502, None)
    assert gateway.send("api.test").written == b"ok"
    assert [record["address"] for record in gateway.records("request")] == PUBLIC


def test_an_address_that_a_rule_names_is_trusted_but_a_wildcard_does_not_cover_one(rig):
    gateway = rig({"allow": ["*", "10.1.2.3"]})
    assert gateway.send("10.1.2.4").refusal
    assert gateway.send("10.1.2.3").refusal is None
    assert [far.target.address for far in gateway.dials] == ["10.1.2.3"]


def test_not_even_an_address_that_is_trusted_as_written_may_be_link_local():
    assert _as_written("api.test", "10.1.2.3") == "10.1.2.3"
    with pytest.raises(Refused, match="never reached"):
        _as_written("api.test", "169.254.1.2")


@pytest.mark.parametrize("address", ["169.254.169.254", "10.1.2.3", "127.0.0.1"])
def test_behind_an_upstream_proxy_every_address_that_a_name_has_here_is_vetted(rig, address):
    gateway = rig(API | {"upstream": {"proxy": PROXY}})
    assert gateway.send("api.test").refusal is None
    assert gateway.records("request")[0]["address"] is None
    gateway.addresses["api.test"] = [PUBLIC[0], address]
    assert gateway.send("api.test").refusal == "private-address"
    assert [far.target.via.host for far in gateway.dials] == ["proxy.test"]


def test_behind_an_upstream_proxy_a_name_need_not_resolve_here(rig, monkeypatch):
    gateway = rig(API | {"upstream": {"proxy": PROXY, "hosts": {"proxy.test": "10.0.0.1"}}})

    async def unknown(host):
        gateway.lookups.append(host)
        raise UpstreamFailure("no such name")

    monkeypatch.setattr(resolver, "look_up", unknown)
    assert [gateway.send("api.test").written for _ in range(2)] == [b"ok", b"ok"]
    assert gateway.lookups == ["api.test"]


def test_no_proxy_hosts_are_dialled_directly_and_still_vetted(rig):
    proxy = PROXY | {"no_proxy": [".corp.test", "10.0.0.0/8"]}
    gateway = rig({"allow": ["*", "10.1.2.3"], "upstream": {"proxy": proxy}})
    gateway.addresses["db.corp.test"] = ["10.4.4.4"]
    for host in ("wiki.corp.test", "10.1.2.3", "notcorp.test"):
        gateway.send(host)
    assert gateway.send("db.corp.test").refusal == "private-address"
    assert [bool(far.target.via) for far in gateway.dials] == [False, False, True]


def test_behind_a_vpn_the_refusal_gives_one_setting_for_every_host(rig):
    gateway = rig(API)
    gateway.addresses["api.test"] = ["198.18.0.7"]
    assert gateway.send("api.test").refusal == "private-address"
    assert yaml.safe_load(gateway.records("request")[0]["fix"]) == VPN


def test_that_setting_opens_no_other_address(rig):
    gateway = rig({"allow": "*"} | VPN)
    gateway.addresses |= {"a.test": ["198.19.0.7"], "b.test": ["10.1.2.3"]}
    for host in ("a.test", "b.test", "198.19.0.8"):
        gateway.send(host)
    assert [far.target.address for far in gateway.dials] == ["198.19.0.7"]


def test_under_a_wildcard_the_fix_for_a_private_address_names_the_one_host(rig):
    gateway = rig({"allow": [{"host": "*", "methods": ["GET"]}]})
    gateway.addresses["api.test"] = ["10.1.2.3"]
    gateway.send("api.test")
    assert yaml.safe_load(gateway.records("request")[0]["fix"]) == {
        "allow": [{"host": "api.test", "methods": ["GET"], "addresses": ["10.1.2.3"]}]
    }


def test_each_tcp_host_gets_an_address_of_its_own(rig):
    rules = [{"host": name, "port": 5432, "protocol": "tcp"} for name in ("a.test", "b.test")]
    gateway = rig({"allow": rules}).gateway
    addresses = [gateway.dns(name, "A") for name in (b"b.test", b"x.test", b"A.test", b"b.test")]
    assert [gateway.name_at(a) for a in addresses] == [b"b.test", None, b"a.test", b"b.test"]


@pytest.mark.parametrize("failure", [None, "the disk is full"])
def test_no_name_is_looked_up_while_earlier_records_wait_for_the_host(rig, failure):
    gateway = rig({"allow": ["api.test"]})

    async def story():
        confirmation = asyncio.get_running_loop().create_future()
        gateway.gateway.run.confirmation = lambda: None if confirmation.done() else confirmation
        task = asyncio.create_task(gateway.gateway.serve(gateway.client("api.test")))
        assert not (await asyncio.wait([task], timeout=0.1))[0]
        assert gateway.lookups == []
        confirmation.set_result(failure)
        await task

    gateway.run(story())
    assert gateway.lookups == ([] if failure else ["api.test"])


def test_a_public_address_of_the_sandboxs_own_cluster_is_not_dialled(rig):
    gateway = rig({"allow": ["api.test"]}, network={"never_dialled": (f"{PUBLIC[0]}/32",)})
    assert (gateway.send("api.test").refusal, gateway.dials) == ("private-address", [])


def test_without_spare_addresses_a_port_stands_for_its_tcp_host(rig):
    gateway = rig({}, network={"tcp_hosts": {5432: "db.test"}}).gateway
    assert [gateway.name_at("10.99.0.2", port) for port in (5432, 443)] == [b"db.test", None]
