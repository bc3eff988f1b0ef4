"""Relays a WebSocket: all that goes out is scanned, and all that comes in is scrubbed."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from egress.credentials.scrubber import Scrubber
from egress.gateway.attempt import Attempt
from egress.gateway.run_state import RunState
from egress.gateway.side_work import both, off_loop, work_of
from egress.gateway.wire import ClientGone, Close, Frame, Message, Socket, UpstreamFailure
from egress.leaks.inspector import StreamScan, Terms, Transcript
from egress.policy.decision import Refused
from egress.policy.request import Request

# RFC 6455 section 7.4.1
BROKEN = 1006
POLICY_VIOLATION = 1008
CLOSE_SECONDS = 10.0
"""For one side to finish, once the other has closed."""


@dataclass(eq=False, repr=False)
class WebSocketRelay:
    run: RunState
    attempt: Attempt
    request: Request
    terms: Terms
    client: Socket
    origin: Socket
    transcript: Transcript | None

    def __post_init__(self) -> None:
        run, request, terms = self.run, self.request, self.terms
        # A ping may come in the middle of a message, so it has a scan of its own.
        self._messages = run.inspector.stream(request, terms, "websocket", decode=False)
        self._controls = run.inspector.stream(request, terms, "websocket", decode=False)
        self._login_fields = run.inspector.login_fields(request)
        """The fields of a message in which one of the host's credentials goes."""
        self._in_a_message = False
        self._scrubbing = run.vault.scrubbing(request.host)
        self._scrubber: Scrubber | None = None
        self._closing: int | None = None
        """The code of the side that closed first."""

    async def serve(self) -> None:
        client, origin = self.client, self.origin
        try:
            await both(
                self._relay(client, origin, self._scan), self._relay(origin, client, self._scrub)
            )
        except Refused as refused:
            client.close(POLICY_VIOLATION, f"Egress refused a message ({refused.decision.reason})")
            raise
        for side in (origin, client):
            side.close(self._closing or BROKEN)

    async def _relay(
        self, source: Socket, sink: Socket, check: Callable[[Frame], Awaitable[Frame]]
    ) -> bool:
        frame = None
        while not isinstance(frame, Close):
            frame = await source.receive()
            if isinstance(frame, Close) and frame.code == BROKEN:
                return True
            try:
                await sink.send(await check(frame))
            except (ClientGone, UpstreamFailure):
                break  # Its last words may still be on their way through the other direction.
        if isinstance(frame, Close):
            if self._closing:
                return True
            self._closing = frame.code
        await asyncio.sleep(CLOSE_SECONDS)
        return True

    async def _scan(self, frame: Frame) -> Frame:
        if isinstance(frame, Close) and not frame.data:
            return frame
        scan = self._messages if isinstance(frame, Message) else self._controls
        check: Callable[[bytes], bytes] = partial(_scanned, scan, frame)
        if isinstance(frame, Message):
            if self._login_fields and frame.final and not self._in_a_message:
                self._refuse_foreign_login(frame.data)
                check = partial(self.run.vault.swap_message, self.request, scan=check)
            self._in_a_message = not frame.final
        try:
            data = await off_loop(work_of(frame.data), partial(check, frame.data))
        finally:
            self.attempt.found(scan.take_findings())
        # An empty message says something too, so it is not free.
        self.attempt.spend(len(data) or 1)
        return structs.replace(frame, data=data)

    def _refuse_foreign_login(self, message: bytes) -> None:
        """It runs on the event loop, since it writes to the log."""
        found = self.run.inspector.inspect_logins(self.request, message, self.terms)
        if found.refusal:
            self.attempt.found(found.findings)
            raise Refused(found.refusal)

    async def _scrub(self, frame: Frame) -> Frame:
        data, scrubbing = frame.data, self._scrubbing
        if isinstance(frame, Message) and frame.text and self.transcript:
            self.transcript.add(data + b"\n" * frame.final)
        if not isinstance(frame, Message):
            data = scrubbing.scrub(data)
        elif scrubbing:
            scrubber = self._scrubber or scrubbing.scrubber()
            data = scrubber.feed(data) + (scrubber.finish() if frame.final else b"")
            self._scrubber = None if frame.final else scrubber
        self.attempt.deliver(len(data))
        return structs.replace(frame, data=data)


def _scanned(scan: StreamScan, frame: Frame, data: bytes) -> bytes:
    data = scan.feed(data)
    goes_on = isinstance(frame, Message) and not frame.final
    return data if goes_on else data + scan.boundary()
