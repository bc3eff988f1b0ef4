"""From a policy's files and the command line's flags to a Policy."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.conflicts import check_protocols
from egress.policy.hosts import pattern_covers
from egress.policy.model import (
    DEFAULT_PLACES,
    Binding,
    Leaks,
    Limits,
    Origin,
    Policy,
    Registry,
    Repository,
    SandboxSettings,
    Upstream,
    UpstreamProxy,
)
from egress.policy.normalise import normalise, raw_request_for
from egress.policy.shorthand import without_login
from egress.policyfile.includes import Layers
from egress.policyfile.nodes import Document, Node, node_from
from egress.policyfile.presets import preset_names
from egress.policyfile.rules import build_rules
from egress.policyfile.sections import build_registries, build_repositories
from egress.policyfile.shapes import Setting, suggestion


def load_policy(
    path: Path | Sequence[Path] | None,
    *,
    allow: Sequence[str] = (),
    credentials: Sequence[str] = (),
    include: Sequence[str] = (),
) -> Policy:
    """With no file and no flags, nothing is allowed. Several files join as includes do."""
    layers = Layers()
    if not path:
        layers.add(node_from({}, Document("policy", Path.cwd())))
    paths = [path] if isinstance(path, Path) else list(path or ())
    layers.includes += (str(each.absolute()) for each in paths[:-1])
    for each in paths:
        layers.add_file(each)
    presets = preset_names() if allow else []
    flags = [("--allow", "include" if text in presets else "allow", text) for text in allow]
    for flag, key, text in flags + [("--include", "include", text) for text in include]:
        layers.add(node_from({key: text}, Document(flag, Path.cwd())))
    settings = layers.merged()
    for name in credentials:
        if name not in (offered := settings.get("credentials", {})):
            raise EgressError(
                f"--credential: no included preset offers {without_login(name)[:40]!r}"
                f" (on offer: {', '.join(offered) or 'none'}). Include one that does, or bind "
                "it to its hosts under credentials in the policy."
            )
    return _policy(settings, layers.named | set(credentials), layers)


def policy_from(mapping: Mapping[str, object], base: Path) -> Policy:
    layers = Layers()
    layers.add(node_from(mapping, Document("policy", base)))
    return _policy(layers.merged(), layers.named, layers)


def load_offered(preset: str) -> Policy:
    layers = Layers()
    document = Document("presets", Path())
    layers.add(Node({"include": Node(preset, document)}, document))
    settings = layers.merged()
    return _policy(settings, settings.get("credentials", ()), layers)


def _policy(settings: Setting, named: Collection[str], layers: Layers) -> Policy:
    policy = Policy(
        task=settings.get("task"),
        allow=build_rules(settings.get("allow", ()), allow=True),
        deny=build_rules(settings.get("deny", ()), allow=False),
        leaks=_leaks(settings),
        registries=build_registries(settings.part("registries")),
        git=build_repositories(settings.get("git", [])),
        upstream=_upstream(settings.part("upstream")),
        sandbox=_sandbox(settings.part("sandbox")),
    )
    declared = settings.get("credentials", {})
    bindings = {name: _binding(name, entry) for name, entry in declared.items() if name in named}
    for name, source in _added_by_gateway(policy, settings):
        # This is not "naming" it: a preset's hosts for it stay off.
        bindings.setdefault(name, Binding(name=name, origin=Origin("env", name), source=source))
    for name, entry in settings.part("sandbox").get("env", {}).items():
        if name in bindings:
            raise entry.node.error(f"{name} is a credential, so it gets a dummy. Remove it here.")
    _check_waivers(settings, policy.leaks.patterns)
    check_protocols(policy.allow)
    _check_relays(policy)
    obeyed = [
        *layers.files,
        *policy.upstream.ca,
        *(f for r in policy.registries for f in r.lockfiles),
    ]
    return replace(
        policy,
        credentials=tuple(bindings.values()),
        files=tuple(dict.fromkeys(obeyed)),
        includes=tuple(dict.fromkeys(layers.includes)),
    )


def _binding(name: str, entry: Setting) -> Binding:
    origin: Origin = entry.get("from", Origin("env", name))
    for key in ("ttl", "folder"):
        if key in entry.value and origin.kind != "command":
            raise entry.part(key).node.error(f"{key} goes with `from: command:…` only.")
    hosts = build_rules(entry.get("hosts", ()), allow=False)
    for rule in hosts:
        if rule.protocol not in (None, "https"):
            raise EgressError(
                f"{rule.source}: a dummy is swapped only over HTTPS, never over {rule.protocol}."
            )
    return Binding(
        name=name,
        origin=replace(origin, folder=entry.get("folder", origin.folder)),
        ttl=entry.get("ttl"),
        hosts=hosts,
        places=entry.each("in") or DEFAULT_PLACES,
        source=entry.node.source,
    )


def _added_by_gateway(policy: Policy, settings: Setting) -> Iterator[tuple[str, str]]:
    for entry in _sections(policy):
        if entry.credential:
            yield entry.credential, entry.source
    if policy.upstream.proxy and policy.upstream.proxy.credential:
        yield policy.upstream.proxy.credential, settings.part("upstream").part("proxy").node.source


def _leaks(settings: Setting) -> Leaks:
    leaks = settings.part("leaks")
    allow_foreign = leaks.get("foreign_credentials") == "allow"
    for rule in settings.get("allow", ()) if allow_foreign else ():
        if (
            isinstance(rule.value, dict)
            and rule.part("leaks").get("foreign_credentials") == "block"
        ):
            raise rule.node.error(
                "a rule cannot block the foreign credentials that the top level allows. "
                "Allow them on the rules that need it instead."
            )
    return Leaks(
        protect=leaks.each("protect"),
        patterns=_values(leaks.part("patterns")),
        action=leaks.get("action", "block"),
        allow_foreign_credentials=allow_foreign,
        ignore=leaks.each("ignore"),
    )


def _check_waivers(settings: Setting, patterns: Collection[str]) -> None:
    for entry in (settings, *settings.get("allow", ()), *settings.get("git", ())):
        for waiver in (
            entry.part("leaks").get("ignore", ()) if isinstance(entry.value, dict) else ()
        ):
            from egress.leaks.matching.formats import (
                FORMAT_NAMES,  # Slow to import, and seldom needed.
            )

            names = {*FORMAT_NAMES, *patterns}
            if waiver.value not in names and not waiver.value.startswith("sha256:"):
                # The entry is not repeated: it may be the token itself.
                raise waiver.node.error(
                    "ignore takes the name of a token format or of one of `patterns`, or the "
                    "fingerprint that a refusal gives. A credential or protected data cannot be "
                    f"waived.{suggestion(waiver.value, sorted(names))}"
                )


def _upstream(upstream: Setting) -> Upstream:
    proxy: UpstreamProxy | None = upstream.get("proxy")
    if isinstance(proxy, dict):
        entry = upstream.part("proxy")
        proxy = replace(
            entry.get("url"), credential=entry.get("credential"), no_proxy=entry.each("no_proxy")
        )
    hosts = {host: entry.value for host, entry in upstream.get("hosts", {}).items()}
    return Upstream(
        ca=upstream.each("ca"), proxy=proxy, hosts=hosts, addresses=upstream.each("addresses")
    )


def _sandbox(sandbox: Setting) -> SandboxSettings:
    targets: dict[str, Setting] = {}
    for mount in sandbox.get("mounts", ()):
        if (first := targets.setdefault(mount.value.target, mount)).value != mount.value:
            raise mount.node.error(f"{mount.value.target} is also mounted at {first.node.source}.")
    return SandboxSettings(
        image=sandbox.get("image"),
        user=sandbox.get("user"),
        workspace=sandbox.get("workspace"),
        ignored=sandbox.get("ignored", "keep"),
        keep=sandbox.part("files").each("keep"),
        hide=sandbox.part("files").each("hide"),
        mounts=sandbox.each("mounts"),
        env=_values(sandbox.part("env")),
        host_ports=sandbox.each("host_ports"),
        limits=Limits(**{key: each.value for key, each in sandbox.get("limits", {}).items()}),
    )


def _values(mapping: Setting) -> dict[str, str]:
    return {name: entry.value for name, entry in mapping.value.items()}


def _sections(policy: Policy) -> tuple[Registry | Repository, ...]:
    return (*policy.registries, *policy.git)


def _check_relays(policy: Policy) -> None:
    """A connection that is relayed unread would get round a registry's or a repository's rules."""
    relays = [rule for rule in policy.allow if rule.protocol in ("tcp", "tls") and rule.host != "*"]
    for entry in _sections(policy) if relays else ():
        if not entry.url:
            continue
        request, _ = normalise(raw_request_for("GET", entry.url))
        for rule in relays:
            if rule.port == request.port and pattern_covers(rule.host, request.host):
                raise EgressError(
                    f"{rule.source}: this rule relays {request.authority} unread, which would get "
                    f"round the entry at {entry.source}. Remove one of them."
                )
