"""The gateway's own answers, each in the form that the client shows to its user."""

import json
from contextlib import suppress
from urllib.parse import quote

from egress.gateway.aws_errors import aws_error
from egress.gateway.wire import ClientGone, ClientStream, Response
from egress.policy.decision import Decision
from egress.policy.headers import Headers, header, replaced
from egress.policy.parts import Reply
from egress.policy.request import Request

# PERMISSION_DENIED, RESOURCE_EXHAUSTED and UNAVAILABLE
GRPC_STATUS = {403: b"7", 429: b"8", 502: b"14", 504: b"14"}
MAX_MESSAGE = 600
"""The text also goes in the status line and in headers, whose size clients limit."""
# These print a body as it is. Every other client digs a message out of JSON, or reads a header.
PLAIN_TEXT_CLIENTS = (b"git/", b"curl/", b"Wget/")


def refusal(request: Request, decision: Decision) -> Reply:
    reason, text = str(decision.reason), decision.told()
    mark = (b"Egress-Reason", reason.encode())
    if wait := decision.retry_after:
        text = f"{text} Try again in {wait} s."
        return _reply(request, 429, reason, text, mark, (b"Retry-After", b"%d" % wait))
    return _reply(request, 403, reason, text, mark)


def failure(request: Request, status: int, message: str) -> Reply:
    text = f"Egress allowed this request, but the far side failed: {message}"
    return _reply(request, status, "upstream-failure", text, (b"Egress-Error", b"upstream"))


async def send(client: ClientStream, request: Request, reply: Reply) -> None:
    has_body = bool(reply.body) and request.method != "HEAD"
    headers = reply.headers
    if reply.body:
        headers = replaced(headers, b"Content-Length", b"%d" % len(reply.body))
    with suppress(ClientGone):
        client.respond(Response(reply.status, reply.phrase.encode(), headers, has_body))
        if has_body:
            await client.write(reply.body)
        client.end()


def is_grpc(headers: Headers) -> bool:
    return (header(headers, b"content-type") or b"").lower().startswith(b"application/grpc")


def _reply(
    request: Request, status: int, code: str, text: str, *marks: tuple[bytes, bytes]
) -> Reply:
    # The text quotes the workload's own, and goes into a status line and headers.
    text = text[:MAX_MESSAGE].encode("unicode_escape").decode()
    line = text.encode()
    if is_grpc(request.headers):
        grpc = (
            (b"Content-Type", b"application/grpc"),
            (b"grpc-status", GRPC_STATUS[status]),
            (b"grpc-message", quote(text, safe=" ()[]:,/").encode()),
        )
        return Reply(200, "OK", (*marks, *grpc), b"")
    agent = header(request.headers, b"user-agent") or b""
    accepts_json = b"json" in (header(request.headers, b"accept") or b"")
    if agent.startswith(PLAIN_TEXT_CLIENTS) and not accepts_json:
        kind, body = b"text/plain; charset=utf-8", line + b"\n"
    elif header(request.headers, b"amz-sdk-invocation-id"):
        kind, body = aws_error(request, code, text)
    else:
        problem = {
            "title": code,
            "status": status,
            "detail": text,
            # The model SDKs want an object here, which npm would print as [object Object].
            "error": code if b"npm/" in agent else {"type": code, "message": text},
        }
        kind, body = b"application/problem+json", json.dumps(problem).encode() + b"\n"
    headers: Headers = (
        *marks,
        (b"Content-Type", kind),
        (b"Cache-Control", b"no-store"),
        (b"X-Error-Message", line),
    )
    if b"npm/" in agent:
        headers += ((b"npm-notice", line),)
    return Reply(status, text, headers, body)
