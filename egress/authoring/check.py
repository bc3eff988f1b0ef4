"""`egress check`: what a policy grants, what is risky in it, and what this machine lacks for it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from egress.advisories import with_advisories
from egress.authoring.model_risks import model_risks
from egress.authoring.past_ceiling import past_ceilings
from egress.authoring.sign_ins import endpoint_warnings
from egress.backends.kubernetes.settings import refuse_settings
from egress.calls.forge_api import ways_round, wide_pull_requests
from egress.calls.mcp.rules import idle_entries
from egress.errors import EgressError
from egress.judge import Judge
from egress.launch.kinds import provider_for
from egress.launch.prepare import read_script
from egress.launch.protected_files import ProtectedData
from egress.launch.sources import read_to_protect
from egress.leaks.protected.entries import PART, left_out
from egress.policy.hosts import (
    domain_of,
    is_address,
    is_wildcard,
    pattern_covers,
    patterns_for,
    patterns_overlap,
)
from egress.policy.inline_yaml import flow
from egress.policy.model import (
    AwsSettings,
    Binding,
    Ceiling,
    GithubAppSettings,
    HostPattern,
    MintedSettings,
    OauthSettings,
    Policy,
    Registry,
    Repository,
    Rule,
)
from egress.policy.normalise import request_for
from egress.policy.rules import can_write
from egress.policy.units import format_duration, format_size
from egress.policyfile.ceiling import NO_BOUND
from egress.policyfile.dump import masked_command, models_keys
from egress.policyfile.excess import Excess
from egress.policyfile.kinds.aws import covers_buckets
from egress.policyfile.unsafe import covers_anyones_name, refuse_unsafe
from egress.registries import ecosystem_of
from egress.review.text import plural, safe
from egress.sandbox.mounts import ENGINE_PATHS, check_mounts

_SHOWN = 25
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


class Checked(Struct, frozen=True):
    valid: bool
    summary: dict[str, list[str]]
    warnings: list[Risk]
    missing: list[str]
    """What a run would need and this machine does not have now. No command is run to find out."""
    past_ceiling: list[Excess] = []


def check_policy(policy: Policy, ceilings: tuple[Ceiling, ...] = ()) -> Checked:
    refuse_unsafe(policy)
    warnings, missing = policy_risks(policy), list(_missing(policy))
    for path in filter(os.path.exists, policy.addons):
        read_script(path)
    warnings += _unprotected(policy, missing)
    warnings += _refused_mounts(replace(policy, ceilings=ceilings))
    warnings += _refused_by_backend(replace(policy, ceilings=ceilings))
    indexed = with_advisories(replace(policy, ceilings=ceilings), lambda _: None)
    policy, ceilings = replace(policy, registries=indexed.registries), indexed.ceilings
    warnings += _without_advisories(policy)
    summary = summarise(policy)
    if ceilings:
        summary["ceilings"] = list(map(_ceiling, ceilings))
    return Checked(True, summary, warnings, missing, past_ceilings(policy, ceilings))


def _without_advisories(policy: Policy) -> Iterator[Risk]:
    for entry in policy.registries:
        for index in (each for each in entry.advisory_indexes if not each.records):
            message = f"{index.path} has no advisory for {entry.ecosystem}, so it refuses nothing."
            yield Risk("no-advisories", entry.source, message)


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
        "models": [f"{key}: {flow(it)}" for key, it in models_keys(policy.models).items() if it],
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
        "audit": [
            *(f"keeps the bodies of {host}" for host in policy.audit.capture),
            *(f"sends the log to {url}" for url in policy.audit.otlp),
        ],
        "sandbox": [
            *([f"on {sandbox.backend}"] if sandbox.backend else []),
            *([f"in the namespace {sandbox.namespace}"] if sandbox.namespace else []),
            *([f"under the runtime {sandbox.runtime}"] if sandbox.runtime else []),
            *([f"image {sandbox.image}"] if sandbox.image else []),
            *([f"user {sandbox.user}"] if sandbox.user else []),
            *([f"a copy of {sandbox.workspace}"] if sandbox.workspace else []),
            *(["without git-ignored files"] if sandbox.ignored == "skip" else []),
            *(f"keeps {glob} in the copy" for glob in sandbox.keep),
            *(f"hides {glob}" for glob in sandbox.hide),
            *(f"{'writes' if m.writable else 'reads'} {m.source}" for m in sandbox.mounts),
            *(f"reaches the host's port {port}" for port in sandbox.host_ports),
            *(f"publishes its port {p.port} at localhost:{p.host_port}" for p in sandbox.publish),
            *(f"set up by: {masked_command(command)}" for command in sandbox.setup),
            f"{limits.cpus:g} CPUs, {format_size(limits.memory)} of memory, {limits.pids} "
            f"processes, {format_size(limits.disk)} of disk, {format_duration(limits.timeout)}",
        ],
    }
    return {key: lines for key, lines in parts.items() if lines}


def check_lines(name: str, checked: Checked) -> Iterator[str]:
    count = f", with {plural(len(checked.warnings), 'warning')}" if checked.warnings else ""
    past = len(checked.past_ceiling)
    but = f", but goes past a ceiling in {plural(past, 'place')}" if past else ""
    yield f"{safe(name)} is valid{count}{but}."
    yield ""
    if not {"allow", "registries", "git"} & checked.summary.keys():
        yield f"  {'allow':<13}nothing: the workload is offline"
    for key, lines in checked.summary.items():
        for index, line in enumerate(_capped(lines)):
            yield f"  {'' if index else key:<13}{safe(line)}"
    if checked.warnings or checked.missing or past:
        yield ""
    for excess in checked.past_ceiling:
        yield f"past the ceiling: {safe(str(excess))}{' No run starts.' * excess.stops}"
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


def _ceiling(ceiling: Ceiling) -> str:
    keys = [key for key in ceiling.policy.lines if key.isidentifier() and key not in NO_BOUND]
    return f"{ceiling.path} bounds {', '.join(keys) or 'nothing'}"


def _binding(binding: Binding) -> str:
    origin = binding.origin
    source = "a command" if origin.kind == "command" else f"{origin.kind}:{origin.value}"
    if isinstance(binding.kind, AwsSettings):
        source = f"{'the AWS_* variables' if origin.kind == 'env' else source}, signed again (aws)"
    if binding.token_url:
        source += f", renewed at {binding.token_url} {_asked_as(binding)}"
    if isinstance(binding.kind, MintedSettings):
        source = f"a sign-in at {' or '.join(rule.text for rule in binding.kind.by)} (minted)"
    hosts = ", ".join(rule.text for rule in binding.hosts)
    return f"{binding.name} from {source}" + (f", for {hosts}" if hosts else "")


def _asked_as(binding: Binding) -> str:
    if isinstance(kind := binding.kind, GithubAppSettings):
        reach = " and ".join(kind.repositories) if kind.narrowed_to else "all of its repositories"
        rights = "".join(f", {name}: {level}" for name, level in kind.permissions)
        return f"as the app {kind.app_id}, on {reach}{rights}"
    assert isinstance(kind, OauthSettings)
    terms = [f"as {kind.client_id}"]
    terms += ["with a refresh token"] if kind.refresh_token else []
    terms += [f"with the scope {' '.join(kind.scopes)}"] if kind.scopes else []
    return ", ".join(terms)


def _registry(registry: Registry) -> str:
    terms = [
        registry.url or "found when a run starts",
        registry.pins is not None and plural(len(registry.pins), "locked version"),
        registry.packages is not None and plural(len(registry.packages), "approved package"),
        registry.deny and plural(len(registry.deny), "denied package"),
        registry.min_age and f"at least {format_duration(registry.min_age)} old",
        registry.min_age_except and f"except {' and '.join(registry.min_age_except)}",
        registry.as_of and f"as of {registry.as_of}",
        *(f"{plural(e.records, 'record')} in {e.path}" for e in registry.advisory_indexes),
        registry.advisories_severity and f"advisories from {registry.advisories_severity} up",
        registry.advisories_except and f"but not {' or '.join(registry.advisories_except)}",
        *ecosystem_of(registry.ecosystem).summary(registry),
        registry.credential and f"with {registry.credential}",
    ]
    return f"{registry.ecosystem}: " + ", ".join(str(term) for term in terms if term)


def _repository(repository: Repository) -> str:
    terms = [
        f"push to {', '.join(repository.push)}" if repository.push else "",
        f"rewrite {', '.join(repository.force)}" if repository.force else "",
        f"delete {', '.join(repository.delete)}" if repository.delete else "",
        "open and update its own pull requests" if repository.pull_requests else "",
        f"ignore {', '.join(repository.ignore)}" if repository.ignore else "",
        "the forge's API may write to it" if repository.allow_forge_api else "",
    ]
    login = f", with {repository.credential}" if repository.credential else ""
    return f"{repository.url}: {'; '.join(filter(None, terms)) or 'fetch only'}{login}"


def _missing(policy: Policy) -> Iterator[str]:
    for binding in policy.credentials:
        try:
            provider_for(binding, policy).check()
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


def _refused_by_backend(policy: Policy) -> Iterator[Risk]:
    try:
        if policy.sandbox.backend == "kubernetes":
            refuse_settings(policy)
    except EgressError as error:
        yield Risk("backend-refuses", None, f"`egress run` will stop: {error}")


def policy_risks(policy: Policy) -> list[Risk]:
    denied = {rule.host: rule for rule in policy.deny if _whole_host(rule)}
    denied_paths = {(rule.host, path) for rule in policy.deny for path in rule.paths}
    risks = [
        Risk(code, rule.source, message)
        for rule in policy.allow
        for code, message in _of_rule(rule, denied, denied_paths)
    ]
    risks += (Risk(*each) for each in model_risks(policy))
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
    for message in idle_entries(rule.mcp) if rule.mcp else ():
        yield "never-applies", message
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
        if isinstance(binding.kind, AwsSettings):
            yield from _of_aws(binding, binding.kind)
        if isinstance(binding.kind, MintedSettings):
            yield from (Risk(*each) for each in endpoint_warnings(binding, policy))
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


def _of_aws(binding: Binding, settings: AwsSettings) -> Iterator[Risk]:
    for rule in binding.hosts:
        if not covers_buckets(rule.host) or (rule.paths and not is_wildcard(rule.host)):
            continue
        message = (
            f"{binding.name} is bound to {rule.host}, which covers other people's buckets. One "
            "that lets anyone write would take the workload's uploads. List your own buckets."
        )
        yield Risk("other-buckets", rule.source, message)
    if calls := ", ".join(settings.may_issue):
        message = f"{binding.name} lets the workload get a real credential, with {calls}."
        yield Risk("issues-credentials", binding.source, message)


def _of_sections(policy: Policy) -> Iterator[Risk]:
    ways: dict[Rule, str] = {}
    for way in ways_round(policy):
        if not way.repository.allow_forge_api:
            ways.setdefault(way.rule, way.describe())
    for rule, what in ways.items():
        message = f"{what} That takes a login, which this policy does not give. Narrow the rule."
        yield Risk("forge-api", rule.source, message)
    for rule, message in wide_pull_requests(policy).items():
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
