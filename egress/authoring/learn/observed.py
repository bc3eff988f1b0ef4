"""What a run did and tried, sorted for `learn` into what may be proposed and what may not."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec import Struct, field, structs

from egress.audit.folder import RunFolder
from egress.authoring.recorded import Pushed, by_git_entry, request_by_provider, request_in
from egress.calls.pull_requests.route import API
from egress.git.section import GitSection
from egress.policy.addresses import is_public
from egress.policy.ceiling import CEILING_RULE
from egress.policy.hosts import parse_host
from egress.policy.model import DOCKER_HOST, Host, HostPattern, Policy, Rule, RuleProtocol
from egress.policy.request import Request
from egress.records import (
    MASK,
    AttemptRecord,
    Call,
    CallRecord,
    DecisionRecord,
    PackageRecord,
    PushRecord,
    RequestRecord,
    ResponseRecord,
)
from egress.review import text
from egress.review.entries import Decided, Entry, entries

MOST_REQUESTS = 5000
"""Different ones to one endpoint. Past that, its paths are not narrowed."""
MOST_CALLS = 2000
"""Different ones, each with its request, to one endpoint."""
MOST_NOTES = 50
MOST_PIECES = 1000


class Endpoint(NamedTuple):
    """A host, port and protocol: what one `allow` rule names."""

    host: Host
    port: int
    protocol: RuleProtocol

    @classmethod
    def of(cls, request: Request) -> "Endpoint":
        return cls(request.host, request.port, "https" if request.tls else "http")


class Visits(Struct):
    requests: set[Request] = field(default_factory=set)
    answered: set[Request] = field(default_factory=set)
    """Those that got a status below 400."""
    calls: set[tuple[Request, Call]] = field(default_factory=set)
    reached: bool = False
    private: bool = False
    countless: bool = False


class Observed:
    def __init__(self, folder: RunFolder, policy: Policy) -> None:
        self.endpoints: dict[Endpoint, Visits] = {}
        """Attempts that were let through and had no finding, but for those of the next two."""
        self.registries: dict[str, set[Request]] = {}
        """By the `rule` of each registry that let such attempts through: those that it answered."""
        self.packages: dict[str, set[tuple[str | None, str]]] = {}
        """By ecosystem: the URL of the registry, where the log has it, and the name."""
        self.git: set[Request] = set()
        """Such attempts that an entry of `git` let through."""
        self.hosts: set[str | None] = set()
        """Those of all three."""
        self.pushed: set[Pushed] = set()
        self.lfs_uploaders: set[str | None] = set()
        """The `rule` of each entry of `git` that let an LFS object out."""
        self.pull_requests: set[str | None] = set()
        """The `rule` of each entry of `git` that let a request to its forge's API out."""
        self.tainted: set[Request] = set()
        self.tainted_hosts: set[str | None] = set()
        self.leaks: Counter[str] = Counter()
        self.suspects: Counter[str] = Counter()
        self.refusals: Counter[str] = Counter()
        self.past_ceiling: Counter[str] = Counter()
        self._git = GitSection(policy.git)
        pieces = _FirstPieces(entries(folder))
        # A push or a package is recorded before it is known how its request ended.
        waiting: dict[int, list[PushRecord | PackageRecord]] = {}
        messages: dict[int, set[Call]] = {}
        for entry in entries(folder):
            record = entry.record
            if isinstance(record, PushRecord | PackageRecord):
                waiting.setdefault(record.id, []).append(record)
                continue
            if isinstance(record, CallRecord):
                messages.setdefault(record.id, set()).update(record.calls)
                continue
            brought = waiting.pop(record.id, []) if isinstance(record, RequestRecord) else []
            if entry.findings:
                what = (
                    f"{text.attempt(entry.attempt, query=False)}: {text.findings(entry.findings)}"
                )
                _note(self.leaks, what, entry.count)
                self._taint(entry.attempt)
            elif entry.refused:
                last = entry.response or record
                fix = last.fix if isinstance(last, DecisionRecord | ResponseRecord) else None
                what = f"{text.attempt(entry.attempt, query=False)} ({entry.reason})"
                by_ceiling = isinstance(record, DecisionRecord) and record.rule == CEILING_RULE
                notes = self.past_ceiling if by_ceiling else self.refusals
                _note(notes, f"{fix}  for {what}" if fix else what, entry.count)
            elif isinstance(entry, Decided) and entry.let_out:
                if pieces.may_be_in(entry):
                    _note(self.suspects, text.attempt(entry.record, query=False), entry.count)
                    self._taint(entry.record)
                else:
                    self._honest(entry, {*entry.calls, *messages.pop(entry.record.id, ())})
                    self._note_brought(brought)

    def requests(self) -> Iterator[Request]:
        return (request for visits in self.endpoints.values() for request in visits.requests)

    def calls(self) -> set[Call]:
        return {call for visits in self.endpoints.values() for _, call in visits.calls}

    def rules_for_all(self) -> tuple[Rule, ...]:
        """Rules that allow anything at each of `endpoints`."""
        return tuple(
            Rule(host=HostPattern(host), port=port, protocol=protocol, text="", source="")
            for host, port, protocol in self.endpoints
        )

    def _note_brought(self, records: list[PushRecord | PackageRecord]) -> None:
        for record in records:
            if isinstance(record, PushRecord) and record.accepted:
                self.pushed.add(Pushed.of(record))
            elif isinstance(record, PackageRecord) and record.ecosystem and record.name:
                self.packages.setdefault(record.ecosystem, set()).add(
                    (record.registry, record.name)
                )

    def _taint(self, record: AttemptRecord | None) -> None:
        if isinstance(record, DecisionRecord):
            self.tainted_hosts.add(record.host)
        if (request := request_in(record)) and len(self.tainted) < MOST_REQUESTS:
            self.tainted.add(request)

    def _honest(self, entry: Decided, calls: set[Call]) -> None:
        record, response = entry.record, entry.response
        self.hosts.add(record.host)
        request = request_in(record)
        answered = bool(response and response.status and response.status < 400)
        if record.rule and record.rule.startswith("registries."):
            self.registries.setdefault(record.rule, set()).update(
                [request] if request and answered else []
            )
            return
        if any(call.api == API for call in calls):
            self.pull_requests.add(record.rule)
            return
        if request and (by_git_entry(record) or self._git.route(request)):
            self.git.add(request)
            self.lfs_uploaders.update([record.rule] if request.method == "PUT" else [])
            return
        endpoint = Endpoint.of(request) if request else _relayed(record)
        if endpoint is None:
            return
        visits = self.endpoints.setdefault(endpoint, Visits())
        visits.reached |= response is None or not response.error or response.bytes_down > 0
        with suppress(ValueError):
            visits.private |= not is_public(record.address or "")
        if request is None:
            return
        if not request.query.startswith("service=git-"):
            request = structs.replace(request, query="")
        if len(visits.requests) >= MOST_REQUESTS and request not in visits.requests:
            visits.countless = True
            request = structs.replace(request, path="/", query="")
        visits.requests.add(request)
        if len(visits.calls) < MOST_CALLS:
            visits.calls.update((request, call) for call in calls)
        if answered:
            visits.answered.add(request)
        # The policy must allow these too, though the workload did not make them itself.
        for other in filter(None, map(request_by_provider, calls)):
            theirs = self.endpoints.setdefault(Endpoint.of(other), Visits(reached=True))
            if len(theirs.requests) < MOST_REQUESTS:
                theirs.requests.add(other)


class _FirstPieces:
    """Tells the attempts that may have carried the first pieces of a secret that was sent in parts.

    Only the piece that tips the count has a finding. Those before it look clean, and were let out.
    """

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._places: dict[str | None, set[tuple[str | None, str, str]]] = {}
        self._domains: set[str] = set()
        leaks = ((e.attempt, f) for e in entries for f in e.findings if f.is_piece and e.attempt)
        for attempt, found in islice(leaks, MOST_PIECES):
            if MASK in (host := attempt.host or ""):
                self._domains.add(host.rpartition(MASK)[2].partition(".")[2])
            request = _as_request(attempt)
            place = request.method, found.where, _first_segment(request)
            self._places.setdefault(attempt.host, set()).add(place)

    def may_be_in(self, entry: Decided) -> bool:
        """One for which the gateway put in a credential is taken for the job's own."""
        if entry.credentials:
            return False
        host, request = entry.record.host, _as_request(entry.record)
        if any((host or "").endswith(f".{domain}") for domain in self._domains):
            return True
        return any(_is_like(request, *place) for place in self._places.get(host, ()))


def _as_request(attempt: AttemptRecord) -> RequestRecord:
    """Any other attempt is like a request with no method, path or body."""
    return attempt if isinstance(attempt, RequestRecord) else RequestRecord()


def _is_like(record: RequestRecord, method: str | None, where: str, segment: str) -> bool:
    if record.method != method:
        return False
    if where == "query":
        return bool(record.query)
    if where == "body":
        return record.has_body
    return where != "path" or MASK in segment or segment == _first_segment(record)


def _first_segment(record: RequestRecord) -> str:
    return (record.path or "").removeprefix("/").partition("/")[0]


def _relayed(record: DecisionRecord) -> Endpoint | None:
    if record.protocol in ("tcp", "tls") and record.port and record.host != DOCKER_HOST:
        protocol: RuleProtocol = "tls" if record.protocol == "tls" else "tcp"
        with suppress(ValueError):
            return Endpoint(parse_host(record.host or ""), record.port, protocol)
    return None


def _note(notes: Counter[str], words: str, count: int) -> None:
    notes[words if words in notes or len(notes) < MOST_NOTES else "others"] += count
