"""Finds the tokens in a login endpoint's answer, and writes it again with dummies."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus

from egress.credentials.dummies import SHORTEST
from egress.credentials.minted.names import names_a_code, names_a_token
from egress.policy.body import MAX_NAME
from egress.policy.headers import Headers

MOST_ANSWER_BYTES = 256 * 2**10
"""Packed or not. An answer with three large JWTs has about 10 kB."""
MOST_TOKEN_BYTES = 48 * 2**10
"""Of all the tokens in one answer. Few servers take a header of a third of that."""
MOST_IN_AN_ANSWER = 8

_TOKEN = re.compile(r"[ -~]+")
# Kept as a token, such a word would be scrubbed from every answer of the API.
_NO_TOKEN = frozenset({"", "0", "1", "true", "false", "null", "nil", "none", "undefined", "n/a"})
_JSON_TEXT = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_FORM = re.compile(r"[\w.\[\]%-]++=[^&\s]*+(?:&[\w.\[\]%-]++(?:=[^&\s]*+)?)*+&?\s*+", re.ASCII)
_FORM_VALUE = re.compile(r"(?<==)[^&\s]+")
_PARAMETER = re.compile(r"(?:^|(?<=[?#&]))([\w.-]{1,64})=([^&#;\s]+)")
# As in XML, HTML, a script, a URL, or JSON inside a text.
_NAMED_VALUE = re.compile(
    r"(?i)(?:access|refresh|id)[_-]?token(?:[\\\"'\s]{0,8}(?:[:=>]|value=)[\\\"'\s]{0,8})"
    r"([\w.~+/%-]{16,}+)"
)


class Unreadable(Exception):
    """It may hold a token that cannot be taken out. The text completes "its answer"."""


class Found(NamedTuple):
    """Where an answer had a token."""

    field: str
    in_cookie: bool = False


class _Members(list[tuple[str, object]]):
    """A JSON object, with every value of a repeated key."""


class Answer:
    """One whole answer, with its Content-Encoding undone. Raises Unreadable."""

    def __init__(
        self,
        status: int,
        headers: Headers,
        body: bytes,
        more_names: Collection[str] = (),
        has_token_format: Callable[[bytes], object] = lambda _: False,
    ) -> None:
        self._more_names, self._has_token_format = more_names, has_token_format
        self._text = body.decode(errors="surrogateescape")
        self._rewrite: Callable[[Mapping[str, str]], str] = self._as_it_is
        self._headers = headers
        self.tokens: dict[str, Found] = {}
        # An error may be any page, and an endpoint that revokes a token may say `OK`.
        may_issue = status < 300 and len(body.strip()) >= SHORTEST
        if not (self._read_json() or self._read_form()) and may_issue:
            raise Unreadable("is neither a JSON object nor a form")
        for name, value in headers:
            self._read_header(name.lower(), value.decode("latin-1"))

    def with_dummies(self, dummies: Mapping[str, str], known: Collection[str] = ()) -> bytes:
        """No other byte moves. `known` are the values that need no dummy."""
        text = self._rewrite(dummies)
        harmless = (*dummies.values(), *known)
        for value in {unquote(each) for each in _NAMED_VALUE.findall(text)}:
            if any(map(str.isdigit, value)) and not any(value.rstrip(".") in h for h in harmless):
                raise Unreadable("has a token outside the fields of a JSON object or a form")
        return text.encode(errors="surrogateescape")

    def headers_with(self, dummies: Mapping[str, str]) -> Headers:
        """Only a URL has escapes to keep. The scrubber does the other headers."""

        def swapped(pair: re.Match[str]) -> str:
            dummy = dummies.get(unquote(pair[2]))
            return f"{pair[1]}={quote(dummy, safe='')}" if dummy else pair[0]

        return tuple(
            (name, _PARAMETER.sub(swapped, value.decode("latin-1")).encode("latin-1"))
            if name.lower() == b"location"
            else (name, value)
            for name, value in self._headers
        )

    def _read_json(self) -> bool:
        try:
            document = json.loads(self._text.removeprefix("\ufeff"), object_pairs_hook=_Members)
            if not isinstance(document, _Members):
                return False
            fields = list(self._fields_in(document, "", named=False))
        except (ValueError, RecursionError):
            return False
        for name, value, named in fields:
            self._note(name, value, named)
        self._rewrite = self._json_with
        return True

    def _fields_in(self, value: object, name: str, named: bool) -> Iterator[tuple[str, str, bool]]:
        if isinstance(value, _Members):
            for key, each in value:
                if named and key in ("value", "token"):
                    yield from self._fields_in(each, name, named)
                else:
                    yield from self._fields_in(each, key, self._is_named(key))
        elif isinstance(value, list):
            for each in value:
                yield from self._fields_in(each, name, named)
        elif isinstance(value, str):
            yield name, value, named
        elif named and isinstance(value, int | float) and len(str(value)) >= SHORTEST:
            raise Unreadable("has a number in place of a token")

    def _read_form(self) -> bool:
        if not _FORM.fullmatch(self._text):
            return False
        parts = (pair.partition("=") for pair in self._text.strip().split("&"))
        pairs = [(unquote_plus(name), unquote_plus(value)) for name, _, value in parts]
        # A bare token in base64 has the look of a form too.
        if not any(value.strip("=") for _, value in pairs):
            return False
        for name, value in pairs:
            self._note(name, value, self._is_named(name.rstrip("]")))
        self._rewrite = self._form_with
        return True

    def _read_header(self, name: bytes, value: str) -> None:
        if name == b"location":
            pairs = [(key, unquote(text)) for key, text in _PARAMETER.findall(value)]
        elif name == b"set-cookie":
            key, _, text = value.partition(";")[0].partition("=")
            pairs = [(key.strip(), text.strip(' "'))]
        else:
            pairs = [(name.decode("latin-1"), value)]
        for key, text in pairs:
            if len(text) >= SHORTEST and (self._is_named(key) or text in self.tokens):
                self._note(key, text, named=True)
                if name == b"set-cookie" and text in self.tokens:
                    self.tokens[text] = self.tokens[text]._replace(in_cookie=True)

    def _is_named(self, name: str) -> bool:
        return name in self._more_names or names_a_token(name)

    def _note(self, name: str, value: str, named: bool) -> None:
        if value.lower() in _NO_TOKEN or value in self.tokens:
            return
        if not (named or self._looks_like_one(name, value)):
            return
        if not _TOKEN.fullmatch(value):
            raise Unreadable("has a token that is not one line of ASCII")
        self.tokens[value] = Found(name[:MAX_NAME])
        if len(self.tokens) > MOST_IN_AN_ANSWER or sum(map(len, self.tokens)) > MOST_TOKEN_BYTES:
            most = f"{MOST_IN_AN_ANSWER} tokens, or {MOST_TOKEN_BYTES // 2**10} KiB of them"
            raise Unreadable(f"has more than {most}")

    def _looks_like_one(self, name: str, value: str) -> bool:
        """A JWT or a provider's key is kept under any name, unless it is a step of the sign-in."""
        if names_a_code(name) or name.lower().endswith("token") or re.search(r"\s|://", value):
            return False
        return len(value) >= 2 * SHORTEST and bool(
            self._has_token_format(value.encode("ascii", "replace"))
        )

    def _as_it_is(self, _: Mapping[str, str]) -> str:
        return self._text

    def _json_with(self, dummies: Mapping[str, str]) -> str:
        def swapped(literal: re.Match[str]) -> str:
            new = _replaced(old := json.loads(literal[0]), dummies)
            return literal[0] if new == old else json.dumps(new)

        return _JSON_TEXT.sub(swapped, self._text) if dummies else self._text

    def _form_with(self, dummies: Mapping[str, str]) -> str:
        def swapped(value: re.Match[str]) -> str:
            new = _replaced(old := unquote_plus(value[0]), dummies)
            return value[0] if new == old else quote(new, safe="")

        return _FORM_VALUE.sub(swapped, self._text)


def _replaced(text: str, dummies: Mapping[str, str]) -> str:
    if text in dummies:
        return dummies[text]
    for real, dummy in dummies.items():
        text = text.replace(real, dummy) if len(real) >= SHORTEST else text
    return text
