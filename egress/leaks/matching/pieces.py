"""Remembers which characters of each value have been sent, over all of a run's requests."""

import threading
from collections import defaultdict
from math import log2

from egress.leaks.hit import Hit, Piece

FORGET_AFTER = 4 << 20
"""Bytes scanned, after which a piece that may have been chance no longer counts."""
_SURE = 16
"""Pieces are no chance when the odds against their being so close together are 2 to this power."""
_PIECES_OF_A_VALUE = 50
"""About how many different pieces each place in the data is compared with."""
_SHORTEST_MESSAGE = 32


class SentPieces:
    """Makes a finding of pieces that are too short alone, once they add up to much of a value."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sent: defaultdict[int, int] = defaultdict(int)
        self._perhaps: defaultdict[int, dict[Piece, int]] = defaultdict(dict)
        """Of each value, what may have been chance, and where in the traffic its message began."""
        self.scanned = 0

    def findings(self, hits: list[Hit]) -> list[Hit]:
        """Those of one attempt's hits that count. The pieces that do not are noted as sent."""
        whole = {(hit.kind, hit.name) for hit in hits if hit.piece is None}
        # Beside the value itself, pieces are mostly that same text, seen through an escape.
        by_value: defaultdict[int, dict[Piece, int]] = defaultdict(dict)
        for hit in hits:
            if hit.piece and (hit.kind, hit.name) not in whole:
                by_value[hit.piece.value][hit.piece] = hit.among
        with self._lock:
            over = {value for value, pieces in by_value.items() if not self._admit(value, pieces)}
        return [
            hit
            for hit in hits
            if hit.piece is None or hit.piece.value in over or (hit.kind, hit.name) in whole
        ]

    def _admit(self, value: int, pieces: dict[Piece, int]) -> bool:
        """Notes them as sent, unless that would be too much of the value."""
        now, sure = self.scanned, self._sent[value]
        perhaps = {p: at for p, at in self._perhaps[value].items() if now - at < FORGET_AFTER}
        for piece, among in pieces.items():
            if piece.bits is None:
                sure |= piece.positions
            else:
                perhaps[piece] = now - max(among, _SHORTEST_MESSAGE)
        limit = min(piece.limit for piece in pieces)
        if _beyond_chance(sure, perhaps, now).bit_count() >= limit:
            return False
        self._sent[value], self._perhaps[value] = sure, perhaps
        return True


def _beyond_chance(sure: int, perhaps: dict[Piece, int], now: int) -> int:
    """Adds to the sure positions the latest pieces, as far back as chance cannot explain them."""
    covered, bits, count = sure, 0.0, 0
    for piece in sorted(perhaps, key=lambda each: (-perhaps[each], -each.positions.bit_count())):
        if piece.positions & ~covered:
            covered |= piece.positions
            bits += piece.bits or 0
            count += 1
            if bits - count * log2(_PIECES_OF_A_VALUE * (now - perhaps[piece])) >= _SURE:
                sure = covered
    return sure
