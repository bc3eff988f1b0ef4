"""Which runs and entries an auditor asks for, with `--host`, `--since` and the other filters."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from egress.audit.collections import find_runs
from egress.audit.folder import RunFolder, all_runs, find_run
from egress.audit.reader import end_record, is_live, last_record, start_record
from egress.errors import EgressError
from egress.policy.hosts import parse_pattern, pattern_covers, split_port
from egress.policy.model import Host
from egress.policy.units import parse_duration
from egress.records import DecisionRecord, PackageRecord, Record
from egress.registries import all_ecosystems
from egress.review.entries import Entry

Test = Callable[[Entry], bool]

_REQUIREMENT = re.compile(r"(@?[\w*][\w*.+/-]*)\s*(?:\[[^\]]*\])?\s*@?\(?([^()]*)\)?")
_COORDINATES = re.compile(r"([\w*][\w*.-]*:[\w*][\w*.+-]*)[:@]?(.*)")
_ONE_VERSION = re.compile(r"(?:==?)?\s*v?(\d[^\s,|]*)")
_PURL_PATH = re.compile(r"/*([^/]+)/(.+?)(?:@([^/]+))?")
_EPOCH = re.compile(r"(?:(\d+):)?(.*)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class LogFilter:
    """An entry must meet every field, and within a field any of its values."""

    denied: bool = False
    leaks: bool = False
    hosts: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    since: str | None = None
    """RFC 3339 in UTC with no zone: it then compares, as text, with a record's time."""
    tasks: tuple[str, ...] = ()

    def tests(self) -> list[Test]:
        tests: list[Test] = []
        if self.denied or self.leaks:
            tests.append(lambda e: (self.denied and e.refused) or (self.leaks and bool(e.findings)))
        if hosts := [_host_test(text) for text in self.hosts]:
            tests.append(lambda e: any(test(e) for test in hosts))
        if packages := [PackageFilter(text) for text in self.packages]:
            tests.append(lambda e: any(package.matches(e.record) for package in packages))
        if since := self.since:
            tests.append(lambda e: e.last.time >= since)
        return tests

    def select(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for test in self.tests():
            entries = filter(test, entries)
        return iter(entries)

    def may_match(self, folder: RunFolder) -> bool:
        if self.tasks and start_record(folder.log).task not in self.tasks:
            return False
        return self.since is None or not (end := end_record(folder.log)) or end.time >= self.since

    def may_still_match(self, folder: RunFolder) -> bool:
        """As `may_match`, but a run that was killed is over too."""
        last = None if is_live(folder.log) else last_record(folder.log)
        return self.may_match(folder) and not (self.since and last and last.time < self.since)


def choose_runs(refs: Iterable[str], *, every: bool, wanted: LogFilter) -> list[RunFolder]:
    """The runs named; else all that can match, if asked for or if a task is; else the latest."""
    named = find_runs(refs)
    if named and every:
        raise EgressError("Give either a run or --all, not both.")
    if not named:
        named = all_runs() if every or wanted.tasks else [find_run(None)]
    return [folder for folder in named if wanted.may_match(folder)]


def runs_to_cover(
    refs: Sequence[str], *, every: bool, tasks: tuple[str, ...], since: str | None
) -> list[RunFolder]:
    """For a report or an export, which take whole runs, and at least one."""
    wanted = LogFilter(tasks=tasks, since=parse_since(since))
    folders = choose_runs(refs, every=every or (since is not None and not refs), wanted=wanted)
    if not folders:
        raise EgressError("No run matches. `egress runs` lists them.")
    return folders


def parse_since(text: str | None) -> str | None:
    """A time ago (2h), or a date or time, which is UTC unless it names a zone."""
    if text is None:
        return None
    try:
        if re.match(r"\d{4}-", text.strip()):
            moment = datetime.fromisoformat(text.strip().upper())
        else:
            moment = datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        raise EgressError(
            f"--since {text!r} is not a time. Write it like 2h, 7d, 2026-03-01 or 2026-03-01T14:30."
        ) from None
    return moment.isoformat()


def _host_test(text: str) -> Test:
    """A host or a pattern, as in a policy, with a port if wanted."""
    name = text.strip()
    try:
        name = urlsplit(name).netloc if "://" in name else name
        bare = name.count(":") > 1 and "[" not in name
        name, port = (name, None) if bare else split_port(name)
        pattern = parse_pattern(name)
    except ValueError:
        raise EgressError(
            f"--host {text!r} is not a host. Write it like example.com or '*.example.com'."
        ) from None

    def test(entry: Entry) -> bool:
        attempt = entry.attempt
        if isinstance(attempt, DecisionRecord):
            at_port, hosts = attempt.port, [attempt.host, attempt.address]
        else:
            at_port, hosts = None, [entry.host]
        return port in (None, at_port) and any(
            h and pattern_covers(pattern, Host(h)) for h in hosts
        )

    return test


class PackageFilter:
    """A name with a version or a range in any ecosystem's words, or a purl."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._ecosystem, name, versions = _package_parts(text.strip())
        self._name = _folded(name)
        one = _ONE_VERSION.fullmatch(versions)
        self._version = one[1] if one else None
        self._any_version = versions in ("", "*")
        self._ranges: dict[str, Callable[[str], bool] | None] = {}
        for ecosystem in () if self._any_version else all_ecosystems():
            with suppress(ValueError):
                requirement = f"* {f'=={one[1]}' if one else versions}"
                self._ranges[ecosystem.name] = ecosystem.naming.requirement(requirement).covers
        if not (self._any_version or one or self._ranges):
            raise _not_a_package(text)

    def matches(self, record: Record) -> bool:
        return (
            isinstance(record, PackageRecord)
            and self._ecosystem in (None, record.ecosystem)
            and fnmatchcase(_folded(record.name), self._name)
            and (self._any_version or self._covers(record.ecosystem, record.version))
        )

    def _covers(self, ecosystem: str, version: str) -> bool:
        if self._version is not None:
            epoch, bare = _split_epoch(version)
            wanted_epoch, wanted = _split_epoch(self._version)
            if epoch and wanted_epoch and epoch != wanted_epoch:
                return False
            if fnmatchcase(bare, wanted):
                return True
        if ecosystem not in self._ranges:
            if self._version is not None:
                return False
            raise EgressError(
                f"--package {self._text!r} names a package from {ecosystem!r}, which writes "
                "ranges in another way. Write it as that registry's clients do."
            )
        covers = self._ranges[ecosystem]
        try:
            return covers is None or covers(version)
        except ValueError:
            return self._version is None  # A version that cannot be read may be in any range.


def _package_parts(text: str) -> tuple[str | None, str, str]:
    """The ecosystem, if it is said, the name and the versions."""
    if text.lower().startswith("pkg:"):
        with suppress(ValueError):
            if purl := _PURL_PATH.fullmatch(urlsplit(text).path):
                kind, name, version = (unquote(part) for part in purl.groups(""))
                for ecosystem in all_ecosystems():
                    if package := ecosystem.package_in_purl(kind.lower(), name):
                        return ecosystem.name, package, version
                return kind.lower(), name, version
    elif coordinates := _COORDINATES.fullmatch(text):
        return None, coordinates[1], coordinates[2].strip()
    elif requirement := _REQUIREMENT.fullmatch(text.partition(";")[0].rstrip()):
        return None, requirement[1], requirement[2].strip()
    raise _not_a_package(text)


def _not_a_package(text: str) -> EgressError:
    return EgressError(
        f"--package {text!r} is not a package. Write it like requests, 'requests<2.32', "
        "react@18.2.0 or pkg:pypi/requests@2.32.0."
    )


def _split_epoch(version: str) -> tuple[str, str]:
    """Debian's epoch, which a file's name leaves out, and the rest."""
    match = _EPOCH.fullmatch(version)
    assert match
    return match[1] or "", match[2]


def _folded(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.strip()).lower()
