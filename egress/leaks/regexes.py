"""RE2, whose time is linear in the data, set up to match bytes."""

from collections.abc import Sequence
from functools import cache

import re2

from egress.leaks.hit import Uninspectable

_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True
_OPTIONS.max_mem = 32 << 20


@cache
def compiled(regex: bytes) -> "re2._Regexp":
    return re2.compile(regex, _OPTIONS)


class RegexSet:
    """Which of many regexes match, in one pass."""

    def __init__(self, regexes: Sequence[bytes]) -> None:
        self._set = re2.Set.SearchSet(_OPTIONS)
        for regex in (*regexes, rb"\z"):
            self._set.Add(regex)
        self._set.Compile()
        self._end = len(regexes)

    def matching(self, data: bytes) -> list[int]:
        found: list[int] = self._set.Match(data) or []
        # RE2 reports running out of memory as no match, even of the regex that always matches.
        if not found:
            raise Uninspectable("the patterns need more memory than they may have")
        found.remove(self._end)
        return found


def check_pattern(regex: str) -> None:
    """Raises ValueError unless it can be one of the user's `patterns`."""
    try:
        pattern = compiled(regex.encode())
    except re2.error as error:
        cause = error.args[0]
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ValueError(
            f"{cause} (patterns are in RE2's syntax, with no look-around or back-references)"
        ) from None
    if pattern.search(b""):
        raise ValueError("it matches empty text, so it would match every request")
