"""For a SIEM: events of the Open Cybersecurity Schema Framework, one JSON object a line."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from datetime import datetime
from ipaddress import ip_address
from typing import Any, TextIO

import msgspec

from egress.audit.reader import DAMAGED
from egress.records import (
    AttemptRecord,
    ConnectionRecord,
    DecisionRecord,
    DnsRecord,
    ExecRecord,
    FileRecord,
    Finding,
    FindingRecord,
    PackageRecord,
    RequestRecord,
    fields_of,
)
from egress.review import describe, text
from egress.review.entries import Decided, Entry
from egress.version import __version__

OCSF_VERSION = "1.6.0"

Event = dict[str, Any]

BASE, DETECTION, NETWORK, HTTP, DNS, LIFECYCLE = 0, 2004, 4001, 4002, 4003, 6002
FILE, PROCESS = 1001, 1007
_OTHER = 99
_LAUNCH = 1
_FILE_ACTIVITIES = {"read": 2, "write": 3, "delete": 4}
_REGULAR_FILE, _SHA256 = 1, 3
_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH")
_HTTP_ACTIVITIES = {method: number for number, method in enumerate(_METHODS, start=1)}
_LIFECYCLE_ACTIVITIES = {"package": 1, "start": 3, "end": 4}
# A leak's outcome: (severity_id, action_id, disposition_id)
_LEAKS = {"blocked": (4, 2, 2), "redacted": (4, 4, 11), "sent": (5, 1, 15)}
_INFORMATIONAL, _MEDIUM, _HIGH = 1, 3, 4
_ALLOWED, _DENIED = 1, 2
_SUCCESS, _FAILURE = 1, 2
_OPEN, _FAIL, _REFUSE = 1, 4, 5
_OUTBOUND = 2


def write_ocsf(entries: Iterable[Entry], file: TextIO) -> None:
    for entry in entries:
        for event in _events(entry):
            file.write(json.dumps(_pruned(event), separators=(",", ":")) + "\n")


def _events(entry: Entry) -> Iterator[Event]:
    if not isinstance(entry.record, FindingRecord):
        yield _activity(entry)
    for number, (outcome, findings) in enumerate(text.by_outcome(entry.findings).items()):
        yield _detection(entry, outcome, findings, f":{outcome}" if number else "")


def _activity(entry: Entry) -> Event:
    match record := entry.record:
        case RequestRecord() if isinstance(entry, Decided):
            return _http(entry, record)
        case ConnectionRecord() if isinstance(entry, Decided):
            activity = _REFUSE if record.decision == "deny" else _FAIL if record.unused else _OPEN
            return _event(entry, NETWORK, activity) | _traffic(entry)
        case DnsRecord():
            return _event(entry, DNS, 1) | {
                "query": {"hostname": text.destination(record), "type": record.type},
                "dst_endpoint": {"name": "Egress gateway"},
                "unmapped": {"task": record.task, "listed": record.listed, **_ignored(entry)},
            }
        case ExecRecord():
            return _process(entry, record)
        case FileRecord():
            return _file(entry, record)
    fields = {k: v for k, v in fields_of(record).items() if k not in ("event", "key")}
    unmapped = {"unmapped": {"task": record.task, **msgspec.to_builtins(fields)}}
    if record.event in _LIFECYCLE_ACTIVITIES:
        app = {"name": "workload"}
        if isinstance(record, PackageRecord) and record.name:
            app = {"name": record.name, "version": record.version}
        return (
            _event(entry, LIFECYCLE, _LIFECYCLE_ACTIVITIES[record.event]) | {"app": app} | unmapped
        )
    severity = _HIGH if record is DAMAGED else _INFORMATIONAL
    other = {"activity_name": record.event, "severity_id": severity}
    return _event(entry, BASE, _OTHER) | other | unmapped


def _event(entry: Entry, kind: int, activity: int) -> Event:
    record = entry.record
    return {
        "class_uid": kind,
        "category_uid": kind // 1000,
        "activity_id": activity,
        "type_uid": kind * 100 + activity,
        "time": _milliseconds(record.time),
        "severity_id": _MEDIUM if entry.refused or entry.findings else _INFORMATIONAL,
        "count": entry.count,
        "message": text.safe(f"{describe.subject(entry)}: {describe.detail(entry)}".rstrip(": ")),
        "metadata": {
            "version": OCSF_VERSION,
            "product": {"name": "Egress", "vendor_name": "Egress", "version": __version__},
            "profiles": ["security_control"],
            "uid": f"{record.run}:{record.seq}:{kind}",
            "correlation_uid": record.run,
            "sequence": record.seq,
            "event_code": record.event,
        },
    }


def _traffic(entry: Decided) -> Event:
    record, response = entry.record, entry.response
    verdict = _DENIED if entry.refused else _ALLOWED
    transport = record.protocol if record.protocol in ("udp", "icmp") else "tcp"
    event = {
        "action_id": verdict,
        "disposition_id": verdict,
        "status_id": _FAILURE if entry.refused or (response and response.error) else _SUCCESS,
        "status_detail": entry.reason or (response.error if response else None),
        "dst_endpoint": _endpoint(record),
        "connection_info": {"direction_id": _OUTBOUND, "protocol_name": transport},
        "firewall_rule": {"name": record.rule, "desc": record.source} if record.rule else None,
        "unmapped": {
            "task": record.task,
            "by": record.by if isinstance(record, RequestRecord) else None,
            "unused": entry.unused or None,
            "protocol": record.protocol,
            "credentials": list(entry.credentials) or None,
            "kept": list(response.kept) if response and response.kept else None,
            "usage": msgspec.to_builtins(entry.usage),
            "capture": msgspec.to_builtins(response.capture) if response else None,
            "calls": msgspec.to_builtins(entry.calls) or None,
            **_ignored(entry),
        },
    }
    if response:
        event["traffic"] = {"bytes_out": response.bytes_up, "bytes_in": response.bytes_down}
        event["duration"] = round(response.ms)
    return event


def _http(entry: Decided, record: RequestRecord) -> Event:
    response = entry.response
    activity = _HTTP_ACTIVITIES.get(record.method or "", _OTHER)
    url = {
        "url_string": text.url(record),
        "scheme": record.protocol,
        "hostname": record.host,
        "port": _port(record),
        "path": record.path,
        "query_string": record.query or None,
    }
    return {
        **_event(entry, HTTP, activity),
        **_traffic(entry),
        "activity_name": record.method if activity == _OTHER else None,
        "http_request": {"http_method": None if activity == _OTHER else record.method, "url": url},
        "http_response": {"code": response.status} if response and response.status else None,
    }


def _process(entry: Entry, record: ExecRecord) -> Event:
    ended = entry.response
    process = {
        "uid": f"{record.run}:{record.id}",
        "cmd_line": describe.subject(entry),
        "working_directory": record.path,
    }
    event = _event(entry, PROCESS, _LAUNCH) | _in_sandbox(record) | {"process": process}
    if ended:
        event |= {
            "exit_code": ended.status,
            "status_id": _SUCCESS if ended.status == 0 else _FAILURE,
            "status_detail": ended.error,
            "duration": None if ended.ms is None else round(ended.ms),
        }
    return event


def _file(entry: Entry, record: FileRecord) -> Event:
    file = {
        "name": posixpath.basename(record.path),
        "path": record.path,
        "type_id": _REGULAR_FILE,
        "size": record.size,
        "hashes": [{"algorithm_id": _SHA256, "value": record.sha256}] if record.sha256 else None,
    }
    return {
        **_event(entry, FILE, _FILE_ACTIVITIES.get(record.direction, _OTHER)),
        **_in_sandbox(record),
        "file": file,
        "status_id": _FAILURE if record.error else _SUCCESS,
        "status_detail": record.error,
    }


def _in_sandbox(record: ExecRecord | FileRecord) -> Event:
    return {
        "actor": {"app_name": "Egress", "user": {"name": record.user} if record.user else None},
        "device": {"type_id": _OTHER, "type": "Sandbox", "uid": record.run},
        "unmapped": {"task": record.task},
    }


def _ignored(entry: Entry) -> Event:
    """A waived finding raises no alert."""
    return {"findings": msgspec.to_builtins(list(entry.ignored)) or None}


def _detection(entry: Entry, outcome: str, findings: list[Finding], suffix: str) -> Event:
    """One for each outcome. `suffix` keeps their ids apart."""
    record = entry.record
    severity, action, disposition = _LEAKS[outcome]
    event = _event(entry, DETECTION, 1)
    event["metadata"]["uid"] += suffix
    return event | {
        "message": text.safe(f"{describe.subject(entry)}: {outcome}: {text.findings(findings)}"),
        "severity_id": severity,
        "action_id": action,
        "disposition_id": disposition,
        "is_alert": True,
        "finding_info": {
            "uid": f"{record.run}:{record.seq}{suffix}",
            "title": "Leak attempt",
            "desc": text.findings(findings),
            "types": sorted({found.kind for found in findings}),
        },
        "evidences": [{"dst_endpoint": _endpoint(entry.attempt)}],
        "unmapped": {"task": record.task, "findings": msgspec.to_builtins(findings)},
    }


def _endpoint(record: AttemptRecord | None) -> Event:
    if not isinstance(record, DecisionRecord):
        return {"hostname" if record and record.host else "name": text.destination(record)}
    try:
        address = str(ip_address(record.address or ""))
    except ValueError:
        address = None
    unnamed = None if record.host or address else text.destination(record)
    return {"hostname": record.host or None, "ip": address, "port": _port(record), "name": unnamed}


def _port(record: DecisionRecord) -> int | None:
    return record.port if record.port is not None and 0 <= record.port < 2**16 else None


def _milliseconds(time: str) -> int:
    try:
        return int(datetime.fromisoformat(time).timestamp() * 1000)
    except (ValueError, OverflowError):
        return 0


def _pruned(value: Any) -> Any:
    """OCSF has no nulls."""
    if isinstance(value, dict):
        return {name: _pruned(item) for name, item in value.items() if item is not None}
    return [_pruned(item) for item in value] if isinstance(value, list | tuple) else value
