"""Path patterns: `*` within a segment, `**` across segments."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from egress.policy.paths import decode, decode_segments, loose_forms

if TYPE_CHECKING:
    import re2

_STAR = "\u0100"
"""The wildcard in a decoded pattern. Paths are Latin-1, so it cannot be taken for a `%2A`."""
_BELOW = f"/{_STAR}{_STAR}"
_AND_BELOW = "(?:/.*)?"


class Glob:
    """One reading of a pattern."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def matches(self) -> Callable[[str], bool]:
        stem = self.text.removesuffix(_BELOW)
        if _STAR in stem:
            fullmatch = _compile(_regex_of(stem) + _AND_BELOW * (stem != self.text)).fullmatch
            return lambda path: fullmatch(path.encode("latin-1")) is not None
        if stem == self.text:
            return lambda path: path == stem
        folder = stem + "/"
        return lambda path: path == stem or path.startswith(folder)


def globs_of(pattern: str, *, loose: bool = False) -> list[Glob]:
    """A pattern with `%2F` in it has two readings, as the paths that it is meant for have."""
    pieces = pattern.encode().decode("latin-1").split("*")
    readers = (decode_segments, decode) if "%" in pattern else (decode,)
    texts = {_STAR.join(map(read, pieces)) for read in readers}
    if loose:
        texts = {each for text in texts for each in _loosely(text)}
    return [Glob(text) for text in texts]


def _loosely(text: str) -> list[str]:
    # `loose_forms` takes only Latin-1, so the wildcard passes as a NUL, which no pattern has.
    return [each.replace("\0", _STAR) for each in loose_forms(text.replace(_STAR, "\0"))]


def finder_for(pattern: str) -> Callable[[str], bytes | None]:
    """Gives what stands at the pattern's `{}` in a path that matches it."""
    text = pattern.encode().decode("latin-1").replace("*", _STAR)
    stem = text.removesuffix(_BELOW)
    source = _regex_of(stem).replace(_regex_of("{}"), "([^/]+)")
    fullmatch = _compile(source + (_AND_BELOW if stem != text else "/?")).fullmatch
    return lambda path: match[1] if (match := fullmatch(path.encode("latin-1"))) else None


def _regex_of(stem: str) -> str:
    def within_segments(text: str) -> str:
        pieces = ("".join(f"\\x{ord(c):02x}" for c in piece) for piece in text.split(_STAR))
        return "[^/]*".join(pieces)

    def across_segments(text: str) -> str:
        return ".*".join(map(within_segments, text.split(_STAR * 2)))

    return "/(?:.*/)?".join(map(across_segments, stem.split(_BELOW + "/")))


def _compile(source: str) -> "re2._Regexp":
    import re2  # Linear time, whatever the pattern and the path. Most policies never need it.

    options = re2.Options()
    options.encoding, options.dot_nl = re2.Options.Encoding.LATIN1, True
    return re2.compile(source.encode(), options)


class GlobTree[T]:
    """Finds the patterns that match a path without trying the others.

    A pattern is filed under its leading segments, then under the fixed text that begins (or else
    ends) the rest of it.
    """

    __slots__ = ("_by_end", "_by_start", "_children")

    def __init__(self) -> None:
        self._children: dict[str, GlobTree[T]] = {}
        self._by_start: dict[int, dict[str, list[tuple[Glob, T]]]] = {}
        self._by_end: dict[int, dict[str, list[tuple[Glob, T]]]] = {}

    def add(self, glob: Glob, value: T) -> None:
        node, start = self, ""
        for segment in glob.text.split("/")[1:]:
            if _STAR in segment and segment != _STAR:
                start = segment.partition(_STAR)[0]
                break
            if segment not in node._children:
                node._children[segment] = GlobTree()
            node = node._children[segment]
        end = glob.text.rpartition(_STAR)[2] if _STAR in glob.text else ""
        table, key = (node._by_end, end) if len(end) > len(start) else (node._by_start, start)
        table.setdefault(len(key), {}).setdefault(key, []).append((glob, value))

    def find(self, path: str) -> list[T]:
        candidates: list[tuple[Glob, T]] = []
        nodes = [self]
        for segment in (*path.split("/")[1:], ""):
            below = []
            for node in nodes:
                for length, by_text in node._by_start.items():
                    candidates += by_text.get(segment[:length], ())
                for length, by_text in node._by_end.items():
                    candidates += by_text.get(path[-length:], ())
                if segment in node._children:
                    below.append(node._children[segment])
                if _STAR in node._children:
                    below.append(node._children[_STAR])
            if not (nodes := below):
                break
        return [value for glob, value in candidates if glob.matches(path)]
