"""The gateway's own answer in the form from which an AWS SDK takes a code and a message."""

import json
from html import escape

from egress.policy.headers import header
from egress.policy.request import Request


def aws_error(request: Request, code: str, text: str) -> tuple[bytes, bytes]:
    """Its Content-Type and its body. `text` is ASCII. Each of AWS's protocols has its own form."""

    def has(name: bytes, part: bytes) -> bool:
        return part in (header(request.headers, name) or b"")

    if has(b"smithy-protocol", b"cbor"):
        pairs = (each.encode() for each in ("__type", code, "message", text))
        # A map of two pairs, each text with a length of two bytes (RFC 8949 section 3).
        return b"application/cbor", b"\xa2" + b"".join(
            b"y%s%s" % (len(t).to_bytes(2), t) for t in pairs
        )
    error = f"<Error><Code>{code}</Code><Message>{escape(text, quote=False)}</Message></Error>"
    if has(b"authorization", b"/ec2/"):
        error = f"<Response><Errors>{error}</Errors></Response>"
    elif not (has(b"authorization", b"/s3") or has(b"authorization", b"AWS ")):
        in_xml = has(b"authorization", b"/route53/") or has(b"authorization", b"/cloudfront/")
        if not (in_xml or has(b"content-type", b"urlencoded")):
            return b"application/json", json.dumps({"__type": code, "message": text}).encode()
        error = f"<ErrorResponse>{error}</ErrorResponse>"
    return b"application/xml", error.encode()
