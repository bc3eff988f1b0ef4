"""A run's real credentials: where each may go, and how it is kept out of what comes back."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from egress.compression import codings_in
from egress.credentials import aws, places
from egress.credentials.dummies import make_dummy
from egress.credentials.minted.answers import Found
from egress.credentials.minted.endpoints import settings_of
from egress.credentials.minted.tokens import MintedTokens, Token, Tokens
from egress.credentials.scrubber import Replacements, Scrubbing
from egress.credentials.secret import Secret
from egress.credentials.spellings import has_weak_part, spellings
from egress.credentials.strength import is_weak
from egress.policy.decision import Reason, refuse
from egress.policy.headers import header, replaced
from egress.policy.hosts import pattern_covers
from egress.policy.model import AwsSettings, Binding, Host
from egress.policy.request import Request
from egress.policy.rules import covers

if TYPE_CHECKING:
    from egress.credentials.aws.account import AwsAccount

MOST_VERSIONS = 64
"""Of one refreshed credential. Older ones have long expired, and memory must stay flat."""

_NOT_FOR_HEADERS = re.compile(rb"[\0\r\n]")


class Swapped(NamedTuple):
    request: Request
    body: bytes
    names: tuple[str, ...]


class _Swap(NamedTuple):
    name: str
    dummy: bytes
    secret: Secret
    places: Mapping[str, set[str]]
    assumed_type: bytes = b""
    """Of a body with no Content-Type."""


class Vault:
    """The only holder of real credentials in the gateway.

    It swaps a dummy for its real value in a request that the credential is bound to, and says
    what to scrub from each host's responses.
    """

    def __init__(
        self,
        bindings: Sequence[Binding],
        secrets: Mapping[str, Secret],
        dummies: Mapping[str, str],
        minted: Mapping[str, Tokens] | None = None,
    ) -> None:
        self.minted = MintedTokens(bindings, minted or {})
        self.dummies: Mapping[str, bytes] = {name: text.encode() for name, text in dummies.items()}
        self.aws: AwsAccount | None = None
        if signing := next((b for b in bindings if isinstance(b.kind, AwsSettings)), None):
            from egress.credentials.aws import account  # Few runs need it.

            self.aws = account.AwsAccount(signing, self.dummies, frozenset(secrets), self.secret)
        self.bindings = [b for b in bindings if b.hosts and b.name in dummies and b is not signing]
        self.bindings += self.minted.endpoints.bindings
        self._places = {binding.name: _places_by_kind(binding) for binding in self.bindings}
        self._versions = {name: [secret] for name, secret in secrets.items()}
        # A credential that only the gateway adds has no dummy, but needs one for scrubbing.
        self._scrubbed_to = {
            name: self.dummies.get(name) or make_dummy(secret).encode()
            for name, secret in secrets.items()
        }
        self._replacements: dict[frozenset[str], Replacements] = {}
        self._weak = self._find_weak()

    def secret(self, name: str) -> Secret:
        return self._versions[name][0]

    def secrets(self) -> Iterable[tuple[str, Secret]]:
        """Every value with its name, superseded ones too: they may be valid for a while yet."""
        return [(name, secret) for name, secret, _ in self._with_replacements()]

    def all_dummies(self) -> list[bytes]:
        return [*self.dummies.values(), *(dummy for _, dummy in self.minted.dummies())]

    def all_but_tokens_of(self, name: str) -> list[bytes]:
        """The dummies, and the real values of the other credentials."""
        return self.all_dummies() + [each.reveal() for n, each in self.secrets() if n != name]

    def keep(
        self, name: str, issuer: Host, issued: Mapping[str, Found], given: Sequence[Token]
    ) -> dict[str, str]:
        """Takes the tokens of a login endpoint's answer, as `MintedTokens.keep` does."""
        dummies = self.minted.keep(name, issuer, issued, given)
        self._replacements, self._weak = {}, self._find_weak()
        return dummies

    def refresh(self, name: str, secret: Secret) -> None:
        if name not in self._versions:
            self._versions[name], self._scrubbed_to[name] = [], make_dummy(secret).encode()
        if [secret] != self._versions[name][:1]:
            older = [old for old in self._versions[name] if old != secret]
            self._versions[name] = [secret, *older][:MOST_VERSIONS]
            self._replacements, self._weak = {}, self._find_weak()

    def bound(self, request: Request) -> tuple[Binding, ...]:
        """The credentials that may go in this request. None goes over plain HTTP."""
        if not request.tls:
            return ()
        found = []
        for binding in self.bindings:
            for rule in binding.hosts:
                if covers(rule, request):
                    found.append(binding)
                    break
        return tuple(found)

    def blank(self, request: Request, body: bytes) -> tuple[Request, bytes]:
        """For the scanner: the dummies that `swap` would replace, as BLANK at equal length."""
        for each in self._swaps(request, body):
            request, body = _put(each, None, request, body)
        if self.aws:
            request = self.aws.blank(request)
        return request, body

    def swap(self, request: Request, body: bytes) -> Swapped:
        names = []
        size = len(body)
        for each in self._swaps(request, body):
            changed = _put(each, each.secret.reveal(), request, body)
            in_messages = request.websocket and each.places["message"]
            if in_messages or changed != (request, body):
                names.append(each.name)
                request, body = changed
        if len(body) != size and header(request.headers, b"content-length"):
            headers = replaced(request.headers, b"content-length", b"%d" % len(body))
            request = replace(request, headers=headers)
        return Swapped(request, body, tuple(dict.fromkeys(names)))

    def swap_message(
        self, request: Request, message: bytes, scan: Callable[[bytes], bytes]
    ) -> bytes:
        """`scan` gets the message with its dummies blanked out, and gives one of equal length."""
        spans = [
            (start, end, each)
            for each in self._swaps(request, b"")
            if (fields := each.places["message"])
            for start, end in places.in_message(message, fields, each.dummy)
        ]
        spans.sort(key=lambda span: span[:2])
        blanked = bytearray(message)
        for start, end, _ in spans:
            blanked[start:end] = places.BLANK * (end - start)
        scanned = bytearray(scan(bytes(blanked)))
        # Redaction could have changed which field a place lies in.
        still_named = {
            span
            for start, end, each in spans
            for span in places.in_message(
                bytes(scanned[:start]) + message[start:end] + scanned[end:],
                each.places["message"],
                each.dummy,
            )
        }
        for start, end, each in reversed(spans):
            if (start, end) in still_named:
                scanned[start:end] = places.in_json_text(each.secret.reveal())
        return bytes(scanned)

    def scrubbing(self, host: Host, added: str | None = None) -> Scrubbing:
        """For a host's responses. `added` names a credential that the gateway adds for it.

        A weak value is also an ordinary word, so only the hosts that know it are searched for it.
        """
        own = frozenset(n for n in self._weak if n == added or self.is_bound_to(n, host))
        for binding in self.minted.endpoints.bindings:
            if any(Host(rule.host) == host for rule in settings_of(binding).by):
                own |= self._weak & {binding.name}
        grows = bool(self.minted.kept)
        return Scrubbing(partial(self._current, own) if self._versions or grows else None, grows)

    def is_bound_to(self, name: str, host: Host) -> bool:
        rules = (rule for each in self.bindings if each.name == name for rule in each.hosts)
        if self.aws and name in aws.VARIABLES:
            rules = (rule for rule in self.aws.binding.hosts)
        return any(pattern_covers(rule.host, host) for rule in rules)

    def is_weak_away_from(self, name: str, host: Host | None) -> bool:
        """Whether the whole value is an ordinary word, and this is none of its hosts."""
        weak = name in self._weak and all(
            is_weak(each.reveal()) for n, each in self.secrets() if n == name
        )
        return weak and not (host and self.is_bound_to(name, host))

    def _find_weak(self) -> frozenset[str]:
        found = self._with_replacements()
        return frozenset(name for name, each, new in found if has_weak_part(each.reveal(), new))

    def _with_replacements(self) -> Iterator[tuple[str, Secret, bytes]]:
        for name, versions in self._versions.items():
            yield from ((name, each, self._scrubbed_to[name]) for each in versions)
        yield from self.minted.secrets()

    def _swaps(self, request: Request, body: bytes) -> Iterator[_Swap]:
        """Each dummy that may be in this request."""
        for binding in self.bound(request):
            name, named = binding.name, self._places[binding.name]
            if (tokens := self.minted.kept.get(name)) is None:
                yield _Swap(name, self.dummies[name], self.secret(name), named)
            for token in (each for each in tokens or () if not each.is_for_refresh):
                yield _Swap(name, token.dummy.encode(), token.real, named)
        name, presented = self.minted.presented(request, body)
        going_back = [(name, token, place.kind, place.name) for place, token in presented]
        going_back += [(*each, "header", "cookie") for each in self.minted.cookies(request)]
        for name, token, kind, place in going_back:
            named = {each: {place} if each == kind else set() for each in self._places[name]}
            yield _Swap(name, token.dummy.encode(), token.real, named, places.FORM)

    def _current(self, weak: frozenset[str]) -> Replacements:
        """Built on first use, to keep it out of a run's start-up."""
        if (found := self._replacements.get(weak)) is None:
            found = self._replacements[weak] = Replacements(
                spelling
                for name, secret, new in self._with_replacements()
                for spelling in spellings(secret.reveal(), new, name in weak)
            )
        return found


def _put(swap: _Swap, secret: bytes | None, request: Request, body: bytes) -> tuple[Request, bytes]:
    name, dummy, _, named, assumed_type = swap
    for index, (key, value) in enumerate(request.headers):
        if key.lower().decode("latin-1") not in named["header"]:
            continue
        if (new := places.in_header(value, dummy, secret)) == value:
            continue
        if secret and _NOT_FOR_HEADERS.search(new):
            raise refuse(
                Reason.INTERNAL_ERROR,
                f"The credential {name} has more than one line, so it cannot go in a header.",
            )
        headers = (*request.headers[:index], (key, new), *request.headers[index + 1 :])
        request = replace(request, headers=headers)
    for pattern in named["path"]:
        request = replace(request, path=places.in_path(request.path, pattern, dummy, secret))
    if named["query"] and request.query:
        query = places.in_form(request.query.encode("latin-1"), named["query"], dummy, secret)
        request = replace(request, query=query.decode("latin-1"))
    # In compressed data, a back-reference could copy the value into another field.
    if named["field"] and body and not _is_encoded(request):
        content_type = header(request.headers, b"content-type") or assumed_type
        body = places.in_body(body, content_type, named["field"], dummy, secret)
    return request, body


def _is_encoded(request: Request) -> bool:
    return bool(codings_in((header(request.headers, b"content-encoding") or b"").decode("latin-1")))


def _places_by_kind(binding: Binding) -> dict[str, set[str]]:
    return {
        kind: {place.name for place in binding.places if place.kind == kind}
        for kind in ("header", "query", "field", "path", "message")
    }
