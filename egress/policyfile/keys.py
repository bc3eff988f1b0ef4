"""Every key of a policy, with its shape and meaning. The reader and the schema both use it."""

from collections.abc import Iterable
from typing import Any, get_args

from egress.policy.model import ACTIONS_BY_STRICTNESS, ModelApi
from egress.policy.units import parse_duration, parse_size
from egress.policyfile import values
from egress.policyfile.kinds import KINDS
from egress.policyfile.nodes import Node
from egress.policyfile.shapes import Fields, ListOf, Named, OneOrMore, Schema, Setting, Shape
from egress.registries import ECOSYSTEMS, ecosystem_of

Keys = dict[str, tuple[Shape, str]]

_ADDRESSES = (ListOf(values.NETWORK), "The private ranges that the host may resolve to.")
_CREDENTIAL = (values.NAME, "A credential that the gateway adds, to this entry's requests only.")

_WAIVERS: Keys = {
    "ignore": (ListOf(values.WAIVER), "Token formats, or findings' fingerprints, that may leave."),
}
_LEAK_HANDLING: Keys = {
    **_WAIVERS,
    "action": (values.one_of(*ACTIONS_BY_STRICTNESS), "What happens to a request with a finding."),
    "foreign_credentials": (
        values.one_of("allow", "block"),
        "Whether other credentials may go to a host that has a bound one.",
    ),
}

_TOKENS_FROM: Keys = {
    "tokens_from": (ListOf(values.HOST_PATTERN), "Hosts whose issued tokens may be sent here."),
}

_MATCH: Keys = {
    "host": (values.HOST_AND_PORT, 'A host, "*.domain" (its subdomains), ".domain" (both) or "*".'),
    "port": (values.PORT, "In allow, the default is 443, or 80 for http."),
    "protocol": (
        values.one_of("https", "http", "tcp", "tls"),
        "In allow, the default is https. tcp and tls are relayed unread.",
    ),
    "methods": (ListOf(values.METHOD, narrows=True), "Only these methods."),
    "paths": (
        ListOf(values.PATH_PATTERN, narrows=True),
        "Only these paths: * within a segment, ** across segments.",
    ),
}
_NARROW_RULE = Fields(_MATCH, required="host", short=values.shorthand(allow=False), title="rule")
_MCP: Keys = {
    "tools": (ListOf(values.NAME_PATTERN), "Only these tools. Without it, any."),
    "deny": (ListOf(values.NAME_PATTERN), "Never these tools."),
    "ask": (ListOf(values.NAME_PATTERN), "Tools for which a person approves each call."),
}
_GRAPHQL: Keys = {
    "queries": (
        ListOf(values.FIELD_PATTERN),
        "Only these root fields of a query. Without it, any.",
    ),
    "mutations": (ListOf(values.FIELD_PATTERN), "Root fields of a mutation. None by default."),
    "subscriptions": (ListOf(values.FIELD_PATTERN), "Those of a subscription. None by default."),
}
_ALLOW_RULE = Fields(
    {
        **_MATCH,
        "addresses": _ADDRESSES,
        "max_upload": (values.SIZE, "All that a run may send under this rule, such as 1MB."),
        "max_rate": (values.RATE, "How often, such as 60/min."),
        "leaks": (Fields(_LEAK_HANDLING | _TOKENS_FROM), "How findings are handled here."),
        "api": (values.one_of(*get_args(ModelApi)), "It is this model API, so `models` applies."),
        "mcp": (Fields(_MCP), "It is an MCP server, whose tools are decided by name."),
        "graphql": (Fields(_GRAPHQL), "It is a GraphQL API, decided by root field."),
    },
    required="host",
    short=values.shorthand(allow=True),
    title="allow-rule",
)

_HOSTED_TOOL = Fields(
    {
        "name": (values.NAME_PATTERN, "Such as web_search or web_fetch."),
        "domains": (ListOf(values.HOST, narrows=True), "Only these, with their subdomains."),
    },
    required="name",
    short=values.NAME_PATTERN,
    title="hosted-tool",
)
_PRICE = Fields(
    {
        "input": (values.PRICE, "For tokens in."),
        "output": (values.PRICE, "For tokens out."),
        "cache_read": (values.PRICE, "For input that is read from a cache. The default is input."),
        "cache_write": (values.PRICE, "For input that is written to one. The default is input."),
    },
    required="input",
)
_MODELS: Keys = {
    "allow": (ListOf(values.NAME_PATTERN, narrows=True), "Only these models. Without it, any."),
    "hosted_tools": (ListOf(_HOSTED_TOOL), "The provider's tools that may reach outside."),
    "max_tokens": (values.TOKENS, "Tokens in and out, for the run."),
    "max_cost": (values.DOLLARS, "US dollars, for the run."),
    "prices": (Named(values.NAME_PATTERN, _PRICE), "By model, in US dollars for a million tokens."),
}

_BINDING = Fields(
    {
        "kind": (values.one_of(*KINDS), "How it is signed or minted. Without it, it is swapped."),
        "from": (
            values.SECRET_ORIGIN,
            "env:NAME (the default), file:PATH, command:COMMAND or, for aws, profile:NAME.",
        ),
        "ttl": (values.above_zero(parse_duration), "How often the value is renewed."),
        "folder": (values.FILE, "Where the command runs. The default is this file's folder."),
        "hosts": (ListOf(_NARROW_RULE), "Where the dummy is swapped. This does not allow them."),
        "in": (
            ListOf(values.PLACE, narrows=True),
            "header:NAME, query:NAME, field:NAME, message:FIELD or path:/PATTERN{}.",
        ),
        **{key: shape for kind in KINDS.values() for key, shape in kind.keys.items()},
    }
)

_PIN = Fields(
    {
        "name": (values.TEXT, "The package."),
        "version": (values.ENV_VALUE, "Its exact version."),
        "hashes": (ListOf(values.HASH), "Its files' hashes, as algorithm:hex."),
        "unhashed": (ListOf(values.TEXT), "Its files for which the lock file has no hash."),
        "files": (ListOf(values.TEXT), "If given, the hashes are for these files alone."),
    },
    required="name",
    title="pin",
)
_REGISTRY: Keys = {
    "url": (values.URL, "The index. The default is the one that the host's own client uses."),
    "credential": _CREDENTIAL,
    "packages": (ListOf(values.TEXT), "Only these packages, each with an optional version range."),
    "deny": (ListOf(values.TEXT), "Never these packages."),
    "addresses": (ListOf(values.NETWORK), "The private ranges that its file hosts may be in."),
    "private": (values.TRUTH, "Whether the index may be at a private address; true by default."),
}
_LOCKED: Keys = {
    "lockfile": (
        ListOf(values.FILE, narrows=True),
        "Only the versions in these lock files, with their hashes checked.",
    ),
    "pins": (ListOf(_PIN), "What a lock file held, as a run's policy.yaml has it."),
}
_AGED: Keys = {
    "min_age": (values.DURATION, "Hide and refuse versions newer than this, such as 7d."),
    "min_age_except": (ListOf(values.TEXT), "Packages or versions that min_age does not hold."),
    "as_of": (values.DAY, "Hide and refuse versions published after this day, such as 2026-06-01."),
}
_ADVISED: Keys = {
    "advisories": (
        ListOf(values.FILE),
        "OSV records, as a folder or a zip. The versions that they list are hidden and refused.",
    ),
    "advisories_severity": (
        values.SEVERITY,
        "An advisory that is rated below this does not count. Malware always does.",
    ),
    "advisories_except": (ListOf(values.TEXT), "The ids of advisories that do not count."),
}
_OWN_KEYS: dict[str, Shape] = {
    "truth": values.TRUTH,
    "text": values.TEXT,
    "texts": ListOf(values.TEXT),
    "url": values.URL,
    "urls": ListOf(values.URL),
    "urls by text": Named(values.TEXT, values.URL),
}
"""The shape for each kind of key that an ecosystem can add."""


class _Registries:
    """A key for each ecosystem. A valid policy loads only those that it names."""

    def read(self, node: Node, key: str) -> Setting:
        named = node.value.keys() if isinstance(node.value, dict) else None
        names = named if named and named <= ECOSYSTEMS.keys() else ECOSYSTEMS
        return self._fields(names).read(node, key)

    def schema(self) -> Schema:
        return self._fields(ECOSYSTEMS).schema()

    def _fields(self, names: Iterable[str]) -> Fields:
        entries: Keys = {}
        synonyms: dict[str, str] = {}
        for ecosystem in map(ecosystem_of, names):
            keys = {
                **_REGISTRY,
                **(_LOCKED if ecosystem.lock_reader_at else {}),
                **(_AGED if ecosystem.has_publication_times else {}),
                **(_ADVISED if ecosystem.osv_name else {}),
                **{key.name: (_OWN_KEYS[key.kind], key.help) for key in ecosystem.keys},
            }
            entries[ecosystem.name] = OneOrMore(Fields(keys, title=ecosystem.name)), ecosystem.help
            synonyms |= dict.fromkeys(ecosystem.mistaken_for, ecosystem.name)
        return Fields(entries, synonyms=synonyms)


_REPOSITORY = Fields(
    {
        "repo": (values.URL, "Its HTTPS URL. A * may stand for the name."),
        "push": (ListOf(values.TEXT), "The branches or refs that may be pushed. None by default."),
        "force": (ListOf(values.TEXT), "The refs from before the run that may be rewritten."),
        "delete": (ListOf(values.TEXT), "The branches or refs that may be deleted."),
        "leaks": (Fields(_WAIVERS), "Findings that are waived in this repository's pushes."),
        "forge_api": (
            values.one_of("allow", "block"),
            "Whether an allow rule may let the forge's API write to this repository.",
        ),
        "pull_requests": (values.TRUTH, "Whether it may open pull requests from `push` branches."),
        "credential": _CREDENTIAL,
        "addresses": _ADDRESSES,
    },
    required="repo",
    short=values.URL,
    title="repository",
)

_PROXY = Fields(
    {
        "url": (values.PROXY_URL, "Such as http://proxy.example.com:3128."),
        "credential": (values.NAME, "A credential that holds user:password."),
        "no_proxy": (ListOf(values.NO_PROXY), "Hosts and ranges that are reached directly."),
    },
    required="url",
    short=values.PROXY_URL,
)
_UPSTREAM: Keys = {
    "ca": (ListOf(values.FILE), "PEM files, trusted beside the host's own bundle."),
    "proxy": (_PROXY, "A proxy that all traffic leaves through."),
    "hosts": (Named(values.HOST, values.ADDRESS), "Fixed addresses, trusted as written."),
    "addresses": (ListOf(values.NETWORK), "Private ranges that any allowed name may resolve to."),
}

_LIMITS: Keys = {
    "cpus": (values.CPUS, "2 by default."),
    "memory": (values.above_zero(parse_size), "4GB by default."),
    "pids": (values.COUNT, "Processes and threads; 1024 by default."),
    "disk": (values.above_zero(parse_size), "20GB by default."),
    "timeout": (values.above_zero(parse_duration), "8h by default."),
}
_FILES: Keys = {
    "keep": (ListOf(values.FILE_GLOB), "Copied, although they look like secrets."),
    "hide": (ListOf(values.FILE_GLOB), "Left out of the copy."),
}
_SANDBOX: Keys = {
    "backend": (values.one_of("docker", "kubernetes"), "Where it runs. docker by default."),
    "namespace": (values.NAMESPACE, "On Kubernetes, where its pods are made."),
    "runtime": (values.RUNTIME, "Such as runsc. On Kubernetes, a RuntimeClass."),
    "image": (values.IMAGE, "The workload's image."),
    "user": (values.USER, "The workload's user, such as root or 1000:1000."),
    "workspace": (values.FILE, "A folder that is copied in. Its changes come back for review."),
    "ignored": (values.one_of("keep", "skip"), "Whether git-ignored files go in and come back."),
    "files": (Fields(_FILES), "Which of the workspace's files are copied, as globs."),
    "mounts": (ListOf(values.MOUNT), "SOURCE:TARGET, read-only unless it ends in :rw."),
    "env": (Named(values.NAME, values.ENV_VALUE), "Variables that the workload sees as they are."),
    "host_ports": (ListOf(values.PORT), "The host's localhost ports, as host.docker.internal."),
    "publish": (
        ListOf(values.PUBLISHED_PORT),
        "[HOST_PORT:]PORT: a port of the workload, opened on the host's loopback.",
    ),
    "setup": (
        ListOf(values.COMMAND),
        "Shell commands, run once as root behind the gateway. The result is kept as an image.",
    ),
    "limits": (Fields(_LIMITS), "What the workload may use."),
}

_LEAKS: Keys = {
    "protect": (ListOf(values.PROTECTED_ORIGIN), "env:NAME or file:PATH, which must not leave."),
    "patterns": (Named(values.TASK, values.REGEX), "Regular expressions (RE2) for your secrets."),
    **_LEAK_HANDLING,
}

_AUDIT: Keys = {
    "capture": (
        ListOf(values.HOST_PATTERN),
        "Hosts whose bodies are kept, masked, beside the log.",
    ),
    "otlp": (ListOf(values.URL), "A collector that is sent each record, by OTLP over HTTP."),
}

POLICY = Fields(
    {
        "allow": (ListOf(_ALLOW_RULE), "What the workload may reach. All else is refused."),
        "deny": (ListOf(_NARROW_RULE), "What it may never reach, whatever else allows it."),
        "include": (ListOf(values.TEXT), "Presets, policy files and one-host-a-line files."),
        "credentials": (Named(values.NAME, _BINDING), "Secrets that it gets only a dummy of."),
        "leaks": (Fields(_LEAKS), "What else must not leave, and what happens if it tries."),
        "models": (Fields(_MODELS), "The models, hosted tools and caps for every rule with `api`."),
        "registries": (_Registries(), "Package registries, for downloads only."),
        "git": (ListOf(_REPOSITORY), "Repositories that it may fetch, and where it may push."),
        "upstream": (Fields(_UPSTREAM), "How the gateway reaches the outside."),
        "addons": (ListOf(values.FILE), "mitmproxy scripts that run on a sandbox's traffic."),
        "audit": (Fields(_AUDIT), "What else is kept of a run, and where its log is sent."),
        "sandbox": (Fields(_SANDBOX), "What the workload runs in, and what it can see."),
        "task": (values.TASK, "A name for the job, written in every record."),
        "version": (values.VERSION, "The format's version. Absent means 1."),
    }
)


def policy_schema() -> Schema:
    """What policy.schema.json holds: `egress check --schema` writes it anew."""
    definitions: Schema = {}

    def with_references(part: Any) -> Any:
        if isinstance(part, list):
            return [with_references(each) for each in part]
        if not isinstance(part, dict):
            return part
        part = {key: with_references(each) for key, each in part.items()}
        if "title" not in part:
            return part
        definitions[part["title"]] = part
        return {"$ref": f"#/definitions/{part['title']}"}

    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Egress policy"}
    return {**head, **with_references(POLICY.schema()), "definitions": definitions}
