"""The client's side of a request that the gateway makes for itself, to decide another one."""

from egress.gateway.wire import ClientGone, ClientStream, Confirmation, Response, Socket
from egress.policy.headers import Headers, replaced
from egress.policy.parts import OwnRequest
from egress.policy.request import RawRequest, Request


class OwnClient:
    """A plain Request is for a registry's index, whose route reads the answer as it passes."""

    trailers: Headers = ()
    malformed = False

    def __init__(self, asked: Request | OwnRequest, on_behalf_of: ClientStream) -> None:
        self._reader = asked if isinstance(asked, OwnRequest) else None
        self._body = asked.body if isinstance(asked, OwnRequest) else b""
        self._status = 0
        request = asked.request if isinstance(asked, OwnRequest) else asked
        self.request = RawRequest(
            method=request.method.encode(),
            target=request.target.encode("latin-1"),
            headers=replaced(request.headers, b"Host", request.authority.encode()),
            tls=request.tls,
            has_body=bool(self._body),
            authority=request.authority.encode(),
        )
        self.dial_beside = on_behalf_of.dial_beside
        # During an upload the workload's own request may be half sent, and must stay open.
        self.dial = on_behalf_of.dial_beside if self._reader else on_behalf_of.dial

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def hold_until(self, confirmation: Confirmation) -> None:
        pass

    def inform(self, response: Response) -> None:
        pass

    def respond(self, response: Response) -> None:
        self._status = response.status

    async def write(self, data: bytes) -> None:
        if self._reader and self._status == 200 and not self._reader.feed(data):
            raise ClientGone

    def end(self, trailers: Headers = ()) -> None:
        pass

    def abort(self) -> None:
        pass

    def websocket(self) -> Socket:
        raise ClientGone
