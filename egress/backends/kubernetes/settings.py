"""What this back end cannot do. Asking for it is an error, before anything is made."""

import re
from typing import TYPE_CHECKING

from egress.errors import EgressError
from egress.policy.hosts import is_address, is_wildcard
from egress.policy.model import Limits, Policy
from egress.policy.rules import host_port_rule

if TYPE_CHECKING:
    from egress.sandbox.resources import RunPlan

PROXY_PORT = 3128
_SHARED_PORTS = (53, 80, 443, PROXY_PORT)
"""The gateway serves them for every name."""
_ROOT = re.compile(r"(root|0+)(:.*)?")


def refuse_what_cannot_be_honoured(plan: "RunPlan") -> None:
    refuse_settings(plan.policy)
    _refuse(
        (plan.named, "keep a sandbox under a name", "Leave out --name"),
        (plan.uplink, "join a Docker network", "Leave out --uplink"),
    )


def refuse_settings(policy: Policy) -> None:
    settings = policy.sandbox
    limits_processes = settings.limits.pids != Limits().pids or any(
        "sandbox.limits.pids" in each.written.lines
        for each in (policy, *(ceiling.policy for ceiling in policy.ceilings))
    )
    _refuse(
        (settings.mounts, "mount a folder of this machine", "Use --workspace, which is copied"),
        (settings.setup, "run `sandbox.setup`", "Build an image with those steps for --image"),
        (_ROOT.fullmatch(settings.user or ""), "run a workload as root", "Give --user another id"),
        (
            limits_processes,
            "limit a sandbox's processes",
            "Leave out the limit `pids`, and set the kubelet's podPidsLimit",
        ),
    )
    tcp_hosts(policy)


def _refuse(*cases: tuple[object, str, str]) -> None:
    for asked, what, instead in cases:
        if asked:
            raise EgressError(
                f"the Kubernetes back end cannot {what}. {instead}, or use --backend docker."
            )


def tcp_hosts(policy: Policy) -> dict[int, str]:
    """The host for each port that is relayed as plain TCP.

    Such a connection does not name its host. Under Docker each host has an address of its own, but
    a pod has only one, so here the port must say which host is meant.
    """
    found: dict[int, str] = {}
    rules = (*policy.allow, *map(host_port_rule, policy.sandbox.host_ports))
    for rule in rules:
        # A client reaches an address through the proxy, and names it there.
        if rule.protocol != "tcp" or not rule.port or is_address(rule.host):
            continue
        others = (each for each in rules if each.port == rule.port)
        rival = next((e.host for e in others if e.host != rule.host and not is_address(e.host)), "")
        if rival or is_wildcard(rule.host) or rule.port in _SHARED_PORTS:
            raise EgressError(
                f"{rule.source}: on Kubernetes a `protocol: tcp` host is known by its port alone, "
                f"and port {rule.port} could mean {rival or 'other hosts'} as well as {rule.host}. "
                "Give the port to one host, use `protocol: tls`, or use --backend docker."
            )
        found[rule.port] = rule.host
    return found
