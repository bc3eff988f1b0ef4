"""Moves the bodies of an allowed request between the workload and the origin."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from egress.credentials.scrubber import Scrubbing
from egress.gateway.attempt import Attempt, State
from egress.gateway.authorising import Authorisation
from egress.gateway.calls import Calls
from egress.gateway.request_body import SMALL_BODY, RequestBody
from egress.gateway.response_filter import DROPPED, ResponseFilter, ask_for_readable, scrub_headers
from egress.gateway.run_state import RunState
from egress.gateway.side_work import both
from egress.gateway.sign_in import Read
from egress.gateway.websocket import WebSocketRelay
from egress.gateway.wire import ClientStream, OriginStream, Response, UpstreamFailure
from egress.policy.headers import Headers, tokens, without
from egress.policy.parts import Download, Incoming, through_all
from egress.policy.request import Request
from egress.policy.route import Route

# These speak of the connection to the gateway (RFC 9110 section 7.6.1), or are set here.
NOT_PASSED_ON = frozenset(
    (
        b"connection",
        b"host",
        b"http2-settings",
        b"keep-alive",
        b"proxy-authorization",
        b"proxy-connection",
        b"sec-websocket-extensions",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    )
)
WEBSOCKET_UPGRADE = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))
WRITE_SIZE = 2**20
CONTINUE_SECONDS = 1.0
"""How long a held body waits for an origin to ask for it, as curl and boto3 do: not all ask."""


def upstream_headers(run: RunState, request: Request, is_read: bool = False) -> Headers:
    """`is_read`: the gateway must be able to read the answer, even in a run with no secrets."""
    headers = ((b"Host", request.authority.encode()), *without(request.headers, NOT_PASSED_ON))
    if request.websocket:
        headers += WEBSOCKET_UPGRADE
    elif b"trailers" in tokens(request.headers, b"te"):
        headers += ((b"TE", b"trailers"),)
    is_read = is_read or bool(run.launch.secrets or run.vault.minted.kept)
    return ask_for_readable(headers) if is_read else headers


@dataclass(eq=False, repr=False)
class Transfer:
    run: RunState
    attempt: Attempt
    request: Request
    route: Route
    body: RequestBody
    client: ClientStream
    origin: OriginStream
    calls: Calls | None
    credentials: Authorisation

    def __post_init__(self) -> None:
        self._scrubbing = self._to_scrub()
        self._answered = asyncio.Event()
        self._meter = self.calls.meter if self.calls else None
        if self._meter:
            self._meter.attempt_id = self.attempt.id

    def _to_scrub(self) -> Scrubbing:
        return self.run.vault.scrubbing(self.request.host, self.route.credential)

    async def both_ways(self) -> None:
        body = self.body
        if body.complete and len(body.ready) <= SMALL_BODY and not body.expects:
            await self._send()
            await self._receive()
        else:
            # The origin may answer before it has read everything, or while it reads.
            await both(self._send(), self._receive())

    def complete(self) -> None:
        if self.attempt.status != 101:
            trailers = self.origin.trailers
            self.client.end(trailers and scrub_headers(self._scrubbing, trailers))

    async def _send(self) -> bool:
        origin, attempt, body = self.origin, self.attempt, self.body
        # If the origin stops reading, its response or the lack of one tells why.
        with suppress(UpstreamFailure):
            if not await self._send_held():
                return False
            while not body.complete:
                part = await body.next_part()
                attempt.found(body.take_findings())
                await attempt.recorded()
                if part:
                    attempt.spend(len(part))
                    if attempt.capturing:
                        attempt.capturing.up.add(part)
                    await origin.write(part)
            if body.trailers:
                attempt.spend(sum(len(name) + len(value) for name, value in body.trailers))
            origin.end(body.trailers)
        return False

    async def _send_held(self) -> bool:
        """False if the origin answered an `Expect` by turning the request down."""
        held = self.body.ready
        if self.body.expects and held:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), CONTINUE_SECONDS)
            if (self.attempt.status or 0) >= 300:
                self.attempt.kept_back(len(held))
                return False
        for at in range(0, len(held), WRITE_SIZE):
            await self.origin.write(held[at : at + WRITE_SIZE])
        self.body.sent()
        return True

    async def _final_head(self) -> Response:
        while (response := await self.origin.response()).interim:
            headers = scrub_headers(self._scrubbing, without(response.headers, DROPPED))
            self.client.inform(Response(response.status, b"", headers, has_body=False))
            if response.status == 100:
                self._answered.set()
        self.attempt.heard(response)
        self._answered.set()
        return response

    async def _receive(self) -> bool:
        run, origin, request = self.run, self.origin, self.request
        response = await self._final_head()
        if use := self.credentials.use:
            await use.answered(request, response, lambda: self.body.repeatable)
        self.body.release()
        if response.status == 101 and not request.websocket:
            raise UpstreamFailure("the origin switched protocols unasked")
        read: Read = self._meter.reading(response, origin.read) if self._meter else origin.read
        if sign_in := self.credentials.sign_in:
            response, read = await sign_in.answer(self.attempt, response, read)
            self._scrubbing = self._to_scrub()
        may_echo = bool(self.credentials.names)
        answer = ResponseFilter(self._scrubbing, self._incoming, response, may_echo)
        transcript = run.inspector.listen(request, response.headers)
        if response.status == 101:
            await self._deliver(answer, b"")
            sockets = self.client.websocket(), origin.websocket()
            await WebSocketRelay(
                run, self.attempt, request, self.body.terms, *sockets, transcript, self.calls
            ).serve()
            return True
        await answer.relay(read, partial(self._deliver, answer), transcript)
        return True

    def _incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        readers: list[Incoming] = [
            self.route.incoming,
            *(check.incoming for check in self.route.checks),
        ]
        if aws := self.credentials.aws:
            readers.append(aws.incoming)
        return through_all(readers, status, headers)

    async def _deliver(self, answer: ResponseFilter, part: bytes) -> None:
        if self.attempt.state is State.ALLOWED:
            self.client.respond(answer.response)
        self.attempt.deliver(len(part))
        if capturing := self.attempt.capturing:
            capturing.response = answer.response
            capturing.down.add(part)
        if part:
            await self.client.write(part)
