"""Which requests go to a login endpoint, and which tokens they present there."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import parse_qsl

import msgspec
from msgspec.structs import replace

from egress.credentials.places import MOST_FIELDS
from egress.policy.model import Binding, MintedSettings, Rule
from egress.policy.request import Request
from egress.policy.rules import Rules, covers

MOST_REQUEST_BYTES = 2**20
"""Of a body whose fields are read. In a longer one no dummy is swapped, so each is a finding."""


def settings_of(binding: Binding) -> MintedSettings:
    assert isinstance(binding.kind, MintedSettings)
    return binding.kind


class LoginEndpoints:
    """The `by` of every minted credential. Doubt means that an answer is read, and none is sent."""

    def __init__(self, bindings: Iterable[Binding]) -> None:
        self.bindings = [each for each in bindings if isinstance(each.kind, MintedSettings)]
        self._loosely = [
            (binding, Rules((), map(_widened, settings_of(binding).by)))
            for binding in self.bindings
        ]

    def may_issue(self, request: Request) -> Binding | None:
        """The credential whose endpoint a server could take the request for, as `deny` matches."""
        found = [binding for binding, rules in self._loosely if rules.denial(request)]
        return (len(found) > 1 and self.surely_at(request)) or next(iter(found), None)

    def surely_at(self, request: Request) -> Binding | None:
        """The credential whose endpoint it is for under every reading."""
        for binding in self.bindings:
            if any(covers(rule, request) for rule in settings_of(binding).by):
                return binding
        return None


def _widened(rule: Rule) -> Rule:
    """Many frameworks also serve `/token` as `/token.json` and `/token/more`."""
    path = rule.paths[0].rstrip("/")
    more = (f"{path}/**", f"{path}.*") if path and not path.endswith("**") else ()
    return replace(rule, port=None, protocol=None, paths=(*rule.paths, *more))


def fields_in(data: bytes) -> Iterator[tuple[str, bytes]]:
    """The texts at the top of a JSON object, or else the fields of a form or a query."""
    if len(data) > MOST_REQUEST_BYTES:
        return
    try:
        pairs = list(msgspec.json.decode(data, type=dict[str, object]).items())
    except (ValueError, RecursionError):
        pairs = []
        with suppress(ValueError):
            pairs += parse_qsl(data.decode(errors="replace"), max_num_fields=MOST_FIELDS)
    for name, value in pairs:
        if isinstance(value, str) and value:
            yield name, value.encode(errors="replace")
