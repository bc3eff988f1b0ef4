"""An SBOM of the packages that were really downloaded, in CycloneDX's JSON."""

import json
import re
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TextIO
from urllib.parse import quote, urlencode

from egress.records import DecisionRecord, EndRecord, PackageRecord, StartRecord, uncut
from egress.registries import ecosystem_of
from egress.review import text
from egress.review.describe import hashed_file
from egress.review.entries import Decided, Entry, distinct, package_file
from egress.version import __version__

CYCLONEDX_VERSION = "1.6"

_MOST_HOSTS = 100
_SHA256 = re.compile(r"[0-9a-f]{64}")


def write_cyclonedx(entries: Iterable[Entry], file: TextIO) -> None:
    components: dict[PackageRecord, dict[str, Any]] = {}
    runs: dict[str, StartRecord] = {}
    named: set[tuple[PackageRecord, str]] = set()
    ended: set[str] = set()
    unidentified: dict[str, None] = {}
    for entry in entries:
        record = entry.record
        if isinstance(record, StartRecord):
            runs[record.run] = record
        elif isinstance(record, EndRecord):
            ended.add(record.run)
        elif isinstance(entry, Decided):
            if entry.may_hide_package and len(unidentified) < _MOST_HOSTS:
                unidentified[text.destination(entry.record)] = None
        elif isinstance(record, PackageRecord):
            key = package_file(record)
            if key not in components:
                request = entry.attempt if isinstance(entry.attempt, DecisionRecord) else None
                purl = _purl(record, request, runs.get(record.run, StartRecord()))
                components[key] = _component(record, request, purl, len(components) + 1)
            if (key, record.run) not in named:
                named.add((key, record.run))
                components[key]["properties"].append(_property("run", record.run))
    addons = dict.fromkeys(script for start in runs.values() for script in start.addons)
    ceilings = dict.fromkeys(each for start in runs.values() for each in start.ceilings)
    tool = {"type": "application", "name": "Egress", "version": __version__}
    document: dict[str, Any] = {
        "bomFormat": "CycloneDX",
        "specVersion": CYCLONEDX_VERSION,
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
            "lifecycles": [{"phase": "build"}],
            "tools": {"components": [tool]},
            "properties": [
                *(_property("run", run) for run in runs),
                *(_property(name, value) for name, value in _history(runs.values())),
                *(_property(name, value) for name, value in _platforms(runs.values())),
                *(_property("addon", hashed_file(script)) for script in addons),
                *(_property("ceiling", hashed_file(each)) for each in ceilings),
                *(_property("unidentified-downloads-from", host) for host in unidentified),
            ],
        },
        "components": [components[download] for download in distinct(components)],
    }
    if unidentified or runs.keys() - ended:
        document["compositions"] = [{"aggregate": "incomplete"}]
    file.write(json.dumps(document, indent=2) + "\n")


def _history(starts: Iterable[StartRecord]) -> dict[tuple[str, str], None]:
    """It names the runs whose downloads were already there, and so are not listed here."""
    return dict.fromkeys(
        (name, value)
        for start in starts
        for name, value in (
            ("sandbox", start.name),
            ("previous-run", start.previous),
            *(("setup-run", run) for run in start.setup_runs),
        )
        if value
    )


def _platforms(starts: Iterable[StartRecord]) -> dict[tuple[str, str], None]:
    return dict.fromkeys(
        (name, value)
        for start in starts
        for name, value in (
            ("user", start.user),
            ("machine", start.machine),
            ("ci", start.ci),
            ("backend", start.backend),
            ("runtime", start.runtime),
            *(("weaker", each) for each in start.weaker),
        )
        if value
    )


def _component(
    package: PackageRecord, request: DecisionRecord | None, purl: str, number: int
) -> dict[str, Any]:
    component: dict[str, Any] = {
        "type": "library",
        "bom-ref": f"download-{number}",
        "name": package.name,
        "version": package.version[:1024],
        "purl": purl,
        "properties": [_property("file", package.file)],
    }
    if _SHA256.fullmatch(package.sha256 or ""):
        component["hashes"] = [{"alg": "SHA-256", "content": package.sha256}]
    else:
        component["properties"].append(_property("fetched", "in parts, so no hash is known"))
    if request:
        url = quote(text.url(request, query=False), safe=":/@%+")
        component["externalReferences"] = [{"type": "distribution", "url": url}]
    return component


def _purl(package: PackageRecord, request: DecisionRecord | None, start: StartRecord) -> str:
    """By the rules that the Package URL specification has for each type."""
    ecosystem, url = ecosystem_of(package.ecosystem), text.url(request) if request else ""
    kind, name, qualifiers = ecosystem.purl(package.name, package.file, url)
    urls = [r["url"] for r in uncut(start.registries) if r["ecosystem"] == package.ecosystem]
    served_by = package.registry or (urls[0] if len(urls) == 1 else None)
    if served_by and not ecosystem.is_public(served_by):
        qualifiers = qualifiers | {"repository_url": served_by.removesuffix("/")}
    version = f"@{quote(package.version, safe=':')}" if package.version else ""
    query = urlencode(sorted(qualifiers.items()), safe=":", quote_via=quote)
    return f"pkg:{quote(kind, safe='')}/{quote(name)}{version}{query and '?'}{query}"


def _property(name: str, value: str) -> dict[str, str]:
    return {"name": f"egress:{name}", "value": value}
