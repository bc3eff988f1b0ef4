"""Looks for everything in some data, and in whatever that data decodes to."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from msgspec.structs import replace

from egress.leaks.decoding.archives import MAY_BE_PACKED, Archive, Brotli
from egress.leaks.decoding.base_encodings import SPACED_HEX, decode_segments, decode_spaced_hex
from egress.leaks.decoding.decoded import Decoded, Part, is_text, text_in
from egress.leaks.decoding.escapes import (
    BINARY,
    ESCAPE,
    NESTED_ESCAPE,
    WIDE,
    WIDENED,
    Unescaped,
    flattened,
    halved,
    json_unescaped,
    narrowed,
)
from egress.leaks.decoding.unpacking import ChunkScanner, Depth, Unpacker
from egress.leaks.hit import LONG_PIECE, MAX_HITS, Hit, Uninspectable, check_count
from egress.leaks.matching.folding import fold
from egress.leaks.matching.known import KnownValues
from egress.leaks.protected.documents import Documents
from egress.leaks.regexes import RegexSet
from egress.leaks.tokens import Tokens
from egress.leaks.work_limit import MAX_LAYERS, Allowance, WorkLimit

_SIGNS = ESCAPE, BINARY, WIDE, WIDENED, SPACED_HEX, MAY_BE_PACKED
_ESCAPE, _BINARY, _WIDE, _WIDENED, _SPACED_HEX, _ARCHIVE = range(len(_SIGNS))
_SHORT = 1024
_FEW = 64
_LONG = 128 * 1024
_SECOND_THREADS = ThreadPoolExecutor(thread_name_prefix="scan")
_SHORTEST_TOKEN = 18
_SHORTEST_PATTERN = 12
_SHORTEST_DECODED = 9
_PRINTABLE = bytes(range(32, 127)) + b"\r\n\t"
_SAVED_BY_ESCAPES = 16


class Scanner:
    """Matches the data, then decodes it and starts again. Threads can share it: it has no state."""

    def __init__(
        self, known: KnownValues, documents: Documents, patterns: Mapping[str, str]
    ) -> None:
        self._known = known
        self._documents = documents if documents else None
        self._binary = documents.binary or not all(
            each.value.isascii() and is_text(each.value) for each in known.values
        )
        # What has a backslash of its own may be in JSON as it stands, and lost by unescaping.
        self._backslashes = (
            documents.backslashes
            or any(b"\\" in each.value for each in known.values)
            or any("\\\\" in regex for regex in patterns.values())
        )
        # Flattening would take the letters of a value's own `%25` or `&amp;` out of it.
        self._may_flatten = not any(
            NESTED_ESCAPE.search(v.value.replace(b"\\", b"")) for v in known.values
        )
        self._dummies = [fold(each.value) for each in known.values if each.kind == "dummy"]
        sizes = [
            _SHORTEST_PATTERN if patterns else _SHORTEST_TOKEN,
            *(len(each.value) for each in known.values),
        ]
        self._size = max(_SHORTEST_DECODED, min(sizes))
        self._tokens = Tokens(patterns)
        self._signs_and_tokens = RegexSet([*_SIGNS, *self._tokens.regexes])

    def scan(self, data: bytes) -> list[Hit]:
        """Something short, such as a header. Raises Uninspectable."""
        work = WorkLimit()
        work.received(len(data))
        hits = self._whole(data, Depth(), work)
        for hit in hits:
            hit.among = max(hit.among, len(data))
        return hits

    def scan_body(self, body: bytes, declared: Archive | None = None) -> list[Hit]:
        if not declared and (hits := self._in_usual_json(body)) is not None:
            return hits
        chunks = self.in_chunks(declared, Allowance())
        chunks.work.received(len(body))
        return chunks.feed(body, last=True)

    def in_chunks(self, declared: Archive | None, allowance: Allowance) -> ChunkScanner:
        """For a stream. The caller tells its `work` of each chunk before feeding it."""
        return ChunkScanner(self.window, Depth(), WorkLimit(allowance), declared)

    def scan_name(self, name: bytes) -> list[Hit]:
        """A host's, a header's or a method's name."""
        return self.scan(name) + self.disguised_in_name(name)

    def disguised_in_name(self, name: bytes) -> list[Hit]:
        """What `scan` misses because a name has lost its case, or been cut into labels."""
        if len(name) < _SHORTEST_TOKEN:
            return []
        caseless = self._not_dummies(self._tokens.find_caseless(name))
        # The last two labels say whose name it is, and stay readable in the log.
        own = name.rstrip(b".").split(b".")[:-2]
        if len(own) < 2:
            return caseless
        joined = b"".join(own)
        found = self.scan(joined) or self._not_dummies(self._tokens.find_caseless(joined))
        end = len(joined) + len(own) - 1
        return caseless + [replace(hit, start=0, end=end) for hit in found if not hit.piece]

    def window(self, data: bytes, depth: Depth, work: WorkLimit) -> tuple[list[Hit], bool]:
        """The hits outside archives, and whether an archive may start in the data."""
        # Both automata let go of the GIL. So in long data the other thread folds while this one
        # looks for signs, and looks for names while this one decodes.
        named = _SECOND_THREADS.submit(self._named, data) if len(data) > _LONG else None
        hits = [] if named else self._named(data)
        signs = self._signs_and_tokens.matching(data)
        if tokens := [index - len(_SIGNS) for index in signs if index >= len(_SIGNS)]:
            hits += self._not_dummies(self._tokens.search(data, tokens))
        if not (_ESCAPE in signs and self._only_repeats(data, depth, work)):
            for decoded in self._decodings(data, signs, depth):
                hits += self._inside(decoded, depth, work)
        if named:
            hits = named.result() + hits
        check_count(len(hits))
        return hits, _ARCHIVE in signs

    def _named(self, data: bytes) -> list[Hit]:
        """Dummies, credentials and protected data."""
        folded = fold(data)
        hits = self._known.find(data, folded)
        return hits + self._documents.find(data, folded) if self._documents else hits

    def _only_repeats(self, data: bytes, depth: Depth, work: WorkLimit) -> bool:
        """Whether what is still escaped as the layers run out hides nothing, like `&amp;amp;`."""
        if depth.layers < MAX_LAYERS - 1 or depth.flattened or not self._may_flatten:
            return False
        if (flat := flattened(data)) is None:
            return False
        work.decode(len(flat))
        return not self._whole(flat, replace(depth, layers=0, flattened=True), work)

    def _in_usual_json(self, body: bytes) -> list[Hit] | None:
        """A request to a model needs one pass, not one before and one after decoding.

        None unless it holds dummies at most: other hits may be redacted, so need exact places.
        """
        if len(body) < _SHORT or self._backslashes or not (text := json_unescaped(body)):
            return None
        work = WorkLimit(Allowance())
        work.received(len(body))
        hits = self._whole(text, Depth(layers=1), work)
        if len(hits) > _FEW:
            return None
        for hit in hits:
            if hit.kind != "dummy" or (at := body.find(text[hit.start : hit.end])) < 0:
                return None
            hit.start, hit.end, hit.among = at, at + hit.end - hit.start, len(body)
        return hits

    def _whole(self, data: bytes, depth: Depth, work: WorkLimit) -> list[Hit]:
        hits, packed = self.window(data, depth, work)
        if packed:
            hits += Unpacker(self.window, depth, work).feed(data, 0, len(data), last=True)
        return hits

    def _guessed(self, data: bytes, depth: Depth, work: WorkLimit) -> list[Hit]:
        """Most guesses decode to noise, so only the text and the archives in it are scanned."""
        hits = Unpacker(self.window, depth, work).feed(data, 0, len(data), last=True)
        if (text := text_in(data, min(self._size, LONG_PIECE))).data:
            hits += text.place(self.window(text.data, depth, work)[0])
        return hits

    def _decodings(self, data: bytes, signs: list[int], depth: Depth) -> Iterator[Decoded]:
        seen: list[Part] = []
        if _ESCAPE in signs:
            yield (unescaped := Unescaped(data))
            # At the last layer its parts are not scanned, so the segments in them are still to see.
            seen += unescaped.parts if depth.layers < MAX_LAYERS else ()
        if _BINARY in signs:
            yield Unescaped(data, binary=True)
        if _WIDE in signs:
            yield narrowed(data)
        if _WIDENED in signs:
            yield halved(data)
        if len(data) > self._size:
            yield from decode_segments(data, self._size, seen)
        if _SPACED_HEX in signs:
            yield decode_spaced_hex(data)

    def _inside(self, decoded: Decoded, depth: Depth, work: WorkLimit) -> list[Hit]:
        if not decoded.parts:
            return []
        work.decode(len(decoded.data) + 64 * len(decoded.parts))
        if depth.layers >= MAX_LAYERS:
            if _goes_deeper(decoded):
                raise Uninspectable(f"it is encoded more than {MAX_LAYERS} layers deep")
            return []
        depth = replace(depth, layers=depth.layers + 1)
        hits = []
        scan = self._guessed if decoded.is_guess and not self._binary else self._whole
        for hit in scan(decoded.data, depth, work):
            hit.start, hit.end, encoding = decoded.source(hit.start, hit.end)
            hit.layers = (encoding, *hit.layers) if encoding else hit.layers
            hits.append(hit)
        return hits + self._in_brotli(decoded, depth, work)

    def _in_brotli(self, decoded: Decoded, depth: Depth, work: WorkLimit) -> list[Hit]:
        hits = []
        for start, end, data in decoded.aligned:
            if Brotli.may_start(data):
                for hit in Unpacker(self.window, depth, work).attempt(Brotli(), data):
                    hit.start, hit.end, hit.layers = start, end, (decoded.encoding, *hit.layers)
                    hits.append(hit)
        return hits

    def _not_dummies(self, hits: Iterator[Hit]) -> list[Hit]:
        """A dummy has a token's form, and is reported as what it is."""
        return [
            hit
            for hit in islice(hits, MAX_HITS + 1)
            if len(text := fold(hit.text)) < LONG_PIECE or not any(text in d for d in self._dummies)
        ]


def _goes_deeper(decoded: Decoded) -> bool:
    """Whether it is text that was really encoded. Almost any segment decodes to something."""
    if isinstance(decoded, Unescaped):
        # Noise holds a few escapes by chance. In text, one is enough to hide a token.
        return any(
            is_text(data) or end - start - len(data) > _SAVED_BY_ESCAPES
            for start, end, data in decoded.parts
        )
    return any(
        len(set(data)) > 8 and len(data.translate(None, _PRINTABLE)) <= 2 < len(data) // 8
        for _, _, data in decoded.parts
    )
