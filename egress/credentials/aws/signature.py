"""Reads the signature that a workload made with its dummy key, in a header or in a URL."""

import re
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from egress.policy.decision import Reason, Refused, refuse
from egress.policy.headers import header
from egress.policy.request import Request

ALGORITHM = b"AWS4-HMAC-SHA256"
CREDENTIAL, SIGNATURE = b"X-Amz-Credential", b"X-Amz-Signature"
SIGNED_HEADERS, TOKEN = b"X-Amz-SignedHeaders", b"X-Amz-Security-Token"
OLD_KEY_ID = b"AWSAccessKeyId"
"""Signature Version 2's parameter."""
MAX_SCOPE_PART = 64
"""Characters in a region's or a service's name."""

_PART = rb"[\w.-]{0,%d}" % MAX_SCOPE_PART
_SCOPE = re.compile(rb"/(\d{8})/(%s)/(%s)/aws4_request" % (_PART, _PART))
_HEADER = re.compile(
    rb"(\S+) +Credential=([^\s,]+), *SignedHeaders=([^\s,]+), *Signature=([0-9a-f]{64})"
)
_HEADER_START = re.compile(rb"AWS[\w-]* +(?:Credential=)?")
_TIME = re.compile(rb"\d{8}T\d{6}Z")
_HEX = re.compile(rb"[0-9a-f]{64}")
_LIKE_S3 = frozenset({"s3", "s3express", "s3-object-lambda", "s3-outposts"})


class Signature(Struct, frozen=True, kw_only=True):
    """What the workload's signature says of itself. Its value is not checked."""

    in_query: bool
    time: bytes
    day: bytes
    region: bytes
    service: str
    headers: frozenset[bytes]
    value: bytes

    @property
    def scope(self) -> bytes:
        return b"/".join((self.day, self.region, self.service.encode(), b"aws4_request"))

    @property
    def is_for_s3(self) -> bool:
        """S3 has rules of its own for the path and for the body's hash."""
        return self.service in _LIKE_S3


def parameters(query: str) -> list[tuple[bytes, bytes]]:
    """One for each text between two `&`, decoded."""
    parts = (each.partition(b"=") for each in query.encode("latin-1").split(b"&"))
    return [(_decoded(name), _decoded(value)) for name, _, value in parts]


def _decoded(text: bytes) -> bytes:
    return unquote_to_bytes(text.replace(b"+", b" "))


def in_header(request: Request, key_id: bytes) -> bool:
    """Whether its Authorization is an AWS signature, of any version, by this key."""
    value = (header(request.headers, b"authorization") or b"").strip()
    start = _HEADER_START.match(value)
    return bool(start and value.startswith((key_id + b"/", key_id + b":"), start.end()))


def in_query(request: Request, key_id: bytes) -> bool:
    """Whether its URL is presigned, in any version, by this key."""
    return any(
        (name, value) == (OLD_KEY_ID, key_id)
        or (name == CREDENTIAL and value.startswith(key_id + b"/"))
        for name, value in parameters(request.query)
    )


def read_signature(request: Request, key_id: bytes) -> Signature | None:
    """None if this key did not sign it. Raises Refused if it cannot be signed again."""
    if signs_headers := in_header(request, key_id):
        algorithm, credential, names, value, time = _of_header(request)
    elif in_query(request, key_id):
        algorithm, credential, names, value, time = _of_query(request)
    else:
        return None
    if algorithm.startswith(b"AWS4-ECDSA-"):
        raise unsignable("it uses SigV4a. Use a region's own endpoint, which takes SigV4")
    scope = _SCOPE.fullmatch(credential.removeprefix(key_id))
    if algorithm != ALGORITHM or not scope or not _HEX.fullmatch(value):
        raise _malformed()
    if not _TIME.fullmatch(time):
        raise unsignable("it has no X-Amz-Date of the form 20260131T235959Z")
    return Signature(
        in_query=not signs_headers,
        time=time,
        day=scope[1],
        region=scope[2],
        service=scope[3].decode(),
        headers=frozenset(names.lower().split(b";")),
        value=value,
    )


def _of_header(request: Request) -> tuple[bytes, ...]:
    value = (header(request.headers, b"authorization") or b"").strip()
    if not value.startswith(b"AWS4-"):
        raise _version_2()
    if value.startswith(b"AWS4-ECDSA-"):
        return value, b"", b"", b"", b""
    if not (match := _HEADER.fullmatch(value)):
        raise _malformed()
    # curl sends the header twice if its user has set it too.
    times = (text.strip() for name, text in request.headers if name.lower() == b"x-amz-date")
    return *match.groups(), next(times, None) or _from_date(header(request.headers, b"date"))


def _from_date(date: bytes | None) -> bytes:
    try:
        moment = parsedate_to_datetime((date or b"").decode("latin-1"))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return b""
    return moment.strftime("%Y%m%dT%H%M%SZ").encode()


def _of_query(request: Request) -> tuple[bytes, ...]:
    given = parameters(request.query)
    if any(name == OLD_KEY_ID for name, _ in given):
        raise _version_2()
    wanted = (b"X-Amz-Algorithm", CREDENTIAL, SIGNED_HEADERS, SIGNATURE, b"X-Amz-Date")
    found = [[value for name, value in given if name == each] for each in wanted]
    if any(len(values) != 1 for values in found):
        raise _malformed()
    return tuple(values[0] for values in found)


def unsignable(why: str) -> Refused:
    return refuse(Reason.UNINSPECTABLE, f"the gateway cannot sign this request for AWS: {why}.")


def _malformed() -> Refused:
    return unsignable("its signature does not have the form that SigV4 gives one")


def _version_2() -> Refused:
    return unsignable(
        "it uses Signature Version 2. Make the client use SigV4; "
        "in boto3, Config(signature_version='s3v4')"
    )
