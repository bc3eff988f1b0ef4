"""A credential's place in a URL's path, written as a pattern such as `/bot{}/**`."""

from functools import cache
from urllib.parse import quote

from egress.credentials.places import BLANK
from egress.policy.globs import Glob, finder_for, globs_of
from egress.policy.paths import readings

_UNESCAPED = "/:@!$&'()*+,="  # RFC 3986 section 3.3, less `;`, at which some servers cut.
_finder_for = cache(finder_for)


def in_path(path: str, pattern: str, dummy: bytes, secret: bytes | None) -> str:
    """The path with the secret at the pattern's `{}`; with no secret, the dummy is blanked out."""
    for written, safe in ((dummy.decode(), _UNESCAPED), (quote(dummy, safe=""), "")):
        before, found, after = path.partition(written)
        if found and written not in after and _stands_in_place(path, pattern, dummy):
            new = BLANK.decode() * len(written) if secret is None else quote(secret, safe=safe)
            return before + new + after
    return path


def values_in(path: str, pattern: str) -> set[bytes]:
    """What stands at the pattern's `{}`, however a server reads the path."""
    return set(filter(None, map(_finder_for(pattern), readings(path))))


def _stands_in_place(path: str, pattern: str, dummy: bytes) -> bool:
    """Under every reading, or `/botDUMMY/../echo` would take the real value elsewhere."""
    globs = _globs(pattern, dummy)
    return all(any(glob.matches(each) for glob in globs) for each in readings(path))


@cache
def _globs(pattern: str, dummy: bytes) -> list[Glob]:
    return globs_of(pattern.replace("{}", dummy.decode()))
