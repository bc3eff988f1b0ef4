"""S3's `aws-chunked` uploads. It is framing: what is inside is scanned, and all leaves as it came.

    SIZE[;chunk-signature=...] CRLF  DATA CRLF  ...  0[;...] CRLF  TRAILERS  CRLF

The framing lies inside the HTTP body, and the client has signed it or taken a checksum.
"""

import re
from collections import deque

from msgspec import structs

from egress.leaks.inspector import Inspector, Terms
from egress.policy.decision import Reason, Refused, refuse
from egress.policy.headers import header, replaced, tokens
from egress.policy.request import Request
from egress.records import Finding

MAX_FRAMING = 16 * 2**10
"""Of one chunk's header, or of the trailers."""

_CODING = b"aws-chunked"
_CHUNK_HEADER = re.compile(rb"([0-9A-Fa-f]{1,15})(?:;[^\r\n]*)?\r\n")


def is_aws_chunked(request: Request) -> bool:
    """Some SDKs say so only in the payload's hash."""
    payload_hash = header(request.headers, b"x-amz-content-sha256") or b""
    named = _CODING in tokens(request.headers, b"content-encoding")
    return named or payload_hash.startswith(b"STREAMING-AWS4-") or b"-TRAILER" in payload_hash


class Chunks:
    """Takes a body apart, and puts it together again as far as its content has been cleared."""

    def __init__(self) -> None:
        self._unparsed = b""
        self._owed = 0
        """Of the present chunk's data."""
        self._line_end = b""
        """Expected before the next chunk's header."""
        self._ended = False
        self._order: deque[bytes | int] = deque()
        """What has not left yet: framing, and the lengths of the content in between."""

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """The content in it, and the framing."""
        data, at = self._unparsed + data, 0
        content, framing = [], []
        while at < len(data) and not self._ended:
            if size := min(self._owed, len(data) - at):
                content.append(data[at : at + size])
                self._order.append(size)
                self._owed -= size
            elif line := self._header(data, at):
                framing.append(line)
                self._order.append(line)
            else:
                break
            at += size or len(line)
        self._unparsed = data[at:]
        if len(self._unparsed) > MAX_FRAMING:
            raise _unreadable(f"has a header or trailers of over {MAX_FRAMING // 2**10} KiB")
        return b"".join(content), b"".join(framing)

    def _header(self, data: bytes, at: int) -> bytes:
        start = at + len(self._line_end)
        if data.find(b"\n", start, start + MAX_FRAMING) < 0:
            return b""
        match = _CHUNK_HEADER.match(data, start)
        if not (match and data.startswith(self._line_end, at)):
            raise _unreadable("is malformed")
        self._owed, self._line_end = int(match[1], 16), b"\r\n"
        self._ended = not self._owed
        return data[at : match.end()]

    def trailers(self) -> bytes:
        """The text after the last chunk, once the body has ended."""
        if not self._ended and (self._line_end or self._unparsed):
            raise _unreadable("is cut short")
        self._order.append(self._unparsed)
        return self._unparsed

    def framed(self, content: bytes) -> bytes:
        """The next part of the content, with the framing round it."""
        parts, at, order = [], 0, self._order
        while order:
            if isinstance(next_up := order.popleft(), bytes):
                parts.append(next_up)
                continue
            parts.append(content[at : at + next_up])
            at += next_up
            if at > len(content):
                order.appendleft(at - len(content))
                break
        return b"".join(parts)


class ChunkedScan:
    """Stands in for a StreamScan. A change would fail the checksum, so `redact` has to block."""

    def __init__(self, inspector: Inspector, request: Request, terms: Terms) -> None:
        codings = [name for name in tokens(request.headers, b"content-encoding") if name != _CODING]
        headers = replaced(request.headers, b"Content-Encoding", b", ".join(codings))
        self._chunks = Chunks()
        self._findings: list[Finding] = []
        self._content = inspector.stream(structs.replace(request, headers=headers), terms)
        self._framing = inspector.stream(request, terms, decode=False)

    def feed(self, chunk: bytes) -> bytes:
        content, framing = self._chunks.feed(chunk)
        self._scan_framing(framing)
        return self._unchanged(self._content.feed(content))

    def boundary(self) -> bytes:
        return self._unchanged(self._content.boundary())

    def finish(self) -> bytes:
        rest = self._content.finish()
        self._scan_framing(self._chunks.trailers())
        return self._unchanged(rest)

    def take_findings(self) -> tuple[Finding, ...]:
        self._collect()
        found, self._findings = self._findings, []
        return tuple(found)

    def _collect(self) -> None:
        self._findings += self._content.take_findings() + self._framing.take_findings()

    def _unchanged(self, content: bytes) -> bytes:
        self._collect()
        for finding in self._findings:
            if finding.outcome == "redacted":
                message = (
                    f"The request's body holds {finding.name}, which cannot be redacted there."
                )
                raise refuse(Reason.LEAK, message)
        return self._chunks.framed(content)

    def _scan_framing(self, framing: bytes) -> None:
        if framing:
            self._framing.feed(framing)
            self._framing.boundary()


def _unreadable(fault: str) -> Refused:
    message = f"The request's body cannot be inspected because its aws-chunked framing {fault}."
    return refuse(Reason.UNINSPECTABLE, message)
