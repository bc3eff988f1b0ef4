"""What comes back for one request: no real credential in it reaches the workload."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from msgspec import structs

from egress.compression import MOST_LAYERS, READABLE, CompressionError, codings_in
from egress.credentials.bodies import HoldsCredential, Scrubbed, Unchanged, Unlabelled
from egress.credentials.scrubber import Scrubbing
from egress.gateway.wire import Response, UpstreamFailure
from egress.leaks.inspector import Transcript
from egress.policy.decision import Reason, refuse
from egress.policy.headers import Headers, header, replaced, without
from egress.policy.parts import Download, Incoming

# Alt-Svc would send the client round the gateway, and only we may speak as Egress.
DROPPED = frozenset(
    (
        b"alt-svc",
        b"connection",
        b"egress-error",
        b"egress-reason",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-connection",
        b"transfer-encoding",
    )
)
MOST_HELD = 2 * 2**20
HOLD_SECONDS = 1.0
"""An encoded answer's head waits for this much of its body, or this long. An echo is short and
quick, and while the head is held the body can still be sent unpacked, with its dummy."""
QUIET_SECONDS = 0.02
"""After this, the sender of binary data is taken to be waiting for an answer."""

_DESCRIBES_SENT_BODY = re.compile(
    rb"content-(?:encoding|length|md5|digest)|(?:repr-)?digest|etag|accept-ranges"
    rb"|x-amz-checksum-.*|x-goog-hash|x-goog-stored-content-.*|x-checksum-.*"
)
_FROM_THE_START = re.compile(rb"(?i)bytes +0-")
_MAGIC_NUMBERS = (b"\x1f\x8b", b"\x28\xb5")


def ask_for_readable(headers: Headers) -> Headers:
    """Keeps the origin to the encodings that can be scrubbed."""
    if offered := header(headers, b"accept-encoding"):
        parts = offered.split(b",")
        kept = [p for p in parts if p.split(b";")[0].strip().decode("latin-1").lower() in READABLE]
        if len(kept) < len(parts):
            headers = replaced(headers, b"Accept-Encoding", b",".join(kept).strip() or b"identity")
    if header(headers, b"grpc-accept-encoding"):
        headers = replaced(headers, b"grpc-accept-encoding", b"identity")
    return headers


def scrub_headers(scrubbing: Scrubbing, headers: Headers) -> Headers:
    text = b"\n".join([part for pair in headers for part in pair])
    if scrubbing.scrub(text) == text:
        return headers
    return tuple((scrubbing.scrub(name), scrubbing.scrub(value)) for name, value in headers)


def without_description(headers: Headers) -> Headers:
    """Without what is true only of the bytes that the origin sent."""
    return tuple(pair for pair in headers if not _DESCRIBES_SENT_BODY.fullmatch(pair[0].lower()))


class ResponseFilter:
    """A response on its way through the route's own reader and the search for credentials.

    `response` may change until `relay` first delivers something.
    """

    def __init__(
        self, scrubbing: Scrubbing, incoming: Incoming, response: Response, swapped: bool
    ) -> None:
        self._scrubbing = scrubbing
        self._swapped = swapped
        headers, self._download = incoming(response.status, response.headers)
        self._type = header(headers, b"content-type")
        self._sized = header(headers, b"content-length") is not None
        headers = without(headers, DROPPED)
        if response.status == 101:
            headers += ((b"Connection", b"Upgrade"),)
        headers, phrase = scrub_headers(scrubbing, headers), scrubbing.scrub(response.phrase)
        self.response = Response(response.status, phrase, headers, response.has_body)
        self._codings: list[str] = []
        self._before_reader: Scrubbed | None = None
        self._held: list[bytes] | None = None
        """All that has come, for as long as the head is held."""
        self._held_size = self._held_cleared = 0
        self._woken = False
        self._reading: asyncio.Timeout | None = None
        self._body: Scrubbed | Unchanged = self._scrubbed()
        if response.has_body:
            self._plan_body(response.headers)

    async def relay(
        self,
        read: Callable[[], Awaitable[bytes]],
        deliver: Callable[[bytes], Awaitable[None]],
        transcript: Transcript | None = None,
    ) -> None:
        """`deliver` sends the head if it has not gone, and then a part, which may be empty."""
        self._deliver = deliver
        self._deadline = asyncio.get_running_loop().time() + HOLD_SECONDS
        if live := self._download if self._download and self._download.live else None:
            live.wake_by(self._wake)
            read = partial(self._read_between_own_parts, read, live)
        try:
            # With a reader that may yet refuse, the head waits for the first part that passes.
            if self._held is None and (live or not self._download):
                await deliver(b"")
            while chunk := await self._next(read):
                if transcript and (not self._download or self._download.may_issue):
                    transcript.add(chunk)
                await self._send(self._feed(chunk))
            if transcript:
                transcript.end()
            await self._send(self._finish())
        except CompressionError as error:
            raise UpstreamFailure(f"the response's compression is broken: {error}") from None
        await deliver(b"")

    def _plan_body(self, sent: Headers) -> None:
        content, transfer = (
            _codings(sent, b"content-encoding"),
            _codings(sent, b"transfer-encoding"),
        )
        if self._swapped and _codings(sent, b"grpc-encoding"):
            raise _unreadable("compressed gRPC messages")
        rewrites = bool(self._download and self._download.rewrites)
        if transfer or rewrites:
            codings = content + transfer
            if codings and (obstacle := self._obstacle(codings, whole=True)):
                raise _unreadable(obstacle)
            self._drop_description(encoded=bool(codings))
            if rewrites:
                self._before_reader, codings = Scrubbed(codings, None, None), []
            self._body = self._scrubbed(codings)
        elif not self._scrubbing:
            return
        elif content and (obstacle := self._obstacle(content, whole=False)):
            if self._swapped and not self._is_part_of_a_file():
                raise _unreadable(obstacle)
            self._body = self._scrubbed(fixed=True)
        elif content or (self._sized and not self._scrubbing.keeps_length):
            self._codings, self._held = content, []
            self._body = Unchanged(
                content, self._scrubbing, self._type, self._unlabelled(), not self._sized
            )

    def _obstacle(self, codings: list[str], whole: bool) -> str | None:
        """Why it cannot be unpacked. An encoding's name is the origin's text, so maybe an echo."""
        if self.response.status == 206:
            span = header(self.response.headers, b"content-range") or b""
            if whole or not _FROM_THE_START.match(span):
                return "part of an encoded body"
        if len(codings) > MOST_LAYERS:
            return f"more than {MOST_LAYERS} layers of Content-Encoding"
        return None if READABLE.issuperset(codings) else "an unknown encoding"

    def _is_part_of_a_file(self) -> bool:
        """What has a validator was stored before this request, so it is no echo of it."""
        headers = self.response.headers
        tag = header(headers, b"etag")
        stored = (tag and not tag.startswith(b"W/")) or header(headers, b"last-modified")
        return self.response.status == 206 and bool(stored)

    def _unlabelled(self) -> Unlabelled | None:
        return Unlabelled(self._scrubbing) if self._swapped else None

    def _scrubbed(self, codings: Iterable[str] = (), fixed: bool = False) -> Scrubbed:
        scrubber = self._scrubbing.scrubber(self._type, fixed) if self._scrubbing else None
        return Scrubbed([*codings], scrubber, self._unlabelled())

    def _drop_description(self, encoded: bool) -> None:
        """The body will not be the bytes that the origin sent."""
        headers = without(self.response.headers, (b"content-length",))
        if encoded:
            headers = without_description(headers)
        self.response, self._sized = structs.replace(self.response, headers=headers), False

    async def _next(self, read: Callable[[], Awaitable[bytes]]) -> bytes:
        try:
            if self._held is not None:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(self._deadline):
                        return await read()
                await self._send(self._stop_holding())
                if not self._download:
                    await self._deliver(b"")
            if not self._sized and self._body.holds_binary:
                with suppress(TimeoutError):
                    async with asyncio.timeout(QUIET_SECONDS):
                        return await read()
                await self._send(self._through(self._body.pause()))
            return await read()
        except UpstreamFailure:
            # The client gets what did come, so that it can ask for the rest.
            await self._send(self._stop_holding())
            raise

    async def _read_between_own_parts(
        self, read: Callable[[], Awaitable[bytes]], download: Download
    ) -> bytes:
        while True:
            while self._woken:
                self._woken = False
                await self._send(self._pass(download.feed(b"")))
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._reading:
                        return await read()
            finally:
                self._reading = None

    def _wake(self) -> None:
        if self._reading and not self._woken:
            self._reading.reschedule(0)
        self._woken = True

    async def _send(self, parts: Iterable[bytes]) -> None:
        for count, part in enumerate(parts):
            if part:
                await self._deliver(part)
            elif count > 1:
                await asyncio.sleep(0)

    def _feed(self, chunk: bytes) -> Iterator[bytes]:
        if not self._download:
            return self._pass(chunk)
        parts = self._before_reader.feed(chunk) if self._before_reader else (chunk,)
        return (each for part in parts for each in self._pass(self._download.feed(part)))

    def _finish(self) -> Iterator[bytes]:
        if self._before_reader:
            yield from self._before_reader.finish()
        for part in self._download.finish() if self._download else ():
            yield from self._pass(part)
        body = self._body
        yield from self._through(body.finish())
        if self._body is not body:
            yield from self._body.finish()
        if held := self._held:
            self._held = None
            yield b"".join(held)

    def _pass(self, chunk: bytes) -> Iterator[bytes]:
        if self._held is None:
            yield from self._through(self._body.feed(chunk))
            return
        self._held.append(chunk)
        self._held_size += len(chunk)
        yield from self._through(self._body.feed(chunk))
        if self._held_size > MOST_HELD or self._is_live():
            yield from self._stop_holding()

    def _is_live(self) -> bool:
        """Whether the client is meant to read a part before the rest exists."""
        if self._sized or not self._held_cleared or not isinstance(self._body, Unchanged):
            return False
        events = (self._type or b"").lower().startswith(b"text/event-stream")
        return self._body.is_flushed or (events and self._body.unpacked > 0)

    def _through(self, parts: Iterator[bytes]) -> Iterator[bytes]:
        """The body's output; or, where it cannot go on as it was sent, that of its successor."""
        body = self._body
        if not isinstance(body, Unchanged):
            yield from parts
            return
        try:
            try:
                for part in parts:
                    if self._held is None:
                        yield part
                    else:
                        self._held_cleared += len(part)
                        yield b""
            except CompressionError as error:
                yield from self._pass_undecoded(body, error)
        except HoldsCredential:
            if self._held is None or (self._codings and self.response.status == 206):
                message = "the response holds a credential, where it can no longer be replaced"
                raise refuse(Reason.UNINSPECTABLE, message) from None
            self._drop_description(encoded=bool(self._codings))
            yield from self._start_again(self._scrubbed(self._codings))

    def _pass_undecoded(self, body: Unchanged, error: CompressionError) -> Iterator[bytes]:
        """A file may be damaged, or stored under a wrong label."""
        start = b"".join((self._held or [])[:2])
        mislabelled = start and not body.unpacked and not start.startswith(_MAGIC_NUMBERS)
        if self._swapped and not mislabelled:
            raise error
        rest = body.unchecked_rest()
        if self._held is not None:
            yield from self._start_again(self._scrubbed(fixed=True))
        else:
            self._body = self._scrubbed(fixed=True)
            yield from self._body.feed(rest)

    def _start_again(self, body: Scrubbed) -> Iterator[bytes]:
        held, self._held, self._body = self._held or [], None, body
        for chunk in held:
            yield from body.feed(chunk)

    def _stop_holding(self) -> Iterator[bytes]:
        if self._held is None or not isinstance(self._body, Unchanged):
            return
        if not self._codings:
            # The length is promised from here on, so a dummy is cut or padded to fit.
            yield from self._start_again(self._scrubbed(fixed=True))
            return
        held, self._held, self._body.may_change = self._held, None, True
        yield b"".join(held)[: self._held_cleared]


def _codings(headers: Headers, name: bytes) -> list[str]:
    return codings_in(value.decode("latin-1")) if (value := header(headers, name)) else []


def _unreadable(what: str) -> Exception:
    message = f"the response came as {what}, so it cannot be checked for credentials"
    return refuse(Reason.UNINSPECTABLE, message)
