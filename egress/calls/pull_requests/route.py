"""How a call is carried out: under its entry and with that one's credential, or else by `allow`."""

import base64
import json
from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from egress.calls.checks import decide_on_body
from egress.calls.pull_requests.api_call import ApiCall
from egress.calls.pull_requests.lookups import LOGIN_HEADERS, MAX_ANSWER, Pending
from egress.git.repository import Listing
from egress.policy.body import BodyCheck, Sent, Verdict, read_json, unreadable
from egress.policy.decision import Decision, Refused
from egress.policy.headers import Headers, replaced
from egress.policy.parts import Download, Reply, through_all
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import Call

API = "pull_requests"
"""The `api` of its calls in the log."""
MAX_NOTED = 256 * 2**10
"""What a longer answer would have told is looked up instead."""

_KEPT_HEADERS = frozenset(
    (
        *(b"host", b"content-length", b"transfer-encoding", b"user-agent", b"time-zone"),
        *(b"accept", b"accept-encoding", b"if-none-match", b"if-modified-since"),
        *(b"x-github-api-version", b"graphql-features"),
    )
)


class EntryRoute(Route):
    """A request to the API under an entry. A lookup of the gateway's needs no more than this."""

    def __init__(self, call: ApiCall | None, listing: Listing, by_rule: Route | None) -> None:
        self.by_rule = by_rule
        """What the `allow` rules make of it, if they allow it too."""
        self.listing: Listing | None = None
        """None when it passes by those alone."""
        self._takes_passwords = bool(call and call.takes_passwords)
        self.falls_back = by_rule is not None
        """False too if a ceiling leaves only the entry's way open."""
        self._decision = by_rule.decision if by_rule else Decision()
        self.pass_under(listing)

    def pass_under(self, listing: Listing | None) -> None:
        self.listing = listing
        self.credential = listing.credential if listing else None
        self.addresses = listing.addresses if listing else ()
        self.chosen = bool(listing)

    @property
    def decision(self) -> Decision:
        """Only the body may tell which entry or rule it passes under."""
        named = self.listing.pull_requests if self.listing else None
        named = named or (self.by_rule.decision if self.by_rule else None)
        if not (named and self._decision.allowed):
            return self._decision
        return structs.replace(self._decision, rule=named.rule, source=named.source)

    @decision.setter
    def decision(self, decision: Decision) -> None:
        self._decision = decision

    def outgoing(self, request: Request) -> Request:
        if not self.listing:
            return request
        kept = _KEPT_HEADERS if self.credential else _KEPT_HEADERS.union(LOGIN_HEADERS)
        headers = tuple(pair for pair in request.headers if pair[0].lower() in kept)
        if request.has_body:
            headers = replaced(headers, b"Content-Type", b"application/json")
        return structs.replace(request, headers=headers)

    def authorization(self, secret: bytes) -> bytes:
        """For git's sake, the secret may be `user:token`."""
        if b":" in secret and self._takes_passwords:
            return b"Basic " + base64.b64encode(secret)
        return b"Bearer " + secret.split(b":", 1)[-1]


class CallRoute(EntryRoute):
    def __init__(self, call: ApiCall, listing: Listing, by_rule: Route | None) -> None:
        super().__init__(call, listing, by_rule)
        self.call = call
        self.checks = (_Check(self),)


class _Check(BodyCheck):
    """What the entry does not allow is left to the `allow` rules, with all their conditions."""

    def __init__(self, route: CallRoute) -> None:
        self._route = route
        self._of_rules = route.by_rule.checks if route.by_rule else ()

    def decide(self, sent: Sent) -> Verdict:
        route, call = self._route, self._route.call
        call.rewritten = None
        try:
            listing = call.decide(sent)
        except Pending as pending:
            return Verdict(calls=self._calls(), refusal=pending.decision, lookup=pending.lookup)
        except Refused as refused:
            verdict = Verdict(calls=self._calls(), refusal=refused.decision)
            if not (route.by_rule and route.falls_back):
                return verdict
            route.pass_under(None)
            by_rules = decide_on_body(self._of_rules, sent)
            if by_rules.refusal and call.operation in ("create", "update"):
                return verdict
            refusal = by_rules.refusal and by_rules.refusal.under(route.by_rule.decision)
            return structs.replace(by_rules, refusal=refusal)
        route.pass_under(listing)
        call.site.last_used = listing.credential
        return Verdict(calls=self._calls(), body=call.rewritten)

    def _calls(self) -> tuple[Call, ...]:
        return (Call(API, operation=self._route.call.operation),)

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        if not self._route.listing:
            return through_all((each.incoming for each in self._of_rules), status, headers)
        call = self._route.call
        if call.notes_answer and status == 200:
            return headers, _Noted(call)
        return headers, _WithoutTokens(call.hidden) if call.hidden else None

    def refusal(self, decision: Decision) -> Reply | None:
        of_rules = () if self._route.listing else self._of_rules
        replies = (each.refusal(decision) for each in of_rules)
        return next(filter(None, replies), None) or json_refusal(decision)


def json_refusal(decision: Decision) -> Reply:
    """`gh`, `glab` and the forges' libraries all show `message`."""
    headers = (
        (b"Egress-Reason", str(decision.reason).encode()),
        (b"Content-Type", b"application/json"),
        (b"Cache-Control", b"no-store"),
    )
    told = {"message": decision.told(), "errors": [{"message": decision.told()}]}
    return Reply(403, "Forbidden", headers, json.dumps(told).encode() + b"\n")


class _Noted(Download):
    """Passes the answer on as it comes. The call has it before the client can know its end."""

    rewrites = may_issue = True

    def __init__(self, call: ApiCall) -> None:
        self._call = call
        self._seen = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        if len(self._seen) <= MAX_NOTED:
            self._seen += chunk
        return chunk

    def finish(self) -> Iterable[bytes]:
        with suppress(Refused):
            self._call.note(read_json(bytes(self._seen)))
        return ()


class _WithoutTokens(Download):
    """A repository's description holds a token, if the login that asks for it is strong enough."""

    rewrites = may_issue = True

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys = keys
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        self._held += chunk
        if len(self._held) > MAX_ANSWER:
            raise unreadable("the forge's answer is too large to take its tokens out")
        return b""

    def finish(self) -> Iterable[bytes]:
        body = bytes(self._held)
        if any(key.encode() in body for key in self._keys):
            found = read_json(body)
            if isinstance(found, dict) and any(map(found.get, self._keys)):
                body = json.dumps({k: v for k, v in found.items() if k not in self._keys}).encode()
        return (body,)
