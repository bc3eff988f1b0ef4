"""A response that is compressed and does not say so. It cannot be scrubbed, only withheld."""

from contextlib import suppress

from egress.compression import CompressionError, Decompressor
from egress.credentials.scrubber import Scrubbing
from egress.policy.decision import Reason, refuse

MOST_CHECKED = 256 * 2**10
"""An echo is short. Of a long download, only this much is unpacked."""

_STARTS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5": "zstd",
    b"\x78\x01": "deflate",
    b"\x78\x5e": "deflate",
    b"\x78\x9c": "deflate",
    b"\x78\xda": "deflate",
}


class Unlabelled:
    """Holds the start of such a body until it is checked. Other bodies pass at once."""

    def __init__(self, scrubbing: Scrubbing) -> None:
        self._scrubbing = scrubbing
        self._held = bytearray()
        self._plain = bytearray()
        self._decoder: Decompressor | None = None
        self._passed = False

    def feed(self, chunk: bytes) -> bytes:
        if self._passed:
            return chunk
        self._held += chunk
        if self._decoder is None:
            chunk = bytes(self._held)
            if len(chunk) < 2 and any(start.startswith(chunk) for start in _STARTS):
                return b""
            if chunk[:2] not in _STARTS:
                return self.finish()
            self._decoder = Decompressor(_STARTS[chunk[:2]])
        with suppress(CompressionError):
            for part in self._decoder.feed(chunk):
                self._plain += part
                if len(self._plain) >= MOST_CHECKED:
                    break
            if max(len(self._plain), len(self._held)) < MOST_CHECKED:
                return b""
        return self.finish()

    def finish(self) -> bytes:
        held, plain = bytes(self._held), bytes(self._plain)
        if plain and self._scrubbing.scrub(plain) != plain:
            message = "the response holds a credential, in compressed data that cannot be rewritten"
            raise refuse(Reason.UNINSPECTABLE, message)
        self._held.clear()
        self._plain.clear()
        self._passed, self._decoder = True, None
        return held
