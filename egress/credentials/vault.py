"""A run's real credentials: where each may go, and how it is kept out of what comes back."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from egress.compression import codings_in
from egress.credentials import places
from egress.credentials.dummies import make_dummy
from egress.credentials.scrubber import Replacements, Scrubbing
from egress.credentials.secret import Secret
from egress.credentials.spellings import has_weak_part, spellings
from egress.credentials.strength import is_weak
from egress.policy.decision import Reason, refuse
from egress.policy.headers import header, replaced
from egress.policy.hosts import pattern_covers
from egress.policy.model import Binding, Host
from egress.policy.request import Request
from egress.policy.rules import covers

MOST_VERSIONS = 64
"""Of one refreshed credential. Older ones have long expired, and memory must stay flat."""

_NOT_FOR_HEADERS = re.compile(rb"[\0\r\n]")


class Swapped(NamedTuple):
    request: Request
    body: bytes
    names: tuple[str, ...]


class Vault:
    """The only holder of real credentials in the gateway.

    It swaps a dummy for its real value in a request that the credential is bound to, and says
    what to scrub from each host's responses.
    """

    def __init__(
        self, bindings: Iterable[Binding], secrets: Mapping[str, Secret], dummies: Mapping[str, str]
    ) -> None:
        self.dummies: Mapping[str, bytes] = {name: text.encode() for name, text in dummies.items()}
        self.bindings = [b for b in bindings if b.hosts and b.name in dummies]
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
        return [(name, old) for name, versions in self._versions.items() for old in versions]

    def refresh(self, name: str, secret: Secret) -> None:
        if secret != self.secret(name):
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
        for binding in self.bound(request):
            request, body = self._put(binding.name, None, request, body)
        return request, body

    def swap(self, request: Request, body: bytes) -> Swapped:
        names = []
        size = len(body)
        for binding in self.bound(request):
            changed = self._put(binding.name, self.secret(binding.name).reveal(), request, body)
            in_messages = request.websocket and self._places[binding.name]["message"]
            if in_messages or changed != (request, body):
                names.append(binding.name)
                request, body = changed
        if len(body) != size and header(request.headers, b"content-length"):
            headers = replaced(request.headers, b"content-length", b"%d" % len(body))
            request = replace(request, headers=headers)
        return Swapped(request, body, tuple(names))

    def swap_message(
        self, request: Request, message: bytes, scan: Callable[[bytes], bytes]
    ) -> bytes:
        """`scan` gets the message with its dummies blanked out, and gives one of equal length."""
        spans = sorted(
            (start, end, binding.name)
            for binding in self.bound(request)
            if (fields := self._places[binding.name]["message"])
            for start, end in places.in_message(message, fields, self.dummies[binding.name])
        )
        blanked = bytearray(message)
        for start, end, _ in spans:
            blanked[start:end] = places.BLANK * (end - start)
        scanned = bytearray(scan(bytes(blanked)))
        # Redaction could have changed which field a place lies in.
        still_named = {
            span
            for start, end, name in spans
            for span in places.in_message(
                bytes(scanned[:start]) + message[start:end] + scanned[end:],
                self._places[name]["message"],
                self.dummies[name],
            )
        }
        for start, end, name in reversed(spans):
            if (start, end) in still_named:
                scanned[start:end] = places.in_json_text(self.secret(name).reveal())
        return bytes(scanned)

    def scrubbing(self, host: Host, added: str | None = None) -> Scrubbing:
        """For a host's responses. `added` names a credential that the gateway adds for it.

        A weak value is also an ordinary word, so only the hosts that know it are searched for it.
        """
        own = frozenset(n for n in self._weak if n == added or self.is_bound_to(n, host))
        return Scrubbing(partial(self._current, own) if self._versions else None)

    def is_bound_to(self, name: str, host: Host) -> bool:
        rules = (rule for each in self.bindings if each.name == name for rule in each.hosts)
        return any(pattern_covers(rule.host, host) for rule in rules)

    def is_weak_away_from(self, name: str, host: Host | None) -> bool:
        """Whether the whole value is an ordinary word, and this is none of its hosts."""
        weak = name in self._weak and all(is_weak(each.reveal()) for each in self._versions[name])
        return weak and not (host and self.is_bound_to(name, host))

    def _find_weak(self) -> frozenset[str]:
        pairs = self.secrets()
        return frozenset(
            n for n, each in pairs if has_weak_part(each.reveal(), self._scrubbed_to[n])
        )

    def _current(self, weak: frozenset[str]) -> Replacements:
        """Built on first use, to keep it out of a run's start-up."""
        if (found := self._replacements.get(weak)) is None:
            found = self._replacements[weak] = Replacements(
                spelling
                for name, secret in self.secrets()
                for spelling in spellings(secret.reveal(), self._scrubbed_to[name], name in weak)
            )
        return found

    def _put(
        self, name: str, secret: bytes | None, request: Request, body: bytes
    ) -> tuple[Request, bytes]:
        dummy, named = self.dummies[name], self._places[name]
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
            content_type = header(request.headers, b"content-type") or b""
            body = places.in_body(body, content_type, named["field"], dummy, secret)
        return request, body


def _is_encoded(request: Request) -> bool:
    return bool(codings_in((header(request.headers, b"content-encoding") or b"").decode("latin-1")))


def _places_by_kind(binding: Binding) -> dict[str, set[str]]:
    return {
        kind: {place.name for place in binding.places if place.kind == kind}
        for kind in ("header", "query", "field", "path", "message")
    }
