"""The client's side of a question that the gateway puts to a server in the middle of a request."""

from msgspec import structs

from egress.gateway.lookup import Lookup
from egress.gateway.wire import ClientGone, ClientStream, OriginStream, Response, Target
from egress.policy.headers import Headers
from egress.policy.upload import Question


class Asking(Lookup):
    def __init__(self, question: Question, on_behalf_of: ClientStream) -> None:
        super().__init__(question.request, on_behalf_of)
        self.request = structs.replace(self.request, has_body=True)
        self._question = question
        self._body = question.body
        self._status = 0

    async def dial(
        self, target: Target, method: bytes, path: bytes, headers: Headers, has_body: bool
    ) -> OriginStream:
        # The workload's own request may be half sent, and must stay open.
        return await self._on_behalf_of.dial_beside(target, method, path, headers, has_body)

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def respond(self, response: Response) -> None:
        self._status = response.status

    async def write(self, data: bytes) -> None:
        if self._status == 200 and not self._question.hear(data):
            raise ClientGone
