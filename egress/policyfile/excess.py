"""The settings of a policy that go past a ceiling, and that no request's refusal could hold back.

A run does not start with any of them, so nothing is read or run on the host for them.
"""

import os
from collections.abc import Iterator
from functools import partial
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from egress.ceilings.bound import Bound
from egress.ceilings.grants import ways_round_its_git
from egress.ceilings.samples import requests_under
from egress.errors import EgressError
from egress.git.repository import ListedRepository
from egress.policy.ceiling import refusing_line
from egress.policy.decision import Decision, Refused
from egress.policy.hosts import bracketed
from egress.policy.model import (
    Binding,
    Ceiling,
    GithubAppSettings,
    Host,
    KindSettings,
    MintedSettings,
    Mount,
    Origin,
    Policy,
    Registry,
    Repository,
    Rule,
)
from egress.policy.normalise import request_for
from egress.policy.route import Route
from egress.policy.rules import Rules, covers
from egress.policyfile.dump import masked_command
from egress.registries import ecosystem_of
from egress.registries.ceilings import entries_for


class Excess(Struct, frozen=True):
    """A line of a policy that goes past a line of a ceiling. Each is `file:line`."""

    source: str | None
    """None if it came from a flag, or is a line that the policy lacks."""
    ceiling: str
    message: str
    stops: bool = True
    """Whether a run refuses to start. Otherwise it is held to the ceiling."""

    def __str__(self) -> str:
        where = f"{self.source}: " if self.source else ""
        return f"{where}{self.message} (ceiling {self.ceiling})."


def refuse_excess(found: Iterator[Excess]) -> None:
    if lines := list(dict.fromkeys(map(str, found))):
        listed = "".join(f"\n  {line}" for line in lines)
        raise EgressError(
            f"this goes past a ceiling:{listed}\nChange that, or ask whoever keeps the ceiling."
        )


class Comparison(NamedTuple):
    policy: Policy
    ceiling: Ceiling

    def past(self, key: str, item: object, message: str, *, stops: bool = True) -> Excess:
        """`item` is the entry of the policy's list under that key, if it is a list."""
        return Excess(self.policy.line_of(key, item), self.ceiling.line_of(key), message, stops)


def on_the_host(policy: Policy, ceiling: Ceiling) -> Iterator[Excess]:
    """What any gateway would read, run or trust."""
    both = Comparison(policy, ceiling)
    for binding in policy.credentials:
        yield from _credential(both, binding)
    if ceiling.sets("addons"):
        listed = set(map(os.path.realpath, ceiling.policy.addons))
        for path in policy.addons:
            if os.path.realpath(path) not in listed:
                yield both.past("addons", path, f"the script {path} is not among the addons")
    yield from _upstream(both)
    yield from _registries(both)
    yield from _collectors(both)
    for way in ways_round_its_git(ceiling, policy):
        yield Excess(way.rule.source, way.repository.source, way.describe().rstrip("."))


def in_the_sandbox(policy: Policy, ceiling: Ceiling) -> Iterator[Excess]:
    """What a workload would be given."""
    given, most = policy.sandbox, ceiling.policy.sandbox

    def past(key: str, item: object, what: str) -> Iterator[Excess]:
        if ceiling.sets(f"sandbox.{key}"):
            yield Comparison(policy, ceiling).past(f"sandbox.{key}", item, what)

    for mount in given.mounts:
        if why := _against_mount(mount, most.mounts):
            yield from past("mounts", mount, why)
    if given.workspace and not _is_in(given.workspace, most.workspace or "/"):
        yield from past("workspace", None, f"{given.workspace} is not in {most.workspace}")
    if given.image and given.image != most.image:
        yield from past("image", None, f"the image may be {most.image}, not {given.image}")
    for key in ("backend", "namespace", "runtime"):
        if (asked := getattr(given, key)) and asked != (only := getattr(most, key)):
            yield from past(key, None, f"the {key} must be {only}, not {asked}")
    if given.user and not _may_run_as(given.user, ceiling):
        yield from past("user", None, f"the user may be {most.user}, not {given.user}")
    for port in set(given.host_ports) - set(most.host_ports):
        yield from past("host_ports", port, f"the host's port {port} may not be reached")
    for published in given.publish:
        if published not in most.publish:
            yield from past("publish", published, f"{published} may not be published")
    for command in given.setup:
        if command not in most.setup:
            yield from past("setup", command, f"`{masked_command(command)}` may not run as root")
    for name, value in given.env.items():
        if name not in most.env or most.env[name] not in ("", value):
            why = "may have only the ceiling's value" if name in most.env else "may not be set"
            line = policy.line_of(f"sandbox.env.{name}")
            yield from (
                structs.replace(each, source=line) for each in past("env", None, f"{name} {why}")
            )


def _may_run_as(user: str, ceiling: Ceiling) -> bool:
    most = ceiling.policy.sandbox.user
    return most is None or user == most or most.partition(":")[0] in ("root", "0")


def _is_in(path: str, folder: str) -> bool:
    """By where both really are, so that neither a link nor `..` leads out."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _against_mount(mount: Mount, listed: tuple[Mount, ...]) -> str | None:
    holders = [each for each in listed if _is_in(mount.source, each.source)]
    real = os.path.realpath(mount.source)
    name = mount.source if real == mount.source else f"{mount.source}, which is {real},"
    if not holders:
        return f"{name} may not be mounted"
    if mount.writable and not any(each.writable for each in holders):
        return f"{name} may be mounted only read-only"
    return None


def _credential(both: Comparison, binding: Binding) -> Iterator[Excess]:
    """Credentials are compared by where they come from. A name is only a label."""
    ceiling = both.ceiling
    listed = ceiling.policy.credentials
    alike = [each for each in listed if all(_is_among(o, each.origins) for o in binding.origins)]
    if not binding.origins:  # A sign-in, which is compared with the ceiling's own.
        alike = [each for each in listed if not each.origins]
    if alike:
        objections = [_against_binding(both, binding, each) for each in alike]
        if first := all(objections) and objections[0]:
            yield first
        return
    shown = (masked_command(f"{each.kind}:{each.value}") for each in binding.origins)
    source = "a sign-in" if isinstance(binding.kind, MintedSettings) else " and ".join(shown)
    what = f"the credential {binding.name} may not come from {source}"
    if ceiling.sets("credentials"):
        yield Excess(binding.source, ceiling.line_of("credentials"), what)
    elif any(_is_among(each, ceiling.policy.leaks.protect) for each in binding.origins):
        yield Excess(binding.source, ceiling.line_of("leaks.protect"), f"{what}: it is protected")
    elif url := binding.token_url:
        if isinstance(binding.kind, GithubAppSettings):
            url += f"/app/installations/{binding.kind.installation_id or 1}/access_tokens"
        try:
            # The host sends the secret there itself, so no gateway would refuse it.
            Bound(ceiling, both.policy).request(request_for("POST", url), Route(Decision()))
        except Refused as refused:
            message = f"the credential {binding.name} may not ask {url} for its tokens"
            yield Excess(binding.source, refusing_line(ceiling, refused.decision), message)


def _is_among(origin: Origin, others: tuple[Origin, ...]) -> bool:
    return any(_as_compared(origin) == _as_compared(each) for each in others)


def _as_compared(value: object) -> object:
    """Without where it was written. A command's folder does not count: it runs in the ceiling's."""
    if isinstance(value, Origin):
        return value.kind, os.path.realpath(value.value) if value.kind == "file" else value.value
    if isinstance(value, Rule):
        return value.text
    return frozenset(map(_as_compared, value)) if isinstance(value, tuple) else value


def _against_binding(both: Comparison, binding: Binding, most: Binding) -> Excess | None:
    name, key = f"the credential {binding.name}", f"credentials.{most.name}"
    if differing := _differing_setting(binding.kind, most.kind):
        return Excess(binding.source, most.source, f"{name} differs in `{differing}`")
    if both.ceiling.sets(f"{key}.in") and not set(binding.places) <= set(most.places):
        return Excess(binding.source, most.source, f"{name} is swapped in other places")
    theirs = [url for url, _ in _added_at(both.ceiling.policy, most.name)]
    if not (most.hosts or theirs or both.ceiling.sets(f"{key}.hosts")):
        return None
    for rule in binding.hosts:
        if not all(any(covers(e, each) for e in most.hosts) for each in requests_under(rule)):
            return Excess(rule.source, most.source, f"{name} may not be sent to {rule.text}")
    for url, source in _added_at(both.policy, binding.name):
        bound = url and any(covers(rule, request_for("GET", url)) for rule in most.hosts)
        if not (bound or any(_is_same_place(url, each) for each in theirs)):
            where = url or "a registry with no url"
            return Excess(source, most.source, f"{name} may not be sent to {where}")
    return None


def _differing_setting(given: KindSettings | None, most: KindSettings | None) -> str | None:
    """For any kind: a list may be shorter, and all else that the ceiling gives must be the same."""
    if not (given and most and given.name == most.name):
        return "kind" if given or most else None
    for key in most.__struct_fields__:
        value, bound = (_as_compared(getattr(each, key)) for each in (given, most))
        if not (isinstance(value, frozenset) and isinstance(bound, frozenset)):
            is_within = bound in (None, value)
        elif key in most.narrowing:
            is_within = not bound or (bool(value) and value <= bound)
        else:
            is_within = value <= bound
        if not is_within:
            return key
    return None


def _added_at(policy: Policy, name: str) -> Iterator[tuple[str | None, str | None]]:
    """Each URL to which the gateway itself adds the credential, with its line."""
    entries: tuple[Registry | Repository, ...] = (*policy.registries, *policy.git)
    for entry in entries:
        if entry.credential == name:
            yield entry.url, entry.source
    if (proxy := policy.upstream.proxy) and proxy.credential == name:
        yield f"https://{bracketed(proxy.host)}:{proxy.port}/", policy.line_of("upstream.proxy")


def _is_same_place(url: str | None, listed: str | None) -> bool:
    if not (url and listed):
        return url == listed
    if request_for("GET", url).url.rstrip("/") == request_for("GET", listed).url.rstrip("/"):
        return True
    return "*" in listed and lists_repository(Repository(url=listed), url)


def lists_repository(entry: Repository, url: str) -> bool:
    """A * in `url` is taken for a name that only a * matches."""
    listed, asked = ListedRepository(entry), request_for("GET", url.replace("*", "~"))
    same_server = (asked.tls, asked.authority) == (listed.origin.tls, listed.origin.authority)
    return same_server and listed.spell(asked.path.rstrip("/")) is not None


def _upstream(both: Comparison) -> Iterator[Excess]:
    given, most, policy = both.policy.upstream, both.ceiling.policy.upstream, both.policy
    bounds = partial(both.ceiling.bounds, "upstream")
    pins = given.hosts.items() if bounds("hosts") else ()
    if others := {host: address for host, address in pins if most.hosts.get(host) != address}:
        # A host that the ceiling refuses is never dialled, unless it is by Egress itself.
        bound, dialled = Bound(both.ceiling, policy), _dialled_by_egress(policy)
        for host in (each for each in others if bound.may_reach(each) or each in dialled):
            source, line = policy.line_of(f"upstream.hosts.{host}"), "upstream.hosts"
            message = f"{host} may not be fixed at {others[host]}"
            yield Excess(source, both.ceiling.line_of(line), message)
    for path in given.ca if bounds("ca") else ():
        if os.path.realpath(path) not in map(os.path.realpath, most.ca):
            yield both.past("upstream.ca", path, f"{path} may not be trusted")
    for network in given.addresses if bounds("addresses") else ():
        if not is_in_networks(network, most.addresses):
            yield both.past("upstream.addresses", network, f"{network} may not be reached")
    ours, theirs = given.proxy, most.proxy
    if ours and not theirs and bounds("proxy"):
        yield both.past("upstream.proxy", None, f"the proxy {ours.host} may not be used")
    elif theirs:
        url = f"{'https' if theirs.tls else 'http'}://{bracketed(theirs.host)}:{theirs.port}"
        if not ours or (ours.host, ours.port, ours.tls) != (theirs.host, theirs.port, theirs.tls):
            yield both.past("upstream.proxy", None, f"upstream.proxy must be {url}")
        for entry in set(ours.no_proxy if ours else ()) - set(theirs.no_proxy):
            yield both.past("upstream.proxy.no_proxy", entry, f"{entry} must go through {url}")


def _dialled_by_egress(policy: Policy) -> set[Host]:
    urls = filter(None, (*(each.token_url for each in policy.credentials), *policy.audit.otlp))
    proxy = policy.upstream.proxy
    return {request_for("POST", url).host for url in urls} | ({proxy.host} if proxy else set())


def is_in_networks(network: str, networks: tuple[str, ...]) -> bool:
    ends = ip_network(network)[0], ip_network(network)[-1]
    return any(all(end in ip_network(each) for end in ends) for each in networks)


def _collectors(both: Comparison) -> Iterator[Excess]:
    """A log holds the workload's own text, so to send it is to reach that host."""
    ceiling = both.ceiling
    rules = Rules(ceiling.policy.allow, ceiling.policy.deny)
    of_ceilings = {url for e in (ceiling, *both.policy.ceilings) for url in e.policy.audit.otlp}
    for url in (each for each in both.policy.audit.otlp if each not in of_ceilings):
        request = request_for("POST", url.rstrip("/").removesuffix("/v1/logs") + "/v1/logs")
        is_refused = ceiling.sets("allow") and not rules.decide(request).allowed
        if is_refused or rules.denial(request) or ceiling.sets("audit.otlp"):
            yield both.past("audit.otlp", url, f"the log may not be sent to {url}")


def _registries(both: Comparison) -> Iterator[Excess]:
    for entry in both.policy.registries:
        for key in ecosystem_of(entry.ecosystem).keys:
            line = f"registries.{entry.ecosystem}.{key.name}"
            theirs = entries_for(both.ceiling, entry) or ()
            is_shut = both.ceiling.sets(line) and not any(e.option(key.name) for e in theirs)
            if key.opens and entry.option(key.name) and is_shut:
                yield both.past(line, None, f"{line} may not be true")
