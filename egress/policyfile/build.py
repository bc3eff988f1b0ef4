"""From a policy's merged settings to a Policy, with the checks that span several keys."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.conflicts import check_protocols
from egress.policy.hosts import pattern_covers
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import (
    DEFAULT_PLACES,
    Audit,
    Binding,
    GraphqlRule,
    HostedTool,
    Leaks,
    Limits,
    McpRule,
    ModelPrice,
    Models,
    Origin,
    Pin,
    Policy,
    Registry,
    Repository,
    Rule,
    SandboxSettings,
    Upstream,
)
from egress.policy.normalise import normalise, raw_request_for
from egress.policy.shorthand import default_port, own_address
from egress.policy.units import exact_size, format_rate
from egress.policyfile.kinds import KINDS
from egress.policyfile.shapes import Setting, suggestion
from egress.registries import ecosystem_of

if TYPE_CHECKING:
    from egress.registries.ecosystem import Key

_BODY_FORMATS = ("api", "mcp", "graphql")
_NEED_HTTP = ("methods", "paths", "leaks", *_BODY_FORMATS)


def build_policy(
    settings: Setting, named: Collection[str], files: Iterable[str], includes: Iterable[str]
) -> Policy:
    """Of the credentials that the settings declare, only those in `named` are bound."""
    policy = Policy(
        task=settings.get("task"),
        allow=_rules(settings.get("allow", ()), allow=True),
        deny=_rules(settings.get("deny", ()), allow=False),
        leaks=_leaks(settings),
        models=_models(settings),
        registries=_registries(settings.part("registries")),
        git=tuple(map(_repository, settings.get("git", ()))),
        upstream=_upstream(settings.part("upstream")),
        addons=settings.each("addons"),
        audit=Audit(**settings.part("audit").given("capture", "otlp")),
        sandbox=_sandbox(settings.part("sandbox")),
    )
    declared = settings.get("credentials", {})
    bindings = {name: _binding(name, entry) for name, entry in declared.items() if name in named}
    added = [(entry.credential, entry.source) for entry in _sections(policy)]
    if proxy := policy.upstream.proxy:
        added.append((proxy.credential, settings.part("upstream").part("proxy").node.source))
    for name, source in added:
        if name and name not in bindings:
            # This is not "naming" it: a preset's hosts for it stay off.
            bindings[name] = Binding(name=name, origin=Origin("env", name), source=source)
    for name, entry in settings.part("sandbox").get("env", {}).items():
        if name in bindings:
            raise entry.node.error(f"{name} is a credential, so it gets a dummy. Remove it here.")
    _check_waivers(settings, policy.leaks.patterns)
    check_protocols(policy.allow)
    _check_relays(policy)
    of_registries = (p for entry in policy.registries for p in entry.lockfiles + entry.advisories)
    obeyed = [*files, *policy.upstream.ca, *policy.addons, *of_registries]
    return replace(
        policy,
        credentials=tuple(_completed(binding, policy) for binding in bindings.values()),
        files=tuple(dict.fromkeys(obeyed)),
        includes=tuple(dict.fromkeys(includes)),
    )


def _rules(entries: Iterable[Setting], *, allow: bool) -> tuple[Rule, ...]:
    """A rule that is given twice counts once."""
    rules: dict[str, Rule] = {}
    for entry in entries:
        rule = entry.value
        if not isinstance(rule, Rule):
            rule = _parsed(lambda each: _rule(each, allow=allow), entry, entry)
        rules.setdefault(rule.text, rule)
    return tuple(rules.values())


def _rule(entry: Setting, *, allow: bool) -> Rule:
    host, port = entry.get("host")
    if port and entry.get("port", port) != port:
        raise ValueError("this rule has one port in host and another in port")
    port = entry.get("port", port)
    protocol = entry.get("protocol", "https" if allow else None)
    if protocol in ("tcp", "tls") and (keys := [key for key in _NEED_HTTP if key in entry.value]):
        raise ValueError(f"{protocol} is relayed unread, so this rule cannot have {keys[0]}")
    if len(formats := [key for key in _BODY_FORMATS if key in entry.value]) > 1:
        raise ValueError(
            f"a body cannot be both {formats[0]} and {formats[1]}. Give each a rule with its paths"
        )
    leaks = entry.part("leaks")
    rule = Rule(
        host=host,
        port=port or (default_port(protocol) if allow else None),
        protocol=protocol,
        addresses=(own_address(host) if allow else ()) + entry.each("addresses"),
        allow_foreign_credentials=leaks.get("foreign_credentials") == "allow",
        mcp=McpRule(**entry.part("mcp").bare()) if "mcp" in formats else None,
        graphql=GraphqlRule(**entry.part("graphql").bare()) if "graphql" in formats else None,
        text="",
        source=entry.node.source,
        **entry.given("methods", "paths", "max_upload", "max_rate", "api"),
        **leaks.given("action", "ignore", "tokens_from"),
    )
    return replace(rule, text=_rule_text(rule, entry, port))


def _rule_text(rule: Rule, entry: Setting, port: int | None) -> str:
    """The keys that were given, in a fixed order and spelling."""
    keys: dict[str, Value | None] = {
        "host": rule.host,
        "port": port,
        "protocol": entry.get("protocol"),
        "methods": rule.methods,
        "paths": rule.paths,
        "addresses": entry.each("addresses"),
        "max_upload": None if rule.max_upload is None else exact_size(rule.max_upload),
        "max_rate": format_rate(rule.max_rate) if rule.max_rate else None,
        "leaks": dict(sorted(entry.part("leaks").bare().items())),
        "api": rule.api,
    }
    # Empty, these still say something: `graphql: {}` allows no mutation, `tools: []` no tool.
    bodies = {k: dict(sorted(v.items())) for k, v in entry.given("mcp", "graphql").items()}
    return flow({key: value for key, value in keys.items() if value} | bodies)


def _models(settings: Setting) -> Models:
    if "models" not in settings.value:
        return Models()
    models = settings.part("models")
    tools = (
        HostedTool(each.value)
        if isinstance(each.value, str)
        else HostedTool(each.get("name"), each.each("domains"))
        for each in models.get("hosted_tools", ())
    )
    return Models(
        hosted_tools=tuple(dict.fromkeys(tools)),
        prices=tuple(_price(*each) for each in models.get("prices", {}).items()),
        source=models.node.source,
        **models.given("allow", "max_tokens", "max_cost"),
    )


def _price(name: str, entry: Setting) -> ModelPrice:
    if "output" not in entry.value:
        raise entry.node.error(f"{name} needs an `output:`.")
    return ModelPrice(name, **entry.bare())


def _binding(name: str, entry: Setting) -> Binding:
    origin: Origin = entry.get("from", Origin("env", name))
    if origin.kind == "profile" and entry.get("kind") != "aws":
        raise entry.part("from").node.error("profile:NAME goes with `kind: aws` only.")
    hosts = _rules(entry.get("hosts", ()), allow=False)
    for rule in hosts:
        if rule.protocol not in (None, "https"):
            raise EgressError(
                f"{rule.source}: a dummy is swapped only over HTTPS, never over {rule.protocol}."
            )
    binding = Binding(
        name=name,
        origin=replace(origin, folder=entry.get("folder", origin.folder)),
        ttl=entry.get("ttl"),
        hosts=hosts,
        places=entry.each("in") or DEFAULT_PLACES,
        source=entry.node.source,
    )
    kind = KINDS.get(entry.get("kind"))
    for key in entry.value:
        owners = [name for name, each in KINDS.items() if key in each.keys]
        if owners and entry.get("kind") not in owners:
            raise entry.part(key).node.error(f"{key} goes with `kind: {owners[0]}` only.")
    binding = kind.build(binding, entry) if kind else binding
    if all(each.kind != "command" for each in binding.origins):
        for key in ("ttl", "folder") if binding.token_url is None else ("folder",):
            if key in entry.value:
                raise entry.part(key).node.error(f"{key} goes with `from: command:…` only.")
    return binding


def _completed(binding: Binding, policy: Policy) -> Binding:
    proxy = policy.upstream.proxy
    if proxy and proxy.credential == binding.name and binding.token_url is not None:
        raise EgressError(
            f"{binding.source}: {binding.name} cannot be the login of upstream.proxy, since its "
            "token comes through that proxy. Give the proxy a credential with no `kind`."
        )
    return KINDS[binding.kind.name].complete(binding, policy) if binding.kind else binding


def _leaks(settings: Setting) -> Leaks:
    leaks = settings.part("leaks")
    allow_foreign = leaks.get("foreign_credentials") == "allow"
    for rule in (each for each in settings.get("allow", ()) if isinstance(each.value, dict)):
        if allow_foreign and rule.part("leaks").get("foreign_credentials") == "block":
            raise rule.node.error(
                "a rule cannot block the foreign credentials that the top level allows. "
                "Allow them on the rules that need it instead."
            )
    given = leaks.given("protect", "patterns", "action", "ignore")
    return Leaks(allow_foreign_credentials=allow_foreign, **given)


def _check_waivers(settings: Setting, patterns: Collection[str]) -> None:
    entries = (settings, *settings.get("allow", ()), *settings.get("git", ()))
    for entry in (each for each in entries if isinstance(each.value, dict)):
        for waiver in entry.part("leaks").get("ignore", ()):
            from egress.leaks.formats import FORMAT_NAMES  # Slow to import.

            names = {*FORMAT_NAMES, *patterns}
            if waiver.value not in names and not waiver.value.startswith("sha256:"):
                # The entry is not repeated: it may be the token itself.
                raise waiver.node.error(
                    "ignore takes the name of a token format or of one of `patterns`, or the "
                    "fingerprint that a refusal gives. A credential or protected data cannot be "
                    f"waived.{suggestion(waiver.value, sorted(names))}"
                )


def _registries(section: Setting) -> tuple[Registry, ...]:
    registries: dict[tuple[str, str], Registry] = {}
    for ecosystem, given in section.value.items():
        entries = given.value if isinstance(given.value, list) else [given]
        for entry in entries:
            registry = _registry(ecosystem, entry, [each for each in entries if each is not entry])
            key = (ecosystem, (registry.url or " ".join(registry.scopes)).rstrip("/"))
            if key in registries:
                raise entry.node.error(
                    f"this {ecosystem} registry is also at {registries[key].source}. "
                    "Join the two, or give each its own url."
                )
            registries[key] = registry
    return tuple(registries.values())


def _registry(name: str, entry: Setting, others: list[Setting]) -> Registry:
    ecosystem = ecosystem_of(name)
    for listed in ("packages", "deny", "min_age_except"):
        for requirement in entry.get(listed, ()):
            _parsed(ecosystem.naming.requirement, requirement.value, requirement)
    for key in ("advisories_severity", "advisories_except"):
        if entry.get(key) and not entry.get("advisories"):
            raise entry.value[key].node.error(f"{key} has no effect without advisories.")
    own = {key.name: _own_value(key, entry) for key in ecosystem.keys if key.name in entry.value}
    return Registry(
        ecosystem=name,
        lockfiles=entry.each("lockfile"),
        pins=_pins(name, entry, others),
        source=entry.node.source,
        **entry.given("url", "private", "addresses", "credential"),
        **entry.given("packages", "deny", "min_age", "min_age_except", "as_of"),
        **entry.given("advisories", "advisories_severity", "advisories_except"),
    ).with_options(own)


def _own_value(key: "Key", entry: Setting) -> object:
    given = entry.value[key.name]
    if key.needs and not entry.get(key.needs):
        raise given.node.error(f"{key.name} has no effect without {key.needs}.")
    if isinstance(given.value, dict):
        return tuple((_parsed(key.parse, t, each), each.value) for t, each in given.value.items())
    if isinstance(given.value, list):
        return tuple(dict.fromkeys(_parsed(key.parse, each.value, each) for each in given.value))
    return given.value if key.kind == "truth" else _parsed(key.parse, given.value, given)


def _parsed[Given, Read](parse: Callable[[Given], Read], given: Given, where: Setting) -> Read:
    """Turns the parser's ValueError into an error that names the file and the line."""
    try:
        return parse(given)
    except ValueError as error:
        raise where.node.error(f"{str(error).rstrip('.')}.") from None


def _pins(ecosystem: str, entry: Setting, others: list[Setting]) -> tuple[Pin, ...] | None:
    """`pins` is a lock file that was read already, so the file need not be there."""
    lockfile, pins = entry.value.get("lockfile"), entry.value.get("pins")
    if pins and lockfile and pins.node.document != lockfile.node.document:
        raise lockfile.node.error(f"this registry already has pins, at {pins.node.source}.")
    if pins:
        return tuple(
            Pin(p.get("name"), p.get("version", ""), *map(p.each, ("hashes", "unhashed", "files")))
            for p in pins.value
        )
    if not lockfile:
        return None
    from egress.registries.lockfiles import read_lock

    locked: list[Pin] = []
    for each in lockfile.value:
        sharing = [other.get("url") for other in others if each.value in other.each("lockfile")]
        try:
            locked += read_lock(ecosystem, Path(each.value)).pins_for(entry.get("url"), sharing)
        except ValueError as error:
            raise each.node.error(f"{each.value}: {error}") from None
    return tuple(dict.fromkeys(locked))


def _repository(entry: Setting) -> Repository:
    from egress.git.repository import ListedRepository

    if isinstance(entry.value, str):
        entry = Setting({"repo": entry}, entry.node)
    repository = Repository(
        url=entry.get("repo"),
        ignore=entry.part("leaks").each("ignore"),
        allow_forge_api=entry.get("forge_api") == "allow",
        source=entry.node.source,
        **entry.given("push", "force", "delete", "pull_requests", "credential", "addresses"),
    )
    _parsed(ListedRepository, repository, entry)
    return repository


def _upstream(upstream: Setting) -> Upstream:
    given = upstream.bare()
    if isinstance(proxy := given.get("proxy"), dict):
        given["proxy"] = replace(proxy.pop("url"), **proxy)
    return Upstream(**given)


def _sandbox(sandbox: Setting) -> SandboxSettings:
    targets: dict[str, Setting] = {}
    for mount in sandbox.get("mounts", ()):
        if (first := targets.setdefault(mount.value.target, mount)).value != mount.value:
            raise mount.node.error(f"{mount.value.target} is also mounted at {first.node.source}.")
    host_ports: dict[int, Setting] = {}
    for each in sandbox.get("publish", ()):
        if (first := host_ports.setdefault(each.value.host_port, each)).value != each.value:
            raise each.node.error(
                f"the host's port {each.value.host_port} already leads to port {first.value.port}, "
                f"at {first.node.source}. Give each its own HOST_PORT."
            )
    return SandboxSettings(
        publish=sandbox.each("publish"),
        # Unlike an entry of any other list, a command that is given twice counts twice.
        setup=tuple(command.value for command in sandbox.get("setup", ())),
        limits=Limits(**sandbox.part("limits").bare()),
        **sandbox.part("files").bare(),
        **sandbox.given("backend", "namespace", "runtime"),
        **sandbox.given("image", "user", "workspace", "ignored", "mounts", "env", "host_ports"),
    )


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
