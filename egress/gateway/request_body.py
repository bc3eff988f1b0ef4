"""What the workload sends with one request: holding it, scanning it and letting it go."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from egress.calls.checks import unpacked
from egress.gateway.aws_chunked import ChunkedScan, is_aws_chunked
from egress.gateway.replies import is_grpc
from egress.gateway.run_state import RunState
from egress.gateway.side_work import MAX_INLINE_SCAN, off_loop, work_of
from egress.gateway.upload_scan import MakeRequest, UploadScan
from egress.gateway.wire import ClientGone, ClientStream, Response
from egress.leaks.inspector import StreamScan, Terms
from egress.policy.body import MAX_CALL_BYTES, too_large, unreadable
from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.headers import Headers, header, replaced, tokens, without
from egress.policy.overrides import passable_trailers
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import Finding

MAX_WHOLE_BODY = 8 * 2**20
SMALL_BODY = 64 * 2**10
"""Up to here a body is not charged to the body memory, and is sent without a task of its own."""
# A body is kept until its answer begins, to be sent again if the origin turns it down unread.
# That news comes within a round trip, so a larger one is kept only for a while.
MAX_KEPT_BODY = 256 * 2**10
KEEP_SECONDS = 5.0
# A body of unknown length is long-lived once it has been quiet, or open, for this long.
QUIET_SECONDS = 2.0
QUIET_SECONDS_GRPC = 0.02
OPEN_SECONDS = 10.0
DISCARD_SECONDS = 120.0
WHOLE_QUIET_SECONDS = 60.0
"""A body that a rule must read whole may pause for this long."""
# A scan costs less for each byte of a long part, so a fast sender's parts are put together.
FAST_PART = 128 * 2**10
GATHERED_PART = 768 * 2**10
GATHER_SECONDS = 0.02
CONTINUE = Response(100, b"Continue", (), has_body=False)


class RequestBody:
    """A body is held and scanned whole if it can be. Of any other, the start is; the rest streams.

    The request's head is scanned with it, so a request without a body has one of these too.
    """

    terms: Terms
    """What the last `scan` was made under."""

    def __init__(
        self, run: RunState, client: ClientStream, request: Request, make: MakeRequest
    ) -> None:
        self._run = run
        self._make_request = make
        self._client = client
        self._request = request
        self._held: list[bytes] = []
        self._gathered: list[bytes] = []
        self._charged = 0
        """The bytes that it has taken of the run's body memory."""
        self._expiry: asyncio.TimerHandle | None = None
        self._stream: StreamScan | ChunkedScan | UploadScan | None = None
        self._upload: UploadScan | None = None
        self._findings: list[Finding] = []
        self._onward: Callable[[bytes], bytes] = bytes
        self._packed = request.has_body and bool(header(request.headers, b"content-encoding"))
        self._aws_chunked = request.has_body and is_aws_chunked(request)
        self.expects = request.has_body and b"100-continue" in tokens(request.headers, b"expect")
        """The client would rather not send the body until the origin has asked for it."""
        self._asked = False
        self.complete = not request.has_body
        self._scanned = False
        self.ready = b""
        """What may leave of the part that was held."""
        self._whole = False
        """`ready` is all of it, and was scanned as it is."""
        self.repeatable = False
        """Enough is kept to send it again."""
        self.trailers: Headers = ()

    @property
    def waits_for_the_origin(self) -> bool:
        """A body that could not be held whole anyway is left with a client that offers to wait."""
        return self.expects and (self._declared_length() or 0) > MAX_WHOLE_BODY

    def _declared_length(self) -> int | None:
        length = header(self._request.headers, b"content-length") or b""
        return int(length) if length.isdigit() and len(length) < 20 else None

    async def hold(self) -> None:
        """Read the whole body, unless it turns out to be large or long-lived."""
        if self.complete:
            return
        self._ask_for_the_body()
        if (length := self._declared_length()) is not None:
            await self._read_held(min(length, MAX_WHOLE_BODY), None, MAX_WHOLE_BODY)
            return
        quiet = QUIET_SECONDS_GRPC if is_grpc(self._request.headers) else QUIET_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(OPEN_SECONDS):
                await self._read_held(MAX_WHOLE_BODY, quiet, MAX_WHOLE_BODY)

    async def hold_whole(self) -> None:
        """Reads on, for a rule that decides on the body. Raises Refused."""
        length = self._declared_length()
        if not self.complete and (length or 0) <= MAX_CALL_BYTES:
            self._ask_for_the_body()
            # A body that waits for more memory must not keep others from theirs.
            self._give_back_memory()
            try:
                await self._read_held(length or MAX_CALL_BYTES, WHOLE_QUIET_SECONDS, MAX_CALL_BYTES)
            except TimeoutError:
                raise unreadable("it did not come to an end") from None
        if not self.complete:
            raise too_large()

    @property
    def request(self) -> Request:
        return self._request

    @property
    def held(self) -> bytes:
        self._held = [b"".join(self._held)]
        return self._held[0]

    def replace(self, body: bytes) -> None:
        """Before the scan, a whole body gives way to one that is not packed."""
        self._request, self._held = unpacked(self._request), [body]

    def _ask_for_the_body(self) -> None:
        if self.expects and not self._asked:
            self._asked = True
            self._client.inform(CONTINUE)

    def leaves_as(self, request: Request) -> None:
        """A route that writes its own head may drop `Expect`, and then no origin will ask."""
        if not header(request.headers, b"expect"):
            self._ask_for_the_body()
            self.expects = False

    async def _read_held(self, expected: int, quiet: float | None, most: int) -> None:
        size, origin = sum(map(len, self._held)), (self._request.host, self._request.port)
        while size <= most:
            if size > SMALL_BODY:
                await self._run.body_memory.take(
                    origin, size - self._charged, max(expected - size, 0)
                )
                self._charged = size
            async with asyncio.timeout(quiet):
                chunk = await self._client.read()
            if not chunk:
                self.complete = True
                return
            self._held.append(chunk)
            size += len(chunk)

    async def scan(self, route: Route) -> Request:
        """The request as it may leave, with `ready`. Raises Refused."""
        self.terms = self._run.terms(route.decision, route.vouched)
        body = self.held
        self._packed |= route.reads_body
        request = await off_loop(self._work(body), lambda: self._scan_held(route, body))
        if self._upload and self.complete:
            await self._upload.confirm(self._make_request)
        return request

    def _work(self, data: bytes) -> int:
        """A part of a stream may belong to compressed data that began in an earlier one."""
        unpacks = self._packed or self._stream is not None
        return work_of(data) + unpacks * MAX_INLINE_SCAN

    async def scan_what_came(self, refusal: Decision, vouched: bool) -> None:
        """For the record, after the client has left. A finding may wait at a stream's very end."""
        if not self._scanned:
            self._held.append(await self._unread())
            route = Route(refusal)
            route.vouched = vouched
            with suppress(Refused, asyncio.CancelledError):
                await self.scan(route)
        if self.complete or not (stream := self._stream):
            return
        rest = b"".join([*self._gathered, await self._unread()])

        def scan() -> None:
            if rest:
                stream.feed(rest)
            stream.boundary()

        with suppress(Refused, asyncio.CancelledError):
            await off_loop(MAX_WHOLE_BODY, scan)

    async def _unread(self) -> bytes:
        with suppress(ClientGone, TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(0):
                return await self._client.read()
        return b""

    def _scan_held(self, route: Route, body: bytes) -> Request:
        request, inspector, terms = self._request, self._run.inspector, self.terms
        upload = route.upload() if request.has_body and not terms.refused else None
        self._upload = UploadScan(inspector, request, terms, upload) if upload else None
        whole = self.complete and len(body) <= MAX_WHOLE_BODY
        self._whole = whole = whole and not (self._upload or self._aws_chunked)
        inspection = inspector.inspect(request, body if whole else b"", terms)
        self._findings = list(inspection.findings)
        refusal = inspection.refusal
        try:
            if whole:
                body = inspection.body
            else:
                self._stream = stream = self._upload or self._new_stream()
                body = stream.feed(body) + (stream.finish() if self.complete else b"")
            if self.complete and request.has_body:
                self._scan_trailers()
        except Refused as refused:
            refusal = min(filter(None, (refusal, refused.decision)), key=lambda d: d.rank)
        self._scanned = True
        if refusal:
            raise Refused(refusal)
        self.ready = body
        self.repeatable = True
        return inspection.request

    def _new_stream(self) -> StreamScan | ChunkedScan:
        if self._aws_chunked:
            return ChunkedScan(self._run.inspector, self._request, self.terms)
        return self._run.inspector.stream(self._request, self.terms)

    def swap(self, request: Request) -> tuple[Request, tuple[str, ...]]:
        """Puts real credentials in the request and in `ready`, and gives their names."""
        # Only where the scanner has seen the same fields: in a body that is whole.
        request, body, names = self._run.vault.swap(request, self.ready if self._whole else b"")
        if self._whole:
            self.ready = body
        return request, names

    def send_through(self, onward: Callable[[bytes], bytes]) -> None:
        """`onward` gets `ready` and each later part once it is scanned, and gives what leaves."""
        self._onward, self.ready = onward, onward(self.ready)

    def framed(self, headers: Headers) -> Headers:
        """The headers with the body's length after scanning. Redacting a stream keeps that."""
        if not self._request.has_body:
            return headers
        if self.complete and self._declared_length() not in (None, len(self.ready)):
            return replaced(headers, b"Content-Length", b"%d" % len(self.ready))
        if self._upload and not (self.complete or self._upload.keeps_length):
            return without(headers, (b"content-length",))
        return headers

    async def next_part(self) -> bytes:
        """More of a streamed body, scanned. It may be empty; `complete` tells of the end."""
        stream = self._stream
        assert stream
        chunk = await self._read_gathered()
        if chunk:
            return await off_loop(self._work(chunk), lambda: self._onward(stream.feed(chunk)))
        rest = await off_loop(MAX_WHOLE_BODY, stream.finish)
        if self._upload:
            await self._upload.confirm(self._make_request)
        self._scan_trailers()
        self.complete = True
        return self._onward(rest)

    async def _read_gathered(self) -> bytes:
        self._gathered = parts = [await self._client.read()]
        self.release()
        if len(parts[0]) >= FAST_PART:
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHER_SECONDS):
                    while parts[-1] and sum(map(len, parts)) < GATHERED_PART:
                        parts.append(await self._client.read())
        self._gathered = []
        return b"".join(parts)

    def _untaken(self) -> list[Finding]:
        if self._stream:
            self._findings += self._stream.take_findings()
        return self._findings

    @property
    def holds_a_secret(self) -> bool:
        return any(finding.is_leak for finding in self._untaken())

    @property
    def is_redacted(self) -> bool:
        """Whether the part that was scanned last was changed."""
        return any((each.where, each.outcome) == ("body", "redacted") for each in self._untaken())

    def take_findings(self) -> list[Finding]:
        found, self._findings = self._untaken(), []
        return found

    async def discard(self) -> None:
        """Reads the rest and drops it. On HTTP/2, git hangs if a 200 comes in mid-upload."""
        self.release()
        # The engine cancels the task when the client leaves, and the attempt is already recorded.
        with suppress(ClientGone, TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(DISCARD_SECONDS):
                while not self.complete and await self._client.read():
                    pass

    def sent(self) -> None:
        """`ready` has been written to the origin."""
        if len(self.ready) <= MAX_KEPT_BODY:
            self._free_memory()
        else:
            self._expiry = asyncio.get_running_loop().call_later(KEEP_SECONDS, self.release)

    def keep(self) -> None:
        """`ready` is about to be sent again."""
        if self._expiry:
            self._expiry.cancel()

    def release(self) -> None:
        """What was held will not be sent again. A response can last for hours."""
        self.keep()
        self.ready, self.repeatable = b"", False
        self._free_memory()

    def _free_memory(self) -> None:
        self._held = []
        self._give_back_memory()

    def _give_back_memory(self) -> None:
        if self._charged:
            self._run.body_memory.give_back((self._request.host, self._request.port), self._charged)
            self._charged = 0

    def _scan_trailers(self) -> None:
        trailers = self._client.trailers
        if not trailers or self._upload:
            return
        stream = self._run.inspector.stream(self._request, self.terms, "trailer", decode=False)
        try:
            stream.feed(b"".join(b"%s: %s\n" % pair for pair in trailers))
            stream.finish()
        finally:
            self._findings += (found := stream.take_findings())
        # Trailers go out as they came, not as the scanner returns them, so `redact` must block.
        for finding in found:
            if finding.outcome == "redacted":
                message = f"it holds {finding.name}, which cannot be redacted there"
                raise refuse(Reason.LEAK, message)
        self.trailers = passable_trailers(trailers)
