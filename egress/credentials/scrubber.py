"""Replaces real credentials in a response with their dummies."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from secrets import token_urlsafe

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from egress.credentials.frames import FRAMED_TYPES, Frames
from egress.credentials.spellings import BASE64, BASE64_URL, PADDING, Edge, Spelling

# What may be part of a secret, in three fixed steps: a class made of the secrets' own characters
# would show a workload which those are. Credentials are single lines, so a line's end settles all.
_TOKEN = BASE64 + b"-_=.~:%\\"
_LINE = bytes(byte for byte in range(256) if byte not in b"\r\n")
_ANY = bytes(range(256))
# The quickest automaton takes about 500 bytes for each byte of its patterns.
_MOST_FOR_DFA = 40_000
# With few patterns the library skips ahead to their first bytes, and runs five times slower on a
# right guess at those. Past its limit of 128 it takes one step a byte, whatever the text.
# The decoys start with bytes that no text has, so they cost nothing.
_DECOYS = [bytes([0xF8 + n % 8]) + token_urlsafe(12).encode() for n in range(129)]
# So many samples in a row are seldom all of a token's shape by chance.
_SAMPLES = 12
_START = 4
"""Where binary data pauses, this many of a secret's first bytes make its tail wait."""
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f\xc0\xc1\xf5-\xff]|(?<![\x80-\xff])[\x80-\xbf]")
_GLANCE, _FRAME_END = 64, 1024
"""So much of a chunk's start, and of its end, tells whether the stream is binary."""

# Base64 and hex may be wrapped over lines, as in MIME, PEM and a forge's JSON for a file.
NARROWEST = 60
"""Lines are 60, 64 or 76 characters wide in those formats. Shorter ones are not joined."""
_WHOLE_LINE = 80
"""Enough for the widest line with its break."""
_KINDS = bytes(
    ord("a") if byte in BASE64 else ord("\n") if byte in b"\r\n\\" else ord(" ")
    for byte in range(256)
)
_FULL_LINE = b"a" * NARROWEST + b"\n"
_STRIDE = 5
_BREAK = re.compile(rb"([\r\n]|\\[rn])")


class Replacements:
    """Every spelling of some secrets, to be found in one pass."""

    def __init__(self, spellings: Iterable[Spelling]) -> None:
        unique: dict[bytes, Spelling] = {}
        for spelling in spellings:
            unique.setdefault(spelling.secret, spelling)
        self.empty = not unique
        self._starts = {each[: max(1, min(_START, len(each) // 4))] for each in unique}
        self._spellings = [*unique.values(), *(Spelling(decoy, decoy) for decoy in _DECOYS)]
        self.keeps_length = all(len(s.secret) == len(s.dummy) for s in self._spellings)
        # With a base64 edge on each side.
        self._reach = max([_WHOLE_LINE, *map(len, unique)]) + 2
        joined = b"".join(unique)
        self._shape = next(s for s in (_TOKEN, _LINE, _ANY) if not joined.translate(None, s))
        self._outline = bytes(byte in self._shape for byte in range(256))
        self._shortest_run = b"\1" * min(map(len, unique), default=_WHOLE_LINE)
        self._find = BytesAhoCorasick(
            [spelling.secret for spelling in self._spellings],
            MatchKind.LeftmostLongest,
            Implementation.DFA if len(joined) <= _MOST_FOR_DFA else Implementation.ContiguousNFA,
        ).find_matches_as_indexes

    def settled(self, data: bytes) -> int:
        """Where the tail starts in which a secret may have begun.

        It goes by shape alone. If it compared the tail with the secrets, a workload could have
        an origin echo its guesses, and learn one character at a time from what is held back.
        """
        tail = data[-self._reach :]
        upto = len(data) - len(tail) + len(tail.rstrip(self._shape))
        # In wrapped text, a line's end settles nothing.
        line = data[max(0, upto - _WHOLE_LINE) : upto].removesuffix(b"\n").removesuffix(b"\r")
        ends_a_full_line = line[-NARROWEST:].translate(_KINDS) == _FULL_LINE[:-1]
        if upto <= len(data) - self._reach or not ends_a_full_line:
            return upto
        tail = data[:upto][-self._reach :]
        return upto - len(tail) + len(tail.rstrip(BASE64 + b"\r\n"))

    def may_begin_in(self, tail: bytes) -> bool:
        """Whether a secret's first few bytes are in it. A delay can give away no more."""
        tail = tail.translate(None, b"\r\n")
        return any(start in tail for start in self._starts)

    def replace_across_lines(self, data: bytes, upto: int) -> bytes:
        """Replaces in the text without its line breaks, at equal length, and puts them back."""
        joined = _joined(data)
        end = len(joined) - len(_joined(data[upto:]))
        clean = b"".join(self.replace(joined, end, fixed=True))
        if clean == joined:
            return data
        parts, at = _BREAK.split(data), 0
        for index in range(0, len(parts), 2):
            end = at + len(parts[index])
            parts[index], at = clean[at:end], end
        return b"".join(parts)

    def scrub(self, data: bytes) -> bytes:
        data = self.replace(data, len(data))[0]
        return self.replace_across_lines(data, len(data)) if is_wrapped(data) else data

    def replace(self, data: bytes, upto: int, fixed: bool = False) -> tuple[bytes, bytes]:
        """The data before `upto`, and to the end of a secret that begins there; and the rest."""
        found = self._find(data) if self._may_hold_one(data) else None
        if not found:
            return data[:upto], data[upto:]
        source, clean, done = bytearray(data), bytearray(), 0
        for index, start, end in found:
            _, dummy, before, after = self._spellings[index]
            if start - bool(before) >= upto:
                break
            if before and start > done:
                source[start - 1] = _mended(source[start - 1], before)
            if after and end < len(source):
                source[end] = _mended(source[end], after)
            clean += source[done:start]
            clean += dummy[: end - start].ljust(end - start, PADDING) if fixed else dummy
            done = end
        upto = max(upto, done)
        return bytes(clean + source[done:upto]), bytes(source[upto:])

    def _may_hold_one(self, data: bytes) -> bool:
        """Archives and most text have no run of the right shape, which is far quicker to see."""
        stride = len(self._shortest_run) // _SAMPLES
        if stride > 1 and b"\1" * _SAMPLES not in data[::stride].translate(self._outline):
            return False
        return self._shortest_run in data.translate(self._outline)


def is_wrapped(data: bytes) -> bool:
    if b"a" * (NARROWEST // _STRIDE) not in data[::_STRIDE].translate(_KINDS):
        return False
    return _FULL_LINE in data.translate(_KINDS)


def _joined(data: bytes) -> bytes:
    """Without what _BREAK matches, which is slow on many lines."""
    if b"\\" in data:
        data = data.replace(b"\\r", b"\n").replace(b"\\n", b"\n")
    return data.translate(None, b"\r\n")


def _mended(char: int, edge: Edge) -> int:
    """The base64 character beside a secret, with the dummy's bits in place of the secret's."""
    alphabet = edge.alphabet if char in edge.alphabet else BASE64_URL if char in b"-_" else BASE64
    value = alphabet.find(char)
    return char if value < 0 else alphabet[value & ~edge.mask | edge.bits]


class Scrubber:
    """Scrubs one stream, also of secrets that are refreshed while it lasts."""

    def __init__(self, current: Callable[[], Replacements], fixed: bool = False) -> None:
        self._current = current
        # Once a Content-Length has been promised, a newer secret must not change it.
        self._fixed = fixed or current().keeps_length
        self._held = b""
        self._gone = 0
        """How much of what is held has passed at a pause, and is kept only to match with."""
        self._binary = False
        self.changed = False
        """Whether a secret has been found."""
        self._before = b""
        """The end of what was released: the last line of wrapped text is too short to tell by."""

    @property
    def holds_binary(self) -> bool:
        return self._binary and len(self._held) > self._gone

    def pause(self) -> bytes:
        """The end of a binary frame, which has no line's end to show that it is whole."""
        if len(self._held) == self._gone or self._current().may_begin_in(self._held):
            return b""
        tail, self._gone = self._held[self._gone :], len(self._held)
        return tail

    def feed(self, chunk: bytes) -> bytes:
        self._binary = self._binary or self._looks_binary(chunk)
        replacements, data = self._current(), self._held + chunk
        return self._release(replacements, data, replacements.settled(data))

    def finish(self) -> bytes:
        return self._release(self._current(), self._held, len(self._held))

    def _looks_binary(self, chunk: bytes) -> bool:
        last = (self._held or self._before)[-1:]  # A chunk may start inside a character.
        at_start = _BINARY.search(last + chunk[:_GLANCE], len(last))
        return bool(at_start or _BINARY.search(chunk, max(1, len(chunk) - _FRAME_END)))

    def _release(self, replacements: Replacements, data: bytes, upto: int) -> bytes:
        given = data
        seam = self._before + data[:_WHOLE_LINE]
        if is_wrapped(data) or is_wrapped(seam):
            data = replacements.replace_across_lines(data, upto)
        clean, self._held = replacements.replace(data, upto, self._fixed)
        self._before = (self._before + clean[-_WHOLE_LINE:])[-_WHOLE_LINE:]
        self.changed = self.changed or not (given.startswith(clean) and given.endswith(self._held))
        gone, self._gone = self._gone, max(0, self._gone - len(clean))
        return clean[gone:]


class MessageScrubber(Scrubber):
    """For gRPC's length-prefixed messages: the peer may wait for an answer to each whole one."""

    def __init__(self, current: Callable[[], Replacements]) -> None:
        super().__init__(current, fixed=True)
        self._frames = Frames()

    def feed(self, chunk: bytes) -> bytes:
        whole = len(chunk) - self._frames.feed(chunk)
        if whole <= 0:
            return super().feed(chunk)
        return super().feed(chunk[:whole]) + self.finish() + super().feed(chunk[whole:])


class Scrubbing:
    """What is to be kept out of one host's responses. It is false if there is nothing."""

    def __init__(self, current: Callable[[], Replacements] | None, grows: bool = False) -> None:
        """`grows`: its first secret may come while a response lasts."""
        self._grows = grows
        self._current = current or partial(Replacements, ())
        self._needed = current is not None

    def __bool__(self) -> bool:
        return self._grows or (self._needed and not self._current().empty)

    @property
    def keeps_length(self) -> bool:
        return not self or self._current().keeps_length

    def scrub(self, data: bytes) -> bytes:
        return self._current().scrub(data) if self else data

    def scrubber(self, content_type: bytes | None = None, fixed: bool = False) -> Scrubber:
        """With `fixed`, a dummy is cut or padded to its secret's length."""
        if content_type and content_type.lower().startswith(FRAMED_TYPES):
            return MessageScrubber(self._current)
        return Scrubber(self._current, fixed)
