"""Recorded requests and pushes as the policy sees them again: without headers and bodies."""

import re
from typing import Literal, NamedTuple, cast, get_args

from msgspec import structs

from egress.policy.hosts import parse_host
from egress.policy.normalise import normalise, raw_request_for
from egress.policy.paths import readings
from egress.policy.request import Request, RequestProtocol
from egress.records import (
    CUT_MARK,
    MASK,
    AttemptRecord,
    Call,
    DecisionRecord,
    PushRecord,
    RequestRecord,
)

_LFS_TRANSFER = re.compile(r"/(?:info/lfs|gitlab-lfs)/(?:objects/[0-9a-f]{64}|verify\Z)")


class Pushed(NamedTuple):
    repo: str
    ref: str
    change: Literal["created", "moved", "deleted"]

    @classmethod
    def of(cls, record: PushRecord) -> "Pushed":
        if not record.new.strip("0"):
            return cls(record.repo, record.ref, "deleted")
        return cls(record.repo, record.ref, "moved" if record.old.strip("0") else "created")


def by_git_entry(record: DecisionRecord) -> bool:
    return (record.rule or "").startswith("{repo: ")


def is_lfs_transfer(request: Request) -> bool:
    """On a forge's own host. An entry of `git` allows one that a batch call has offered."""
    return bool(_LFS_TRANSFER.search(request.path))


def request_by_provider(call: Call) -> Request | None:
    """What a model's provider was asked to reach, if the log has its URL whole."""
    if not (call.url and call.operation) or MASK in call.url or CUT_MARK in call.url:
        return None
    try:
        raw = raw_request_for(call.operation, call.url, has_body=call.operation == "POST")
    except ValueError:
        return None
    request, fault = normalise(raw)
    return None if fault else structs.replace(request, headers=(), names=())


def request_in(record: AttemptRecord | None) -> Request | None:
    """None if too little of it is on record, or it never was a well-formed request."""
    if not isinstance(record, RequestRecord):
        return None
    if not (record.host and record.port and record.method and record.path):
        return None
    if record.protocol not in get_args(RequestProtocol):
        return None
    try:
        readings(record.path)
        return Request(
            protocol=cast(RequestProtocol, record.protocol),
            host=parse_host(record.host),
            port=record.port,
            method=record.method,
            path=record.path,
            query=record.query or "",
            has_body=record.has_body,
        )
    except ValueError:
        return None
