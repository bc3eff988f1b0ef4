"""What a run could read, write, reach and keep, whether or not it did."""

from typing import Any

from msgspec import Struct

from egress.audit.folder import RunFolder
from egress.audit.record import Record
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.policy.units import format_duration, format_size
from egress.review.run_policy import run_policy
from egress.review.start import Given, given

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


def access(folder: RunFolder, start: Record) -> Access:
    try:
        reach = _reach(run_policy(folder))
    except EgressError:
        reach = ["Not known: the run's policy.yaml is missing, changed or unreadable."]
    grants = given(start) if start.mode == "sandbox" else None
    if grants is None:
        return Access(_UNKNOWN, _UNKNOWN, tuple(reach), _UNKNOWN, "")
    reach += [f"Port {port} of the host, relayed unread" for port in grants.host_ports]
    return Access(_read(start, grants), _write(grants), tuple(reach), _keep(grants), _limits(start))


def _read(start: Record, grants: Given) -> tuple[str, ...]:
    lines = [f"Its image, {(start.image or '')[:19]}", "Its standard input"]
    if grants.workspace:
        lines.append(f"A copy of {grants.workspace}")
    lines += [f"{mount.source}, as {mount.target}" for mount in grants.mounts]
    if grants.env:
        lines.append(f"Variables: {', '.join(grants.env)}")
    if grants.credentials:
        lines.append(f"Dummies in place of {', '.join(grants.credentials)}")
    return tuple(lines)


def _write(grants: Given) -> tuple[str, ...]:
    lines = ["Its own container, which is then deleted"]
    if grants.workspace:
        lines.append("Its copy of the workspace")
    return (*lines, *(f"{mount.source}, directly" for mount in grants.mounts if mount.writable))


def _keep(grants: Given) -> tuple[str, ...]:
    lines = ["Its standard output and error"]
    if grants.workspace:
        lines.append("Its changes to the workspace, once someone applies them")
    return (*lines, *(f"What it wrote to {m.source}" for m in grants.mounts if m.writable))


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


def _limits(start: Record) -> str:
    limits = start.limits if isinstance(start.limits, dict) else {}
    return ", ".join(
        words.format(show(limits[name]))
        for name, (words, show) in _LIMITS.items()
        if isinstance(limits.get(name), int | float) and 0 <= limits[name] < 10**18
    )
