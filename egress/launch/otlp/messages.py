"""A log's lines as an OTLP ExportLogsServiceRequest, in the protocol's JSON encoding."""

import json
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from egress.audit.reader import DAMAGED, parse
from egress.records import Record, StartRecord
from egress.version import __version__

_EPOCH = datetime.fromtimestamp(0, UTC)
_INFO, _WARN, _ERROR = (9, "INFO"), (13, "WARN"), (17, "ERROR")
_STANDARD = {
    "host": "server.address",
    "port": "server.port",
    "method": "http.request.method",
    "path": "url.path",
}
"""The fields of a request that OpenTelemetry's conventions have names for."""
_OF_THE_CHAIN = ("v", "time", "prev", "signature")


def export_request(start: StartRecord, lines: Iterable[bytes]) -> bytes:
    """Each body is the line itself, so that a SIEM can give back a log that verifies."""
    resource = {
        "service.name": "egress",
        "service.version": start.version,
        "service.instance.id": start.run,
        "host.name": start.machine,
        "user.name": start.user,
        "cicd.pipeline.run.url.full": start.ci,
    }
    scope = {"scope": {"name": "egress.audit", "version": __version__}}
    logs = {
        "resource": {"attributes": _attributes(resource)},
        "scopeLogs": [scope | {"logRecords": list(map(_log_record, lines))}],
    }
    return json.dumps({"resourceLogs": [logs]}, separators=(",", ":")).encode()


def _log_record(line: bytes) -> dict[str, Any]:
    record = parse(line)
    fields: dict[str, Any] = {} if record is DAMAGED else json.loads(line)
    attributes = {f"egress.{k}": v for k, v in fields.items() if k not in _OF_THE_CHAIN}
    if record.event == "request":
        attributes |= {standard: fields.get(name) for name, standard in _STANDARD.items()}
    attributes["log.record.uid"] = f"{record.run}:{record.seq}"
    attributes["egress.leaks"] = [found.name for found in record.leaks]
    is_refusal = fields.get("decision") == "deny" or fields.get("reason")
    number, word = _ERROR if record.leaks or record is DAMAGED else _WARN if is_refusal else _INFO
    return {
        "timeUnixNano": str(_nanoseconds(record)),
        "observedTimeUnixNano": str(time.time_ns()),
        "severityNumber": number,
        "severityText": word,
        "eventName": f"egress.{record.event}",
        "body": {"stringValue": line.decode(errors="replace")},
        "attributes": _attributes(attributes),
    }


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    """Nested values are only in the body, since few stores can search them."""
    typed = ((key, _value(value)) for key, value in values.items())
    return [{"key": key, "value": value} for key, value in typed if value]


def _value(value: object) -> dict[str, Any] | None:
    match value:
        case bool():
            return {"boolValue": value}
        case int() if abs(value) < 2**63:
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case str():
            return {"stringValue": value}
        case [str(), *_] if all(isinstance(each, str) for each in value):
            return {"arrayValue": {"values": list(map(_value, value))}}
    return None


def _nanoseconds(record: Record) -> int:
    try:
        return (
            max((datetime.fromisoformat(record.time) - _EPOCH) // timedelta(microseconds=1), 0)
            * 1000
        )
    except (ValueError, TypeError):
        return 0
