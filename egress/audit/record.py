"""A record of the log as its readers see it. schema.json is the same for other tools."""

from typing import Any

from msgspec import Struct

from egress.records import Amount, Finding, Totals

FIRST_PREV = "0" * 64
SIGNATURE_MARK = b',"signature":"'
"""A signature is a line's last field, and covers the line as it would be without it."""
CUT_MARK = "[...cut]"
"""Ends a text that was too long to record whole."""
MASK = "[masked]"
"""Stands for whatever a finding matched."""

ATTEMPTS = frozenset({"request", "connection", "dns"})
SIGNED_EVENTS = frozenset({"start", "checkpoint", "end"})
EVENTS = (
    ATTEMPTS
    | SIGNED_EVENTS
    | {"finding", "response", "package", "push", "grant", "exec", "exit", "file"}
)
UNREADABLE = "unreadable"
"""The event that a reader gives to a damaged line. No log has it."""


class Record(Struct, frozen=True, kw_only=True, gc=False, omit_defaults=True):
    """One struct for all events. What an event does not have keeps its default."""

    v: int = 0
    seq: int = -1
    time: str = ""
    run: str = ""
    task: str | None = None
    event: str
    prev: str = ""
    id: int | None = None
    # request, connection, dns, finding
    by: str | None = None
    decision: str | None = None
    reason: str | None = None
    rule: str | None = None
    source: str | None = None
    protocol: str | None = None
    host: str | None = None
    port: int | None = None
    method: str | None = None
    path: str | None = None
    query: str | None = None
    address: str | None = None
    credentials: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    has_body: bool = False
    unused: bool = False
    """An allowed connection that its client closed before any request. Nothing left."""
    unscanned: bool = False
    """A refused request whose scan the run's end cut short. It may have held a secret."""
    message: str | None = None
    fix: str | None = None
    type: str | None = None
    listed: bool | None = None
    count: Amount = 1
    folded: bool = False
    # response
    status: int | None = None
    error: str | None = None
    bytes_up: Amount = 0
    bytes_down: Amount = 0
    ms: float | None = None
    document: bool = False
    """The origin answered with JSON, HTML or an event stream."""
    notice: str | None = None
    # package
    ecosystem: str | None = None
    registry: str | None = None
    name: str | None = None
    version: str | None = None
    file: str | None = None
    sha256: str | None = None
    # push
    repo: str | None = None
    ref: str | None = None
    old: str | None = None
    new: str | None = None
    accepted: bool | None = None
    # grant
    action: str | None = None
    user: str | None = None
    until: str | None = None
    # file
    direction: str | None = None
    size: Amount | None = None
    # start, exec
    mode: str | None = None
    command: tuple[str, ...] | None = None
    image: str | None = None
    grants: Any = None
    limits: Any = None
    registries: Any = None
    policy_sha256: str | None = None
    self_check: Any = None
    key: Any = None
    # end, checkpoint
    outcome: str | None = None
    totals: Totals | None = None
    signature: str | None = None

    @property
    def leaks(self) -> tuple[Finding, ...]:
        """Its findings, without those that the policy waives."""
        return self.findings and tuple(found for found in self.findings if found.is_leak)
