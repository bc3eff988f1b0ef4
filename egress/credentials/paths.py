"""A credential's place in a URL's path, written as a pattern such as `/bot{}/**`."""

from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from egress.credentials.places import BLANK
from egress.policy.globs import Glob, globs_of
from egress.policy.paths import readings

if TYPE_CHECKING:
    import re2

_UNESCAPED = "/:@!$&'()*+,="  # RFC 3986 section 3.3, less `;`, at which some servers cut.


def in_path(path: str, pattern: str, dummy: bytes, secret: bytes | None) -> str:
    """With no secret, the dummy is blanked out at equal length."""
    for written, safe in ((dummy.decode(), _UNESCAPED), (quote(dummy, safe=""), "")):
        before, found, after = path.partition(written)
        if found and written not in after and _stands_in_place(path, pattern, dummy):
            new = BLANK.decode() * len(written) if secret is None else quote(secret, safe=safe)
            return before + new + after
    return path


def values_in(path: str, pattern: str) -> set[bytes]:
    """What stands at the pattern's `{}`, however a server reads the path."""
    matches = (_regex(pattern).fullmatch(each.encode("latin-1")) for each in readings(path))
    return {match[1] for match in matches if match}


def _stands_in_place(path: str, pattern: str, dummy: bytes) -> bool:
    """Under every reading, or `/botDUMMY/../echo` would take the real value elsewhere."""
    globs = _globs(pattern, dummy)
    return all(any(glob.matches(each) for glob in globs) for each in readings(path))


@cache
def _globs(pattern: str, dummy: bytes) -> list[Glob]:
    return globs_of(pattern.replace("{}", dummy.decode()))


@cache
def _regex(pattern: str) -> "re2._Regexp":
    import re2  # Most policies never need it.

    stem = pattern.removesuffix("/**")
    source = re2.escape(stem.encode())
    for written, meaning in (("/**/", b"/(?:.*/)?"), ("**", b".*"), ("*", b"[^/]*")):
        source = source.replace(re2.escape(written.encode()), meaning)
    source = source.replace(re2.escape(b"{}"), b"([^/]+)")
    options = re2.Options()
    options.encoding, options.dot_nl = re2.Options.Encoding.LATIN1, True
    return re2.compile(source + (b"(?:/.*)?" if stem != pattern else b"/?"), options)
