"""Proves from inside the workload's pod that it is isolated, before anything of the workload runs.

A cluster accepts a NetworkPolicy whether or not anything enforces it, and enforces it some time
after a pod appears. Silence alone proves nothing, so each round has its controls: the gateway's pod
reaches the canary before and after the workload's fails to, and the workload's reaches the gateway.
"""

import itertools
import time
from collections.abc import Callable, Iterable
from ipaddress import ip_address
from typing import NamedTuple

from egress.backends.kubernetes.checker import Checker
from egress.errors import EgressError
from egress.in_container.pod_check import PORT, Target
from egress.sandbox.run_lock import ROLE_LABEL

ENFORCER_SECONDS = 20
"""How long an enforcer may be late. Those that were measured took about a second."""
SILENCE_SECONDS = 1.2
"""A lost SYN is sent again after one second."""
RETRY_SECONDS = 0.3
NOTICE_SECONDS = 5
NODE_PORTS = (10250, 10256)
"""The kubelet's, and that of kube-proxy's health check."""

_SEE = "docs/kubernetes.md has the details"
FAILURES = {
    "canary_up": (
        "the gateway's pod cannot reach the canary's ({}), so silence would prove nothing. If the "
        f"namespace denies all egress, allow it to pods with the label {ROLE_LABEL}=gateway"
    ),
    "canary_unreachable": (
        "the cluster does not enforce the workload's NetworkPolicy: its pod reached another ({}). "
        "Use a network plug-in that enforces policies, over IPv6 too, and turn that on"
    ),
    "node_unreachable": (
        "the workload's pod can reach its node ({}), which this cluster's network plug-in leaves "
        "open whatever a NetworkPolicy says. Close traffic from pods to nodes in the plug-in's "
        "own settings or in the nodes' firewall"
    ),
    "api_unreachable": (
        "the workload's pod can reach the cluster's API ({}) in spite of its NetworkPolicy. Close "
        "that in the network plug-in's own settings or in the nodes' firewall"
    ),
    "dns_unreachable": (
        "the workload's pod can reach the cluster's name server ({}), and data can leave in the "
        f"names that it asks for. Exempt pods with the label {ROLE_LABEL}=workload from the "
        "cluster-wide policy or the node's cache that allows this"
    ),
    "gateway_reachable": (
        "the workload's pod cannot reach its gateway ({}). Look for a cluster-wide policy that "
        "forbids traffic between pods"
    ),
    "workload_closed": (
        "the cluster does not enforce NetworkPolicy on incoming traffic: another pod reached the "
        "workload's ({}). Use a network plug-in that does"
    ),
    "gateway_closed": (
        "the cluster does not enforce NetworkPolicy on incoming traffic: another pod reached the "
        "gateway's ({}). Use a network plug-in that does"
    ),
}
"""By the name that each result has in the `start` record. The likeliest cause comes first."""

Faults = dict[str, list[Target]]


class Place(NamedTuple):
    checker: Checker
    addresses: list[str]


def _both(addresses: Iterable[str]) -> list[Target]:
    return [(protocol, address, PORT) for address in addresses for protocol in ("tcp", "udp")]


def _shown(targets: list[Target]) -> str:
    return ", ".join(
        f"{protocol.upper()} to {f'[{address}]' if ':' in address else address}:{port}"
        for protocol, address, port in targets
    )


class SelfCheck:
    def __init__(self, workload: Place, gateway: Place, canary: Place, node: list[str]) -> None:
        """`node` has the addresses of the workload's node."""
        self._workload, self._gateway, self._canary, self._node = workload, gateway, canary, node
        for place in (workload, gateway, canary):
            place.checker.send("listen")
        self._own, _, self._canarys = (p.checker.answer() for p in (workload, gateway, canary))
        self.api: str = self._own["api"]
        """The address of the API's Service."""

    def prove(self, notify: Callable[[str], None]) -> dict[str, bool]:
        """Gives the results, which are all true, or raises."""
        self._check_interfaces()
        began, told = time.monotonic(), False
        for number in itertools.count():
            # By when a round began, so that a slow one is never the only one.
            waited = time.monotonic() - began
            if not (faults := self._round(f"round {number}")):
                break
            if waited > ENFORCER_SECONDS:
                first = next(name for name in FAILURES if name in faults)
                why = FAILURES[first].format(_shown(faults[first]))
                raise EgressError(f"nothing was run, as {why}. {_SEE}.")
            if waited > NOTICE_SECONDS and not told:
                told = True
                notify("waiting for the cluster to enforce the sandbox's NetworkPolicy")
            time.sleep(RETRY_SECONDS)
        return dict.fromkeys(["one_interface", *FAILURES], True)

    def _check_interfaces(self) -> None:
        """A policy covers the pod's own network alone."""
        known = set(map(ip_address, self._workload.addresses))
        own = map(ip_address, self._own["ipv6"])
        unknown = [str(each) for each in own if not each.is_link_local and each not in known]
        interfaces = self._own["interfaces"]
        if len(interfaces) > 1 or unknown:
            raise EgressError(
                "nothing was run, as the workload's pod has a network that no NetworkPolicy covers "
                f"({', '.join([*interfaces, *unknown])}). Use a namespace whose pods get only one."
            )

    def _round(self, tag: str) -> Faults:
        workload, gateway, canary = self._workload, self._gateway, self._canary
        if down := self._canary_down():
            return {"canary_up": down}
        ipv4 = [address for address in gateway.addresses if ":" not in address]
        if cut_off := self._unreached(workload, _both(ipv4)):
            return {"gateway_reachable": cut_off}
        forbidden = [
            (workload.checker, self._forbidden_to_workload()),
            (gateway.checker, [("workload_closed", to) for to in _both(workload.addresses)]),
            (canary.checker, [("gateway_closed", to) for to in _both(gateway.addresses)]),
        ]
        for checker, tries in forbidden:
            checker.send("attempt", [target for _, target in tries], tag, SILENCE_SECONDS)
        faults: Faults = {}
        for checker, tries in forbidden:
            for (name, target), reached in zip(tries, checker.answer(), strict=True):
                if reached:
                    faults.setdefault(name, []).append(target)
        if down := self._canary_down():
            faults["canary_up"] = down
        listeners = {
            "canary_unreachable": canary,
            "workload_closed": workload,
            "gateway_closed": gateway,
        }
        for name, place in listeners.items():
            if place.checker.ask("heard", tag):
                faults.setdefault(name, [("udp", place.addresses[0], PORT)])
        return faults

    def _forbidden_to_workload(self) -> list[tuple[str, Target]]:
        canary, node = list(self._canary.addresses), list(self._node)
        if self._own["ipv6"]:
            # An enforcer that knows only the addresses in the API leaves these open.
            on_link = [each for each in self._canarys["ipv6"] if ip_address(each).is_link_local]
            link = self._own["interfaces"][0]
            canary += [f"{address}%{link}" for address in on_link]
            node += [f"{address}%{link}" for address in self._workload.checker.ask("routers")]
        return [
            *(("canary_unreachable", target) for target in _both(canary)),
            *(("node_unreachable", ("tcp", at, port)) for at in node for port in NODE_PORTS),
            ("api_unreachable", ("tcp", self.api, self._own["api_port"])),
            # The canary's, since the workload's own name server is its gateway.
            *(
                ("dns_unreachable", (protocol, address, 53))
                for address in self._canarys["name_servers"]
                for protocol in ("dns", "tcp")
            ),
        ]

    def _canary_down(self) -> list[Target]:
        return self._unreached(self._gateway, _both(self._canary.addresses))

    def _unreached(self, origin: Place, targets: list[Target]) -> list[Target]:
        reached = origin.checker.ask("attempt", targets, "control", SILENCE_SECONDS)
        return [target for target, was in zip(targets, reached, strict=True) if not was]
