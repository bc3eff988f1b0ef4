"""The hashes that a request gives of its body, after the gateway has changed that body."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable

from egress.credentials.aws.signer import PAYLOAD_HASH, hex_hash
from egress.policy.decision import Reason, Refused, refuse
from egress.policy.headers import Headers

_OF_THE_BODY = re.compile(rb"content-md5|x-amz-checksum-(?:crc|sha|md|xxhash)\w*")
_DIGESTS: dict[bytes, Callable[[bytes], bytes]] = {
    b"md5": lambda body: hashlib.md5(body, usedforsecurity=False).digest(),
    b"crc32": lambda body: zlib.crc32(body).to_bytes(4),
    b"sha1": lambda body: hashlib.sha1(body, usedforsecurity=False).digest(),
    b"sha256": lambda body: hashlib.sha256(body).digest(),
    b"sha512": lambda body: hashlib.sha512(body).digest(),
}


def _is_a_hash(name: bytes, value: bytes) -> bool:
    return len(value) == 64 if name == PAYLOAD_HASH else bool(_OF_THE_BODY.fullmatch(name))


def gives_a_hash(headers: Headers) -> bool:
    return any(_is_a_hash(name.lower(), value) for name, value in headers)


def with_hashes_of(body: bytes, headers: Headers) -> Headers:
    """Raises Refused for a checksum that Egress cannot make."""
    return tuple(
        (name, _hash(name.lower(), body) if _is_a_hash(name.lower(), value) else value)
        for name, value in headers
    )


def _hash(name: bytes, body: bytes) -> bytes:
    if name == PAYLOAD_HASH:
        return hex_hash(body)
    if not (digest := _DIGESTS.get(name.rpartition(b"-")[2])):
        raise not_redactable()
    return base64.b64encode(digest(body))


def not_redactable() -> Refused:
    message = "The request's body holds a secret, and redacting it would fail the body's checksum."
    return refuse(Reason.LEAK, message)
