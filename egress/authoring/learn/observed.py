"""What a run did and tried, sorted for `learn` into what may be proposed and what may not."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct, field, structs

from egress.audit.folder import RunFolder
from egress.audit.record import Record
from egress.authoring.learn.first_pieces import FirstPieces
from egress.authoring.recorded import by_git_entry, request_in
from egress.git.section import git_section
from egress.policy.addresses import is_public
from egress.policy.hosts import parse_host
from egress.policy.model import DOCKER_HOST, Host, HostPattern, Policy, Rule, RuleProtocol
from egress.policy.request import Request
from egress.review import text
from egress.review.entries import Entry, entries

MOST_REQUESTS = 5000
"""Different ones to one origin. Past that, its paths are not narrowed."""
MOST_NOTES = 50


class Origin(NamedTuple):
    host: Host
    port: int
    protocol: RuleProtocol

    @classmethod
    def of(cls, request: Request) -> "Origin":
        return cls(request.host, request.port, "https" if request.tls else "http")


class Pushed(NamedTuple):
    repo: str
    ref: str
    change: Literal["created", "moved", "deleted"]

    @classmethod
    def of(cls, record: Record) -> "Pushed":
        repo, ref = record.repo or "", record.ref or ""
        if not (record.new or "").strip("0"):
            return cls(repo, ref, "deleted")
        return cls(repo, ref, "moved" if (record.old or "").strip("0") else "created")


class Visits(Struct):
    requests: set[Request] = field(default_factory=set)
    answered: set[Request] = field(default_factory=set)
    """Those that got a status below 400."""
    reached: bool = False
    private: bool = False
    countless: bool = False


class Observed:
    def __init__(self, folder: RunFolder, policy: Policy) -> None:
        self.origins: dict[Origin, Visits] = {}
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
        self.tainted: set[Request] = set()
        self.tainted_hosts: set[str | None] = set()
        self.leaks: Counter[str] = Counter()
        self.suspects: Counter[str] = Counter()
        self.refusals: Counter[str] = Counter()
        self._git = git_section(policy.git)
        pieces = FirstPieces(entries(folder))
        # A push or a package is recorded before it is known how its request ended.
        waiting: dict[int | None, list[Record]] = {}
        for entry in entries(folder):
            record = entry.record
            if record.event in ("push", "package"):
                waiting.setdefault(record.id, []).append(record)
                continue
            brought = waiting.pop(record.id, []) if record.event == "request" else []
            if entry.findings:
                self._leak(entry)
            elif entry.refused:
                fix = (entry.response or record).fix
                what = f"{text.attempt(record, query=False)} ({entry.reason})"
                _note(self.refusals, f"{fix}  for {what}" if fix else what, record.count)
            elif record.decision == "allow" and not record.unused:
                if pieces.may_be_in(record):
                    _note(self.suspects, text.attempt(record, query=False), record.count)
                    self._taint(record)
                else:
                    self._honest(entry)
                    self._note_brought(brought)

    def requests(self) -> Iterator[Request]:
        return (request for visits in self.origins.values() for request in visits.requests)

    def rules_for_all(self) -> tuple[Rule, ...]:
        """Rules that allow anything at each of `origins`."""
        return tuple(
            Rule(host=HostPattern(host), port=port, protocol=protocol, text="", source="")
            for host, port, protocol in self.origins
        )

    def _note_brought(self, records: list[Record]) -> None:
        for record in records:
            if record.event == "push" and record.accepted:
                self.pushed.add(Pushed.of(record))
            elif record.ecosystem and record.name:
                self.packages.setdefault(record.ecosystem, set()).add(
                    (record.registry, record.name)
                )

    def _leak(self, entry: Entry) -> None:
        record = entry.about or entry.record
        what = f"{text.attempt(record, query=False)}: {text.findings(entry.findings)}"
        _note(self.leaks, what, entry.record.count)
        self._taint(record)

    def _taint(self, record: Record) -> None:
        if record.event != "dns":
            self.tainted_hosts.add(record.host)
        if (request := request_in(record)) and len(self.tainted) < MOST_REQUESTS:
            self.tainted.add(request)

    def _honest(self, entry: Entry) -> None:
        record, response = entry.record, entry.response
        self.hosts.add(record.host)
        request = request_in(record)
        answered = bool(response and response.status and response.status < 400)
        if record.rule and record.rule.startswith("registries."):
            self.registries.setdefault(record.rule, set()).update(
                [request] if request and answered else []
            )
            return
        if request and (by_git_entry(record) or self._git.route(request)):
            self.git.add(request)
            self.lfs_uploaders.update([record.rule] if request.method == "PUT" else [])
            return
        origin = Origin.of(request) if request else _relayed(entry)
        if origin is None:
            return
        visits = self.origins.setdefault(origin, Visits())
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
        if answered:
            visits.answered.add(request)


def _relayed(entry: Entry) -> Origin | None:
    record = entry.record
    if record.protocol in ("tcp", "tls") and record.port and record.host != DOCKER_HOST:
        with suppress(ValueError):
            return Origin(
                parse_host(record.host or ""),
                record.port,
                "tls" if record.protocol == "tls" else "tcp",
            )
    return None


def _note(notes: Counter[str], words: str, count: int) -> None:
    notes[words if words in notes or len(notes) < MOST_NOTES else "others"] += count
