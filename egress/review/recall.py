"""`egress recall`: the runs that had a version which an advisory now lists, and what came next."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct, field

from egress.advisories.index import Source
from egress.audit.folder import RunFolder
from egress.audit.keyring import Keys
from egress.audit.links import find_earlier
from egress.audit.reader import start_record
from egress.audit.verify import Verification
from egress.policy.model import Severity
from egress.records import MASK, MAX_HOSTS, OTHER_HOSTS, PackageRecord, PushRecord, StartRecord
from egress.registries import all_ecosystems, ecosystem_of
from egress.registries.advisories import Advisories
from egress.review import text
from egress.review.entries import Decided, Entry, join

_HOSTS_NAMED = 5
_MOST_PUSHES = 1000


class Listed(Struct, frozen=True):
    id: str
    severity: str | None
    summary: str


class Installed(Struct, frozen=True):
    ecosystem: str
    name: str
    version: str
    time: str
    advisories: tuple[Listed, ...]
    run: str
    """The one that downloaded it, which may have left it to later ones."""


class Sent(Struct, gc=False):
    requests: int = 0
    bytes_up: int = 0


class Afterwards(Struct, kw_only=True):
    """From the first listed download on, or from the start if the package was there already."""

    hosts: dict[str, Sent] = field(default_factory=dict)
    credentials: dict[str, list[str]] = field(default_factory=dict)
    """Each that was used, with the hosts that got it."""
    pushes: list[str] = field(default_factory=list)
    refusals: int = 0
    leaks: int = 0
    leaks_sent: int = 0

    def add(self, entry: Entry) -> None:
        record = entry.record
        self.refusals += entry.count * entry.refused
        self.leaks += entry.count * bool(entry.findings)
        self.leaks_sent += entry.count * ("sent" in text.by_outcome(entry.findings))
        if isinstance(record, PushRecord) and record.accepted and len(self.pushes) < _MOST_PUSHES:
            self.pushes.append(f"{record.repo} {record.ref}")
        if isinstance(entry, Decided) and entry.record.let_out and not entry.by_gateway:
            host = entry.host or OTHER_HOSTS
            host = host if host in self.hosts or len(self.hosts) < MAX_HOSTS else OTHER_HOSTS
            sent = self.hosts.setdefault(host, Sent())
            sent.requests += entry.count
            sent.bytes_up += entry.response.bytes_up if entry.response else 0
            for name in entry.credentials:
                if host not in (hosts := self.credentials.setdefault(name, [])):
                    hosts.append(host)


class RecalledRun(Struct, kw_only=True):
    run: str
    folder: str
    person: str
    user: str | None
    machine: str | None
    ci: str | None
    task: str | None
    started: str
    packages: list[Installed]
    afterwards: Afterwards
    credentials_given: list[str]
    """All that it could have used."""
    doubts: list[str]
    """Why the log may not tell of all that it installed."""


class Recall(Struct, kw_only=True):
    runs: int = 0
    affected: list[RecalledRun] = field(default_factory=list)
    unknown: list[RecalledRun] = field(default_factory=list)
    not_contained: int = 0
    """The runs under `proxy` or Compose, whose logs hold only what passed the gateway."""
    not_checked: dict[str, int] = field(default_factory=dict)
    """Each ecosystem for which there is no record, with the number of runs that used it."""


class Recaller:
    def __init__(self, sources: Sequence[Source], least: Severity | None, trusted: Keys) -> None:
        self._trusted = trusted
        self._advisories = {
            name: Advisories(
                [each.indexes[name] for each in sources], ecosystem_of(name).naming, least
            )
            for name in sources[0].indexes
            if any(each.indexes[name].records for each in sources)
        }
        others = {name for each in sources for name in each.others}
        self._unmatched = {
            e.name: e.unmatched_osv_names[0]
            for e in all_ecosystems()
            if others & set(e.unmatched_osv_names)
        }
        self._read: dict[RunFolder, RecalledRun] = {}
        self._unchecked: dict[RunFolder, set[str]] = {}
        self._given: dict[str, RunFolder] = {}

    def recall(self, folders: Sequence[RunFolder], lost: Iterable[Path]) -> Recall:
        """`lost` are the folders of runs whose logs are gone."""
        starts = {folder: start_record(folder.log) for folder in folders}
        self._given = {start.run: folder for folder, start in starts.items()}
        found = Recall(unknown=list(map(_without_a_log, lost)))
        found.runs = len(folders) + len(found.unknown)
        for folder, start in starts.items():
            run = self._with_its_past(folder)
            if run.packages or run.doubts:
                (found.affected if run.packages else found.unknown).append(run)
            found.not_contained += start.mode in ("proxy", "compose")
        found.not_checked = dict(Counter(e for each in folders for e in self._unchecked[each]))
        return found

    def _with_its_past(self, last: RunFolder) -> RecalledRun:
        """A named sandbox may have had thousands of starts, so this does not recurse."""
        pending, begun = [last], set()
        while pending:
            folder = pending.pop()
            if folder in self._read:
                continue
            start = start_record(folder.log)
            ids = filter(None, (*start.setup_runs, start.previous))
            before = {id: self._given.get(id) or find_earlier(id, folder) for id in ids}
            if folder in begun:
                earlier = {
                    id: self._read.get(each) if each else None for id, each in before.items()
                }
                self._read[folder] = self._one(folder, start, earlier)
            else:
                begun.add(folder)
                pending += (
                    folder,
                    *(each for each in before.values() if each and each not in begun),
                )
        return self._read[last]

    def _one(
        self, folder: RunFolder, start: StartRecord, earlier: dict[str, RecalledRun | None]
    ) -> RecalledRun:
        left = (each for run in earlier.values() if run for each in run.packages)
        packages = {(each.ecosystem, each.name, each.version): each for each in left}
        doubts = dict.fromkeys(_of_the_past(earlier))
        afterwards, unseen = Afterwards(), dict[str, None]()
        unchecked = self._unchecked[folder] = set()
        verification, first_download = Verification(folder, self._trusted), None
        for entry in join(verification):
            record = entry.record
            if packages and entry.attempt is not first_download:
                afterwards.add(entry)
            if isinstance(entry, Decided) and entry.may_hide_package and len(unseen) < MAX_HOSTS:
                unseen[text.destination(entry.record)] = None
            if not isinstance(record, PackageRecord):
                continue
            if kind := self._unmatched.get(record.ecosystem):
                doubts[f"it installed {kind} packages, whose advisories Egress cannot match"] = None
            elif record.ecosystem not in self._advisories:
                unchecked.add(record.ecosystem)
            elif MASK in record.name + record.version:
                doubts["a package's name or version is masked in its log"] = None
            elif installed := self._installed(record):
                first_download = first_download if packages else entry.attempt or record
                packages.setdefault((record.ecosystem, record.name, record.version), installed)
        verdict = verification.verdict
        if unseen:
            hosts = ", ".join(list(unseen)[:_HOSTS_NAMED]) + " and more" * (
                len(unseen) > _HOSTS_NAMED
            )
            doubts[f"a plain allow rule let it download from {hosts}, perhaps packages"] = None
        return RecalledRun(
            run=verdict.run,
            folder=str(folder.path),
            person=verdict.person(start),
            user=start.user,
            machine=start.machine,
            ci=start.ci,
            task=start.task,
            started=start.time,
            packages=list(packages.values()),
            afterwards=afterwards,
            credentials_given=(start.grants or {}).get("credentials", []),
            doubts=[*([] if verdict.ok else [f"its log is {verdict}"]), *doubts],
        )

    def _installed(self, record: PackageRecord) -> Installed | None:
        listing = self._advisories[record.ecosystem].listing(record.name, record.version)
        listed = tuple(Listed(each.id, each.rating, each.summary) for each in listing)
        package = record.ecosystem, record.name, record.version
        return Installed(*package, record.time, listed, record.run) if listed else None


def _of_the_past(earlier: dict[str, RecalledRun | None]) -> Iterator[str]:
    for id, run in earlier.items():
        if run is None or run.doubts:
            why = "whose log is not here" if run is None else "of which not all is known"
            yield f"it started with the files of run {id}, {why}"


def _without_a_log(path: Path) -> RecalledRun:
    return RecalledRun(
        run=path.name,
        folder=str(path),
        person="unknown",
        user=None,
        machine=None,
        ci=None,
        task=None,
        started="",
        packages=[],
        afterwards=Afterwards(),
        credentials_given=[],
        doubts=["its log is gone, or cannot be read"],
    )
