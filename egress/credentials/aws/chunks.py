"""Signs again a body in which each chunk has a signature that hangs on the one before.

SIZE;chunk-signature=HEX CRLF  DATA CRLF  ...  0;chunk-signature=HEX CRLF  TRAILERS  CRLF
"""

import re

from egress.credentials.aws.signature import unsignable
from egress.credentials.aws.signer import Signer

MAX_SIGNED_CHUNK = 16 * 2**20
"""A signature comes before its chunk, so the chunk is held whole. SDKs cut at 64 KiB to 1 MiB."""
MAX_TRAILERS = 16 * 2**10

_HEAD = re.compile(rb"([0-9A-Fa-f]{1,15});chunk-signature=([0-9a-f]{64})\r\n")
_LONGEST_HEAD = 98
_TRAILER_SIGNATURE = re.compile(rb"(?im)^x-amz-trailer-signature: ?([0-9a-f]{64})")


class SignedChunks:
    """Only the signatures change, so the body keeps its length. Each method may raise Refused."""

    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._held = bytearray()
        self._at_trailers = False

    def feed(self, data: bytes) -> bytes:
        """The chunks that are now whole."""
        held, done = self._held, 0
        held += data
        while not self._at_trailers and (end := self._sign_chunk_at(done)):
            done = end
        signed = bytes(held[:done])
        del held[:done]
        if self._at_trailers and len(held) > MAX_TRAILERS:
            raise unsignable(f"its body has trailers of over {MAX_TRAILERS // 2**10} KiB")
        return signed

    def finish(self) -> bytes:
        if not self._at_trailers:
            raise unsignable("its body ends before its last chunk")
        rest = bytes(self._held)
        if not (found := _TRAILER_SIGNATURE.search(rest)):
            return rest
        signature = self._signer.sign_trailers(filter(None, rest[: found.start()].splitlines()))
        return rest[: found.start(1)] + signature + rest[found.end(1) :]

    def _sign_chunk_at(self, start: int) -> int | None:
        """Where the chunk ends, or None if it has not all come."""
        held = self._held
        if not (head := _HEAD.match(held, start)):
            if len(held) - start >= _LONGEST_HEAD:
                raise unsignable("a chunk of its body has no chunk-signature")
            return None
        if (size := int(head[1], 16)) > MAX_SIGNED_CHUNK:
            raise unsignable(f"its body has a signed chunk of over {MAX_SIGNED_CHUNK // 2**20} MiB")
        end = head.end() + (size and size + 2)
        if end > len(held):
            return None
        with memoryview(held) as view:
            signature = self._signer.sign_chunk(view[head.end() : head.end() + size])
        held[head.start(2) : head.end(2)] = signature
        self._at_trailers = not size
        return end
