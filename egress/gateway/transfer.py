"""Moves the bodies of an allowed request between the workload and the origin."""

import asyncio
from contextlib import suppress
from functools import partial

from egress.audit.documents import is_document
from egress.gateway.attempt import Attempt
from egress.gateway.request_body import SMALL_BODY, RequestBody
from egress.gateway.response_filter import DROPPED, ResponseFilter, ask_for_readable, scrub_headers
from egress.gateway.run_state import RunState
from egress.gateway.side_work import both
from egress.gateway.websocket import WebSocketRelay
from egress.gateway.wire import ClientStream, OriginStream, Response, UpstreamFailure
from egress.leaks.inspector import Terms
from egress.policy.headers import Headers, header, tokens, without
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


def upstream_headers(run: RunState, request: Request) -> Headers:
    headers = ((b"Host", request.authority.encode()), *without(request.headers, NOT_PASSED_ON))
    if request.websocket:
        headers += WEBSOCKET_UPGRADE
    elif b"trailers" in tokens(request.headers, b"te"):
        headers += ((b"TE", b"trailers"),)
    return ask_for_readable(headers) if run.launch.secrets else headers


class Transfer:
    def __init__(
        self,
        run: RunState,
        attempt: Attempt,
        request: Request,
        route: Route,
        terms: Terms,
        client: ClientStream,
        origin: OriginStream,
        swapped: bool,
    ) -> None:
        self._run = run
        self._attempt = attempt
        self._request = request
        self._route = route
        self._terms = terms
        self._client = client
        self._origin = origin
        self._swapped = swapped
        self._scrubbing = run.vault.scrubbing(request.host, route.credential)
        self._upgraded = False
        self._answered = asyncio.Event()
        self._body_unwanted = False
        self.responded = False
        self.notice: str | None = None

    async def both_ways(self, outbound: RequestBody) -> None:
        if outbound.complete and len(outbound.body) <= SMALL_BODY and not outbound.expects:
            await self._send(outbound)
            await self._receive(outbound)
        else:
            # The origin may answer before it has read everything, or while it reads.
            await both(self._send(outbound), self._receive(outbound))

    def complete(self) -> None:
        if not self._upgraded:
            trailers = self._origin.trailers
            self._client.end(trailers and scrub_headers(self._scrubbing, trailers))

    def abort(self) -> None:
        self._origin.abort()

    async def _send(self, outbound: RequestBody) -> bool:
        origin, attempt = self._origin, self._attempt
        # If the origin stops reading, its response or the lack of one tells why.
        with suppress(UpstreamFailure):
            if not await self._send_held(outbound):
                return False
            while not outbound.complete:
                part = await outbound.next_part(self._terms)
                attempt.found(outbound.take_findings())
                if part:
                    attempt.spend(len(part))
                    await origin.write(part)
            if outbound.trailers:
                attempt.spend(sum(len(name) + len(value) for name, value in outbound.trailers))
            origin.end(outbound.trailers)
        return False

    async def _send_held(self, outbound: RequestBody) -> bool:
        """False if the origin answered an `Expect` by turning the request down."""
        body = outbound.body
        if outbound.expects and body:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), CONTINUE_SECONDS)
            if self._body_unwanted:
                self._attempt.bytes_up -= len(body)
                return False
        for at in range(0, len(body), WRITE_SIZE):
            await self._origin.write(body[at : at + WRITE_SIZE])
        outbound.sent()
        return True

    async def _final_head(self) -> Response:
        while (response := await self._origin.response()).interim:
            headers = scrub_headers(self._scrubbing, without(response.headers, DROPPED))
            self._client.inform(Response(response.status, b"", headers, has_body=False))
            if response.status == 100:
                self._answered.set()
        self._body_unwanted, self.notice = response.status >= 300, response.notice
        self._answered.set()
        return response

    async def _receive(self, outbound: RequestBody) -> bool:
        run, origin, request = self._run, self._origin, self._request
        response = await self._final_head()
        outbound.release()
        self._attempt.status = response.status
        self._attempt.document = is_document(header(response.headers, b"content-type"))
        if response.status == 101 and not request.websocket:
            raise UpstreamFailure("the origin switched protocols unasked")
        incoming = ResponseFilter(self._scrubbing, self._route, response, self._swapped)
        transcript = run.inspector.listen(request, response.headers)
        if response.status == 101:
            self._respond(incoming.response)
            self._upgraded = True
            sockets = self._client.websocket(), origin.websocket()
            await WebSocketRelay(
                run, self._attempt, request, self._terms, *sockets, transcript
            ).serve()
            return True
        await incoming.relay(origin.read, partial(self._deliver, incoming), transcript)
        return True

    def _respond(self, response: Response) -> None:
        if not self.responded:
            self._client.respond(response)
            self.responded = True

    async def _deliver(self, incoming: ResponseFilter, part: bytes) -> None:
        self._respond(incoming.response)
        if part:
            self._attempt.bytes_down += len(part)
            await self._client.write(part)
