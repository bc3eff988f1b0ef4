"""The tokens that have been kept, each with its dummy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from egress.credentials.minted.answers import Found
from egress.credentials.minted.endpoints import LoginEndpoints, fields_in, settings_of
from egress.credentials.minted.jwts import dummy_for, signature_of
from egress.credentials.minted.names import names_a_refresh_token, takes_token
from egress.credentials.places import in_header
from egress.credentials.secret import Secret
from egress.policy.headers import header
from egress.policy.model import Binding, Host, Place
from egress.policy.request import Request

MOST_KEPT = 128
MOST_KEPT_BYTES = 64 * 2**10
"""For one credential. Every response is searched for each token, in a hundred spellings."""
MOST_SUPERSEDED = 16
"""A token that a refresh has replaced may be valid for a while yet, and still in use."""


class Token(Struct, frozen=True, kw_only=True):
    real: Secret
    dummy: str
    field: str
    """Its name in the answer."""
    issuer: Host
    sign_in: int
    """Shared by the tokens of one sign-in, and by those that they were exchanged for."""
    in_cookie: bool = False
    superseded: bool = False

    @property
    def is_for_refresh(self) -> bool:
        return names_a_refresh_token(self.field)


class Presented(NamedTuple):
    """A token whose dummy is in its place in a request to its login endpoint."""

    place: Place
    token: Token


Tokens = tuple[Token, ...]
"""Of one credential, the oldest first. A scan's thread reads it, so it is replaced whole."""


class MintedTokens:
    def __init__(self, bindings: Iterable[Binding], stored: Mapping[str, Tokens]) -> None:
        self.endpoints = LoginEndpoints(bindings)
        self.kept: dict[str, Tokens] = {}
        for binding in self.endpoints.bindings:
            # The policy may have changed since, and the name now be that of another service.
            issuers = {Host(rule.host) for rule in settings_of(binding).by}
            earlier = stored.get(binding.name, ())
            self.kept[binding.name] = tuple(each for each in earlier if each.issuer in issuers)

    def dummies(self) -> list[tuple[str, bytes]]:
        return [(name, each.dummy.encode()) for name, kept in self.kept.items() for each in kept]

    def secrets(self) -> Iterator[tuple[str, Secret, bytes]]:
        """All that must not come back, each with its credential's name and its replacement."""
        for name, kept in self.kept.items():
            for token in kept:
                yield name, token.real, (dummy := token.dummy.encode())
                if signature := signature_of(token.real.reveal()):
                    yield name, Secret(signature), signature_of(dummy) or dummy

    def presented(self, request: Request, body: bytes) -> tuple[str, list[Presented]]:
        """The credential's name, and those of its tokens that go back to their issuer."""
        if not (binding := self.endpoints.surely_at(request)):
            return "", []
        is_post = request.method == "POST"
        query = request.query.encode("latin-1") if is_post else b""
        login = header(request.headers, b"authorization") if is_post else None
        by_dummy = {each.dummy.encode(): each for each in self.kept[binding.name]}
        parts: dict[Literal["field", "query"], bytes] = {"field": body, "query": query}
        found = [
            Presented(Place(kind, name), token)
            for kind, data in parts.items()
            for name, value in dict.fromkeys(fields_in(data))
            if (token := by_dummy.get(value)) and takes_token(name, token.field)
        ]
        return binding.name, found + [
            Presented(Place("header", "authorization"), token)
            for dummy, token in by_dummy.items()
            if login and in_header(login, dummy, None) != login
        ]

    def cookies(self, request: Request) -> Iterator[tuple[str, Token]]:
        """Those that the request's host set as cookies, which a client sends back unasked."""
        for binding in self.endpoints.bindings if request.tls else ():
            origins = {(Host(rule.host), rule.port) for rule in settings_of(binding).by}
            for token in self.kept[binding.name] if (request.host, request.port) in origins else ():
                if token.in_cookie and token.issuer == request.host:
                    yield binding.name, token

    def keep(
        self, name: str, issuer: Host, issued: Mapping[str, Found], given: Sequence[Token]
    ) -> dict[str, str]:
        """`given` are the tokens that bought those `issued`. Gives the dummy of each."""
        kept = self.kept[name]
        known = {each.real: each.dummy for each in kept}
        number = given[0].sign_in if given else max((t.sign_in for t in kept), default=0) + 1
        new = []
        for text, found in issued.items():
            real = Secret(text.encode())
            dummy = known.get(real) or dummy_for(real)
            new.append(
                Token(real=real, dummy=dummy, issuer=issuer, sign_in=number, **found._asdict())
            )
        renewed = {each.field for each in new} if any(t.is_for_refresh for t in given) else set()
        older = [
            replace(each, superseded=True)
            if each.sign_in == number and each.field in renewed
            else each
            for each in kept
            if each.real not in {token.real for token in new}
        ]
        # A sign-in that is in use is the last to be forgotten.
        older.sort(key=lambda each: each.sign_in == number)
        self.kept[name] = _bounded([*older, *new])
        return {text: token.dummy for text, token in zip(issued, new, strict=True)}


def _bounded(tokens: list[Token]) -> Tokens:
    superseded = [each for each in tokens if each.superseded]
    size = sum(len(each.dummy) for each in tokens)
    for count, token in enumerate([*superseded, *(t for t in tokens if not t.superseded)]):
        fits = len(tokens) <= MOST_KEPT and size <= MOST_KEPT_BYTES
        if fits and len(superseded) - count <= MOST_SUPERSEDED:
            break
        tokens.remove(token)
        size -= len(token.dummy)
    return tuple(tokens)
