"""Carries out routes as the gateway does, with no sockets, so that each case takes a moment."""

from dataclasses import dataclass, field
from pathlib import Path

from egress.advisories import with_advisories
from egress.compression import Decompressor
from egress.judge import Judge
from egress.policy.decision import Refused
from egress.policy.headers import header
from egress.policy.normalise import request_for
from egress.policyfile.load import policy_from
from egress.registries.discovery import find_registries
from tests.support.routes import Received, Reply


@dataclass
class Outcome:
    route: object
    refusal: str | None = None
    message: str = ""
    fix: str | None = None
    status: int | None = None
    headers: tuple = ()
    body: bytes = b""
    packages: list = field(default_factory=list)
    notice: str | None = None


def _bytes(headers):
    return tuple((name.encode(), value.encode()) for name, value in dict(headers or {}).items())


class Driver:
    def __init__(self, server, policy, base=Path(), *, finds=False):
        """With `finds`, the machine's clients add to the policy, as they do before a run."""
        self.server = server
        self.policy = with_advisories(policy_from(policy, base))
        if finds:
            self.policy, self.logins = find_registries(self.policy, None)
        self.judge = Judge(self.policy)
        self.sent = []
        """Every request that went upstream."""

    def get(self, url, headers=None, method="GET"):
        request = self.judge.unaliased(request_for(method, url, _bytes(headers)))
        route = self.judge.route(request)
        for _ in range(route.most_lookups):
            if route.lookup is None:
                return self._carry(request, route)
            self._carry(route.lookup, self.judge.route(route.lookup))
            route = self.judge.route(request)
        raise AssertionError("the route asks for lookups without end")

    def paths(self):
        return [request.path for request in self.sent]

    def _carry(self, request, route):
        outcome = Outcome(route)
        try:
            if not route.decision.allowed:
                raise Refused(route.decision)
            self._transfer(route.outgoing(request), route, outcome)
        except Refused as refused:
            outcome.refusal, outcome.message = refused.decision.reason, refused.decision.message
            outcome.fix = refused.decision.fix
        outcome.packages, outcome.notice = list(route.events()), route.notice()
        return outcome

    def _transfer(self, request, route, outcome):
        self.sent.append(request)
        headers = [(name.decode().lower(), value.decode()) for name, value in request.headers]
        headers.append(("host", request.authority))
        reply: Reply = self.server(Received(None, "1.1", request.method, request.target, headers))
        outcome.status = reply.status
        outcome.headers, download = route.incoming(reply.status, _bytes(reply.headers))
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        if download is None:
            outcome.body = body
            return
        if download.rewrites and header(outcome.headers, b"content-encoding"):
            body = b"".join(Decompressor("gzip").feed(body))
        for at in range(0, len(body), 4096):
            outcome.body += download.feed(body[at : at + 4096])
        outcome.body += b"".join(download.finish())
