"""What every text decoder gives: the decoded parts of some data, joined to be scanned at once."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from egress.leaks.hit import Hit
from egress.leaks.regexes import compiled

PAIRS = rb"(?:[\x00-\xff]\x00){16,}"
"""Any bytes in UTF-16, as if each were a character."""
_CHARACTER = rb"[\0\t\n\r -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}"
_CONTROLS = bytes(range(9))
_MARGIN = 48
_GAP = b"\xff\xff"
"""Between parts: it belongs to no token and no encoding."""

Part = tuple[int, int, bytes]
"""Its start and end in the source, and what that decodes to."""


class Decoded:
    def __init__(
        self, encoding: str, parts: Sequence[Part], aligned: Sequence[Part] | None = None
    ) -> None:
        """With `aligned`, the parts are guesses, and those are the likeliest."""
        self.is_guess = aligned is not None
        self.aligned = parts if aligned is None else aligned
        self.encoding = encoding
        self.parts = parts
        self.data = _GAP.join([part[2] for part in parts])
        self._starts: list[int] = []

    def source(self, start: int, end: int) -> tuple[int, int, str]:
        """Where a stretch of the decoded data came from, and in which encoding."""
        first, last = self.parts[self.part_at(start)[0]], self.parts[self.part_at(end - 1)[0]]
        return min(first[0], last[0]), max(first[1], last[1]), self.encoding

    def part_at(self, offset: int) -> tuple[int, int]:
        """The index of a part, and the offset within it."""
        if not self._starts:
            self._starts = [0, *accumulate(len(part[2]) + len(_GAP) for part in self.parts)]
        index = bisect_right(self._starts, offset) - 1
        return index, offset - self._starts[index]


class Excerpts(Decoded):
    """Parts of some data, as they are."""

    def __init__(self, data: bytes, spans: Iterable[Sequence[int]]) -> None:
        super().__init__("", [(start, end, data[start:end]) for start, end in spans])

    def place(self, hits: list[Hit]) -> list[Hit]:
        """Moves hits in the joined parts to where they are in the data."""
        for hit in hits:
            (first, start), (last, end) = self.part_at(hit.start), self.part_at(hit.end - 1)
            hit.start, hit.end = self.parts[first][0] + start, self.parts[last][0] + end + 1
        return hits


def text_in(data: bytes, least: int) -> Excerpts:
    """The stretches of at least so many characters, and a little around each."""
    spans: list[list[int]] = []
    for match in compiled(b"%s|(?:%s){%d,}" % (PAIRS, _CHARACTER, least)).finditer(data):
        start, end = match.span()
        if spans and start - _MARGIN <= spans[-1][1]:
            spans[-1][1] = end + _MARGIN
        else:
            spans.append([max(0, start - _MARGIN), end + _MARGIN])
    return Excerpts(data, spans)


def is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return len(data.translate(None, _CONTROLS)) == len(data)
