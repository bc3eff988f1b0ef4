"""The ports that a log says were published, at the start or later."""

from contextlib import suppress

from egress.policy.hosts import parse_port
from egress.policy.model import PublishedPort
from egress.records import GrantRecord, Record, StartRecord, uncut


def published_by(record: Record) -> list[PublishedPort]:
    if isinstance(record, StartRecord):
        given = uncut((record.grants or {}).get("publish", ()))
        return [PublishedPort(each.get("host_port", 0), each.get("port", 0)) for each in given]
    if isinstance(record, GrantRecord) and record.action == "publish":
        host_port, _, port = record.rule.rpartition(":")
        with suppress(ValueError):
            return [PublishedPort(parse_port(host_port or port), parse_port(port))]
    return []
