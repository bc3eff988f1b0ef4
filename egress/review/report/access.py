"""What a run could read, write, reach and keep, whether or not it did."""

from typing import Any

from msgspec import Struct

from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.policy.units import format_duration, format_size
from egress.records import CUT_MARK, MASK, GivenLimits, StartRecord
from egress.review.describe import addon
from egress.review.run_policy import run_policy

MOST_RULES = 40

_UNKNOWN = ("Not known: Egress did not start the workload.",)
_LIMITS: dict[str, tuple[str, Any]] = {
    "cpus": ("{} CPUs", "{:g}".format),
    "memory": ("{} of memory", format_size),
    "pids": ("{} processes", str),
    "disk": ("{} of disk", format_size),
    "timeout": ("{} of time", format_duration),
}


class Access(Struct, frozen=True):
    read: tuple[str, ...]
    write: tuple[str, ...]
    reach: tuple[str, ...]
    keep: tuple[str, ...]
    limits: str
    addons: tuple[str, ...]


def access(folder: RunFolder, start: StartRecord) -> Access:
    try:
        reach = _reach(run_policy(folder))
    except EgressError:
        reach = ["Not known: the run's policy.yaml is missing, changed or unreadable."]
    grants, addons = start.grants, tuple(map(addon, start.addons))
    if grants is None or start.mode != "sandbox":
        return Access(_UNKNOWN, _UNKNOWN, tuple(reach), _UNKNOWN, "", addons)
    read = [f"Its image, {(start.image or '')[:19]}", "Its standard input"]
    write, keep = ["Its own container, which is then deleted"], ["Its standard output and error"]
    if workspace := grants.get("workspace"):
        read.append(f"A copy of {workspace}")
        write.append("Its copy of the workspace")
        keep.append("Its changes to the workspace, once someone applies them")
    for mount in grants.get("mounts", ()):
        if isinstance(mount, str):
            for lines in (read, write, keep):
                lines.append("Perhaps more: see the mounts in policy.yaml")
            continue
        source = mount.get("source", MASK)
        read.append(f"{source}, as {mount.get('target', MASK)}")
        if mount.get("writable"):
            write.append(f"{source}, directly")
            keep.append(f"What it wrote to {source}")
    if variables := grants.get("env"):
        read.append(f"Variables: {', '.join(variables)}")
    if credentials := grants.get("credentials"):
        read.append(f"Dummies in place of {', '.join(credentials)}")
    for port in grants.get("host_ports", ()):
        more = "More ports of the host: see policy.yaml"
        reach.append(more if port == CUT_MARK else f"Port {port} of the host, relayed unread")
    limits = _limits(start.limits or {})
    return Access(tuple(read), tuple(write), tuple(reach), tuple(keep), limits, addons)


def _reach(policy: Policy) -> list[str]:
    lines = [rule.text for rule in policy.allow[:MOST_RULES]]
    if len(policy.allow) > MOST_RULES:
        lines.append(f"and {len(policy.allow) - MOST_RULES:,} more rules in policy.yaml")
    lines += [f"{each.ecosystem} downloads from {each.url}" for each in policy.registries]
    for repository in policy.git:
        pushes = f", push to {', '.join(repository.push)}" if repository.push else " only"
        deletes = f", delete {', '.join(repository.delete)}" if repository.delete else ""
        lines.append(f"git {repository.url}: fetch{pushes}{deletes}")
    if not lines:
        return ["Nothing, unless it was approved during the run"]
    lines += [f"but never {rule.text}" for rule in policy.deny[:MOST_RULES]]
    if len(policy.deny) > MOST_RULES:
        lines.append(f"nor {len(policy.deny) - MOST_RULES:,} more in policy.yaml")
    return lines


def _limits(limits: GivenLimits) -> str:
    return ", ".join(
        words.format(show(limit))
        for name, (words, show) in _LIMITS.items()
        if isinstance(limit := limits.get(name), int | float) and 0 <= limit < 10**18
    )
