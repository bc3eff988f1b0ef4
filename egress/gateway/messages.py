"""What the host and the gateway say to each other, one JSON object a line.

The host writes a Launch and then Commands to the gateway's standard input, and reads Notices from
its standard output, so secrets are only ever in memory. When the input closes without a
Finish, nobody knows how the workload ended: the gateway signs what it has, and leaves it unsealed.

The log's lines are Notices too. They come before any Notice that speaks of them, and the host
answers each Append once it is in the file.

The user's other commands call on the host's control socket, with one Control a connection, and the
host passes each on as a Call.
"""

import base64
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from egress.credentials.minted.tokens import Tokens
from egress.credentials.secret import Secret
from egress.policy.model import Policy, Rule
from egress.records import CredentialRecord, HostRecord, RunOutcome, StartRecord

ANSWER_SECONDS = 60.0
"""How long a call of a tool waits for a person, unless `--ask-timeout` says otherwise."""
SILENCE_SECONDS = 60.0
"""The `Launch.silence_seconds` for a gateway on another machine."""


class Network(Struct, frozen=True, kw_only=True):
    """The internal network, on which the gateway also serves DNS and the policy's ports."""

    subnet: str
    """Only clients in it are served."""
    spare_addresses: tuple[str, ...] = ()
    """More of the gateway's addresses. Each `protocol: tcp` host gets one, to keep them apart.

    With `host_ports`, the first is theirs.
    """
    tripwire_socket: str | None = None
    """Where to listen for the tripwire's Packets. When it disconnects, the run stops."""
    host_ports: dict[int, str] = field(default_factory=dict)
    """For each of `sandbox.host_ports`, the Unix socket that leads there."""
    tcp_hosts: dict[int, str] = field(default_factory=dict)
    """Where there are no spare addresses: the `protocol: tcp` host that each port stands for."""
    never_dialled: tuple[str, ...] = ()
    """More networks that count as the sandbox's own, such as a cluster's API and nodes."""


class Launch(Struct, frozen=True, kw_only=True):
    run: str
    policy: Policy
    secrets: dict[str, Secret]
    dummies: dict[str, str]
    protected: dict[str, Secret]
    """The content of each of `leaks.protect`, by its `env:NAME` or `file:PATH`."""
    trusted_pem: str
    """Every certificate that an origin's may be signed by."""
    signing_key: Secret
    start: StartRecord
    listen_host: str
    listen_port: int
    network: Network | None = None
    proxy_password: Secret | None = None
    ask_seconds: float | None = None
    """How long a request to an unlisted host waits for a person. None: it does not."""
    answer_seconds: float = ANSWER_SECONDS
    """How long a call of a tool under `mcp.ask` waits for a person."""
    has_asker: bool = False
    """The host puts each Question to a person at its terminal."""
    addons_socket: str | None = None
    """Where to listen for the process that runs mitmproxy scripts. Every request then passes it."""
    authority: Secret | None = None
    """The key and certificate, as PEM, of a CA to sign with. None: the gateway makes its own."""
    minted: dict[str, Tokens] | None = None
    """The tokens of a named sandbox's earlier starts. None: the host stores none."""
    log_fd: int | None = None
    """The log, which a child process has inherited open. None: its lines go to the host."""
    silence_seconds: float | None = None
    """Each side sends Beats, and ends the run once nothing has come for so long. None: neither."""
    output_key: Secret | None = None
    """Encrypts every Notice, for an output that others can read. From `new_output_key`."""


class Script(Struct, frozen=True):
    """One of the policy's `addons`, as it was read once. Its container is sent a list of them."""

    path: str
    source: bytes


ADDONS_LOADED = "egress: the addons are loaded"
"""The line with which that container answers."""


class Finish(Struct, frozen=True, tag=True):
    outcome: RunOutcome
    status: int | None = None
    message: str | None = None


class Refresh(Struct, frozen=True, tag=True):
    """New values, which take effect together."""

    secrets: dict[str, Secret]


class Pause(Struct, frozen=True, tag=True):
    """A token is about to be renewed. The gateway answers with Paused, and a Renewed follows."""

    name: str


class Renewed(Struct, frozen=True, tag=True):
    """A credential has its first token or a new one, unless there is an `error`."""

    name: str
    record: CredentialRecord | None
    secrets: dict[str, Secret]
    seconds: float | None = None
    """Until the token expires, if that is known."""
    error: str | None = None
    may_pass: bool = False
    """The error is an outage, and not a refusal."""


Choice = Literal["once", "run", "no"]


class Answer(Struct, frozen=True, tag=True):
    question: int
    choice: Choice
    user: str


class Note(Struct, frozen=True, tag=True):
    """A record of what the host does in a live sandbox. The host waits for its Noted."""

    number: int
    record: HostRecord


class Saved(Struct, frozen=True, tag=True):
    number: int
    error: str | None = None


class Appended(Struct, frozen=True, tag=True):
    """The oldest Append that had no answer is in the file."""


class Unwritable(Struct, frozen=True, tag=True):
    """The log takes nothing more, so no Append will be answered."""

    message: str


class Beat(Struct, frozen=True, tag=True):
    """From either side: the connection still works."""


class Patience(Struct, frozen=True, tag=True):
    """A new `Launch.silence_seconds` for the gateway's side, around the host's suspension."""

    seconds: float


class Ready(Struct, frozen=True, tag=True):
    port: int
    ca_pem: str


class Question(Struct, frozen=True, tag=True):
    id: int
    what: str
    rule: str
    after_secret: bool = False
    """A secret was being sent to its host, so only "no" is offered."""
    arguments: tuple[str, ...] | None = None
    """Of a question about a tool's call: a line for each, masked but not escaped."""


class Withdrawn(Struct, frozen=True, tag=True):
    """A question needs no answer: it timed out, a grant settled it, or its client has gone."""

    question: int
    answered: Choice | None = None
    """Or it was answered through the control socket."""


class Noted(Struct, frozen=True, tag=True):
    number: int
    id: int | None
    """The record's id, which the gateway gives to all but an `exit`. None: it was not written."""


class Paused(Struct, frozen=True, tag=True):
    """No request with the credential's token is on its way."""

    name: str


class Wanted(Struct, frozen=True, tag=True):
    """The credential's token of this number has expired, or an origin has refused it."""

    name: str
    number: int


class Halted(Struct, frozen=True, tag=True):
    """The gateway passes nothing any more. The host ends the workload, then sends Finish."""

    outcome: Literal["stopped", "failed"]
    message: str


class Save(Struct, frozen=True, tag=True):
    """All the tokens of a minted credential, for the host to store. It answers with Saved."""

    number: int
    name: str
    tokens: Tokens


class Append(Struct, frozen=True, tag=True):
    """Whole lines for the end of the log. The host answers with Appended or Unwritable."""

    lines: str


class Keep(Struct, frozen=True, tag=True):
    """A captured body, for the host to store under its hash. It comes before the record of it."""

    content: bytes


class Grant(Struct, frozen=True, tag=True, omit_defaults=True, forbid_unknown_fields=True):
    """A gateway may be older than the command, and must not skip a field that narrows a grant."""

    action: Literal["approve", "revoke"]
    rule: str | Rule
    """A host or a URL, as `--allow` takes it. A rule with methods or paths comes ready read."""
    user: str
    seconds: float | None = None
    once: bool = False
    """It holds until one request or connection has been allowed under it."""


class GetStatus(Struct, frozen=True, tag=True):
    """Asks for a Status, and changes nothing."""


Control = Grant | Answer | GetStatus


class Budget(Struct, frozen=True):
    """How much is used of a rule's `max_upload` in bytes, its `max_rate`, or a cap on models."""

    host: str
    source: str
    used: float
    limit: float
    seconds: float | None = None
    """The period of a `max_rate`."""
    cap: Literal["max_tokens", "max_cost"] | None = None

    @property
    def share(self) -> float:
        return min(1, self.used / self.limit) if self.limit else 1


class Approval(Struct, frozen=True):
    """A grant that is in force."""

    rule: str
    source: str
    once: bool
    seconds_left: float | None


class Status(Struct, frozen=True, kw_only=True):
    """What only the gateway knows of a live run, since the log does not hold it."""

    question: Question | None = None
    seconds_to_answer: float = 0
    waiting: int = 0
    """The requests that wait for a person, the question's own included."""
    budgets: tuple[Budget, ...] = ()
    approvals: tuple[Approval, ...] = ()
    policy_files: tuple[str, ...] = ()


class ControlReply(Struct, frozen=True):
    error: str | None = None
    note: str | None = None
    status: Status | None = None
    """The reply to a GetStatus."""


class Call(Struct, frozen=True, tag=True):
    """What came on the control socket. The gateway answers with Replied."""

    number: int
    control: Control


class Replied(Struct, frozen=True, tag=True):
    number: int
    reply: ControlReply


_OfThePipe = Appended | Unwritable | Beat | Patience
Command = _OfThePipe | Call | Saved | Finish | Refresh | Pause | Renewed | Answer | Note
_ToStore = Append | Keep | Save
Notice = _ToStore | Beat | Replied | Ready | Question | Withdrawn | Noted | Paused | Wanted | Halted


class Packet(Struct, frozen=True):
    """From the tripwire: an attempt that went past the gateway, or to a port it does not serve."""

    protocol: str
    address: str
    port: int | None = None
    count: int = 1
    payload: bytes = b""
    """The start of what it carried, for scanning."""


def beat_seconds(silence_seconds: float) -> float:
    return min(1, silence_seconds / 4)


def connection_lost(silence_seconds: float, silent: Literal["host", "gateway"]) -> Halted:
    why = f"nothing came from the {silent} for {silence_seconds:g} seconds"
    return Halted("failed", f"the connection to the gateway was lost: {why}")


def encode(message: Struct | list[Script]) -> bytes:
    return msgspec.json.encode(message, enc_hook=_open) + b"\n"


def decode(line: bytes, kind: Any) -> Any:
    return _decoder(kind).decode(line)


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_close)


def _open(secret: Secret) -> str:
    return base64.b64encode(secret.reveal()).decode()


def _close(_: type, text: str) -> Secret:
    return Secret(base64.b64decode(text))
