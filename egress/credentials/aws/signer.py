"""Signature Version 4: a request as the server will put it in order, and its signature."""

import hmac
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from msgspec.structs import replace

from egress.credentials.aws.signature import (
    ALGORITHM,
    CREDENTIAL,
    SIGNATURE,
    SIGNED_HEADERS,
    TOKEN,
    Signature,
    parameters,
)
from egress.credentials.secret import Secret
from egress.policy.headers import replaced, without
from egress.policy.request import Request

PAYLOAD_HASH = b"x-amz-content-sha256"
UNSIGNED_PAYLOAD = b"UNSIGNED-PAYLOAD"

# The gateway drops, joins or rewrites these after it has signed. AWS needs none of them signed.
_NEVER_SIGNED = frozenset(
    (
        *(b"accept-encoding", b"grpc-accept-encoding", b"authorization", b"cookie"),
        *(b"connection", b"content-length", b"expect", b"http2-settings", b"keep-alive"),
        *(b"proxy-authorization", b"proxy-connection", b"sec-websocket-extensions"),
        *(b"te", b"transfer-encoding", b"upgrade"),
    )
)


class Key(NamedTuple):
    id: Secret
    secret: Secret
    token: Secret | None


class Signer:
    """Signs one request with a key, for the time, region and service that the workload chose."""

    def __init__(self, key: Key, claimed: Signature) -> None:
        self._key = key
        self._claimed = claimed
        self._derived = b"AWS4" + key.secret.reveal()
        for part in claimed.scope.split(b"/"):
            self._derived = hmac.digest(self._derived, part, "sha256")
        self.latest = b""
        """The last signature that was made. Each chunk of a body is chained to the one before."""

    def sign(self, request: Request, payload_hash: bytes) -> Request:
        claimed, token = self._claimed, self._key.token
        credential = b"%s/%s" % (self._key.id.reveal(), claimed.scope)
        headers = without(request.headers, (TOKEN.lower(),))
        wanted = set(claimed.headers)
        if not claimed.in_query:
            headers += ((TOKEN, token.reveal()),) if token else ()
            wanted |= {TOKEN.lower(), PAYLOAD_HASH}
        request = replace(request, headers=headers)
        values = _header_values(request, wanted - _NEVER_SIGNED)
        names = b";".join(values)
        if claimed.in_query:
            added = [(CREDENTIAL, credential), (SIGNED_HEADERS, names)]
            added += [(TOKEN, token.reveal())] if token else []
            request = _with_parameters(request, added, (TOKEN, SIGNATURE))
        lines = (
            request.method.encode(),
            _canonical_path(request.path, claimed.is_for_s3),
            _canonical_query(request.query),
            b"".join(b"%s:%s\n" % pair for pair in values.items()),
            names,
            payload_hash,
        )
        value = self._sign(ALGORITHM, hex_hash(b"\n".join(lines)))
        if claimed.in_query:
            return _with_parameters(request, [(SIGNATURE, value)])
        form = b"%s Credential=%s, SignedHeaders=%s, Signature=%s"
        authorization = form % (ALGORITHM, credential, names, value)
        return replace(request, headers=replaced(headers, b"Authorization", authorization))

    def sign_chunk(self, data: bytes | memoryview) -> bytes:
        return self._sign(ALGORITHM + b"-PAYLOAD", self.latest, hex_hash(b""), hex_hash(data))

    def sign_trailers(self, lines: Iterable[bytes]) -> bytes:
        text = b"".join(line + b"\n" for line in lines)
        return self._sign(ALGORITHM + b"-TRAILER", self.latest, hex_hash(text))

    def _sign(self, purpose: bytes, *lines: bytes) -> bytes:
        text = b"\n".join((purpose, self._claimed.time, self._claimed.scope, *lines))
        self.latest = hmac.digest(self._derived, text, "sha256").hex().encode()
        return self.latest


def hex_hash(data: bytes | memoryview) -> bytes:
    return sha256(data).hexdigest().encode()


def escaped(text: bytes, safe: str = "") -> bytes:
    return quote(text, safe).encode()


def _header_values(request: Request, names: set[bytes]) -> dict[bytes, bytes]:
    """Those that it has, in order. Host is always one, so the signature serves no other host."""
    found: dict[bytes, list[bytes]] = {}
    for name, value in request.headers:
        if name.lower() in names:
            found.setdefault(name.lower(), []).append(b" ".join(value.split()))
    found[b"host"] = [request.authority.encode()]
    return {name: b",".join(found[name]) for name in sorted(found)}


def _canonical_path(path: str, for_s3: bool) -> bytes:
    """S3 takes a key as it is, escaped once. The others tidy a path, and escape its escapes."""
    segments = path.encode("latin-1").split(b"/")
    if for_s3:
        return b"/".join(escaped(unquote_to_bytes(each)) for each in segments)
    kept: list[bytes] = []
    for segment in segments:
        if segment == b"..":
            del kept[-1:]
        elif segment not in (b"", b"."):
            kept.append(segment)
    return escaped(b"/" + b"/".join(kept) + b"/" * bool(kept and path.endswith("/")), "/")


def _canonical_query(query: str) -> bytes:
    pairs = sorted((escaped(name), escaped(value)) for name, value in parameters(query))
    return b"&".join(b"%s=%s" % pair for pair in pairs if any(pair))


def _with_parameters(
    request: Request, added: list[tuple[bytes, bytes]], removed: Iterable[bytes] = ()
) -> Request:
    names = {*removed, *(name for name, _ in added)}
    written = zip(request.query.split("&"), parameters(request.query), strict=True)
    parts = [text for text, (name, _) in written if name not in names]
    parts += [(b"%s=%s" % (name, escaped(value))).decode() for name, value in added]
    return replace(request, query="&".join(parts))
