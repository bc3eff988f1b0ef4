"""The records of the audit log: one struct for each event, for the writer and for every reader.

audit/schema.json is generated from these. A reader must also take the logs of other releases, so
every field has a default, and a set of words is plain text here and an `enum` only in the schema.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypedDict,
    get_args,
    get_type_hints,
)

from msgspec import Meta, Struct

FORMAT_VERSION = 1
FIRST_PREV = "0" * 64
SIGNATURE_MARK = b',"signature":"'
"""A signature is a line's last field, and covers the line as it would be without it."""
CUT_MARK = "[...cut]"
"""Ends a text or a list that was too long to record whole."""
MASK = "[masked]"
"""Stands for whatever a finding matched."""
MAX_HOSTS = 1000
"""Keeps the `end` record small, however many hosts a workload tries."""
OTHER_HOSTS = "(other hosts)"


def doc(description: str, *, optional: bool = False, **schema: object) -> Meta:
    """Describes a field. An optional one is left out of the line while it has its default."""
    return Meta(description=description, extra={"optional": optional}, extra_json_schema=schema)


def optional_fields(kind: type) -> set[str]:
    hints = get_type_hints(kind, include_extras=True)
    return {
        name
        for name, hint in hints.items()
        for meta in getattr(hint, "__metadata__", ())
        if meta.extra == {"optional": True}
    }


_SHA256 = "^[0-9a-f]{64}$"
_SIGNATURE = "^[A-Za-z0-9+/]{86}==$"
_TIME = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$"
_FINDING_OUTCOMES = ["blocked", "redacted", "sent", "ignored"]

RunOutcome = Literal["exited", "timeout", "stopped", "failed"]
Text = str | None
Cut = Literal["[...cut]"]
"""CUT_MARK, which any list may end in, whatever its other items are."""
Amount = Annotated[int, Meta(ge=0, le=2**62)]
Id = Annotated[int, doc("Shared by the records of one attempt or command.", minimum=0)]
ReasonCode = Annotated[Text, doc("A refusal's code.")]
Message = Annotated[Text, doc("A refusal in words.", optional=True)]
Fix = Annotated[Text, doc("With `message`: the line of policy that would allow it.", optional=True)]
Advice = Annotated[Text, doc("What the user should know of it.", optional=True)]
Error = Annotated[Text, doc("What failed, if anything did.")]
Account = Annotated[Text, doc("The account in the sandbox.")]


def uncut[T](items: Iterable[T | Cut]) -> list[T]:
    """A list's items, without the mark that says that there were more."""
    return [item for item in items if not isinstance(item, str)]


class Finding(Struct, frozen=True, gc=False):
    """What a scan found, in a form that is safe to record."""

    kind: Annotated[str, doc("dummy, credential, protected, pattern or foreign.")] = ""
    name: Annotated[str, doc("What was found; never the text that matched.")] = ""
    where: Annotated[str, doc("The part of the attempt that held it.")] = ""
    encoding: Annotated[str, doc("How it was disguised.")] = ""
    outcome: Annotated[str, doc("What became of it.", enum=_FINDING_OUTCOMES)] = ""
    fingerprint: Annotated[
        Text, doc("Of a pattern, for leaks.ignore.", optional=True, pattern="^sha256:[0-9a-f]{16}$")
    ] = None
    commit: Annotated[Text, doc("In a push: the commit that holds it.", optional=True)] = None
    file: Annotated[Text, doc("In a push: the file that holds it.", optional=True)] = None

    @property
    def is_leak(self) -> bool:
        """A finding that the policy waives is recorded, and is no leak."""
        return self.outcome != "ignored"

    @property
    def is_piece(self) -> bool:
        """Whether it is a part of a value that was sent a little at a time."""
        return self.encoding.endswith("pieces")


class Call(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a request asks for, as a rule on its body read it."""

    api: Annotated[str, doc("anthropic, openai, gemini, mcp, graphql or pull_requests.")] = ""
    model: Annotated[Text, doc("The model asked for.", optional=True)] = None
    tool: Annotated[Text, doc("An MCP tool, or a provider's hosted tool.", optional=True)] = None
    operation: Annotated[
        Text,
        doc(
            "A GraphQL root field, an MCP method, what a forge is asked, the method for `url`, "
            "or `offline web_search`.",
            optional=True,
        ),
    ] = None
    kind: Annotated[Text, doc("In GraphQL: query, mutation or subscription.", optional=True)] = None
    url: Annotated[
        Text, doc("What a model's provider is asked to reach, without its query.", optional=True)
    ] = None


FirstCall = Annotated[Call | None, doc("What it asks for.", optional=True, type="object")]
MoreCalls = Annotated[tuple[Call | Cut, ...], doc("What else it asks for.", optional=True)]


class CallFields(TypedDict):
    call: Call | None
    more_calls: tuple[Call | Cut, ...]


def call_fields(calls: Sequence[Call]) -> CallFields:
    return {"call": calls[0] if calls else None, "more_calls": tuple(calls[1:])}


class Usage(Struct, frozen=True, gc=False):
    """What a call to a model used, or several calls together."""

    input_tokens: Annotated[Amount, doc("With those read from a cache or written to it.")] = 0
    output_tokens: Annotated[Amount, doc("With the model's reasoning.")] = 0
    cost: Annotated[float | None, doc("In US dollars. Null if no price is known.")] = None
    cached_tokens: Annotated[Amount, doc("The part of the input that was read from a cache.")] = 0
    model: Annotated[Text, doc("Null for several.")] = None
    estimated: Annotated[bool, doc("An answer lacked its figures, so these are a guess.")] = False
    calls: Annotated[Amount, doc("How many calls it is the sum of.")] = 1
    unpriced: Annotated[Amount, doc("How many of them `cost` leaves out.")] = 0
    most_tokens: Annotated[int | None, doc("If estimated: what `max_tokens` counts.")] = None
    most_cost: Annotated[float | None, doc("If estimated: what `max_cost` counts.")] = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def tokens_at_most(self) -> int:
        return max(self.tokens, self.most_tokens or 0)

    @property
    def cost_at_most(self) -> float:
        return max(self.cost or 0, self.most_cost or 0)

    def __add__(self, other: "Usage") -> "Usage":
        costs = [each.cost for each in (self, other) if each.cost is not None]
        estimated = self.estimated or other.estimated
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            round(sum(costs), 9) if costs else None,
            self.cached_tokens + other.cached_tokens,
            other.model if self.model == other.model or not self.calls else None,
            estimated,
            self.calls + other.calls,
            self.unpriced + other.unpriced,
            self.tokens_at_most + other.tokens_at_most if estimated else None,
            round(self.cost_at_most + other.cost_at_most, 9) if estimated and costs else None,
        )


Used = Annotated[Usage | None, doc("Of the calls to a model.", optional=True, type="object")]


class Capture(Struct, frozen=True, gc=False):
    """The SHA-256 of each part of an exchange that was kept, which names its file in captures/."""

    request: Annotated[Text, doc("The body. Null if there is none.", pattern=_SHA256)] = None
    response: Annotated[Text, doc("The body. Null if there is none.", pattern=_SHA256)] = None
    headers: Annotated[Text, doc("Those of both, as JSON.", pattern=_SHA256)] = None
    cut: Annotated[tuple[str, ...], doc("Of request and response, those not kept whole.")] = ()

    @property
    def hashes(self) -> list[str]:
        return [each for each in (self.request, self.response, self.headers) if each]


class Traffic(Struct):
    """The traffic to one host."""

    requests: Annotated[Amount, doc("Attempts.")] = 0
    bytes_up: Annotated[Amount, doc("Sent.")] = 0
    bytes_down: Annotated[Amount, doc("Received.")] = 0


class Totals(Traffic):
    """The sums that close a run's log."""

    refusals: Annotated[Amount, doc("Refused or cut off.")] = 0
    leaks: Annotated[Amount, doc("Attempts with a finding that is not ignored.")] = 0
    dns: Annotated[Amount, doc("Questions.")] = 0
    hosts: dict[str, Traffic] = {}
    credentials: Annotated[dict[str, tuple[str, ...]], doc("The hosts that got each.")] = {}

    def add_traffic(self, host: str, bytes_up: int, bytes_down: int) -> None:
        listed = host in self.hosts or len(self.hosts) < MAX_HOSTS
        traffic = self.hosts.setdefault(host if listed else OTHER_HOSTS, Traffic())
        traffic.requests += 1
        traffic.bytes_up += bytes_up
        traffic.bytes_down += bytes_down
        self.bytes_up += bytes_up
        self.bytes_down += bytes_down

    def add_use(self, credential: str, host: str) -> None:
        hosts = self.credentials.get(credential, ())
        if len(hosts) < MAX_HOSTS and host not in hosts:
            self.credentials[credential] = (*hosts, host)


class GivenMount(TypedDict, total=False):
    """A file, folder or volume that the workload could see."""

    source: str
    target: str
    writable: bool


class GivenPort(TypedDict, total=False):
    """A port of the workload, and the port on the host's loopback that led to it."""

    host_port: int
    port: int


class Given(TypedDict, total=False):
    """What the workload was given. Variables and credentials are only named."""

    workspace: Text
    mounts: list[GivenMount | Cut]
    host_ports: list[int | Cut]
    publish: list[GivenPort | Cut]
    env: list[str]
    credentials: list[str]


class GivenLimits(TypedDict, total=False):
    """The sandbox's limits, in CPUs, bytes, processes and seconds."""

    cpus: int | float
    memory: int
    pids: int
    disk: int
    timeout: int | float


class GivenRegistry(TypedDict):
    """An entry of the policy's `registries`."""

    ecosystem: str
    url: Text


class RunKey(TypedDict):
    """The key that signs this log, and the user's signature for it."""

    algorithm: Annotated[str, doc("Of both keys.", const="ed25519")]
    public: Annotated[str, doc("The run's public key: base64 of its DER SubjectPublicKeyInfo.")]
    signer: Annotated[str, doc("The fingerprint of the user's key.")]
    voucher: Annotated[str, doc("Ed25519, in base64.", pattern=_SIGNATURE)]


class AddonScript(Struct, frozen=True):
    """A script of the policy's `addons`."""

    path: str
    sha256: Annotated[str, doc("Of its content.", pattern=_SHA256)]


class PolicyFile(Struct, frozen=True):
    """A file that a policy was read from."""

    path: str
    sha256: Annotated[str, doc("Of its content.", pattern=_SHA256)]


class CeilingFile(PolicyFile, frozen=True, omit_defaults=True):
    """A ceiling that the run was under."""

    includes: Annotated[
        tuple[PolicyFile | Cut, ...], doc("The files and lock files that it reads.", optional=True)
    ] = ()
    presets: Annotated[tuple[PolicyFile | Cut, ...], doc("Those it includes.", optional=True)] = ()


class Record(Struct, frozen=True, kw_only=True, gc=False):
    """A line of the audit log. The writer fills in these fields, which every event has.

    Programs that use the API go through all records alike, so a field that only other events have
    reads as None, or as empty. Egress's own code asks for the type: mypy holds it to that.
    """

    v: Annotated[int, doc("The format's version.", const=FORMAT_VERSION)] = 0
    seq: Annotated[int, doc("The line's number, from 0.", minimum=0)] = -1
    time: Annotated[str, doc("UTC, RFC 3339.", pattern=_TIME)] = ""
    run: Annotated[str, doc("The run's id.")] = ""
    task: Annotated[Text, doc("The policy's task.")] = None
    prev: Annotated[str, doc("The SHA-256 of the line before.", pattern=_SHA256)] = ""
    signature: Annotated[Text, doc("Ed25519, in base64.", optional=True, pattern=_SIGNATURE)] = None

    @property
    def event(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def leaks(self) -> tuple[Finding, ...]:
        """Its findings, without those that the policy waives."""
        return tuple(found for found in getattr(self, "findings", ()) if found.is_leak)

    @property
    def calls(self) -> list[Call]:
        """`call` and `more_calls`."""
        first = getattr(self, "call", None)
        return [first, *uncut(getattr(self, "more_calls", ()))] if first else []


class UnknownRecord(Record, frozen=True, kw_only=True):
    """A later release's event, or a damaged line."""

    event: str


def _event_of(class_name: str) -> str:
    return class_name.removesuffix("Record").lower()


class _Tagged(Record, frozen=True, tag_field="event", tag=_event_of):
    """An event that this release knows."""


class StartRecord(_Tagged, frozen=True, kw_only=True):
    """The first record."""

    mode: Annotated[str, doc("sandbox, compose or proxy.")] = ""
    user: Annotated[Text, doc("The account that started it.", optional=True)] = None
    machine: Annotated[Text, doc("The host's name.", optional=True)] = None
    ci: Annotated[Text, doc("The URL of the CI job that started it.", optional=True)] = None
    name: Annotated[Text, doc("The sandbox's, if it has one.", optional=True)] = None
    previous: Annotated[Text, doc("The id of that name's run before.", optional=True)] = None
    previous_sha256: Annotated[
        Text, doc("Of the last line of that run's log.", optional=True, pattern=_SHA256)
    ] = None
    setup_runs: Annotated[
        tuple[str, ...], doc("The runs that made the image, by `sandbox.setup`.", optional=True)
    ] = ()
    is_setup: Annotated[bool, doc("It runs setup steps, to make an image.", optional=True)] = False
    command: tuple[str, ...] | None = None
    image: Annotated[Text, doc("Its id. Under Compose, each image's, with spaces between.")] = None
    image_name: Annotated[Text, doc("The image, as it was named.", optional=True)] = None
    backend: Annotated[Text, doc("docker or kubernetes.", optional=True)] = None
    engine: Annotated[Text, doc("The engine or the cluster, in words.", optional=True)] = None
    runtime: Annotated[Text, doc("The workload's, such as runc or runsc.", optional=True)] = None
    weaker: Annotated[
        tuple[str, ...], doc("What this platform could not keep, in sentences.", optional=True)
    ] = ()
    grants: Given | None = None
    limits: GivenLimits | None = None
    self_check: Annotated[
        dict[str, bool] | None, doc("Each check of the isolation, and whether it passed.")
    ] = None
    services: Annotated[
        dict[str, str], doc("Under Compose: each service, with its image's id.", optional=True)
    ] = {}
    registries: list[GivenRegistry | Cut] = []
    addons: Annotated[
        tuple[AddonScript | Cut, ...], doc("The scripts that saw the traffic.", optional=True)
    ] = ()
    sources: Annotated[
        tuple[PolicyFile | Cut, ...], doc("The policy's files and presets.", optional=True)
    ] = ()
    advisories: Annotated[
        tuple[PolicyFile | Cut, ...],
        doc("Each source of them, with the hash of what it said of an ecosystem.", optional=True),
    ] = ()
    ceilings: Annotated[
        tuple[CeilingFile | Cut, ...], doc("The ceilings that it was under.", optional=True)
    ] = ()
    policy_sha256: Annotated[str, doc("Of the run's policy.yaml.", pattern=_SHA256)] = ""
    version: Annotated[str, doc("Egress's version.")] = ""
    key: Annotated[RunKey | None, doc("Signs this log.", type="object")] = None


class AttemptRecord(_Tagged, frozen=True, kw_only=True):
    """A request, a connection or a DNS question."""

    host: Annotated[Text, doc("The name asked for.")] = None
    findings: tuple[Finding, ...] = ()
    count: Annotated[
        Amount,
        doc("How many attempts it stands for, if not one.", optional=True, exclusiveMinimum=0),
    ] = 1
    folded: Annotated[
        bool, doc("It stands for attempts that differed, so its details are null.", optional=True)
    ] = False


class DecisionRecord(AttemptRecord, frozen=True, kw_only=True):
    """A request or a connection, with what the gateway decided."""

    id: Id = 0
    decision: Annotated[str, doc("Whether it may leave.", enum=["allow", "deny"])] = ""
    reason: ReasonCode = None
    rule: Annotated[Text, doc("The rule as policy.yaml has it.")] = None
    source: Annotated[Text, doc("The rule's file and line, or its flag.")] = None
    protocol: str = ""
    port: Annotated[int | None, doc("The port asked for.", minimum=0)] = None
    address: Annotated[Text, doc("The address dialled or tried.")] = None
    message: Message = None
    fix: Fix = None

    @property
    def let_out(self) -> bool:
        """Whether the gateway went on to the far side for it."""
        return self.decision == "allow" and not getattr(self, "unused", False)


class RequestRecord(DecisionRecord, frozen=True, kw_only=True):
    """An HTTP request was decided."""

    protocol: Annotated[str, doc("The URL's scheme.", enum=["http", "https", "ws", "wss"])] = ""
    by: Annotated[str, doc("Who made it.", enum=["workload", "gateway"])] = ""
    method: Annotated[Text, doc("As sent.")] = None
    path: Annotated[Text, doc("As sent, each byte as one Latin-1 character.")] = None
    query: Annotated[Text, doc("Without its question mark.")] = None
    has_body: Annotated[bool, doc("Whether the request announced a body.")] = False
    credentials: Annotated[tuple[str, ...], doc("The names of those that were put in.")] = ()
    unscanned: Annotated[
        bool, doc("The run ended before its scan did, so findings may be missing.", optional=True)
    ] = False
    call: FirstCall = None
    more_calls: MoreCalls = ()


class ConnectionRecord(DecisionRecord, frozen=True, kw_only=True):
    """Anything else tried to leave."""

    protocol: Annotated[
        str, doc("tcp, tls, udp, icmp, ip-N for another IP protocol, or ip for unread packets.")
    ] = ""
    unused: Annotated[
        bool, doc("The client closed it before any request, so nothing left.", optional=True)
    ] = False


class DnsRecord(AttemptRecord, frozen=True, kw_only=True):
    """A name was asked for. No question leaves."""

    type: Annotated[Text, doc("A, AAAA, TXT and so on.")] = None
    listed: Annotated[bool, doc("Whether the policy names the host.")] = False
    notice: Advice = None


class FindingRecord(_Tagged, frozen=True, kw_only=True):
    """Something was found later in a stream."""

    id: Id = 0
    findings: tuple[Finding, ...] = ()


class CallRecord(_Tagged, frozen=True, kw_only=True):
    """A message of an allowed WebSocket was decided on, and is about to leave."""

    id: Id = 0
    call: FirstCall = None
    more_calls: MoreCalls = ()


class UsageRecord(_Tagged, frozen=True, kw_only=True):
    """A call to a model ended, in a WebSocket. Its `response` record has the sum."""

    id: Id = 0
    usage: Annotated[Usage | None, doc("Of this call.", type="object")] = None


class ResponseRecord(_Tagged, frozen=True, kw_only=True):
    """An allowed request or connection ended."""

    id: Id = 0
    status: Annotated[int | None, doc("The HTTP status.", minimum=0)] = None
    error: Error = None
    reason: ReasonCode = None
    message: Message = None
    fix: Fix = None
    call: Annotated[
        Call | None, doc("What a WebSocket's refused message asked.", optional=True, type="object")
    ] = None
    notice: Advice = None
    kept: Annotated[
        tuple[str, ...], doc("The minted tokens in the answer, as `NAME:field`.", optional=True)
    ] = ()
    document: Annotated[
        bool, doc("The origin answered with JSON, HTML or an event stream.", optional=True)
    ] = False
    bytes_up: Annotated[Amount, doc("URL, headers and body.")] = 0
    bytes_down: Annotated[Amount, doc("Received.")] = 0
    ms: Annotated[float, doc("How long it took.", minimum=0)] = 0
    usage: Used = None
    capture: Annotated[
        Capture | None, doc("Under `audit.capture`.", optional=True, type="object")
    ] = None


class PackageRecord(_Tagged, frozen=True):
    """A package's file was fetched."""

    ecosystem: Annotated[str, doc("Its key in the policy's `registries`.")] = ""
    name: str = ""
    version: str = ""
    file: str = ""
    sha256: Annotated[Text, doc("Null if only a part was fetched.", pattern=_SHA256)] = None
    registry: Annotated[Text, doc("The URL of the entry that served it.", optional=True)] = None
    id: Id = 0


class PushRecord(_Tagged, frozen=True):
    """A ref was pushed."""

    repo: str = ""
    ref: str = ""
    old: str = ""
    new: str = ""
    accepted: Annotated[bool, doc("Whether the server said that it took it.")] = False
    id: Id = 0


class GrantRecord(_Tagged, frozen=True, kw_only=True):
    """The policy changed live, or a port was published."""

    id: Annotated[int | None, doc("Of a `publish`.", optional=True, minimum=0)] = None
    action: Annotated[
        str, doc("What was done.", enum=["approve", "refuse", "revoke", "publish"])
    ] = ""
    rule: Annotated[
        str, doc("Or `tool NAME on HOST/PATH`. For `publish`, the ports as `[HOST_PORT:]PORT`.")
    ] = ""
    user: Annotated[str, doc("Who did it.")] = ""
    until: Annotated[Text, doc("RFC 3339; null is the rest of the run.")] = None


class CredentialRecord(_Tagged, frozen=True, kw_only=True):
    """Egress asked a server for a credential's token. It comes before the token's first use."""

    name: Annotated[str, doc("The credential.")] = ""
    action: Annotated[str, doc("minted, renewed, reused (from another run) or failed.")] = ""
    url: Annotated[str, doc("The token endpoint, or GitHub's API.")] = ""
    expires: Annotated[Text, doc("RFC 3339, if the server told.")] = None
    error: Error = None


class ExecRecord(_Tagged, frozen=True, kw_only=True):
    """A command was started in a live sandbox. An exit record gives its status."""

    id: Id = 0
    command: tuple[str, ...] = ()
    user: Account = None
    path: Annotated[Text, doc("Its working folder.")] = None


class ExitRecord(_Tagged, frozen=True, kw_only=True):
    """The command of the exec record with this id ended."""

    id: Id = 0
    status: Annotated[int | None, doc("Its exit status, if it has one.")] = None
    error: Annotated[Text, doc("Why it did not end by itself.")] = None
    ms: Annotated[float | None, doc("How long it ran.", optional=True, minimum=0)] = None


class FileRecord(_Tagged, frozen=True, kw_only=True):
    """A file in a live sandbox was read or written from outside."""

    id: Id = 0
    path: Annotated[str, doc("In the sandbox.")] = ""
    direction: Annotated[str, doc("read, write or delete.")] = ""
    sha256: Annotated[Text, doc("Of its content.", pattern=_SHA256)] = None
    size: Annotated[Amount | None, doc("In bytes.")] = None
    user: Account = None
    error: Error = None


class CheckpointRecord(_Tagged, frozen=True):
    """Signs everything so far."""


class EndRecord(_Tagged, frozen=True, kw_only=True):
    """The last record."""

    outcome: Annotated[str, doc("How the run ended.", enum=list(get_args(RunOutcome)))] = ""
    status: Annotated[int | None, doc("The workload's exit status.")] = None
    totals: Annotated[Totals | None, doc("For the whole run.", type="object")] = None
    message: Annotated[Text, doc("Why it was stopped or failed.")] = None
    usage: Used = None
    changes_sha256: Annotated[
        Text, doc("Of workspace/changes.json.", optional=True, pattern=_SHA256)
    ] = None


HostRecord = ExecRecord | ExitRecord | FileRecord | GrantRecord
"""What the host does in a live sandbox."""
SignedRecord = StartRecord | CheckpointRecord | EndRecord
KnownRecord = (
    SignedRecord
    | RequestRecord
    | ConnectionRecord
    | DnsRecord
    | FindingRecord
    | CallRecord
    | UsageRecord
    | ResponseRecord
    | PackageRecord
    | PushRecord
    | CredentialRecord
    | HostRecord
)


def fields_of(record: Record) -> dict[str, Any]:
    """What its line says, apart from what the chain adds."""
    always, optional = _layout(type(record))
    fields = {name: getattr(record, name) for name in always}
    for name, default in optional:
        # A refusal's words always come with a `fix`, which is null if nothing would allow it.
        if (value := getattr(record, name)) != default or (name == "fix" and "message" in fields):
            fields[name] = value
    return fields


@cache
def _layout(kind: type[Record]) -> tuple[list[str], list[tuple[str, object]]]:
    """The fields that are always written, and the optional ones with their defaults."""
    own = [name for name in kind.__struct_fields__ if name not in Record.__struct_fields__]
    optional = optional_fields(kind)
    return (
        ["event", *(name for name in own if name not in optional)],
        [(name, getattr(kind(), name)) for name in own if name in optional],
    )


KINDS: dict[str, type[Record]] = {kind().event: kind for kind in get_args(KnownRecord)}

# Gives Record a class attribute for each event's field, which an event's own field overrides.
_NEVER_NONE = {
    *("findings", "credentials", "addons", "more_calls", "count", "bytes_up", "bytes_down"),
    *("has_body", "unused", "unscanned", "folded", "document", "kept"),
}
for _kind in KINDS.values():
    for _name in set(_kind.__struct_fields__).difference(Record.__struct_fields__):
        _empty = getattr(_kind(), _name) if _name in _NEVER_NONE else None
        setattr(Record, _name, _empty)

if TYPE_CHECKING:

    class AnyRecord(Record, frozen=True):
        """`egress.Record`: the same class, on which a type checker allows any event's fields."""

        def __getattr__(self, name: str) -> Any: ...
else:
    AnyRecord = Record
