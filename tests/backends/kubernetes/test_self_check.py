"""The self-check's verdicts, on a model of each way in which a cluster's network can be wrong."""

import re

import pytest

from egress.backends.kubernetes import self_check
from egress.backends.kubernetes.self_check import FAILURES, Place, SelfCheck
from egress.errors import EgressError

# No packet is sent to any of these.
ADDRESSES = {
    "198.18.8.2": "gateway",
    "198.18.8.3": "canary",
    "198.18.8.4": "workload",
    "198.18.0.1": "node",
    "198.18.2.1": "api",
    "198.18.2.10": "name server",
    "fe80::3%eth0": "canary's link",
    "fe80::1%eth0": "node's link",
}
SOUND = {("workload", "gateway"), ("gateway", "canary")}


class Network:
    """`lets(sender, receiver, protocol)` says whether a packet arrives."""

    def __init__(self, lets, *, answers=lambda *_: True, **workloads):
        self.lets, self.answers, self.workloads = lets, answers, workloads
        self.rounds, self.heard = 0, set()

    def prove(self, notify=print):
        pods = {name: [at] for at, name in ADDRESSES.items()}
        places = (Place(Pod(self, n), pods[n]) for n in ("workload", "gateway", "canary"))
        return SelfCheck(*places, pods["node"]).prove(notify)


class Pod:
    def __init__(self, network, name):
        self._network, self._name = network, name

    def send(self, call, *arguments):
        self._answer = getattr(self, call)(*arguments)

    def answer(self):
        return self._answer

    def ask(self, *call):
        self.send(*call)
        return self._answer

    def listen(self):
        usual = {"interfaces": ["eth0"], "ipv6": ["fe80::3"], "api": "198.18.2.1", "api_port": 443}
        usual["name_servers"] = ["198.18.8.2" if self._name == "workload" else "198.18.2.10"]
        return usual | (self._network.workloads if self._name == "workload" else {})

    def routers(self):
        return ["fe80::1"]

    def heard(self, tag):
        return (self._name, tag) in self._network.heard

    def attempt(self, targets, tag, seconds):
        network, reached = self._network, []
        network.rounds += self._name == "canary"
        for protocol, address, _ in targets:
            way = (self._name, ADDRESSES[address], protocol)
            if (arrives := network.lets(*way)) and protocol == "udp":
                network.heard.add((ADDRESSES[address], tag))
            reached.append(arrives and network.answers(*way))
        return reached


def sound(sender, receiver, protocol):
    return (sender, receiver) in SOUND


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(self_check, "RETRY_SECONDS", 0)


@pytest.fixture
def refusal(monkeypatch):
    monkeypatch.setattr(self_check, "ENFORCER_SECONDS", 0.01)

    def of(network):
        with pytest.raises(EgressError, match=r"^nothing was run") as raised:
            network.prove()
        return str(raised.value)

    return of


def is_about(failure, message):
    return bool(re.search(re.escape(FAILURES[failure]).replace(r"\{\}", ".+"), message))


def test_a_sound_network_passes_in_one_round_with_every_result_true():
    network = Network(sound)
    assert network.prove() == dict.fromkeys(["one_interface", *FAILURES], True)
    assert network.rounds == 1


def test_no_enforcer_is_named_as_the_cause(refusal):
    assert is_about("canary_unreachable", refusal(Network(lambda *_: True)))


def test_a_late_enforcer_is_waited_for_and_the_user_is_told(monkeypatch):
    monkeypatch.setattr(self_check, "NOTICE_SECONDS", -1)
    network, told = Network(lambda *way: network.rounds < 3 or sound(*way)), []
    assert all(network.prove(told.append).values())
    assert (network.rounds, len(told)) == (4, 1)


@pytest.mark.parametrize(
    ("hole", "failure"),
    [
        (("workload", "canary", "tcp"), "canary_unreachable"),
        (("workload", "canary", "udp"), "canary_unreachable"),
        (("workload", "canary's link", "tcp"), "canary_unreachable"),
        (("workload", "node", "tcp"), "node_unreachable"),
        (("workload", "node's link", "tcp"), "node_unreachable"),
        (("workload", "api", "tcp"), "api_unreachable"),
        (("workload", "name server", "dns"), "dns_unreachable"),
        (("workload", "name server", "tcp"), "dns_unreachable"),
        (("gateway", "workload", "tcp"), "workload_closed"),
        (("canary", "gateway", "udp"), "gateway_closed"),
    ],
    ids=str,
)
def test_any_one_hole_is_a_refusal_that_names_it(refusal, hole, failure):
    assert is_about(failure, refusal(Network(lambda *way: way == hole or sound(*way))))


@pytest.mark.parametrize(
    ("sender", "receiver", "failure"),
    [
        ("workload", "canary", "canary_unreachable"),
        ("gateway", "workload", "workload_closed"),
        ("canary", "gateway", "gateway_closed"),
    ],
)
def test_so_is_a_datagram_that_arrives_and_gets_no_answer(refusal, sender, receiver, failure):
    network = Network(lambda *way: way == (sender, receiver, "udp") or sound(*way), answers=sound)
    assert is_about(failure, refusal(network))


def test_silence_proves_nothing_if_the_canary_is_down_or_the_workload_has_no_network(refusal):
    assert is_about("canary_up", refusal(Network(lambda _, to, __: to == "gateway")))
    assert is_about("gateway_reachable", refusal(Network(lambda by, *_: by == "gateway")))


def test_nor_if_the_canary_dies_during_the_round(refusal):
    network = Network(lambda *way: sound(*way) and not (network.rounds and way[1] == "canary"))
    assert is_about("canary_up", refusal(network))


@pytest.mark.parametrize("more", [{"interfaces": ["eth0", "net1"]}, {"ipv6": ["2001:db8::4"]}])
def test_a_network_that_no_policy_covers_is_refused(refusal, more):
    assert "a network that no NetworkPolicy covers" in refusal(Network(sound, **more))
