"""What an entry of `registries` says of a package, a version or a file, in any ecosystem."""

import difflib
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import PurePath

from cachetools import FIFOCache
from msgspec import Struct
from msgspec.structs import replace

from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason
from egress.policy.model import Pin, Registry
from egress.policy.units import end_of, format_duration
from egress.registries.advisories import Advisories
from egress.registries.hashes import algorithms_of
from egress.registries.naming import Naming, Requirement

_NO_FILES_HASH = "sha256:" + "0" * 64
_ADVISORIES_NAMED = 3
_PACKAGES_REMEMBERED = 256
_VERSIONS_REMEMBERED = 5000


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
    nearest: Callable[[], str] | None = None
    """Says which version to take instead. It is asked late, when the index has been read."""

    def decision(self) -> Decision:
        message = f"{self.subject} {self.cause}" + (f"; {self.nearest()}" if self.nearest else "")
        refusal = Decision(reason=self.reason, message=message, fix=self.fix)
        return by_ceiling(refusal, self.ceiling) if self.ceiling else refusal

    def as_presumed(self) -> "Objection":
        """For a version whose own time was not asked for."""
        is_of_age = self.reason == Reason.PACKAGE_TOO_NEW
        return replace(self, cause="is above a version that is too new") if is_of_age else self


class PackageRules:
    def __init__(self, registry: Registry, naming: Naming) -> None:
        self.entry = registry
        self._naming = naming
        self._approved = _Requirements(registry.packages or (), naming)
        self._denied = _Requirements(registry.deny, naming, any_case=naming.blocks_any_case)
        self._advisories = Advisories(
            registry.advisory_indexes,
            naming,
            registry.advisories_severity,
            registry.advisories_except,
        )
        self._releases: FIFOCache[str, dict[str, File]] = FIFOCache(_PACKAGES_REMEMBERED)
        """Of the packages that have advisories: a file of each version that an index listed."""
        self._until = end_of(registry.as_of) if registry.as_of else None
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
        self.needs_times: bool = any(each.min_age or each.as_of for each in entries)
        self._has_advisories = any(each.advisories for each in entries)
        self.has_a_ceiling: bool = any(
            each.names_packages or each.needs_times or each._has_advisories for each in ceilings
        )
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
            pin = Pin(pin.name, pin.version, hashes, unhashed, earlier.files + pin.files)
        versions[version] = pin

    def pin_for(self, name: str, version: str) -> Pin | None:
        pins = self._pins.get(self._naming.name(name))
        if not pins:
            return None
        version = self._naming.version(version)
        return pins.get(version) or pins.get(self._naming.without_local(version))

    def restricts(self, name: str) -> bool:
        """Whether any version of this package might be refused."""
        denied = self._denied.about(self._naming.name(name))
        by_ceiling = any(rules.restricts(name) for rules in self._ceilings)
        listed = self._advisories.mention(name)
        return bool(self.closed or denied or self.needs_times or listed or by_ceiling)

    def learn(self, file: File) -> None:
        """Of a file in an index, which may turn out to be the nearest that is clean."""
        if self._has_advisories and any(e._advisories.mention(file.name) for e in self._all):
            known = self._releases.setdefault(self._naming.name(file.name), {})
            is_room = len(known) < _VERSIONS_REMEMBERED
            if is_room and (file.version not in known or not self.against_format(file)):
                known[file.version] = replace(file, url="", hashes=())

    @property
    def _all(self) -> "tuple[PackageRules, ...]":
        return (self, *self._ceilings)

    def in_order(self, versions: Iterable[str]) -> list[str]:
        """Each once, the lowest first. One that cannot be read is lower than all."""
        keys = {}
        for version in (versions := list(dict.fromkeys(versions))):
            with suppress(ValueError):
                keys[version] = self._naming.order(version)
        return [each for each in versions if each not in keys] + sorted(keys, key=keys.__getitem__)

    def patterns(self) -> list[str]:
        """The names that this entry and its ceilings approve, some perhaps with a `*`."""
        return [name for e in self._all for name in (*e._pins, *e._approved.all_names())]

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

    def against_denied(self, name: str) -> Objection | None:
        """Only if `deny` has all of its versions."""
        for entry in self._denied.about(self._naming.name(name)):
            if entry.covers is None:
                return self._denial(name, entry)
        return self._by_a_ceiling(lambda rules: rules.against_denied(name))

    def against_pins(self, name: str, version: str) -> Objection | None:
        """Only if the package is refused, or a lock file has it and lacks this version."""
        objection = self._by_a_ceiling(lambda rules: rules.against_pins(name, version))
        if objection := objection or self.against_name(name):
            return objection
        pins = self._pins.get(self._naming.name(name))
        if not pins or self.pin_for(name, version):
            return None
        cause = f"is not in {self._lock}, which has {', '.join(e.version for e in pins.values())}"
        return Objection(Reason.PACKAGE_NOT_ALLOWED, f"{name} {version}", cause)

    def _against_name(self, name: str) -> Objection | None:
        objection = self._by_a_ceiling(lambda rules: rules.against_name(name))
        if objection := objection or self.against_scope(name):
            return objection
        if objection := self.against_denied(name):
            return objection
        normal = self._naming.name(name)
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
        if normal in self._pins:
            return self.against_pins(name, version)
        entries = self._approved.about(normal)
        if not self._closed or any(_covers(entry, version, unreadable=False) for entry in entries):
            return None
        cause = f"is not approved; {' or '.join(entry.text for entry in entries)} is"
        return Objection(Reason.PACKAGE_NOT_ALLOWED, subject, cause)

    def against_release(self, name: str, version: str) -> Objection | None:
        """All that can be said of it without the index."""
        return self.against_version(name, version) or self.against_advisories(name, version)

    def against_file(self, file: File) -> Objection | None:
        return (
            self.against_version(file.name, file.version)
            or self._by_each(lambda rules: rules.against_format(file))
            or self.against_advisories(file.name, file.version)
            or self._by_each(lambda rules: rules._against_age(file))
        )

    def _by_each(self, ask: "Callable[[PackageRules], Objection | None]") -> Objection | None:
        return self._by_a_ceiling(ask) or ask(self)

    def against_advisories(self, name: str, version: str) -> Objection | None:
        if not self._has_advisories:
            return None
        objection = self._by_each(lambda rules: rules._against_own_advisories(name, version))
        return objection and replace(objection, nearest=partial(self._nearest, name, version))

    def _against_own_advisories(self, name: str, version: str) -> Objection | None:
        if not (listing := self._advisories.listing(name, version)):
            return None
        first, ids = listing[0], [each.id for each in listing]
        more = [*ids[1:_ADVISORIES_NAMED], *filter(None, [_how_many(ids[_ADVISORIES_NAMED:])])]
        cause = f"is listed in the advisory {first}" + (
            f" and in {', '.join(more)}" if more else ""
        )
        fix = f"registries: {{{self.entry.ecosystem}: {{advisories_except: [{', '.join(ids)}]}}}}"
        is_offered = first.rating != "malware" and not ids[_ADVISORIES_NAMED:]
        return Objection(
            Reason.PACKAGE_ADVISORY, f"{name} {version}", cause, fix if is_offered else None
        )

    def _nearest(self, name: str, version: str) -> str:
        """The next one up, or else down. A release that the policy lets through comes first."""
        known = self._releases.get(self._naming.name(name))
        others = known or {fix for each in self._all for fix in each._advisories.fixes(name)}
        ordered = self.in_order([*others, version])
        at = ordered.index(version)
        candidates = ordered[at + 1 :] + ordered[:at][::-1]
        clean = [each for each in candidates if not self.against_advisories(name, each)]
        if not clean:
            return "no version is clean" if known else "no clean version is known"

        def drawbacks(other: str) -> tuple[bool, bool]:
            file = known[other] if known and known[other].published else None
            refused = self.against_file(file) if file else self.against_version(name, other)
            return self._naming.is_prerelease(other), bool(refused)

        return f"the nearest clean version is {min(clean, key=drawbacks)}"

    def against_format(self, file: File) -> Objection | None:
        """For an ecosystem whose own keys refuse some kinds of file."""
        return None

    def against_code(self, file: File, kind: str, *endings: str) -> Objection | None:
        """If a lock file has only the files of its version that end so, which hold no code."""
        if objection := self._by_a_ceiling(lambda rules: rules.against_code(file, kind, *endings)):
            return objection
        pin = self.pin_for(file.name, file.version)
        locked = (*pin.files, *pin.unhashed) if pin else ()
        if not locked or not all(each.endswith(endings) for each in locked):
            return None
        cause = f"has only its {kind} in {self._lock}, so its code is not approved"
        return Objection(Reason.PACKAGE_NOT_ALLOWED, f"{file.name} {file.version}", cause)

    def _against_age(self, file: File) -> Objection | None:
        min_age, until = self.entry.min_age, self._until
        if not (min_age or until):
            return None
        published = _timestamp(file.published)
        if until and (published is None or published > until):
            return self._after_the_day(file, published)
        now = min(time.time(), until or math.inf)
        if not min_age or (published is not None and now - published >= min_age):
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

    def _after_the_day(self, file: File, published: float | None) -> Objection:
        setting, subject = f"as_of ({self.entry.as_of})", f"{file.name} {file.version}"
        if published is None:
            cause = f"has no publication time in the index, so {setting} cannot be checked"
            return Objection(Reason.PACKAGE_TOO_NEW, subject, cause)
        day = datetime.fromtimestamp(published, UTC).date()
        fix = f"registries: {{{self.entry.ecosystem}: {{as_of: {day}}}}}"
        return Objection(Reason.PACKAGE_TOO_NEW, subject, f"was published after {setting}", fix)

    def locked_hashes(self, file: File) -> tuple[str, ...]:
        """The file must have one of them. Under a ceiling's lock file, one that both accept."""
        pin = self.pin_for(file.name, file.version)
        hashes = pin.hashes if pin and _has_hash_of(pin, file.filename) else ()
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
    def __init__(self, texts: tuple[str, ...], naming: Naming, any_case: bool = False) -> None:
        self._fold: Callable[[str], str] = str.lower if any_case else str
        self.names: dict[str, list[Requirement]] = {}
        self._patterns: list[Requirement] = []
        for entry in map(naming.requirement, texts):
            entry = replace(entry, name=self._fold(entry.name))
            if "*" in entry.name:
                self._patterns.append(entry)
            else:
                self.names.setdefault(entry.name, []).append(entry)

    def about(self, name: str) -> list[Requirement]:
        name = self._fold(name)
        matching = [entry for entry in self._patterns if fnmatchcase(name, entry.name)]
        return self.names.get(name, []) + matching

    def all_names(self) -> list[str]:
        return [*self.names, *(entry.name for entry in self._patterns)]


def _how_many(items: list[str]) -> str:
    return f"{len(items)} more" if items else ""


def _has_hash_of(pin: Pin, filename: str) -> bool:
    return filename in pin.files if pin.files else filename not in pin.unhashed


def _covers(entry: Requirement, version: str, *, unreadable: bool) -> bool:
    try:
        return entry.covers is None or entry.covers(version)
    except ValueError:
        return unreadable


def _timestamp(text: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(text or "")
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        return None
