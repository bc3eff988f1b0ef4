"""What `egress check` warns of in a policy that is valid."""

import re
from collections.abc import Iterator

from msgspec import Struct

from egress.judge import Judge
from egress.policy.hosts import (
    domain_of,
    is_address,
    is_wildcard,
    pattern_covers,
    patterns_for,
    patterns_overlap,
)
from egress.policy.model import HostPattern, Policy, Rule
from egress.policy.normalise import request_for
from egress.policy.rules import can_write
from egress.policyfile.forge_api import ways_round
from egress.policyfile.open_domains import covers_anyones_name

# Anyone can open an account on these, and read back what was sent to it.
_OPEN_TO_ANYONE = {
    "a repository, an issue or a gist": (
        "github.com api.github.com gist.github.com uploads.github.com gitlab.com bitbucket.org "
        "api.bitbucket.org codeberg.org huggingface.co"
    ),
    "a paste or a file": (
        "pastebin.com paste.ee dpaste.com dpaste.org hastebin.com transfer.sh file.io 0x0.st "
        "catbox.moe api.imgur.com content.dropboxapi.com drive.google.com docs.google.com "
        "www.googleapis.com storage.googleapis.com s3.amazonaws.com"
    ),
    "a message": "slack.com hooks.slack.com discord.com api.telegram.org ntfy.sh",
    "a request that they can inspect": "webhook.site .requestcatcher.com .pipedream.net",
    "an image": "ghcr.io quay.io registry-1.docker.io",
}
_PUBLISHERS = {
    HostPattern(host): what for what, hosts in _OPEN_TO_ANYONE.items() for host in hosts.split()
}
# The ends of POSTs that only read.
_READING_POST = re.compile(r"/(git-upload-pack|info/lfs/objects/batch|paths-info/[^/]+)\Z")


class Risk(Struct, frozen=True):
    code: str
    source: str | None
    message: str


def policy_risks(policy: Policy) -> list[Risk]:
    denied = {rule.host: rule for rule in policy.deny if _whole_host(rule)}
    denied_paths = {(rule.host, path) for rule in policy.deny for path in rule.paths}
    risks = [
        Risk(code, rule.source, message)
        for rule in policy.allow
        for code, message in _of_rule(rule, denied, denied_paths)
    ]
    return [*risks, *_of_credentials(policy), *_of_sections(policy), *_of_settings(policy)]


def _of_rule(
    rule: Rule, denied: dict[HostPattern, Rule], denied_paths: set[tuple[HostPattern, str]]
) -> Iterator[tuple[str, str]]:
    if denied and (deny := _denied_whole(rule, denied)):
        yield "never-applies", f"{rule.text} allows nothing: {deny.source} denies {deny.text}."
        return
    if rule.host == "*":
        advice = "Use it for a first run, then let `egress learn` write the real list."
        yield "any-host", f'"*" allows every public host, an attacker\'s too. {advice}'
    elif covers_anyones_name(rule.host):
        message = f"{rule.host} covers names that anyone can register. List the hosts you need."
        yield "public-suffix", message
    elif what := _publishes(rule, denied_paths):
        message = f"{rule.text} can write to a host where anyone can publish {what}"
        yield "open-upload", f"{message}. Narrow it with methods: [GET, HEAD], or with paths."
    if rule.protocol in ("tcp", "tls"):
        bound = "" if rule.max_upload is not None else " Bound it with max_upload."
        kind = "raw TCP" if rule.protocol == "tcp" else "TLS"
        yield "unread", f"{rule.text} relays {kind} unread: leaks in it are not seen.{bound}"
    if rule.protocol == "https" and rule.port == 80:
        yield "https-on-80", f"{rule.text} is HTTPS on port 80. Did you mean http://{rule.host}?"
    if rule.action == "record":
        yield "leaks-sent", f"{rule.text} lets secrets leave, and only records them."


def _whole_host(rule: Rule) -> bool:
    return not (rule.port or rule.protocol or rule.methods or rule.paths)


def _denied_whole(rule: Rule, denied: dict[HostPattern, Rule]) -> Rule | None:
    domain = domain_of(rule.host)
    wider = patterns_for(domain)[is_wildcard(rule.host) :] if domain else []
    patterns = map(HostPattern, (rule.host, *wider, "*"))
    return next((denied[pattern] for pattern in patterns if pattern in denied), None)


def _publishes(rule: Rule, denied_paths: set[tuple[HostPattern, str]]) -> str | None:
    wide = (_wide_write(path, (rule.host, f"/api{path}") in denied_paths) for path in rule.paths)
    if not can_write(rule) or (rule.paths and not any(wide)):
        return None
    if is_wildcard(rule.host):
        return next(
            (w for host, w in _PUBLISHERS.items() if patterns_overlap(host, rule.host)), None
        )
    patterns = map(HostPattern, patterns_for(rule.host))
    return next((_PUBLISHERS[pattern] for pattern in patterns if pattern in _PUBLISHERS), None)


def _wide_write(path: str, denied_in_api: bool) -> bool:
    """Whether it reaches beyond one owner, whose name would be among its first fixed segments."""
    # After a **, that end could also be the name of a file that the API writes.
    if (end := _READING_POST.search(path)) and (denied_in_api or "**" not in path[: end.start()]):
        return False
    fixed = [segment for segment in path.partition("*")[0].split("/") if segment]
    generic = {"api", "v1", "v3", "v4", "repos", "projects", "user", "gists", "snippets", "graphql"}
    return generic.issuperset(fixed)


def _of_credentials(policy: Policy) -> Iterator[Risk]:
    added = {each.credential for each in policy.registries} | {g.credential for g in policy.git}
    if policy.upstream.proxy:
        added.add(policy.upstream.proxy.credential)
    reachable = [(rule.host, rule.port) for rule in policy.allow if rule.protocol == "https"]
    reachable += [(HostPattern(host), port) for host, port in Judge(policy).origins]
    for binding in policy.credentials:
        name = binding.name
        if not binding.hosts and name not in added:
            message = f"{name} has no hosts, so its dummy is never swapped for the real value."
            yield Risk("credential-unused", binding.source, message)
        for rule in binding.hosts:
            if not any(
                rule.port in (None, port) and patterns_overlap(rule.host, host)
                for host, port in reachable
            ):
                message = (
                    f"{name} is bound to {rule.text}, which is not allowed over HTTPS. "
                    "Binding does not allow a host: add it to allow."
                )
                yield Risk("credential-host-not-allowed", rule.source, message)


def _of_sections(policy: Policy) -> Iterator[Risk]:
    ways: dict[Rule, str] = {}
    for way in ways_round(policy):
        if not way.repository.allow_forge_api:
            ways.setdefault(way.rule, way.describe())
    for rule, what in ways.items():
        message = f"{what} That takes a login, which this policy does not give. Narrow the rule."
        yield Risk("forge-api", rule.source, message)
    for registry in policy.registries:
        pins = registry.pins or ()
        if loose := [f"{pin.name} {pin.version}" for pin in pins if not pin.hashes or pin.unhashed]:
            names = ", ".join(loose[:5]) + (" and more" if loose[5:] else "")
            message = f"The lock file has no hash for {names}, so only the version is pinned."
            yield Risk("pinned-by-version", registry.source, message)
        if not registry.url or is_address(host := request_for("GET", registry.url).host):
            continue
        for rule in policy.allow:
            if rule.host != "*" and pattern_covers(rule.host, host) and not rule.paths:
                message = (
                    f"{rule.text} opens the rest of the {registry.ecosystem} registry's host, "
                    "where other indexes and uploads may be. The registry needs no allow rule."
                )
                yield Risk("registry-host", rule.source, message)


def _of_settings(policy: Policy) -> Iterator[Risk]:
    for rule in policy.allow:
        if rule.host == "localhost" and domain_of(rule.host) not in policy.upstream.hosts:
            message = f"{rule.text} reaches nothing. Use sandbox.host_ports for this machine."
            yield Risk("localhost", rule.source, message)
    if policy.leaks.action == "record":
        yield Risk(
            "leaks-sent", None, "leaks.action is record: secrets leave, and are only logged."
        )
    if proxy := policy.upstream.proxy:
        message = (
            f"The upstream proxy {proxy.host} looks names up for itself. Egress vets only the "
            "address that a name has on this machine, and records have no address."
        )
        yield Risk("upstream-proxy", None, message)
