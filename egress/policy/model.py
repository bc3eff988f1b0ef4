"""A policy after reading: includes expanded, units converted, names normalised."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NewType

from msgspec import Struct, field
from msgspec.structs import replace

Host = NewType("Host", str)
"""Lower case, ASCII (IDNA), no final dot. An address is in canonical form, without brackets."""

HostPattern = NewType("HostPattern", str)
"""A Host, `*.Host` (its subdomains), `.Host` (those and itself) or `*` (any public host).

A `*` anywhere else stands for any text within one label, as in `*-eu.example.com`.
"""

RuleProtocol = Literal["https", "http", "tcp", "tls"]
ModelApi = Literal["anthropic", "openai", "gemini"]
Action = Literal["stop", "block", "redact", "record"]

ACTIONS_BY_STRICTNESS: tuple[Action, ...] = ("stop", "block", "redact", "record")

DOCKER_HOST = Host("host.docker.internal")
"""The name under which a workload reaches `sandbox.host_ports`."""

ADDONS_RULE = "addons"
"""The `rule` in the record of a request that a script answered, killed or raised on."""


class Rate(Struct, frozen=True):
    requests: int
    seconds: float


class McpRule(Struct, frozen=True, kw_only=True):
    """Tools by name, with `*` for any text. `deny` wins over `ask`, and that over `tools`."""

    tools: tuple[str, ...] | None = None
    """None: any."""
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class GraphqlRule(Struct, frozen=True, kw_only=True):
    """Root fields by name, where `*` stands for any text."""

    queries: tuple[str, ...] | None = None
    """None: any."""
    mutations: tuple[str, ...] = ()
    subscriptions: tuple[str, ...] = ()


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True, weakref=True):
    """An entry of `allow`, `deny` or a credential's `hosts`. None and () do not narrow it.

    An `allow` rule always has its port and protocol filled in.
    """

    host: HostPattern
    port: int | None = None
    protocol: RuleProtocol | None = None
    methods: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    max_upload: int | None = None
    max_rate: Rate | None = None
    action: Action | None = None
    allow_foreign_credentials: bool = False
    ignore: tuple[str, ...] = ()
    tokens_from: tuple[HostPattern, ...] = ()
    """The hosts whose tokens, issued in this run, may be sent under this rule."""
    api: ModelApi | None = None
    mcp: McpRule | None = None
    graphql: GraphqlRule | None = None
    text: str
    """The rule on one line, as the run's policy.yaml has it."""
    source: str
    """`file:line`, or the flag that gave it."""

    @property
    def body_format(self) -> str | None:
        """The key by which it decides on bodies. It has at most one."""
        return "api" if self.api else "mcp" if self.mcp else "graphql" if self.graphql else None


class HostedTool(Struct, frozen=True):
    """A tool that runs at a model's provider."""

    name: str
    domains: tuple[str, ...] = ()
    """The only ones that it may reach. Empty: any."""


class ModelPrice(Struct, frozen=True):
    """An entry of `models.prices`, in US dollars for a million tokens."""

    name: str
    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class Models(Struct, frozen=True, kw_only=True):
    """The policy's `models`, for every rule with `api`."""

    allow: tuple[str, ...] | None = None
    """Names, where `*` stands for any text. None: any."""
    hosted_tools: tuple[HostedTool, ...] = ()
    max_tokens: int | None = None
    max_cost: float | None = None
    """US dollars."""
    prices: tuple[ModelPrice, ...] = ()
    source: str = ""
    is_ceilings: bool = False
    """Then `source` is that ceiling's file."""


class Place(Struct, frozen=True):
    """Where in a request a dummy is swapped. A header's name is in lower case.

    A path's name is a pattern with `{}` where the value stands, such as `/bot{}/**`.
    """

    kind: Literal["header", "query", "field", "path", "message"]
    name: str


DEFAULT_PLACES = tuple(
    Place("header", name)
    for name in ("authorization", "x-api-key", "api-key", "x-goog-api-key", "private-token")
)


class Origin(Struct, frozen=True):
    """Where on the host a secret is read from. A file's path is absolute."""

    kind: Literal["env", "file", "command", "profile"]
    value: str
    folder: str = ""
    """The folder that a command runs in: its policy file's."""


class KindSettings(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """What one kind of credential has of its own. The tag is the policy's `kind`."""

    narrowing: ClassVar[tuple[str, ...]] = ()
    """Its lists that stand for "all" when they are empty. Any other then allows nothing."""

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)


class AwsSettings(KindSettings, frozen=True, kw_only=True, tag="aws"):
    """The workload signs with dummies, and the gateway signs again."""

    may_issue: tuple[str, ...] = ()
    """Calls such as `sts:AssumeRole`, whose answer gives the workload a real credential."""


class OauthSettings(KindSettings, frozen=True, kw_only=True, tag="oauth"):
    """Egress gets access tokens from an OAuth server, and renews them."""

    narrowing = ("scopes", "resource")

    token_url: str
    client_id: str
    client_auth: Literal["basic", "body", "none"] | None = None
    """None: either. With `none` the client has no secret, and the origin is the refresh token's."""
    refresh_token: Origin | None = None
    scopes: tuple[str, ...] = ()
    audience: str | None = None
    resource: tuple[str, ...] = ()


class GithubAppSettings(KindSettings, frozen=True, kw_only=True, tag="github-app"):
    """Egress gets an installation's tokens with the app's key, and renews them."""

    narrowing = ("repositories", "permissions")

    app_id: str
    api_url: str
    installation_id: str | None = None
    repositories: tuple[str, ...] = ()
    """As OWNER/NAME, all of one owner. A name may hold a `*`."""
    permissions: tuple[tuple[str, str], ...] = ()

    @property
    def narrowed_to(self) -> tuple[str, ...]:
        """The names to ask GitHub for, which takes no pattern. Empty: all that the app has."""
        names = tuple(each.partition("/")[2] for each in self.repositories)
        return () if any("*" in name for name in names) else names


class MintedSettings(KindSettings, frozen=True, kw_only=True, tag="minted"):
    """The workload signs in, and gets dummies for the tokens that are issued."""

    by: tuple[Rule, ...]
    """The login endpoints, each with its one path."""
    tokens: tuple[str, ...] = ()
    """Fields of their answers that hold a token, besides those with a usual name."""


class Binding(Struct, frozen=True, kw_only=True):
    """An entry of `credentials`."""

    name: str
    origin: Origin
    ttl: float | None = None
    hosts: tuple[Rule, ...] = ()
    places: tuple[Place, ...] = DEFAULT_PLACES
    kind: AwsSettings | OauthSettings | GithubAppSettings | MintedSettings | None = None
    """None: a value that is swapped as it is."""
    source: str = ""

    @property
    def origins(self) -> tuple[Origin, ...]:
        """Every place that a secret of it is read from."""
        if isinstance(self.kind, MintedSettings):
            return ()
        second = self.kind.refresh_token if isinstance(self.kind, OauthSettings) else None
        return (self.origin, second) if second and second != self.origin else (self.origin,)

    @property
    def token_url(self) -> str | None:
        """Where the host asks for its tokens, if it does."""
        if isinstance(self.kind, GithubAppSettings):
            return self.kind.api_url
        return self.kind.token_url if isinstance(self.kind, OauthSettings) else None

    def swaps(self) -> set[tuple[str, Place]]:
        """Where its dummy is swapped, in a form that can be compared with another policy's."""
        by = self.kind.by if isinstance(self.kind, MintedSettings) else ()
        renewing = {(rule.text, Place("field", "refresh_token")) for rule in by}
        return renewing | {(rule.text, place) for rule in self.hosts for place in self.places}


class Leaks(Struct, frozen=True, kw_only=True):
    protect: tuple[Origin, ...] = ()
    patterns: dict[str, str] = field(default_factory=dict)
    action: Action = "block"
    allow_foreign_credentials: bool = False
    ignore: tuple[str, ...] = ()
    """Waived `pattern` findings: the names of formats, and fingerprints as `sha256:HEX`."""

    def action_under(self, rules: Iterable[Rule]) -> Action:
        """`rules` are the `allow` rules that cover an attempt."""
        return strictest_action(rules) or self.action

    def allows_foreign_under(self, rules: Iterable[Rule]) -> bool:
        return self.allow_foreign_credentials or any(r.allow_foreign_credentials for r in rules)


def strictest_action(rules: Iterable[Rule]) -> Action | None:
    actions = (rule.action for rule in rules if rule.action)
    return min(actions, key=ACTIONS_BY_STRICTNESS.index, default=None)


Severity = Literal["low", "medium", "high", "critical"]


class Pin(Struct, frozen=True):
    """One version from a lock file, with its files' hashes as `algorithm:hex`."""

    name: str
    version: str
    hashes: tuple[str, ...] = ()
    unhashed: tuple[str, ...] = ()
    """The names of its files for which the lock file has no hash."""
    files: tuple[str, ...] = ()
    """If there are any, the hashes are for the files of these names alone."""


class AdvisoryIndex(Struct, frozen=True):
    """What one source of OSV records says of one ecosystem. registries/advisories.py reads it."""

    path: str
    sha256: str
    """Of what the index holds, so the same for the same records in a folder and in a zip."""
    records: int
    buckets: tuple[bytes, ...]


class Registry(Struct, frozen=True, kw_only=True):
    """An entry of `registries`. An ecosystem can have several."""

    ecosystem: str
    url: str | None = None
    """None until it has been found, which happens before a run starts."""
    private: bool = True
    """Whether the index may be at a private address."""
    addresses: tuple[str, ...] = ()
    credential: str | None = None
    packages: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    lockfiles: tuple[str, ...] = ()
    pins: tuple[Pin, ...] | None = None
    min_age: float | None = None
    min_age_except: tuple[str, ...] = ()
    as_of: str | None = None
    """A day, or a moment with its zone, in ISO 8601."""
    advisories: tuple[str, ...] = ()
    """Absolute paths of OSV records."""
    advisories_severity: Severity | None = None
    advisories_except: tuple[str, ...] = ()
    advisory_indexes: tuple[AdvisoryIndex, ...] = ()
    """Empty until `advisories` have been read, which happens before a run starts."""
    scopes: tuple[str, ...] = ()
    scopes_elsewhere: tuple[tuple[str, str], ...] = ()
    """Scopes that are refused here, each with its own registry's URL."""
    aliases: tuple[str, ...] = ()
    options: tuple[tuple[str, bool | str | tuple[str | tuple[str, str], ...]], ...] = ()
    """The values of its ecosystem's own keys, but for those that are fields above."""
    source: str = ""
    ceilings: "tuple[Registry, ...]" = ()
    """The ceilings' entries that a package must pass too. Each has its ceiling as `source`."""

    def option(self, key: str) -> Any:
        """The value of one of its ecosystem's own keys. It is false if the key is not set."""
        return getattr(self, key) if key in self.__struct_fields__ else dict(self.options).get(key)

    def with_options(self, values: Mapping[str, Any]) -> "Registry":
        fields = {key: value for key, value in values.items() if key in self.__struct_fields__}
        merged = sorted({**dict(self.options), **values}.items())
        options = tuple((key, value) for key, value in merged if value and key not in fields)
        return replace(self, options=options, **fields)


class Repository(Struct, frozen=True, kw_only=True):
    """An entry of `git`."""

    url: str
    push: tuple[str, ...] = ()
    force: tuple[str, ...] = ()
    delete: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    allow_forge_api: bool = False
    pull_requests: bool = False
    credential: str | None = None
    addresses: tuple[str, ...] = ()
    source: str = ""


class UpstreamProxy(Struct, frozen=True):
    host: Host
    port: int
    tls: bool = False
    credential: str | None = None
    no_proxy: tuple[str, ...] = ()
    """Host patterns and ranges of addresses that are dialled directly."""


class Upstream(Struct, frozen=True, kw_only=True):
    ca: tuple[str, ...] = ()
    """Absolute paths of PEM files."""
    proxy: UpstreamProxy | None = None
    hosts: dict[Host, str] = field(default_factory=dict)
    addresses: tuple[str, ...] = ()
    """Private ranges that any allowed name may resolve to, as a VPN's stand-in addresses."""


class Mount(Struct, frozen=True):
    source: str
    target: str
    writable: bool = False


class Limits(Struct, frozen=True, kw_only=True):
    cpus: float = 2
    memory: int = 4 * 10**9
    pids: int = 1024
    disk: int = 20 * 10**9
    timeout: float = 8 * 3600


class PublishedPort(Struct, frozen=True):
    host_port: int
    """On the host's loopback."""
    port: int

    def __str__(self) -> str:
        """As a policy or a flag has it."""
        return str(self.port) if self.host_port == self.port else f"{self.host_port}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://localhost:{self.host_port}"


class SandboxSettings(Struct, frozen=True, kw_only=True):
    backend: Literal["docker", "kubernetes"] | None = None
    """None is Docker."""
    namespace: str | None = None
    runtime: str | None = None
    """One of Docker's runtimes, or on Kubernetes a RuntimeClass."""
    image: str | None = None
    user: str | None = None
    workspace: str | None = None
    ignored: Literal["keep", "skip"] = "keep"
    """Whether the workspace's git-ignored files are copied in and brought back."""
    keep: tuple[str, ...] = ()
    """Globs of workspace files that are copied although they look like secrets."""
    hide: tuple[str, ...] = ()
    """Globs of workspace files that are left out of the copy."""
    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    host_ports: tuple[int, ...] = ()
    publish: tuple[PublishedPort, ...] = ()
    setup: tuple[str, ...] = ()
    """Shell commands that are run once, as root. Their result is kept as an image."""
    limits: Limits = Limits()


class SourceFile(Struct, frozen=True):
    """A file that a policy was read from."""

    path: str
    sha256: str
    is_preset: bool = False


class Written(Struct, frozen=True, eq=False):
    """Where a policy was written. Policies that say the same are equal, wherever that was."""

    sources: tuple[SourceFile, ...] = ()
    """Its own files, includes and presets, in the order in which they were read."""
    lines: dict[str, str] = field(default_factory=dict)
    """`file:line` for each key that it gives, as `sandbox.user`, and for `KEY=ENTRY` of a list."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Written)

    def __hash__(self) -> int:
        return 0


class Ceiling(Struct, frozen=True, kw_only=True):
    """A policy that bounds another. It grants nothing."""

    path: str
    policy: "Policy"
    model_rules: tuple[Rule, ...] = ()
    """The model APIs that the presets know, which it holds even if no rule says `api`."""
    usual_registries: tuple[Registry, ...] = ()
    """For its entries with no `url`: where this machine's clients would go."""

    def sets(self, key: str) -> bool:
        """A key that it lacks sets no bound."""
        return key in self.policy.lines

    def bounds(self, section: str, key: str) -> bool:
        """Also if the section is there and empty: like `allow: []`, it then permits nothing."""
        within = (each for each in self.policy.lines if each.startswith(f"{section}."))
        return self.sets(f"{section}.{key}") or (self.sets(section) and not any(within))

    def line_of(self, key: str) -> str:
        """Where it has the key, or else the nearest one above it."""
        while key and not self.sets(key):
            key = key.rpartition(".")[0]
        return self.policy.lines.get(key, self.path)


class Audit(Struct, frozen=True, kw_only=True):
    capture: tuple[HostPattern, ...] = ()
    otlp: tuple[str, ...] = ()
    """The URLs of collectors."""


class Policy(Struct, frozen=True, kw_only=True):
    task: str | None = None
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    credentials: tuple[Binding, ...] = ()
    leaks: Leaks = Leaks()
    models: Models = Models()
    registries: tuple[Registry, ...] = ()
    git: tuple[Repository, ...] = ()
    upstream: Upstream = Upstream()
    addons: tuple[str, ...] = ()
    """Absolute paths of mitmproxy scripts, in the order in which they run."""
    audit: Audit = Audit()
    sandbox: SandboxSettings = SandboxSettings()
    files: tuple[str, ...] = ()
    """Every file that was read to make it, so that none of them is mounted writable."""
    includes: tuple[str, ...] = ()
    """The files that the policy's own file includes, as absolute paths."""
    written: Written = field(default_factory=Written)
    ceilings: tuple[Ceiling, ...] = ()

    @property
    def lines(self) -> dict[str, str]:
        return self.written.lines

    def line_of(self, key: str, entry: object = None) -> str | None:
        return self.lines.get(key if entry is None else f"{key}={entry}")

    def by_ecosystem(self) -> dict[str, tuple[Registry, ...]]:
        names = dict.fromkeys(entry.ecosystem for entry in self.registries)
        return {name: tuple(r for r in self.registries if r.ecosystem == name) for name in names}
