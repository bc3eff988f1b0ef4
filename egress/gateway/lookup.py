"""The client's side of a request that the gateway makes for itself, to read a registry's index."""

from egress.gateway.wire import ClientGone, ClientStream, OriginStream, Response, Socket, Target
from egress.policy.headers import Headers, replaced
from egress.policy.request import RawRequest, Request


class Lookup:
    """The route reads the answer as it passes, so here it is thrown away."""

    trailers: Headers = ()
    malformed = False

    def __init__(self, request: Request, on_behalf_of: ClientStream) -> None:
        self._on_behalf_of = on_behalf_of
        self.request = RawRequest(
            method=request.method.encode(),
            target=request.target.encode("latin-1"),
            headers=replaced(request.headers, b"Host", request.authority.encode()),
            tls=request.tls,
            has_body=False,
            authority=request.authority.encode(),
        )

    async def dial(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        return await self._on_behalf_of.dial(target, method, path, headers, has_body)

    async def dial_beside(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        return await self._on_behalf_of.dial_beside(target, method, path, headers, has_body)

    async def read(self) -> bytes:
        return b""

    def inform(self, response: Response) -> None:
        pass

    def respond(self, response: Response) -> None:
        pass

    async def write(self, data: bytes) -> None:
        pass

    def end(self, trailers: Headers = ()) -> None:
        pass

    def abort(self) -> None:
        pass

    def websocket(self) -> Socket:
        raise ClientGone
