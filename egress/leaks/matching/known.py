"""Finds values that the gateway knows: dummies, real credentials and protected values.

Their usual encodings are worked out beforehand and folded, so they are found even where the
text can no longer be decoded: base64 in a lower-cased host name, say.
"""

from base64 import b32encode, b64encode
from collections.abc import Callable, Iterable, Iterator
from math import log2

from msgspec import Struct

from egress.credentials.dummies import public_prefix
from egress.leaks.hit import LONG_PIECE, PIECE, Hit, Kind, Piece, check_count
from egress.leaks.matching.folding import Needles, Unfolder, fold

SHORTEST = 6
"""A shorter value turns up in ordinary data, and is not looked for."""
_SHORTEST_FOLDED = 10
_SHORTEST_FOLDED_PIECE = PIECE - 2
_TRACKED = 20
"""A value needs this many random characters for half of it to be more than one piece."""
_LONGEST_IN_PIECES = 512
_LONG_NUMBER = 18
"""Fewer digits than this turn up by chance inside enough other numbers."""
_AS_DIGITS = ("", "reversed", "separated")
_HEX = b"0123456789abcdef"

# Name, encoder, bytes in a group, bits in a character.
_ENCODINGS: tuple[tuple[str, Callable[[bytes], bytes], int, int], ...] = (
    ("base64", b64encode, 3, 6),
    ("base32", b32encode, 5, 5),
    ("hex", lambda data: data.hex().encode(), 1, 4),
)


class Known(Struct, frozen=True):
    kind: Kind
    name: str
    value: bytes
    in_pieces: bool
    """Never for a real credential: refusals would let it be guessed a piece at a time."""

    def __repr__(self) -> str:
        return f"Known({self.name})"


class _Needle(Struct, frozen=True):
    value: int
    form: str
    positions: int = 0
    """The characters of the value that it stands for; none when it is the whole."""


class _Stretch(Struct):
    """Overlapping matches of one value in one form."""

    value: int
    form: str
    start: int
    end: int
    positions: int = 0
    whole: bool = False


def _forms(value: bytes, every_alignment: bool) -> Iterator[tuple[str, bytes]]:
    """Its encodings, less the characters at either end that depend on its neighbours."""
    yield "", value
    yield "reversed", value[::-1]
    for name, encode, group, bits in _ENCODINGS:
        for shift in range(group if every_alignment else 1):
            first, last = -(-shift * 8 // bits), (shift + len(value)) * 8 // bits
            yield name, encode(bytes(shift) + value)[first:last]


def _piece_needles(index: int, value: bytes) -> Iterator[tuple[bytes, _Needle]]:
    first = public_prefix(value)
    for at in range(first, min(len(value), first + _LONGEST_IN_PIECES) - PIECE + 1):
        piece = value[at : at + PIECE]
        if len(set(piece)) > 2:
            for form, text in _forms(piece, every_alignment=False):
                yield text, _Needle(index, form, (2**PIECE - 1) << at)


def _limit(value: bytes) -> int:
    """Half of the random part, less what could leave unseen in one piece with the prefix."""
    prefix = public_prefix(value)
    random = min(len(value) - prefix, _LONGEST_IN_PIECES)
    if random < _TRACKED:
        return random
    return max(PIECE + 1, random // 2 - (PIECE - 1 if prefix else 0))


class KnownValues:
    def __init__(self, values: Iterable[Known]) -> None:
        self.values = [known for known in values if len(known.value) >= SHORTEST]
        self._limits = [_limit(known.value) for known in self.values]
        folded: list[tuple[bytes, _Needle]] = []
        exact: list[tuple[bytes, _Needle]] = []
        for index, known in enumerate(self.values):
            for form, text in _forms(known.value, every_alignment=True):
                if len(fold(text)) >= _SHORTEST_FOLDED:
                    folded.append((fold(text), _Needle(index, form)))
                else:
                    exact += [(each, _Needle(index, form)) for each in _spellings(text, form)]
            for text, needle in _piece_needles(index, known.value) if known.in_pieces else ():
                if len(fold(text)) >= _SHORTEST_FOLDED_PIECE:
                    folded.append((fold(text), needle))
                else:
                    # Folding leaves too little of a piece that is much punctuation.
                    spellings = {text, text.lower(), text.upper(), text.replace(b" ", b"+")}
                    exact += [(each, needle) for each in spellings]
        self._folded = Needles([text for text, _ in folded]), [needle for _, needle in folded]
        self._exact = Needles([text for text, _ in exact]), [needle for _, needle in exact]

    def find(self, data: bytes, folded: bytes) -> list[Hit]:
        hits = []
        if self._folded[0].occur_in(folded) and (found := _stretches(*self._folded, folded)):
            unfolder = Unfolder(data)
            for each in found:
                self._widen(each, folded)
            hits += [self._hit(each, data, *unfolder.span(each.start, each.end)) for each in found]
        if self._exact[1]:
            found = _stretches(*self._exact, data)
            hits += [self._hit(each, data, each.start, each.end) for each in found]
        return hits

    def _widen(self, stretch: _Stretch, folded: bytes) -> None:
        """An encoded piece is matched a group at a time. This counts what follows the last."""
        if stretch.form not in ("base64", "base32") or stretch.positions.bit_count() >= LONG_PIECE:
            return
        first = (stretch.positions & -stretch.positions).bit_length() - 1
        for size in range(PIECE + 1, LONG_PIECE + 1) if stretch.positions else ():
            piece = self.values[stretch.value].value[first : first + size]
            if folded.startswith(fold(dict(_forms(piece, False))[stretch.form]), stretch.start):
                stretch.positions |= (2 ** len(piece) - 1) << first

    def _hit(self, stretch: _Stretch, data: bytes, start: int, end: int) -> Hit:
        known = self.values[stretch.value]
        form, piece = stretch.form, None
        if not form:
            text = data[start:end]
            if text not in known.value:
                form = _disguise(text, known.value)
            elif (at := data.find(known.value, max(0, start - PIECE), end + PIECE)) >= 0:
                start, end = min(start, at), max(end, at + len(known.value))
        if not stretch.whole:
            crowded = data[start - 1 : start].isalnum() or data[end : end + 1].isalnum()
            piece = self._piece(stretch, loose=form == "separated" or crowded)
        elif form in _AS_DIGITS and _is_in_a_longer_number(known.value, data, start, end):
            size = len(known.value)
            piece = Piece(stretch.value, 2**size - 1, size, bits=size * log2(10))
        layers = (form,) if form else ()
        return Hit(
            kind=known.kind, name=known.name, start=start, end=end, layers=layers, piece=piece
        )

    def _piece(self, stretch: _Stretch, loose: bool) -> Piece | None:
        """None if it is a finding by itself. `loose` if it does not stand as a word of its own."""
        value, positions = self.values[stretch.value].value, stretch.positions
        size, limit = positions.bit_count(), self._limits[stretch.value]
        text = fold(bytes(value[at] for at in range(positions.bit_length()) if positions >> at & 1))
        if size >= LONG_PIECE:
            if not (loose and text.isdigit() and size < _LONG_NUMBER):
                return None
            limit = min(limit, size)
        # Tables are full of numbers. Hex digits inside a hash have neighbours.
        if text.isdigit():
            alphabet = 10
        elif loose and not text.strip(_HEX):
            alphabet = 16
        elif loose and stretch.end - stretch.start < PIECE:
            alphabet = 36
        else:
            return Piece(stretch.value, positions, limit, bits=None)
        # Punctuation is folded away, so it adds nothing. Where it is most, it was matched too.
        counted = len(text) if len(text) >= _SHORTEST_FOLDED_PIECE else size
        return Piece(stretch.value, positions, limit, bits=log2(alphabet) * counted)


def _is_in_a_longer_number(value: bytes, data: bytes, start: int, end: int) -> bool:
    """As a PIN is in any large table of numbers."""
    if not (value.isdigit() and len(value) < _LONG_NUMBER):
        return False
    before, after = data[max(0, start - 2) : start], data[end : end + 2]
    return before.removesuffix(b".")[-1:].isdigit() or after.removeprefix(b".")[:1].isdigit()


def _spellings(text: bytes, form: str) -> set[bytes]:
    """A short value is matched as it is: folded, it would be found across ordinary words."""
    if form:
        return {text}
    letters = text.decode(errors="replace")
    wide = {letters.encode("utf-16-le"), letters.encode("utf-16-be")}
    spaced = {gap.join(letters).encode() for gap in " -.,_\n"}
    return {text, text.lower(), text.upper(), text.swapcase(), *wide, *spaced}


def _disguise(text: bytes, value: bytes) -> str:
    if text.lower() in value.lower():
        return "case"
    return "utf-16" if text.replace(b"\0", b"") in value else "separated"


def _stretches(needles: Needles, meanings: list[_Needle], data: bytes) -> list[_Stretch]:
    found: list[_Stretch] = []
    latest: dict[tuple[int, str], _Stretch] = {}
    for count, (index, start, end) in enumerate(needles.find(data)):
        check_count(max(len(found), count // 32))
        needle = meanings[index]
        stretch = latest.get((needle.value, needle.form))
        if stretch is None or start >= stretch.end:
            stretch = _Stretch(needle.value, needle.form, start, end)
            latest[needle.value, needle.form] = stretch
            found.append(stretch)
        stretch.start, stretch.end = min(stretch.start, start), max(stretch.end, end)
        stretch.positions |= needle.positions
        stretch.whole |= not needle.positions
    return found
