"""The ways in which servers read a path. A request must pass under all of them."""

import re
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import unquote

from egress.policy.limits import MAX_PATH_READINGS

_AMBIGUOUS = re.compile(r"[%\\;\x80-\xff]|//|/\.\.?(?:/|$)")
_ESCAPED_SLASH = re.compile("%2[fF]")
_PARAMETERS = re.compile(";[^/]*")
_SLASHES = re.compile("//+")
_END = re.compile(r"[\0?#]")
# Overlong UTF-8, the full-width forms and IIS's %u escapes.
_LOOK_ALIKES = {
    ".": re.compile("\xc0\xae|\xe0\x80\xae|\xef\xbc\x8e|%[uU]002[eE]"),
    "/": re.compile("\xc0\xaf|\xe0\x80\xaf|\xef\xbc\x8f|\xc1\x9c|\xef\xbc\xbc|%[uU]002[fF]"),
}


def readings(path: str) -> tuple[str, ...]:
    """Every reading, decoded to bytes as Latin-1; the most literal one is first.

    Raises ValueError if there are too many, which no path that passed `normalise` has.
    """
    return _readings(path) if _AMBIGUOUS.search(path) else (path,)


def decode(path: str) -> str:
    return unquote(path, "latin-1")


def decode_segments(path: str) -> str:
    """Decodes as a server does that splits at slashes first: `%2F` stays."""
    return "%2F".join(map(decode, _ESCAPED_SLASH.split(path)))


def loosely(path: str) -> str:
    """Without what many servers ignore: case, a final slash, dots and spaces that end a name."""
    names = _lower(path).split("/")
    return "/".join([name.rstrip(". \t") for name in names]).rstrip("/") or "/"


def loose_forms(path: str) -> tuple[str, ...]:
    """What `deny` compares. The final slash must also stay, or `/a/*` would miss `/a/`."""
    return _lower(path), loosely(path)


def _lower(path: str) -> str:
    text = path.encode("latin-1").decode(errors="surrogateescape").lower()
    return text.encode(errors="surrogateescape").decode("latin-1")


def _resolve_dots(path: str) -> str:
    """RFC 3986 section 5.2.4."""
    if "/." not in path:
        return path
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def _replace_look_alikes(path: str) -> str:
    for character, pattern in _LOOK_ALIKES.items():
        path = pattern.sub(character, path)
    return path


Step = Callable[[str], str]

# A server may take or skip each step, and tidies before decoding, after it, or both.
_TIDYING: tuple[Step, ...] = (
    lambda path: path.replace("\\", "/"),
    lambda path: _PARAMETERS.sub("", path),
    lambda path: _SLASHES.sub("/", path),
    _resolve_dots,
)
_AFTER_DECODING: tuple[Step, ...] = (
    decode,  # A proxy in front of it has decoded once already.
    _replace_look_alikes,
    lambda path: _END.split(path, maxsplit=1)[0],
    *_TIDYING,
)


@lru_cache(maxsize=4)  # One request asks several times, and an entry can be large.
def _readings(path: str) -> tuple[str, ...]:
    tidied = _with_and_without(_TIDYING, [path])
    decoded = [step(each) for each in tidied for step in (decode_segments, decode)]
    return tuple(_with_and_without(_AFTER_DECODING, decoded))


def _with_and_without(steps: tuple[Step, ...], paths: list[str]) -> list[str]:
    for step in steps:
        paths = list(dict.fromkeys([*paths, *map(step, paths)]))
        if len(paths) > MAX_PATH_READINGS:
            raise ValueError("servers could read its path in too many ways")
    return paths
