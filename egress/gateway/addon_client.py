"""A client as the gateway sees it when mitmproxy scripts stand between the two.

The request path reads only what comes back from the scripts, so it decides and scans what they
changed. It writes only what it has scrubbed, so they see no real credential. Nothing that their
process says is trusted more than the workload is.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress

from egress.gateway import replies
from egress.gateway.addon_pipe import BROKEN, AddonPipe, Data, End, Part, RequestHead, Stopped
from egress.gateway.wire import (
    ClientGone,
    ClientStream,
    Close,
    Confirmation,
    Frame,
    Message,
    OriginStream,
    Ping,
    Response,
    Socket,
    Target,
    UpstreamFailure,
)
from egress.policy.decision import Decision, Reason, Refused
from egress.policy.headers import Headers, tokens
from egress.policy.model import ADDONS_RULE
from egress.policy.normalise import normalise
from egress.policy.parts import Reply
from egress.policy.request import Request

MAX_SPARE_PAIRS = 256
"""The scripts' process dials a few ahead. Only a script that dials by itself gets this far."""
MAX_EVIDENCE = 64 * 2**10
"""So much of a body is scanned for the record even if the scripts never pass it on."""
FLUSH_SECONDS = 1.0
"""When a response breaks off, what the scripts still have of it gets this long to arrive."""
INCOMPLETE = "its response was cut off while the addons held it. `egress log` has the cause"
MAX_MESSAGE = 300
POLICY_VIOLATION = 1008  # RFC 6455 section 7.4.1


class AddonPipes:
    """The connections that the scripts' process has dialled, in their order."""

    def __init__(self, on_death: Callable[[], None]) -> None:
        self._on_death = on_death
        self._dialled = False
        self._first_of_pair: AddonPipe | None = None
        self.pairs: asyncio.Queue[tuple[AddonPipe, AddonPipe]] = asyncio.Queue()

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        pipe = AddonPipe(reader, writer)
        if not self._dialled:
            self._dialled = True
            with suppress(asyncio.CancelledError):
                await pipe.receive()
                self._on_death()
        elif self.pairs.qsize() >= MAX_SPARE_PAIRS:
            pipe.close()
        elif first := self._first_of_pair:
            self._first_of_pair = None
            self.pairs.put_nowait((first, pipe))
        else:
            self._first_of_pair = pipe


class AddonClient:
    """It is a ClientStream and, after a 101, that stream's Socket too."""

    def __init__(self, client: ClientStream, record_cut: Callable[[Decision], None]) -> None:
        """`record_cut` records a refusal that comes too late for the request's own records."""
        self._client = client
        self._record_cut = record_cut
        self.inform, self.dial_beside = client.inform, client.dial_beside
        self.request = client.request
        self.trailers: Headers = ()
        self.malformed = False
        self.passed = False
        """`request` has come back from the scripts. No other may be sent on."""
        self.refusal: Decision | None = None
        self._answered_by_script = self._origin_answered = False
        self._pipes: tuple[AddonPipe, ...] = ()
        self._jobs: list[asyncio.Task[None]] = []
        self._evidence = b""
        self._evidence_is_whole = False
        self._read_all = self._ended = self._aborted = self._responded = False
        self._socket: Socket | None = None
        self._closing = (1006, "")

    async def serve(self, pipes: AddonPipes, exchange: Callable[[], Awaitable[None]]) -> None:
        """`exchange` is called whatever happens, so that the attempt is on the record."""
        try:
            with suppress(asyncio.CancelledError):  # The client has left, or the run is over.
                await self._pass_head(pipes)
            self.malformed = self._client.malformed
            serving = asyncio.current_task()
            delivery = self._start(self._deliver(serving)) if self.passed else None
            await exchange()
            if self._answered_by_script:
                await self._deliver(None)
            elif self.refusal:
                await self._refuse(self.refusal)
            elif delivery and self._ended:
                await asyncio.wait([delivery], timeout=FLUSH_SECONDS if self._aborted else None)
                if self._aborted and self._origin_answered:
                    # With no answer at all, some clients would send the request again.
                    await self._end_with(lambda request: replies.failure(request, 502, INCOMPLETE))
        except asyncio.CancelledError:
            pass
        finally:
            for job in self._jobs:
                job.cancel()
            for pipe in self._pipes:
                pipe.close()

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._jobs.append(asyncio.create_task(work))
        return self._jobs[-1]

    async def _pass_head(self, pipes: AddonPipes) -> None:
        self._pipes = self._up, self._down = await pipes.pairs.get()
        if b"100-continue" in tokens(self.request.headers, b"expect"):
            # The scripts want the body before any origin can be asked.
            self.inform(Response(100, b"Continue", (), has_body=False))
        self._up.post(RequestHead(self.request))
        self._start(self._send_body())
        part = await self._up.receive()
        if isinstance(part, RequestHead):
            self.request, self.passed, self._evidence = part.request, True, b""
        else:
            self.refusal = _refusal(part)
            self._answered_by_script = isinstance(part, Stopped) and part.answered

    async def _send_body(self) -> None:
        with suppress(ClientGone):
            while data := await self._client.read():
                if not self.passed:
                    self._evidence += data[: MAX_EVIDENCE - len(self._evidence)]
                await self._up.write(data)
            self._evidence_is_whole = len(self._evidence) < MAX_EVIDENCE
            await self._up.send(End(self._client.trailers))

    async def _send_frames(self, socket: Socket) -> None:
        frame = None
        while not isinstance(frame, Close):
            await self._up.send(frame := await socket.receive())

    async def _deliver(self, exchange: asyncio.Task[object] | None) -> None:
        """Hands the client what comes back from the scripts, then ends `exchange` if need be."""
        try:
            while not isinstance(part := await self._down.receive(), End):
                await self._hand_on(part)
            if self._socket:
                self._socket.close(*self._closing)
            else:
                self._client.end(part.trailers)
        except ClientGone:
            pass
        except Exception as error:
            unfit = Stopped(f"an addon's response is malformed: {error}")
            refusal = error.decision if isinstance(error, Refused) else _refusal(unfit)
            if exchange is None or not (self.refusal or self._aborted):
                self._record_cut(refusal)
                await self._refuse(refusal)
        if exchange and not (self._ended or self.refusal):
            exchange.cancel()

    async def _hand_on(self, part: Part) -> None:
        match part:
            case Response() if not self._responded:
                if part.interim or part.status > 999:
                    raise UpstreamFailure(f"its status is {part.status}")
                self._client.respond(part)
                self._responded = True
                if part.status == 101:
                    self._socket = self._client.websocket()
                    self._start(self._send_frames(self._socket))
            case Data() if self._responded and not self._socket:
                await self._client.write(part.data)
            case Message() | Ping() | Close() if self._socket:
                with suppress(ClientGone):  # Its last frames may still be on their way up.
                    await self._socket.send(part)
            case _:
                raise Refused(_refusal(part))

    async def _refuse(self, refusal: Decision) -> None:
        if self._socket:
            self._socket.close(POLICY_VIOLATION, f"Egress refused a message ({refusal.reason})")
        await self._end_with(lambda request: replies.refusal(request, refusal))

    async def _end_with(self, reply: Callable[[Request], Reply]) -> None:
        """The client gets the gateway's own reply, unless another has begun."""
        if not self._responded:
            self._responded = True
            request = normalise(self._client.request)[0]
            await replies.send(self._client, request, reply(request))
        self._client.abort()

    def _stop(self, part: Part) -> Refused:
        self.refusal = _refusal(part)
        return Refused(self.refusal)

    # What follows is called by the request path. After a refusal by the scripts its own reply is
    # dropped, since it would have to pass them.

    async def read(self) -> bytes:
        if not self.passed:
            evidence, self._evidence = self._evidence, b""
            if self.refusal:
                # Half of a compressed body would be refused as unreadable, which hides the cause.
                return evidence if self._evidence_is_whole else b""
            return evidence or await self._client.read()
        while not self._read_all:
            if isinstance(part := await self._up.receive(), End):
                self.trailers, self._read_all = part.trailers, True
            elif not isinstance(part, Data):
                raise self._stop(part)
            elif part.data:
                return part.data
        return b""

    @property
    def _open(self) -> bool:
        return self.passed and not (self.refusal or self._ended)

    def hold_until(self, confirmation: Confirmation) -> None:
        self._client.hold_until(confirmation)

    def respond(self, response: Response) -> None:
        if self._open:
            self._origin_answered = True
            self._down.post(response)

    async def write(self, data: bytes) -> None:
        if self._open:
            await self._down.write(data)

    def end(self, trailers: Headers = ()) -> None:
        if self._open:
            self._ended = True
            self._down.post(End(trailers))

    def abort(self) -> None:
        self.malformed = self._client.malformed
        if self._open:
            self._ended = self._aborted = True
            self._down.post(Stopped("it was broken off"))

    async def dial(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        if not self.passed:
            raise ClientGone
        return await self._client.dial(target, method, path, headers, has_body)

    def websocket(self) -> Socket:
        return self

    async def receive(self) -> Frame:
        # The End of the request's empty body comes first.
        while isinstance(part := await self._up.receive(), End):
            pass
        if isinstance(part, Message | Ping | Close):
            return part
        raise self._stop(part)

    async def send(self, frame: Frame) -> None:
        await self._down.send(frame)

    def close(self, code: int, reason: str = "") -> None:
        if self._open:
            self._closing = code, reason
            if code == POLICY_VIOLATION and reason:
                self._down.post(Close(code, reason.encode()))
            self.end()


def _refusal(part: Part) -> Decision:
    stopped = part if isinstance(part, Stopped) else BROKEN
    return Decision(
        reason=Reason.INTERNAL_ERROR if stopped.failed else Reason.DENIED_BY_RULE,
        message=stopped.message[:MAX_MESSAGE],
        rule=ADDONS_RULE,
        source=stopped.source and stopped.source[-MAX_MESSAGE:],
    )
