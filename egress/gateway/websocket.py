"""Relays a WebSocket: all that goes out is scanned, and all that comes in is scrubbed."""

import asyncio
from collections.abc import Awaitable, Callable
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


class WebSocketRelay:
    def __init__(
        self,
        run: RunState,
        attempt: Attempt,
        request: Request,
        terms: Terms,
        client: Socket,
        origin: Socket,
        transcript: Transcript | None,
    ) -> None:
        self._run = run
        self._attempt = attempt
        self._request = request
        self._terms = terms
        self._client = client
        self._origin = origin
        # A ping may come in the middle of a message, so it has a scan of its own.
        self._messages = run.inspector.stream(request, terms, "websocket", decode=False)
        self._controls = run.inspector.stream(request, terms, "websocket", decode=False)
        self._login_fields = run.inspector.login_fields(request)
        """The fields of a message in which one of the host's credentials goes."""
        self._in_a_message = False
        self._transcript = transcript
        self._scrubbing = run.vault.scrubbing(request.host)
        self._scrubber: Scrubber | None = None
        self._closing: int | None = None
        """The code of the side that closed first."""

    async def serve(self) -> None:
        client, origin = self._client, self._origin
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
                check = partial(self._run.vault.swap_message, self._request, scan=check)
            self._in_a_message = not frame.final
        try:
            data = await off_loop(work_of(frame.data), partial(check, frame.data))
        finally:
            self._attempt.found(scan.take_findings())
        # An empty message says something too, so it is not free.
        self._attempt.spend(len(data) or 1)
        return structs.replace(frame, data=data)

    def _refuse_foreign_login(self, message: bytes) -> None:
        """It runs on the event loop, since it writes to the log."""
        found = self._run.inspector.inspect_logins(self._request, message, self._terms)
        if found.refusal:
            self._attempt.found(found.findings)
            raise Refused(found.refusal)

    async def _scrub(self, frame: Frame) -> Frame:
        data, scrubbing = frame.data, self._scrubbing
        if isinstance(frame, Message) and frame.text and self._transcript:
            self._transcript.add(data + b"\n" * frame.final)
        if not isinstance(frame, Message):
            data = scrubbing.scrub(data)
        elif scrubbing:
            scrubber = self._scrubber or scrubbing.scrubber()
            data = scrubber.feed(data) + (scrubber.finish() if frame.final else b"")
            self._scrubber = None if frame.final else scrubber
        self._attempt.deliver(len(data))
        return structs.replace(frame, data=data)


def _scanned(scan: StreamScan, frame: Frame, data: bytes) -> bytes:
    data = scan.feed(data)
    goes_on = isinstance(frame, Message) and not frame.final
    return data if goes_on else data + scan.boundary()
