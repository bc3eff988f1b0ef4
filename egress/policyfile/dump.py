"""A Policy as one self-contained file: a run's policy.yaml."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import asdict, replace

from egress.audit.named_secrets import mask_command_line
from egress.credentials.secret import Secret
from egress.policy.hosts import bracketed
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import (
    DEFAULT_PLACES,
    Binding,
    Ceiling,
    Models,
    OauthSettings,
    Origin,
    Policy,
    Registry,
    Repository,
    Rule,
    SandboxSettings,
    Upstream,
)
from egress.policy.units import exact_size, format_duration
from egress.policyfile.kinds import KINDS
from egress.records import MASK
from egress.registries import ecosystem_of

Keys = Mapping[str, Value | None]

INCLUDED = "# Written out below: "
"""Starts the first line, which names the included files, so that `learn` can name them again."""
CEILING, CEILING_LINE = "# Under the ceiling ", "#   "
"""Start the comments that hold each ceiling, so that `replay` has them and the log's hash too."""


def dump_policy(policy: Policy, secrets: Collection[Secret] = ()) -> str:
    """It loads to the same policy, but for `sandbox.env` values and where entries came from.

    The file goes to auditors, so each command has `secrets` and any password masked.
    """
    bindings = [_masked(binding, secrets) for binding in policy.credentials]
    leaks: Keys = {
        "protect": [f"{origin.kind}:{origin.value}" for origin in policy.leaks.protect],
        "patterns": policy.leaks.patterns,
        "action": policy.leaks.action,
        "foreign_credentials": "allow" if policy.leaks.allow_foreign_credentials else None,
        "ignore": policy.leaks.ignore,
    }
    lines = [
        *([INCLUDED + flow(policy.includes)] if policy.includes else []),
        *_lines({"version": 1, "task": policy.task}),
        *_under("allow", map(_rule, policy.allow)),
        *_under("deny", map(_rule, policy.deny)),
        *_under("credentials", (line for each in bindings for line in _binding(each))),
        *_under("leaks", _lines(leaks)),
        *_under("models", _lines(models_keys(policy.models))),
        *_under("registries", _registries(policy)),
        *_under("git", map(_repository, policy.git)),
        *_under("upstream", _lines(_upstream(policy.upstream))),
        *_lines({"addons": policy.addons}),
        *_under("audit", _lines(asdict(policy.audit))),
        *_under("sandbox", _lines(_sandbox(policy.sandbox, secrets))),
        *(line for ceiling in policy.ceilings for line in _ceiling(ceiling, secrets)),
    ]
    return "\n".join(lines) + "\n"


def _ceiling(ceiling: Ceiling, secrets: Collection[Secret]) -> Iterator[str]:
    """`keys` tells its own keys from the defaults that a dump adds."""
    head = {
        "path": ceiling.path,
        "keys": [key for key in ceiling.policy.lines if "=" not in key],
        "usual": [(entry.ecosystem, entry.url) for entry in ceiling.usual_registries],
    }
    yield CEILING + json.dumps(head)
    for line in dump_policy(ceiling.policy, secrets).split("\n")[:-1]:
        yield CEILING_LINE + line


def _given(keys: Keys) -> dict[str, Value]:
    return {key: value for key, value in keys.items() if value}


def _lines(keys: Keys) -> list[str]:
    return [f"{key}: {flow(value)}" for key, value in _given(keys).items()]


def _under(key: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return [f"{key}:", *indented] if indented else []


def _from(source: str) -> str:
    return f"  # {source if source.isprintable() else ascii(source)}" if source else ""


def _rule(rule: Rule) -> str:
    return f"- {rule.text if rule.text.startswith('{') else flow(rule.text)}{_from(rule.source)}"


def models_keys(models: Models) -> Keys:
    tools: list[Value] = [
        {"name": tool.name, "domains": tool.domains} if tool.domains else tool.name
        for tool in models.hosted_tools
    ]
    prices: dict[str, Value] = {
        each.name: {k: v for k, v in asdict(each).items() if k != "name" and v is not None}
        for each in models.prices
    }
    return {
        "allow": models.allow,
        "hosted_tools": tools,
        "max_tokens": models.max_tokens,
        "max_cost": models.max_cost,
        "prices": prices,
    }


def _masked(binding: Binding, secrets: Collection[Secret]) -> Binding:
    def masked(origin: Origin) -> Origin:
        is_command = origin.kind == "command"
        return (
            replace(origin, value=masked_command(origin.value, secrets)) if is_command else origin
        )

    if isinstance(kind := binding.kind, OauthSettings) and kind.refresh_token:
        kind = replace(kind, refresh_token=masked(kind.refresh_token))
    return replace(binding, origin=masked(binding.origin), kind=kind)


def masked_command(command: str, secrets: Collection[Secret] = ()) -> str:
    """A policy's shell command, without `secrets`, tokens, or what its words call a password."""
    from egress.leaks.tokens import standard_tokens  # Slow to import, and seldom needed.

    for value in sorted((secret.reveal() for secret in secrets), key=len, reverse=True):
        command = command.replace(value.decode(errors="replace"), MASK)
    data = command.encode()
    for token in [data[hit.start : hit.end] for hit in standard_tokens().search(data)]:
        command = command.replace(token.decode(errors="replace"), MASK)
    return mask_command_line(command)


def _binding(binding: Binding) -> list[str]:
    places = () if binding.places == DEFAULT_PLACES else binding.places
    keys: Keys = {
        "from": f"{binding.origin.kind}:{binding.origin.value}",
        "folder": binding.origin.folder,
        "ttl": format_duration(binding.ttl) if binding.ttl else None,
        "in": [f"{place.kind}:{place.name}" for place in places],
    }
    if kind := binding.kind:
        keys = {"kind": kind.name, **keys, **KINDS[kind.name].dump(binding)}
    return _under(flow(binding.name), _lines(keys) + _under("hosts", map(_rule, binding.hosts)))


def _registries(policy: Policy) -> Iterator[str]:
    for ecosystem, entries in policy.by_ecosystem().items():
        yield from ecosystem_lines(ecosystem, [_registry(each) for each in entries])


def ecosystem_lines(ecosystem: str, entries: list[list[str]]) -> Iterator[str]:
    """A key of `registries`, from the lines of each of its entries."""
    if len(entries) == 1:
        yield from _under(ecosystem, entries[0]) or [f"{ecosystem}: {{}}"]
        return
    yield f"{ecosystem}:"
    for first, *rest in (lines or ["{}"] for lines in entries):
        yield from (f"  - {first}", *(f"    {line}" for line in rest))


def _registry(registry: Registry) -> list[str]:
    lines = _lines(
        {
            "url": registry.url,
            "addresses": registry.addresses,
            "credential": registry.credential,
            "deny": registry.deny,
            "min_age": None if registry.min_age is None else format_duration(registry.min_age),
            "min_age_except": registry.min_age_except,
            "as_of": registry.as_of,
            "advisories": registry.advisories,
            "advisories_severity": registry.advisories_severity,
            "advisories_except": registry.advisories_except,
            **dict(_own_keys(registry)),
            "lockfile": registry.lockfiles,
        }
    )
    if not registry.private:
        lines.append("private: false")
    # An empty list of either allows nothing, so it must not be left out.
    if registry.packages is not None:
        lines.append(f"packages: {flow(registry.packages)}")
    if registry.pins is not None:
        pins = map(asdict, registry.pins)
        lines += _under("pins", (f"- {flow(_given(pin))}" for pin in pins)) or ["pins: []"]
    return lines


def _own_keys(registry: Registry) -> Iterator[tuple[str, Value | None]]:
    for key in ecosystem_of(registry.ecosystem).keys:
        if value := registry.option(key.name):
            yield key.name, dict(value) if key.kind == "urls by text" else value


def _repository(repository: Repository) -> str:
    keys: Keys = {
        "repo": repository.url,
        "push": repository.push,
        "force": repository.force,
        "delete": repository.delete,
        "leaks": _given({"ignore": repository.ignore}),
        "forge_api": "allow" if repository.allow_forge_api else None,
        "pull_requests": repository.pull_requests,
        "credential": repository.credential,
        "addresses": repository.addresses,
    }
    return f"- {flow(_given(keys))}{_from(repository.source)}"


def _upstream(upstream: Upstream) -> Keys:
    proxy: Keys = {}
    if via := upstream.proxy:
        url = f"{'https' if via.tls else 'http'}://{bracketed(via.host)}:{via.port}"
        proxy = {"url": url, "credential": via.credential, "no_proxy": via.no_proxy}
    hosts = {str(host): address for host, address in upstream.hosts.items()}
    return {
        "ca": upstream.ca,
        "proxy": _given(proxy),
        "hosts": hosts,
        "addresses": upstream.addresses,
    }


def _sandbox(sandbox: SandboxSettings, secrets: Collection[Secret]) -> Keys:
    limits = sandbox.limits
    return {
        "backend": sandbox.backend,
        "namespace": sandbox.namespace,
        "runtime": sandbox.runtime,
        "image": sandbox.image,
        "user": sandbox.user,
        "workspace": sandbox.workspace,
        "ignored": "skip" if sandbox.ignored == "skip" else None,
        "files": _given({"keep": sandbox.keep, "hide": sandbox.hide}),
        "mounts": [f"{m.source}:{m.target}:{'rw' if m.writable else 'ro'}" for m in sandbox.mounts],
        "env": dict.fromkeys(sandbox.env, ""),
        "host_ports": sandbox.host_ports,
        "publish": [p.port if p.host_port == p.port else str(p) for p in sandbox.publish],
        "setup": [masked_command(command, secrets) for command in sandbox.setup],
        "limits": {
            "cpus": int(limits.cpus) if limits.cpus % 1 == 0 else limits.cpus,
            "memory": exact_size(limits.memory),
            "pids": limits.pids,
            "disk": exact_size(limits.disk),
            "timeout": format_duration(limits.timeout),
        },
    }
