"""Relays a WebSocket: all that goes out is scanned, and all that comes in is scrubbed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from egress.credentials.scrubber import Scrubber
from egress.gateway.attempt import Attempt
from egress.gateway.calls import Calls
from egress.gateway.run_state import RunState
from egress.gateway.side_work import both, off_loop, work_of
from egress.gateway.wire import ClientGone, Close, Frame, Message, Socket, UpstreamFailure
from egress.leaks.inspector import StreamScan, Terms, Transcript
from egress.policy.body import MAX_CALL_BYTES, too_large
from egress.policy.decision import Decision, Refused
from egress.policy.request import Request

# RFC 6455 section 7.4.1
BROKEN = 1006
POLICY_VIOLATION = 1008
MAX_CLOSE_REASON = 123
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
    calls: Calls | None
    """If rules decide on the body, each message is held whole and decided on."""

    def __post_init__(self) -> None:
        run, request, terms = self.run, self.request, self.terms
        # A ping may come in the middle of a message, so it has a scan of its own.
        self._messages = run.inspector.stream(request, terms, "websocket", decode=False)
        self._controls = run.inspector.stream(request, terms, "websocket", decode=False)
        self._login_fields = run.inspector.login_fields(request)
        """The fields of a message in which one of the host's credentials goes."""
        self._in_a_message = False
        self._held = bytearray()
        self._held_incoming = bytearray()
        checks = self.calls.route.checks if self.calls else ()
        self._rewrites = [rewrite for check in checks if (rewrite := check.incoming_message())]
        self._scrubbing = run.vault.scrubbing(request.host)
        self._scrubber: Scrubber | None = None
        self._closing: int | None = None
        """The code of the side that closed first."""

    async def serve(self) -> None:
        client, origin = self.client, self.origin
        try:
            await both(
                self._relay(client, origin, self._let_out),
                self._relay(origin, client, self._rewrite),
            )
        except Refused as refused:
            await self._tell(refused.decision)
            client.close(POLICY_VIOLATION, self._why_closed(refused.decision))
            raise
        for side in (origin, client):
            side.close(self._closing or BROKEN)

    async def _relay(
        self, source: Socket, sink: Socket, check: Callable[[Frame], Awaitable[Frame | None]]
    ) -> bool:
        frame = None
        while not isinstance(frame, Close):
            frame = await source.receive()
            if isinstance(frame, Close) and frame.code == BROKEN:
                return True
            try:
                if checked := await check(frame):
                    await sink.send(checked)
            except (ClientGone, UpstreamFailure):
                break  # Its last words may still be on their way through the other direction.
        if isinstance(frame, Close):
            if self._closing:
                return True
            self._closing = frame.code
        await asyncio.sleep(CLOSE_SECONDS)
        return True

    async def _let_out(self, frame: Frame) -> Frame | None:
        decided = await self._decide(frame)
        await self.attempt.recorded()
        return decided

    async def _decide(self, frame: Frame) -> Frame | None:
        """None while a message that must be decided on is not whole."""
        if not (self.calls and isinstance(frame, Message)):
            return await self._scan(frame)
        self._held += frame.data
        if len(self._held) > MAX_CALL_BYTES:
            raise too_large()
        if not frame.final:
            return None
        message, self._held = structs.replace(frame, data=bytes(self._held)), bytearray()
        return await self._decide_on_message(self.calls, message)

    async def _decide_on_message(self, calls: Calls, message: Message) -> Frame:
        try:
            try:
                data = await calls.decide_message(self.request, message.data)
            except Refused:
                await self._scan_for_the_record(message)
                raise
            scanned = await self._scan(structs.replace(message, data=data))
            await calls.confirm_message(self.request, data, scanned.data)
            if calls.meter:
                await calls.meter.admit_message()
        except Refused:
            self.attempt.refused_message(calls.calls)
            raise
        self.attempt.calls(calls.calls)
        return scanned

    async def _scan_for_the_record(self, refused: Message) -> None:
        scan = self._messages
        with suppress(Refused):
            await off_loop(work_of(refused.data), partial(_scanned, scan, refused, refused.data))
        self.attempt.found(scan.take_findings(), cut=True)

    def _why_closed(self, refusal: Decision) -> str:
        """Some clients show nothing else, so it has the fix if that fits."""
        words = f"Egress refused a message ({refusal.reason})"
        fix = self.calls and refusal.masked(self.run.inspector.mask).fix
        with_fix = f"{words}. Add to the policy: {fix}"
        return with_fix if fix and len(with_fix.encode()) <= MAX_CLOSE_REASON else words

    async def _tell(self, decision: Decision) -> None:
        mask = self.run.inspector.mask
        if self.calls and (words := self.calls.last_message(decision.masked(mask))):
            with suppress(ClientGone):
                await self.client.send(Message(words, text=True))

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
        if self.attempt.capturing and isinstance(frame, Message):
            # As it came: `data` may have a credential in it.
            self.attempt.capturing.up.add(frame.data + b"\n" * frame.final)
        return structs.replace(frame, data=data)

    def _refuse_foreign_login(self, message: bytes) -> None:
        """It runs on the event loop, since it writes to the log."""
        found = self.run.inspector.inspect_logins(self.request, message, self.terms)
        if found.refusal:
            self.attempt.found(found.findings)
            raise Refused(found.refusal)

    async def _rewrite(self, frame: Frame) -> Frame | None:
        """None while a message that a check may change is not whole."""
        if self._rewrites and isinstance(frame, Message):
            self._held_incoming += frame.data
            if len(self._held_incoming) > MAX_CALL_BYTES:
                raise too_large()
            if not frame.final:
                return None
            data, self._held_incoming = bytes(self._held_incoming), bytearray()
            for rewrite in self._rewrites:
                data = rewrite(data)
            frame = structs.replace(frame, data=data)
        return await self._scrub(frame)

    async def _scrub(self, frame: Frame) -> Frame:
        data, scrubbing = frame.data, self._scrubbing
        if isinstance(frame, Message) and self.calls and self.calls.meter:
            self.calls.meter.read_message(frame)
        if isinstance(frame, Message) and frame.text and self.transcript:
            self.transcript.add(data + b"\n" * frame.final)
        if not isinstance(frame, Message):
            data = scrubbing.scrub(data)
        elif scrubbing:
            scrubber = self._scrubber or scrubbing.scrubber()
            data = scrubber.feed(data) + (scrubber.finish() if frame.final else b"")
            self._scrubber = None if frame.final else scrubber
        self.attempt.deliver(len(data))
        if self.attempt.capturing and isinstance(frame, Message):
            self.attempt.capturing.down.add(data + b"\n" * frame.final)
        return structs.replace(frame, data=data)


def _scanned(scan: StreamScan, frame: Frame, data: bytes) -> bytes:
    data = scan.feed(data)
    goes_on = isinstance(frame, Message) and not frame.final
    return data if goes_on else data + scan.boundary()
