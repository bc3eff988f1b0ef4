"""Scans what is too large or too long-lived to hold, and keeps back the end of it.

A secret is recognised only once enough of it has come. By then its start must not have left.
"""

import re
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from egress.credentials.frames import FRAMED_TYPES, Frames
from egress.leaks.decoding.archives import declared_in
from egress.leaks.hit import Hit, Uninspectable
from egress.leaks.redaction import is_one_value, is_reachable, overwrite
from egress.leaks.scanner import Scanner
from egress.leaks.verdict import MAX_FINDINGS, Terms, findings_of, leak, uninspectable
from egress.leaks.work_limit import Allowance
from egress.policy.decision import Decision, Refused
from egress.policy.headers import Headers, header
from egress.records import Finding

HOLD = 4 * 1024
"""Enough for a secret to be recognised before its start leaves, under several encodings."""
HOLD_PACKED = 160 * 1024
"""Inside compressed data: zstd gives nothing of a block of 128 KiB until it has all of it."""
_STEP = 1 << 20
_AFTER_A_PAUSE = 1024
_EDGE = 64
_MOST_UNFINISHED = 256
_FLUSHED = b"\0\0\xff\xff"  # deflate's sync flush
_LINE = 256
_JSON_END = re.compile(rb'(?:[}\]]\r?\n|["}\]]\})\Z')
# A line of wrapped base64, or of text that is sent a character or two at a time.
_GOES_ON = re.compile(rb"[\w+/=-]{16}\Z|\A\W*+\w?+\W*+\w?+\W*+\Z")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")


class StreamScan:
    """Scans one stream, and says what may leave. Once a method has raised Refused, all do."""

    def __init__(
        self,
        scanner: Scanner,
        select: Callable[[list[Hit], int], list[Hit]],
        terms: Terms,
        where: str,
        headers: Headers | None,
        allowance: Allowance,
    ) -> None:
        """`select` picks the hits that count. With no headers, the data is plain content."""
        self._select, self._terms, self._where = select, terms, where
        self._held = b""
        self._released = 0
        self._seen: set[Finding] = set()
        self._recorded: Counter[tuple[str, str]] = Counter()
        self._new: list[Finding] = []
        self._refusal: Decision | None = None
        self._is_body = headers is not None
        content_type = (header(headers or (), b"content-type") or b"").lower()
        is_framed = content_type.startswith(FRAMED_TYPES) and b"-text" not in content_type
        self._frames = Frames() if is_framed else None
        self._waiting: list[Hit] = []
        self._unfinished: list[tuple[Hit, int]] = []
        """Tokens in compressed data that may go on, each with how far the stream may leave."""
        try:
            declared = declared_in(headers or ())
        except Uninspectable as cause:
            declared, self._refusal = None, uninspectable(where, cause)
        self._packed = declared is not None
        self._chunks = scanner.in_chunks(declared, allowance)

    def feed(self, chunk: bytes) -> bytes:
        """What may leave now."""
        steps = range(0, len(chunk), _STEP)
        return b"".join([self._step(chunk[at : at + _STEP]) for at in steps])

    def boundary(self) -> bytes:
        """A message has ended, so all of it leaves. A secret that goes on is still caught."""
        released = self._step(b"", pause=True)
        self._chunks.context = self._chunks.context[-_AFTER_A_PAUSE:]
        self._chunks.restart()
        return released

    def finish(self) -> bytes:
        return self._step(b"", pause=True, last=True)

    def take_findings(self) -> tuple[Finding, ...]:
        new, self._new = self._new, []
        return tuple(new)

    def _step(self, chunk: bytes, pause: bool = False, last: bool = False) -> bytes:
        if self._refusal:
            raise Refused(self._refusal)
        self._chunks.work.received(len(chunk) + len(self._chunks.context))
        try:
            found = self._chunks.feed(chunk, last)
        except Uninspectable as cause:
            raise self._refuse(uninspectable(self._where, cause)) from None
        self._held += chunk
        size = self._chunks.size
        until = size if pause else max(self._released, self._safe_until(chunk))
        # A new chunk shows the waiting hits again, and better.
        hits = [hit for hit in (found if chunk else self._waiting + found) if self._is_new(hit)]
        self._waiting = [hit for hit in hits if self._can_wait(hit, until)]
        due = [hit for hit in hits if not self._can_wait(hit, until)]
        is_paused = pause or until > max(self._released, size - HOLD_PACKED)
        due = self._without_unfinished(due, len(chunk), is_paused)
        until = max(self._released, min([until, *(limit for _, limit in self._unfinished)]))
        if hits := self._select(due, len(chunk)):
            self._act(hits, ended=until == size)
        count = until - self._released
        released, self._held, self._released = self._held[:count], self._held[count:], until
        return released

    def _without_unfinished(self, hits: list[Hit], received: int, is_paused: bool) -> list[Hit]:
        """A part of a token has another fingerprint than the whole, so it is not judged yet."""
        size = self._chunks.size
        due = [hit for hit in hits if not hit.may_go_on]
        new = [(hit, size - received - HOLD_PACKED) for hit in hits if hit.may_go_on]
        unfinished, self._unfinished = self._unfinished + new, []
        for part, limit in unfinished:
            if any(hit.name == part.name and hit.text.startswith(part.text) for hit in due):
                continue
            if is_paused or size - part.end > HOLD_PACKED or len(unfinished) > _MOST_UNFINISHED:
                due.append(part)
            else:
                self._unfinished.append((part, limit))
        return due

    def _is_new(self, hit: Hit) -> bool:
        return hit.end > self._released or not is_reachable(hit)

    def _can_wait(self, hit: Hit, until: int) -> bool:
        """Whether it is wholly held back, and more data may change what it is or where it ends."""
        if hit.start < max(until, self._chunks.size - HOLD) or not is_reachable(hit):
            return False
        at_edge = hit.end > self._chunks.size - _EDGE
        if hit.piece:
            return at_edge
        return at_edge and (hit.kind == "pattern" or (self._is_body and self._redacts(hit)))

    def _safe_until(self, chunk: bytes) -> int:
        """Where the sender may be waiting for an answer, nothing can be held back.

        That goes by the data's shape only. If it depended on a secret, what is held back would
        give that secret away a character at a time.
        """
        size, contents = self._chunks.size, self._chunks.unpacker.contents
        if self._frames:
            return size - min(self._frames.feed(chunk), HOLD_PACKED if contents else HOLD)
        if contents:
            flushed = not chunk or self._held.endswith(_FLUSHED)
            paused = flushed and all(_ends_a_line(each.context) for each in contents)
            return size if paused else size - HOLD_PACKED
        return size if self._is_body and _ends_a_line(self._chunks.context) else size - HOLD

    def _act(self, hits: list[Hit], ended: bool) -> None:
        for hit in hits:
            hit.where = self._where
        to_redact = [hit for hit in hits if self._redacts(hit)]
        stuck = [hit for hit in to_redact if not self._can_redact(hit, ended)]
        blocking = stuck or [hit for hit in hits if self._terms.outcome(hit) == "blocked"]
        for finding in findings_of(hits, self._terms, blocked=bool(blocking)):
            if finding not in self._seen and self._is_within_limit(finding):
                self._seen.add(finding)
                self._new.append(finding)
        if blocking:
            raise self._refuse(leak(blocking, self._terms))
        if to_redact:
            base = self._released
            moved = [replace(hit, start=hit.start - base, end=hit.end - base) for hit in to_redact]
            self._held = overwrite(self._held, moved, None)
            self._chunks.context = (self._chunks.context[: -len(self._held)] + self._held)[
                -len(self._chunks.context) :
            ]

    def _is_within_limit(self, finding: Finding) -> bool:
        """Tokens differ without end, and must not crowd out another kind of finding."""
        kind = finding.name, finding.outcome
        self._recorded[kind] += 1
        return self._recorded[kind] <= MAX_FINDINGS

    def _redacts(self, hit: Hit) -> bool:
        return self._terms.outcome(hit) == "redacted"

    def _can_redact(self, hit: Hit, ended: bool) -> bool:
        if self._packed or not is_reachable(hit) or hit.start < self._released:
            return False
        text = self._held[hit.start - self._released : hit.end - self._released]
        # What may yet go on cannot be replaced: the rest of it would no longer be recognised.
        if hit.name.endswith("private-key") and hit.kind == "pattern":
            return text.endswith(b"-----") and is_one_value(text.replace(b"=", b""))
        goes_on = self._is_body and not ended and hit.end > self._chunks.size - _EDGE
        return not goes_on and is_one_value(text)

    def _refuse(self, decision: Decision) -> Refused:
        self._refusal, self._held = decision, b""
        return Refused(decision)


def _ends_a_line(data: bytes) -> bool:
    """Whether it ends with a whole JSON value, or a line of text that is complete in itself."""
    if not data.endswith((b"\n", b"}")):
        return False
    tail = data[-_LINE:]
    if _CONTROL.search(tail[-64:]):
        return False
    line = tail.rstrip(b"\r\n").rpartition(b"\n")[2]
    if _JSON_END.search(tail[-4:]):
        return True
    if not tail.endswith(b"\n") or b"-----BEGIN" in tail:
        return False
    return tail.endswith((b"\n\n", b"\n\r\n")) or not _GOES_ON.search(line[-64:])
