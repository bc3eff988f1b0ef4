"""Follows gRPC's messages through a stream: a flag, a length in four bytes, and that many bytes."""

FRAMED_TYPES = (b"application/grpc", b"application/connect+")
_PREFIX = 5


class Frames:
    def __init__(self) -> None:
        self._prefix = b""
        self._seen = 0

    def feed(self, chunk: bytes) -> int:
        """How many bytes of the stream have come since its last whole message."""
        at = 0
        while at < len(chunk):
            self._prefix += chunk[at : at + _PREFIX - len(self._prefix)]
            size = _PREFIX + int.from_bytes(self._prefix[1:])
            used = min(size - self._seen, len(chunk) - at)
            at, self._seen = at + used, self._seen + used
            if self._seen == size:
                self._prefix, self._seen = b"", 0
        return self._seen
