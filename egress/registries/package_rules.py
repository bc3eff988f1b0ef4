"""What an entry of `registries` says of a package, a version or a file, in any ecosystem."""

import difflib
import time
from collections.abc import Callable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason
from egress.policy.model import Pin, Registry
from egress.policy.units import format_duration
from egress.registries.hashes import algorithms_of

_NO_FILES_HASH = "sha256:" + "0" * 64


class Requirement(Struct, frozen=True):
    """An entry of `packages` or `deny`."""

    text: str
    name: str
    """Normalised. A `*` stands for any run of characters."""
    covers: Callable[[str], bool] | None = None
    """None is every version. Raises ValueError for a version that it cannot read."""


class Naming(Struct, frozen=True):
    """How an ecosystem spells things."""

    name: Callable[[str], str]
    version: Callable[[str], str]
    requirement: Callable[[str], Requirement]
    exactly: str = "{}=={}"
    """The requirement for one version, from a name and that version."""


class File(Struct, frozen=True, gc=False):
    """What an index says of one file."""

    name: str
    version: str
    filename: str
    url: str
    hashes: tuple[str, ...] = ()
    """As `algorithm:hex`."""
    published: str | None = None


class Objection(Struct, frozen=True):
    reason: Reason
    subject: str
    cause: str
    """Reads after the subject. It is the same for all the versions that one setting hides."""
    fix: str | None = None
    ceiling: str | None = None
    """The file of the ceiling that objects, if it is not the policy."""

    def decision(self) -> Decision:
        refusal = Decision(reason=self.reason, message=f"{self.subject} {self.cause}", fix=self.fix)
        return by_ceiling(refusal, self.ceiling) if self.ceiling else refusal


class PackageRules:
    def __init__(self, registry: Registry, naming: Naming) -> None:
        self.entry = registry
        self._naming = naming
        self._approved = _Requirements(registry.packages or (), naming)
        self._denied = _Requirements(registry.deny, naming)
        self._any_age = _Requirements(registry.min_age_except, naming)
        names = dict.fromkeys(PurePath(path).name for path in registry.lockfiles)
        self._lock = " or ".join(names) or "the lock file"
        self.scopes_elsewhere = dict(registry.scopes_elsewhere)
        """The scopes that have another registry, each with its URL."""
        self.approved_scopes: dict[str, str] = {}
        """The scopes whose own registry is an entry of the policy, this one included."""
        self._told_of_unhashed = False
        self._pins: dict[str, dict[str, Pin]] = {}
        for pin in registry.pins or ():
            self._add(pin)
        self._ceilings = ceilings = [type(self)(each, naming) for each in registry.ceilings]
        self._closed = (registry.packages, registry.pins, registry.lockfiles) != (None, None, ())
        self.closed: bool = self._closed or any(each.closed for each in ceilings)
        """Whether only the packages that the policy or a ceiling names may pass."""
        entries = (registry, *registry.ceilings)
        self.names_packages: bool = self.closed or any(each.deny for each in entries)
        self.needs_times: bool = any(each.min_age for each in entries)
        self.has_a_ceiling: bool = any(e.names_packages or e.needs_times for e in ceilings)
        """Whether one restricts its packages, so that no `allow` rule may make an exception."""
        names_of = [[*self._pins, *self._approved.names], *(e.approved_names for e in ceilings)]
        self.approved_names: list[str] = next(filter(None, names_of), [])
        # It is asked for each file of an index, and the search for a near miss is slow.
        self.against_name = lru_cache(maxsize=64)(self._against_name)

    def _by_a_ceiling(self, ask: "Callable[[PackageRules], Objection | None]") -> Objection | None:
        for rules in self._ceilings:
            if objection := ask(rules):
                return replace(objection, fix=None, ceiling=rules.entry.source)
        return None

    def _add(self, pin: Pin) -> None:
        versions = self._pins.setdefault(self._naming.name(pin.name), {})
        version = self._naming.version(pin.version)
        if earlier := versions.get(version):
            hashes, unhashed = earlier.hashes + pin.hashes, earlier.unhashed + pin.unhashed
            pin = Pin(pin.name, pin.version, hashes, unhashed)
        versions[version] = pin

    def pin_for(self, name: str, version: str) -> Pin | None:
        """`==2.1.0` also matches the local version `2.1.0+cpu` (PEP 440)."""
        pins = self._pins.get(self._naming.name(name))
        if not pins:
            return None
        version = self._naming.version(version)
        return pins.get(version) or pins.get(version.partition("+")[0])

    def restricts(self, name: str) -> bool:
        """Whether any version of this package might be refused."""
        denied = self._denied.about(self._naming.name(name))
        by_ceiling = any(rules.restricts(name) for rules in self._ceilings)
        return bool(self.closed or denied or self.needs_times or by_ceiling)

    def against_scope(self, name: str) -> Objection | None:
        # Some registries ignore a scope's case.
        scope, own = name.partition("/")[0].lower(), self.entry.scopes
        if url := self.scopes_elsewhere.get(scope):
            cause = f"is not taken from this registry: {scope} has its own, {url}"
            fix = f'registries: {{{self.entry.ecosystem}: [{{scopes: ["{scope}"]}}]}}'
            missing = scope not in self.approved_scopes
            return Objection(Reason.PACKAGE_NOT_ALLOWED, name, cause, fix if missing else None)
        if own and scope not in own:
            cause = f"is not taken from this registry, which is only for {', '.join(own)}"
            return Objection(Reason.PACKAGE_NOT_ALLOWED, name, cause)
        return None

    def mentions(self, name: str) -> bool:
        """Whether the policy itself spells this name, so that it carries nothing else."""
        name = self._naming.name(name)
        if any(rules.mentions(name) for rules in self._ceilings):
            return True
        return name in self._pins or name in self._approved.names or name in self._denied.names

    def _against_name(self, name: str) -> Objection | None:
        objection = self._by_a_ceiling(lambda rules: rules.against_name(name))
        if objection := objection or self.against_scope(name):
            return objection
        normal = self._naming.name(name)
        for entry in self._denied.about(normal):
            if entry.covers is None:
                return self._denial(name, entry)
        if not self._closed or normal in self._pins or self._approved.about(normal):
            return None
        cause = "is not approved" if self.entry.pins is None else f"is not in {self._lock}"
        if near := difflib.get_close_matches(normal, self.approved_names, n=1, cutoff=0.8):
            # No line that would allow it: a near miss is more often a typo than a need.
            return Objection(Reason.PACKAGE_NOT_ALLOWED, name, f"{cause}; {near[0]} is")
        fix = f'registries: {{{self.entry.ecosystem}: {{packages: ["{name}"]}}}}'
        return Objection(Reason.PACKAGE_NOT_ALLOWED, name, cause, fix)

    def against_version(self, name: str, version: str) -> Objection | None:
        objection = self._by_a_ceiling(lambda rules: rules.against_version(name, version))
        if objection := objection or self.against_name(name):
            return objection
        normal, subject = self._naming.name(name), f"{name} {version}"
        for entry in self._denied.about(normal):
            if _covers(entry, version, unreadable=True):
                return self._denial(subject, entry)
        if pins := self._pins.get(normal):
            if self.pin_for(name, version):
                return None
            spelled = ", ".join(pin.version for pin in pins.values())
            cause = f"is not in {self._lock}, which has {spelled}"
            return Objection(Reason.PACKAGE_NOT_ALLOWED, subject, cause)
        entries = self._approved.about(normal)
        if not self._closed or any(_covers(entry, version, unreadable=False) for entry in entries):
            return None
        cause = f"is not approved; {' or '.join(entry.text for entry in entries)} is"
        return Objection(Reason.PACKAGE_NOT_ALLOWED, subject, cause)

    def against_file(self, file: File) -> Objection | None:
        if self._ceilings and (theirs := self._by_a_ceiling(lambda e: e.against_file(file))):
            return theirs
        objection = self.against_version(file.name, file.version) or self.against_format(file)
        return objection or self._against_age(file)

    def against_format(self, file: File) -> Objection | None:
        """For an ecosystem whose own keys refuse some kinds of file."""
        return None

    def _against_age(self, file: File) -> Objection | None:
        min_age = self.entry.min_age
        if not min_age:
            return None
        published = _timestamp(file.published)
        if published is not None and time.time() - published >= min_age:
            return None
        excepted = self._any_age.about(self._naming.name(file.name))
        if any(_covers(entry, file.version, unreadable=False) for entry in excepted):
            return None
        setting = f"min_age ({format_duration(min_age)})"
        cause = f"is newer than {setting}"
        if published is None:
            cause = f"has no publication time in the index, so {setting} cannot be checked"
        exactly = self._naming.exactly.format(file.name, file.version)
        fix = f'registries: {{{self.entry.ecosystem}: {{min_age_except: ["{exactly}"]}}}}'
        return Objection(Reason.PACKAGE_TOO_NEW, f"{file.name} {file.version}", cause, fix)

    def locked_hashes(self, file: File) -> tuple[str, ...]:
        """The file must have one of them. Under a ceiling's lock file, one that both accept."""
        pin = self.pin_for(file.name, file.version)
        hashes = pin.hashes if pin and file.filename not in pin.unhashed else ()
        for theirs in filter(None, (rules.locked_hashes(file) for rules in self._ceilings)):
            ours = algorithms_of(hashes)
            both = (each for each in theirs if each in hashes or not algorithms_of((each,)) & ours)
            hashes = tuple(both) or (_NO_FILES_HASH,)
        return hashes

    def unhashed_notice(self, file: File) -> str | None:
        """Only for the first such file of a run: a lock file may have hundreds."""
        if self._told_of_unhashed or self.locked_hashes(file):
            return None
        if not self.pin_for(file.name, file.version):
            return None
        self._told_of_unhashed = True
        return (
            f"{self._lock} has no hash for {file.filename}, so only its version is pinned; "
            "`egress check` tells of any others"
        )

    def against_hash(self, file: File) -> Objection | None:
        """When the index's own hash shows that the file is not the locked one."""
        if objection := self._by_a_ceiling(lambda rules: rules.against_hash(file)):
            return objection
        locked = self.locked_hashes(file)
        if not locked or set(locked) & set(file.hashes):
            return None
        if not algorithms_of(locked) <= algorithms_of(file.hashes):
            return None
        return Objection(Reason.HASH_MISMATCH, file.filename, f"has a hash not in {self._lock}")

    def _denial(self, subject: str, entry: Requirement) -> Objection:
        cause = f"is denied by registries.{self.entry.ecosystem}.deny ({entry.text})"
        return Objection(Reason.PACKAGE_NOT_ALLOWED, subject, cause)


class _Requirements:
    def __init__(self, texts: tuple[str, ...], naming: Naming) -> None:
        self.names: dict[str, list[Requirement]] = {}
        self._patterns: list[Requirement] = []
        for entry in map(naming.requirement, texts):
            if "*" in entry.name:
                self._patterns.append(entry)
            else:
                self.names.setdefault(entry.name, []).append(entry)

    def about(self, name: str) -> list[Requirement]:
        matching = [entry for entry in self._patterns if fnmatchcase(name, entry.name)]
        return self.names.get(name, []) + matching


def _covers(entry: Requirement, version: str, *, unreadable: bool) -> bool:
    try:
        return entry.covers is None or entry.covers(version)
    except ValueError:
        return unreadable


def _timestamp(text: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
