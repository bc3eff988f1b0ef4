"""One OSV record, as far as Egress needs it."""

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import Any, cast

import msgspec
from msgspec import Struct

from egress.registries import all_ecosystems
from egress.registries.advisories import RATINGS, Advisory, Event, worst

_LONGEST_SUMMARY = 100
_ID = re.compile(r"[\w.:-]{1,100}", re.ASCII)
_EVENTS = ("introduced", "fixed", "last_affected", "limit")
_MALWARE = "CWE-506"
"""Embedded malicious code, which GitHub's own malware records have."""


class _Score(Struct, gc=False):
    type: str
    score: str


class _Package(Struct, gc=False):
    ecosystem: str
    name: str


class _Range(Struct, gc=False):
    type: str
    events: list[dict[str, Any]]


class _Affected(Struct, gc=False):
    package: _Package | None = None
    versions: list[str] | None = None
    ranges: list[_Range] | None = None
    severity: list[_Score] | None = None
    database_specific: dict[str, Any] | None = None
    ecosystem_specific: dict[str, Any] | None = None


class Record(Struct, gc=False):
    id: str
    modified: str = ""
    withdrawn: str | None = None
    summary: str | None = None
    aliases: list[str] | None = None
    severity: list[_Score] | None = None
    affected: list[_Affected] | None = None
    database_specific: dict[str, Any] | None = None


def read_record(data: object) -> Record:
    """Raises ValueError."""
    try:
        record = msgspec.convert(data, Record)
    except msgspec.ValidationError as error:
        raise ValueError(f"it is not an OSV record: {error}") from None
    if not _ID.fullmatch(record.id) or not (record.modified or record.affected):
        raise ValueError("it is not an OSV record: it needs an `id`, and `modified` or `affected`")
    return record


def advisories_in(record: Record, served: Container[str]) -> Iterator[tuple[str, str, Advisory]]:
    """Each with OSV's name for its ecosystem, and the package. Raises ValueError.

    Of an ecosystem that is not among `served`, in lower case, no version is read.
    """
    summary = " ".join((record.summary or "").encode(errors="replace").decode().split())
    summary = summary[: _LONGEST_SUMMARY - 3] + "..." if summary[_LONGEST_SUMMARY:] else summary
    for affected in () if record.withdrawn else record.affected or ():
        if not (package := affected.package):
            is_of_commits = any(each.type == "GIT" for each in affected.ranges or ())
            if not (is_of_commits or affected.database_specific):
                raise ValueError("an entry of `affected` names no package")
        elif (ecosystem := re.split("[.:]", package.ecosystem)[0]).lower() not in served:
            _refuse_misspelt(ecosystem)
            yield ecosystem, package.name, Advisory(record.id, None, "", (), (), ())
        else:
            if affected.versions is None and affected.ranges is None:
                raise ValueError(f"it lists no version of {package.name}")
            # Commits tell nothing of a registry's versions.
            ranges = (each for each in affected.ranges or () if each.type != "GIT")
            advisory = Advisory(
                record.id,
                _rating(record, affected),
                summary,
                tuple(record.aliases or ()),
                tuple(affected.versions or ()),
                tuple(tuple(_events(each)) for each in ranges),
            )
            yield ecosystem, package.name, advisory


@lru_cache(maxsize=256)
def _refuse_misspelt(ecosystem: str) -> None:
    """It would pass for one that Egress does not serve, and refuse nothing."""
    words = re.split(r"\W", unicodedata.normalize("NFKC", ecosystem).lower())
    for each in all_ecosystems():
        names = (each.name, (each.osv_name or "").lower(), *each.mistaken_for)
        if each.osv_name and (words[0] in names or "".join(words) in names):
            raise ValueError(f"its ecosystem is {ecosystem!a}; write {each.osv_name}")


def _events(span: _Range) -> Iterator[Event]:
    if not any("introduced" in event for event in span.events):
        raise ValueError("one of its ranges has no `introduced`")
    for event in span.events:
        known = [(kind, event[kind]) for kind in _EVENTS if event.get(kind) is not None]
        if not known or not all(isinstance(version, str) for _, version in known):
            raise ValueError(f"an event is one of {', '.join(_EVENTS)}, with a version as text")
        yield from cast("list[Event]", known)


def _rating(record: Record, affected: _Affected) -> str | None:
    """The worst that anyone gives it."""
    notes = (record.database_specific, affected.database_specific, affected.ecosystem_specific)
    said = [each for each in notes if each]
    if record.id.startswith("MAL-") or any(_MALWARE in str(each.get("cwe_ids")) for each in said):
        return "malware"
    words = [str(each.get("severity")).lower().replace("moderate", "medium") for each in said]
    # RustSec's notes that a crate is unmaintained or unsound.
    words += ["low" for each in said if each.get("informational")]
    scores: Iterable[_Score] = affected.severity or record.severity or ()
    words += (_by_score(each.type, each.score) for each in scores)
    return worst(word for word in words if word in RATINGS)


@lru_cache(maxsize=4096)
def _by_score(kind: str, vector: str) -> str:
    import cvss  # Only indexing needs it.

    scale = {"CVSS_V2": cvss.CVSS2, "CVSS_V3": cvss.CVSS3, "CVSS_V4": cvss.CVSS4}.get(kind)
    try:
        return str(scale(vector).severities()[0]).lower().replace("none", "low") if scale else ""
    except cvss.CVSSError:
        return ""
