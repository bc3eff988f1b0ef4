"""An SBOM of the packages that were really downloaded, in CycloneDX's JSON."""

import json
import re
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TextIO
from urllib.parse import quote, urlencode

from egress.audit.record import Record
from egress.registries.defaults import is_default
from egress.review import text
from egress.review.downloads import Download, distinct
from egress.review.entries import Entry
from egress.review.start import Index, indexes
from egress.review.unidentified import may_hide_package
from egress.version import __version__

CYCLONEDX_VERSION = "1.6"

_MOST_HOSTS = 100
_SHA256 = re.compile(r"[0-9a-f]{64}")
_ARCHITECTURE = re.compile(r"_([a-z0-9-]+)\.u?deb\Z")


def write_cyclonedx(entries: Iterable[Entry], file: TextIO) -> None:
    components: dict[Download, dict[str, Any]] = {}
    runs: dict[str, tuple[Index, ...]] = {}
    ended: set[str] = set()
    unidentified: dict[str, None] = {}
    for entry in entries:
        record = entry.record
        if record.event == "start":
            runs[record.run] = indexes(record)
        elif record.event == "end":
            ended.add(record.run)
        elif may_hide_package(entry) and len(unidentified) < _MOST_HOSTS:
            unidentified[text.destination(record)] = None
        elif record.event == "package":
            key = Download.of(record)
            if key not in components:
                purl = _purl(record, entry.about, _registry(record, runs.get(record.run, ())))
                components[key] = _component(record, entry.about, purl, len(components) + 1)
            run = _property("run", record.run)
            if run not in components[key]["properties"]:
                components[key]["properties"].append(run)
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
                *(_property("unidentified-downloads-from", host) for host in unidentified),
            ],
        },
        "components": [components[download] for download in distinct(components)],
    }
    if unidentified or runs.keys() - ended:
        document["compositions"] = [{"aggregate": "incomplete"}]
    file.write(json.dumps(document, indent=2) + "\n")


def _component(package: Record, request: Record | None, purl: str, number: int) -> dict[str, Any]:
    component: dict[str, Any] = {
        "type": "library",
        "bom-ref": f"download-{number}",
        "name": package.name or "",
        "version": (package.version or "")[:1024],
        "purl": purl,
        "properties": [_property("file", package.file or "")],
    }
    if _SHA256.fullmatch(package.sha256 or ""):
        component["hashes"] = [{"alg": "SHA-256", "content": package.sha256}]
    else:
        component["properties"].append(_property("fetched", "in parts, so no hash is known"))
    if request:
        url = quote(text.url(request, query=False), safe=":/@%+")
        component["externalReferences"] = [{"type": "distribution", "url": url}]
    return component


def _registry(package: Record, listed: tuple[Index, ...]) -> str | None:
    """The URL of the registry that served it, unless that is the ecosystem's public one."""
    urls = [index.url for index in listed if index.ecosystem == package.ecosystem]
    url = package.registry or (urls[0] if len(urls) == 1 else None)
    return None if not url or is_default(package.ecosystem or "", url) else url.removesuffix("/")


def _purl(package: Record, request: Record | None, registry: str | None) -> str:
    """By the rules that the Package URL specification has for each type."""
    kind, name = package.ecosystem or "generic", package.name or ""
    qualifiers = {"repository_url": registry} if registry else {}
    if kind == "pypi":
        name = name.lower().replace("_", "-")
    elif kind == "apt":
        # An archive does not say whose it is, but its path usually does.
        vendor = "ubuntu" if request and "ubuntu" in text.url(request) else "debian"
        kind, name = "deb", f"{vendor}/{name}"
        if architecture := _ARCHITECTURE.search(package.file or ""):
            qualifiers["arch"] = architecture[1]
    version = f"@{quote(package.version, safe=':')}" if package.version else ""
    query = urlencode(sorted(qualifiers.items()), safe=":", quote_via=quote)
    return f"pkg:{quote(kind, safe='')}/{quote(name)}{version}{query and '?'}{query}"


def _property(name: str, value: str) -> dict[str, str]:
    return {"name": f"egress:{name}", "value": value}
