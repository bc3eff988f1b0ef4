"""`egress check`: what a policy grants, what is risky in it, and what this machine lacks for it."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from egress.authoring.risks import Risk, policy_risks
from egress.errors import EgressError
from egress.launch.prepare import read_script
from egress.launch.protected_files import ProtectedData
from egress.launch.sources import read_secret, read_to_protect
from egress.leaks.protected.entries import PART, left_out
from egress.policy.model import Binding, Policy, Registry, Repository
from egress.policy.units import format_duration, format_size
from egress.policyfile.unsafe import refuse_unsafe
from egress.registries import ecosystem_of
from egress.review.text import plural, safe
from egress.sandbox.mounts import ENGINE_PATHS, check_mounts

_SHOWN = 25


class Checked(Struct, frozen=True):
    valid: bool
    summary: dict[str, list[str]]
    warnings: list[Risk]
    missing: list[str]
    """What a run would need and this machine does not have now. No command is run to find out."""


def check_policy(policy: Policy) -> Checked:
    refuse_unsafe(policy)
    warnings, missing = policy_risks(policy), list(_missing(policy))
    for path in filter(os.path.exists, policy.addons):
        read_script(path)
    warnings += _unprotected(policy, missing)
    warnings += _refused_mounts(policy)
    return Checked(True, summarise(policy), warnings, missing)


def summarise(policy: Policy) -> dict[str, list[str]]:
    leaks, sandbox, limits = policy.leaks, policy.sandbox, policy.sandbox.limits
    proxy = policy.upstream.proxy
    parts = {
        "task": [policy.task] if policy.task else [],
        "allow": [rule.text for rule in policy.allow],
        "deny": [rule.text for rule in policy.deny],
        "credentials": [_binding(binding) for binding in policy.credentials],
        "registries": [_registry(registry) for registry in policy.registries],
        "git": [_repository(repository) for repository in policy.git],
        "leaks": [
            f"action: {leaks.action}",
            *(f"protect {origin.kind}:{origin.value}" for origin in leaks.protect),
            *(f"pattern {name}" for name in leaks.patterns),
            *(f"ignore {waiver}" for waiver in leaks.ignore),
        ],
        "upstream": [
            *([f"through the proxy {proxy.host}:{proxy.port}"] if proxy else []),
            *(f"{host} is reached directly" for host in (proxy.no_proxy if proxy else ())),
            *(f"any allowed name may be in {each}" for each in policy.upstream.addresses),
            *(f"trusts {path}" for path in policy.upstream.ca),
            *(f"{host} is at {address}" for host, address in policy.upstream.hosts.items()),
        ],
        "addons": list(policy.addons),
        "sandbox": [
            *([f"image {sandbox.image}"] if sandbox.image else []),
            *([f"user {sandbox.user}"] if sandbox.user else []),
            *([f"a copy of {sandbox.workspace}"] if sandbox.workspace else []),
            *(["without git-ignored files"] if sandbox.ignored == "skip" else []),
            *(f"keeps {glob} in the copy" for glob in sandbox.keep),
            *(f"hides {glob}" for glob in sandbox.hide),
            *(f"{'writes' if m.writable else 'reads'} {m.source}" for m in sandbox.mounts),
            *(f"reaches the host's port {port}" for port in sandbox.host_ports),
            f"{limits.cpus:g} CPUs, {format_size(limits.memory)} of memory, {limits.pids} "
            f"processes, {format_size(limits.disk)} of disk, {format_duration(limits.timeout)}",
        ],
    }
    return {key: lines for key, lines in parts.items() if lines}


def check_lines(name: str, checked: Checked) -> Iterator[str]:
    count = f", with {plural(len(checked.warnings), 'warning')}" if checked.warnings else ""
    yield f"{safe(name)} is valid{count}."
    yield ""
    if not {"allow", "registries", "git"} & checked.summary.keys():
        yield f"  {'allow':<13}nothing: the workload is offline"
    for key, lines in checked.summary.items():
        for index, line in enumerate(_capped(lines)):
            yield f"  {'' if index else key:<13}{safe(line)}"
    if checked.warnings or checked.missing:
        yield ""
    by_code: dict[str, list[str]] = {}
    for risk in checked.warnings:
        where = f"{risk.source}: " if risk.source else ""
        by_code.setdefault(risk.code, []).append(where + risk.message)
    for lines in by_code.values():
        yield from (f"warning: {safe(line)}" for line in _capped(lines))
    yield from (f"missing here: {safe(line)}" for line in checked.missing)


def _capped(lines: list[str]) -> list[str]:
    more = len(lines) - _SHOWN
    return [*lines[:_SHOWN], f"and {more:,} more (--json lists all)"] if more > 1 else lines


def _binding(binding: Binding) -> str:
    origin = binding.origin
    source = "a command" if origin.kind == "command" else f"{origin.kind}:{origin.value}"
    hosts = ", ".join(rule.text for rule in binding.hosts)
    return f"{binding.name} from {source}" + (f", for {hosts}" if hosts else "")


def _registry(registry: Registry) -> str:
    terms = [
        registry.url or "found when a run starts",
        registry.pins is not None and plural(len(registry.pins), "locked version"),
        registry.packages is not None and plural(len(registry.packages), "approved package"),
        registry.deny and plural(len(registry.deny), "denied package"),
        registry.min_age and f"at least {format_duration(registry.min_age)} old",
        registry.min_age_except and f"except {' and '.join(registry.min_age_except)}",
        *ecosystem_of(registry.ecosystem).summary(registry),
        registry.credential and f"with {registry.credential}",
    ]
    return f"{registry.ecosystem}: " + ", ".join(str(term) for term in terms if term)


def _repository(repository: Repository) -> str:
    terms = [
        f"push to {', '.join(repository.push)}" if repository.push else "",
        f"rewrite {', '.join(repository.force)}" if repository.force else "",
        f"delete {', '.join(repository.delete)}" if repository.delete else "",
        f"ignore {', '.join(repository.ignore)}" if repository.ignore else "",
        "the forge's API may write to it" if repository.allow_forge_api else "",
    ]
    login = f", with {repository.credential}" if repository.credential else ""
    return f"{repository.url}: {'; '.join(filter(None, terms)) or 'fetch only'}{login}"


def _missing(policy: Policy) -> Iterator[str]:
    for binding in policy.credentials:
        if binding.origin.kind != "command":
            try:
                read_secret(binding.origin, binding.name)
            except EgressError as error:
                yield str(error)
    paths = [("upstream.ca", path) for path in policy.upstream.ca]
    paths += [("addons", path) for path in policy.addons]
    paths += [("sandbox.mounts", mount.source) for mount in policy.sandbox.mounts]
    paths += [("sandbox.workspace", policy.sandbox.workspace or "/")]
    yield from (f"{path} ({key}) does not exist." for key, path in paths if not Path(path).exists())


def _unprotected(policy: Policy, missing: list[str]) -> Iterator[Risk]:
    """Raises EgressError, as a run does, for what is here and cannot be indexed."""
    data = ProtectedData()
    for origin in policy.leaks.protect:
        try:
            content = read_to_protect(origin)
        except EgressError as error:
            if origin.kind == "file" and Path(origin.value).is_file():
                raise
            missing.append(str(error))
        else:
            data.add(origin, content)
    for name, part in data.parts.items():
        for note in left_out(name, part.reveal()):
            yield Risk("protect-left-out", name.partition(PART)[0], note)


def _refused_mounts(policy: Policy) -> Iterator[Risk]:
    """By the check that a run makes. A mount that does not exist is among what is missing."""
    present = tuple(mount for mount in policy.sandbox.mounts if Path(mount.source).exists())
    sandbox = replace(policy.sandbox, mounts=present, workspace=None)
    try:
        check_mounts(replace(policy, sandbox=sandbox), Path(ENGINE_PATHS[0]), None)
    except EgressError as error:
        yield Risk("mount-refused", None, f"`egress run` will stop: {error}")
