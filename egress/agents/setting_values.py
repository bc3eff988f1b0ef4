"""Takes out of a JSON or TOML file of settings what is secret, or cannot work in the sandbox."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any

from egress.audit.named_secrets import mask_command, mask_command_line, names_a_secret
from egress.in_container.agent_settings import Table
from egress.leaks.protected.settings import inner_secrets, is_token

SECRET, FOR_THE_HOST = "it may hold a secret", "it would not work in the sandbox"

_LOGIN_KEY = re.compile(r"(?i).*headers|.*bearer.*|oauth|auth")
_SERVERS = ("mcpServers", "mcp_servers")
_VARIABLES = ("env", "set")
_HOST_VARIABLE = re.compile(
    r"(?i)(https?|all|no)_proxy|path|home|shell|tmpdir|.*(_ca_certs|_ca_bundle|_cert_file|_cainfo)"
)
"""The sandbox sets its own."""
_ESSENTIAL = ("command", "args", "url")
"""Without one of these, the hook or the server around it would make the whole file invalid."""
_FROM_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})[\"']?/([^\s\"';|&)]*)")
_NAMED_VALUE = re.compile(
    rb"""(?<![\w-]) (?=( (?: [\w-]{2,64}+ \\?["']? [ \t]*+ [:=] | --[\w-]{2,64}+ [ ] )
    [ \t]*+ \\?["']? \w[\w.~+/-]{15,512}+ (?![(\[]) ))""",
    re.VERBOSE,
)
_URL_PASSWORD = re.compile(rb"://[^\s/@:]*+:([^\s/@]++)@")
_BEARER = re.compile(rb"(?i)\b(?:bearer|authorization: basic) +([\w.~+/=-]{20,})")
_URL_OR_WORD = re.compile(rb"""\w++://[^\s"']++|(?<![^\s"'=])\w[\w.:+-]*+(?![^\s"'=])""")


def has_named_token(data: bytes) -> bool:
    """Manuals and code are full of `password = ...`, so the value must also look random."""
    named = (secret for pair in _NAMED_VALUE.findall(data) for secret in inner_secrets(pair))
    return any(map(is_token, chain(_BEARER.findall(data), _URL_PASSWORD.findall(data), named)))


class _Dropped(Exception):
    """Says why."""


class Cleaner:
    """`drop` holds globs of dotted keys. `is_brought` takes a path from the home folder."""

    def __init__(
        self,
        drop: Sequence[str],
        holds_secret: Callable[[bytes], object],
        is_brought: Callable[[str], bool],
    ) -> None:
        self._drop, self._holds_secret, self._is_brought = drop, holds_secret, is_brought
        self.left_out: dict[str, str] = {}
        """Each dotted key, with the reason."""

    def clean(self, table: Table, above: tuple[str, ...] = ()) -> Table:
        kept = {}
        for key, value in table.items():
            if self._holds_secret(key.encode(errors="replace")):
                self.left_out[".".join((*above, "(a key)"))] = SECRET
                continue
            try:
                kept[key] = self._value((*above, key), value)
            except _Dropped as why:
                if above and key in _ESSENTIAL:
                    raise
                self.left_out[".".join((*above, key))] = str(why)
        return kept

    def _value(self, keys: tuple[str, ...], value: Any) -> Any:
        key, parent = keys[-1], keys[-2] if keys[1:] else ""
        if any(fnmatchcase(".".join(keys), glob) for glob in self._drop):
            raise _Dropped(FOR_THE_HOST)
        if parent in _VARIABLES and _HOST_VARIABLE.fullmatch(key):
            raise _Dropped(FOR_THE_HOST)
        is_login = _LOGIN_KEY.fullmatch(key) or (key == "env" and keys[0] in _SERVERS)
        if is_login and value and value is not True and parent not in _SERVERS:
            raise _Dropped(SECRET)
        if isinstance(value, dict):
            return self.clean(value, keys)
        if isinstance(value, list):
            return self._items(keys, value)
        if value and value is not True and names_a_secret(key, str(value)):
            raise _Dropped(SECRET)
        if isinstance(value, str):
            self._check_text(key, value, is_variable=parent in _VARIABLES)
        return value

    def _items(self, keys: tuple[str, ...], items: list[Any]) -> list[Any]:
        if keys[-1] in _ESSENTIAL:
            if mask_command(words := list(map(str, items))) != words:
                raise _Dropped(SECRET)
            return [self._value(keys, item) for item in items]
        kept = []
        for number, item in enumerate(items, 1):
            try:
                kept.append(self._value(keys, item))
            except _Dropped as why:
                self.left_out[f"{'.'.join(keys)} (entry {number})"] = str(why)
        return kept

    def _check_text(self, key: str, text: str, is_variable: bool) -> None:
        text = text.removesuffix(":*)")  # In `Bash(gh auth token:*)`, the star is no value.
        data = text.encode(errors="replace")
        if self._holds_secret(data) or any(inner_secrets(data)) or mask_command_line(text) != text:
            raise _Dropped(SECRET)
        words = (data, *_URL_OR_WORD.findall(data)) if is_variable or key in _ESSENTIAL else ()
        if any(any(inner_secrets(word)) if b"://" in word else is_token(word) for word in words):
            raise _Dropped(SECRET)
        if key in _ESSENTIAL:
            from_home = _FROM_HOME.findall(text)
            if f"{Path.home()}/" in text or not all(map(self._is_brought, from_home)):
                raise _Dropped(FOR_THE_HOST)
        elif text.startswith(f"{Path.home()}/"):
            raise _Dropped(FOR_THE_HOST)


def laid_over(table: Table, ours: Table) -> Table:
    result = dict(table)
    for key, value in ours.items():
        both = isinstance(value, dict) and isinstance(table.get(key), dict)
        result[key] = laid_over(table[key], value) if both else value
    return result
