"""Scans a body that its route reads, part by part, so that each finding can say where it is."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import structs

from egress.gateway.wire import UpstreamFailure
from egress.leaks.inspector import MAX_FINDINGS, Allowance, Inspector, StreamScan, Terms
from egress.policy.ceiling import CEILING_RULE
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.parts import Location, OwnRequest, Upload
from egress.policy.request import Request
from egress.records import Finding

MAX_WAITING = 8 * 2**20
"""Bytes that wait for a finding's location. After that it is recorded without one."""
MAX_DIFFERENT_FINDINGS = 1024
"""Bounds the memory for one upload. Beyond it, only findings that block are recorded."""

MakeRequest = Callable[[OwnRequest], Awaitable[UpstreamFailure | None]]


class UploadScan:
    """Stands in for a StreamScan. What leaves is the route's, so `redact` has to block."""

    def __init__(
        self, inspector: Inspector, request: Request, terms: Terms, upload: Upload
    ) -> None:
        self.keeps_length = upload.keeps_length
        self._upload = upload
        self._mask = inspector.mask
        terms = structs.replace(terms, ignore=terms.ignore + upload.ignore)
        # The request's Content-Type and Content-Encoding do not describe its parts.
        bare = structs.replace(request, headers=())
        self._new_scan = partial(inspector.stream, bare, terms, allowance=Allowance())
        self._scan: StreamScan | None = None
        self._unlocated: list[Finding] = []
        self._unlocated_refusal: Decision | None = None
        self._refusal: Decision | None = None
        self._seen: set[Finding] = set()
        self._new: list[Finding] = []
        self._waiting = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Goes on to the chunk's end after a refusal, so that one fix can cover all of it."""
        try:
            for item in self._upload.feed(chunk):
                if isinstance(item, bytes):
                    self._scan_content(item)
                else:
                    self._end_part()
                if self._refusal and len(self._new) >= MAX_FINDINGS:
                    break
        except Refused as refused:
            self._end_part()
            self._refuse(refused.decision)
        self._locate(now=self._refusal is not None or len(self._waiting) > MAX_WAITING)
        self._raise_refusal()
        released = self._upload.release()
        if not self._unlocated_refusal:
            self._waiting += released
        return b"" if self._unlocated or self._unlocated_refusal else self._take_waiting()

    def boundary(self) -> bytes:
        """Ends the present part. After the client has left, nothing more is released."""
        self._end_part()
        self._raise_refusal()
        return b""

    def finish(self) -> bytes:
        self.boundary()
        return self._take_waiting() + self._upload.finish()

    async def confirm(self, make: MakeRequest) -> None:
        """Makes the route's own requests, before what `finish` gave leaves. Raises Refused."""
        for own in self._upload.own_requests():
            await make(own)

    def take_findings(self) -> tuple[Finding, ...]:
        new, self._new = self._new, []
        return tuple(new)

    def _scan_content(self, content: bytes) -> None:
        if content and not self._unlocated_refusal:
            self._scan = scan = self._scan or self._new_scan()
            self._step(scan, partial(scan.feed, content))

    def _end_part(self) -> None:
        if (scan := self._scan) and not self._unlocated_refusal:
            self._step(scan, scan.finish)
        self._scan = None
        self._locate(now=True)

    def _step(self, scan: StreamScan, step: Callable[[], bytes]) -> None:
        try:
            step()
        except Refused as refused:
            self._unlocated_refusal = refused.decision
        for finding in scan.take_findings():
            self._unlocated.append(finding)
            if finding.outcome == "redacted" and not self._unlocated_refusal:
                message = f"It holds {finding.name}, which cannot be redacted there."
                self._unlocated_refusal = Decision(reason=Reason.LEAK, message=message)

    def _locate(self, now: bool) -> None:
        if not (self._unlocated or self._unlocated_refusal):
            return
        location = self._upload.location()
        if location is None and not now:
            return
        location = location or Location()
        file = location.file and self._mask(location.file)
        for finding in self._unlocated:
            # Of a file's many versions, one is named.
            key = structs.replace(finding, file=file)
            fits = len(self._seen) < MAX_DIFFERENT_FINDINGS or finding.outcome == "blocked"
            if fits and key not in self._seen:
                self._seen.add(key)
                self._new.append(structs.replace(key, commit=location.commit))
        if refusal := self._unlocated_refusal:
            if location.words:
                message = f"{refusal.message} It is in {self._mask(location.words)}."
                refusal = structs.replace(refusal, message=message)
            self._refuse(refusal)
        self._unlocated, self._unlocated_refusal = [], None

    def _refuse(self, decision: Decision) -> None:
        if not self._refusal or decision.rank < self._refusal.rank:
            self._refusal = decision

    def _raise_refusal(self) -> None:
        if not (refusal := self._refusal):
            return
        if refusal.reason == Reason.LEAK and refusal.rule != CEILING_RULE:
            stopped = [each for each in self._seen if each.outcome in ("blocked", "redacted")]
            fingerprints = {each.fingerprint for each in stopped}
            # No waiver helps if a credential or protected data is among them.
            waivable = [] if None in fingerprints else sorted(filter(None, fingerprints))
            refusal = self._upload.explain(refusal, waivable)
        raise Refused(refusal)

    def _take_waiting(self) -> bytes:
        waiting, self._waiting = bytes(self._waiting), bytearray()
        return waiting
