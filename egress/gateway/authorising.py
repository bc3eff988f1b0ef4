"""The step "authorise": putting real credentials into one request, whatever their kind."""

from typing import TYPE_CHECKING

from msgspec import structs

from egress.gateway.renewals import TokenUse
from egress.gateway.request_body import RequestBody
from egress.gateway.run_state import RunState
from egress.gateway.sign_in import SignIn
from egress.policy.headers import replaced
from egress.policy.request import Request
from egress.policy.route import Route

if TYPE_CHECKING:
    from egress.gateway.aws_signing import AwsSigning


class Authorisation:
    """Swaps, adds or signs. What it keeps tells a transfer how to treat the answer."""

    def __init__(self, run: RunState, body: RequestBody) -> None:
        self._run = run
        self._body = body
        self.aws = _aws_signing(run, body)
        """Only for a host to which an AWS key is bound."""
        self.sign_in: SignIn | None = None
        """Only at a minted credential's login endpoint."""
        self.names: tuple[str, ...] = ()
        """Of the credentials that were put in."""
        self.use: TokenUse | None = None
        """Only while a token that Egress renews is on its way."""

    async def put_into(self, request: Request, route: Route) -> Request:
        """Only the swap tells whether it holds a token that is being renewed, so it may repeat."""
        unswapped = self._body.ready
        while True:
            swapped, self.names = self._swap(request, route)
            if not await self._run.renewals.had_to_wait(self.names):
                break
            self._body.ready = unswapped
        if self.aws:
            swapped, signed_with = await self.aws.sign(swapped)
            self.names += signed_with
        return swapped

    @property
    def may_be_stale(self) -> bool:
        """Whether a second try should get its credentials anew. A body's dummy is gone by then."""
        return bool(self.use and not self.use.in_bodies)

    def begin_use(self, is_repeat: bool) -> None:
        self.use = self._run.renewals.use(self.names, is_repeat)

    def end_use(self) -> None:
        if self.use:
            self.use.end()

    def _swap(self, request: Request, route: Route) -> tuple[Request, tuple[str, ...]]:
        self.sign_in = SignIn.of(self._run, request, self._body.ready)
        if self.sign_in:
            request = self.sign_in.outgoing(request)
        request, names = self._body.swap(request)
        if (name := route.credential) and request.tls:
            value = route.authorization(self._run.vault.secret(name).reveal())
            headers = replaced(request.headers, b"Authorization", value)
            request, names = structs.replace(request, headers=headers), tuple({*names, name})
        return request, names


def _aws_signing(run: RunState, body: RequestBody) -> "AwsSigning | None":
    if not (run.vault.aws and run.vault.aws.guards(body.request)):
        return None
    from egress.gateway.aws_signing import AwsSigning  # Few runs need it.

    return AwsSigning(run.vault.aws, body)
