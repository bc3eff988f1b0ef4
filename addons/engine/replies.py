"""The engine's own answers, to clients that never get as far as the gateway."""

from egress.gateway.wire import Response
from egress.policy.decision import Reason


def refusal(reason: Reason, message: str) -> tuple[Response, bytes]:
    body = f"Egress refused this request ({reason}): {message}\n".encode()
    phrase = f"Egress: {message}".encode()
    return _text(403, phrase, (b"Egress-Reason", reason.encode()), body)


def challenge(message: str) -> tuple[Response, bytes]:
    field = (b"Proxy-Authenticate", b'Basic realm="Egress"')
    return _text(407, b"Proxy Authentication Required", field, f"Egress: {message}\n".encode())


def last_words(head: Response, body: bytes) -> bytes:
    """A reply as HTTP/1, for a connection that is closed after it."""
    lines = [b"HTTP/1.1 %d %s" % (head.status, head.phrase), b"Connection: close"]
    lines += [b"%s: %s" % field for field in head.headers]
    return b"\r\n".join(lines) + b"\r\n\r\n" + body


def _text(
    status: int, phrase: bytes, field: tuple[bytes, bytes], body: bytes
) -> tuple[Response, bytes]:
    headers = (
        field,
        (b"Content-Type", b"text/plain; charset=utf-8"),
        (b"Content-Length", b"%d" % len(body)),
    )
    return Response(status, phrase, headers, has_body=True), body
