"""A recorded request as the policy sees it again: without its headers and its body."""

import re
from typing import cast, get_args

from egress.audit.record import Record
from egress.policy.hosts import parse_host
from egress.policy.paths import readings
from egress.policy.request import Request, RequestProtocol

_LFS_TRANSFER = re.compile(r"/(?:info/lfs|gitlab-lfs)/(?:objects/[0-9a-f]{64}|verify\Z)")


def by_git_entry(record: Record) -> bool:
    return (record.rule or "").startswith("{repo: ")


def is_lfs_transfer(request: Request) -> bool:
    """On a forge's own host. An entry of `git` allows one that a batch call has offered."""
    return bool(_LFS_TRANSFER.search(request.path))


def request_in(record: Record) -> Request | None:
    """None if too little of it is on record, or it never was a well-formed request."""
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
