"""Decides what to look for of each `protect` entry, and says what was left out."""

import re
from pathlib import PurePosixPath

from msgspec import Struct, field

from egress.credentials.strength import looks_random
from egress.leaks.matching.folding import fold
from egress.leaks.matching.known import SHORTEST
from egress.leaks.protected.settings import (
    FoundSetting,
    inner_secrets,
    is_ordinary,
    is_remark,
    passwords_in_lines,
    read_settings,
    secrets_in_text,
)
from egress.leaks.protected.tables import Table

PASSAGE = 64
"""This many bytes in a row from a protected file are a finding."""
PART = "\0"
"""In an entry's name, it comes before the number of a further part, such as a sheet."""

# A longer file under another name than `.env` is data, and is found by its lines and rows.
_LARGEST_SETTINGS, _MOST_SETTINGS = 256 * 2**10, 1000
_MOST_PASSWORDS = 100
"""In a file that is not settings. One with more is data, and is found by its lines and rows."""
_ENV_NAME = re.compile(r"^\.env|^env(?:\.|$)|\.(?:flask)?env(?:\.|$)")


class Protected(Struct, kw_only=True):
    values: list[tuple[str, bytes]] = field(default_factory=list)
    """Each with its name."""
    document: bytes = b""
    """A file's content, when its lines and passages are looked for."""
    texts: list[bytes] = field(default_factory=list)
    """What is looked for only as a whole."""
    left_out: list[str] = field(default_factory=list)


def left_out(name: str, content: bytes) -> list[str]:
    """What of an entry will not be recognised, and why. It never quotes the content."""
    return read_protected(name, content).left_out


def read_protected(name: str, content: bytes) -> Protected:
    """`content` is UTF-8 or binary: the host has converted any other text."""
    name = name.partition(PART)[0]
    settings, rest = settings_in(name, content)
    if settings and _is_env_file(name):
        return _read_env_file(name, content, settings, rest)
    found = _read_plain(name, content)
    # Settings under another name: a value must not leave just because the rest of its line stays.
    found.values += _values(name, settings)
    known = {value for _, value in found.values}
    found.values += [(name, each) for each in passwords_in(content) if each not in known]
    return found


def passwords_in(content: bytes) -> list[bytes]:
    """Those in a script, or in a program's own kind of settings, such as `.netrc`."""
    if len(content) > _LARGEST_SETTINGS:
        return []
    return [*dict.fromkeys(passwords_in_lines(content))][:_MOST_PASSWORDS]


def settings_in(name: str, content: bytes) -> tuple[list[FoundSetting], list[bytes]]:
    """The assignments of a file that is made of them, and its other lines."""
    if name.startswith("env:") or (len(content) > _LARGEST_SETTINGS and not _is_env_file(name)):
        return [], []
    settings, rest = read_settings(content)
    others = sum(not is_remark(line) for line in rest)
    is_settings = _is_env_file(name) or others <= len(settings) <= _MOST_SETTINGS
    return (settings, rest) if is_settings else ([], [])


def _is_env_file(name: str) -> bool:
    return bool(_ENV_NAME.search(PurePosixPath(name.removeprefix("file:")).name.lower()))


def _read_plain(name: str, content: bytes) -> Protected:
    value = content.strip()
    if len(value) <= 4 * PASSAGE and len(value.splitlines()) <= 1:
        if len(value) < SHORTEST or (is_ordinary(value) and not looks_random(value)):
            return Protected(left_out=["its value, which is too short or too ordinary"])
        values = [(name, part) for part in dict.fromkeys([value, *inner_secrets(value)])]
        return Protected(values=values, document=value if len(value) > PASSAGE else b"")
    content = Table(content).without_header()
    lines = [line for line in content.splitlines() if line.strip()]
    plain = sum(not is_distinctive(line) for line in lines)
    note = (
        f"{plain:,} of its {len(lines):,} lines, too short or too plain to recognise alone "
        f"(they still count within any {PASSAGE}-byte run)"
    )
    texts = [content] if len(content) < 2 * PASSAGE else []
    return Protected(document=content, texts=texts, left_out=[note] if plain else [])


def is_distinctive(line: bytes) -> bool:
    """Whether a line is unlikely to be written by someone who has not seen the file."""
    line = line.strip()
    if line.startswith((b"-----BEGIN ", b"-----END ")):
        return False
    folded = fold(line)
    if len(folded) * 2 < len(line) and not line.isascii():
        return len(line) >= 24 and len(set(line)) >= 10
    if len(set(folded)) < 8:
        return False
    return len(folded) >= 24 or (len(folded) >= 14 and (not folded.isalpha() or b"@" in line))


def _read_env_file(
    name: str, content: bytes, settings: list[FoundSetting], rest: list[bytes]
) -> Protected:
    """Its lines are not looked for: `.env.example` and a manual have the same ones."""
    found = Protected(values=_values(name, settings), texts=[content])
    found.left_out += [
        f"{each.name}, whose value does not look like a secret"
        for each in settings
        if not each.secrets and not each.in_a_comment
    ]
    found.values += [(name, secret) for line in rest for secret in secrets_in_text(line)]
    unread = [line for line in rest if not is_remark(line)]
    found.texts += filter(is_distinctive, unread)
    if short := sum(not is_distinctive(line) for line in unread):
        found.left_out.append(f"{short} line(s) not of the form NAME=value")
    return found


def _values(name: str, settings: list[FoundSetting]) -> list[tuple[str, bytes]]:
    return [(f"{name}:{each.name}", secret) for each in settings for secret in each.secrets]
