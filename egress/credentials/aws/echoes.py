"""What AWS repeats of a signed request, in forms that the search of every response passes over.

S3's SignatureDoesNotMatch has the canonical request, session token and all, as hex with spaces.
Errors and redirects also repeat the real signature, which would make a presigned URL work anywhere.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

from egress.credentials.aws.signer import escaped
from egress.credentials.scrubber import Replacements, Scrubber
from egress.credentials.spellings import Spelling
from egress.policy.headers import Headers, header
from egress.policy.parts import Download


class Echoes(Download):
    def __init__(self, pairs: list[tuple[bytes, bytes]]) -> None:
        """Each pair is a real value that was sent, and what the workload had in its place."""
        self._pairs = pairs

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        if status < 300:
            return headers, None
        for real, dummy in self._pairs:
            headers = tuple((name, value.replace(real, dummy)) for name, value in headers)
        self.rewrites = bool(header(headers, b"content-encoding")) and status != 304
        return headers, self

    def feed(self, chunk: bytes) -> bytes:
        return self._scrubber.feed(chunk)

    def finish(self) -> Iterable[bytes]:
        return (self._scrubber.finish(),)

    @cached_property
    def _scrubber(self) -> Scrubber:
        replacements = Replacements(self._spellings())
        return Scrubber(lambda: replacements, fixed=True)

    def _spellings(self) -> Iterator[Spelling]:
        for pair in self._pairs:
            for real, dummy in (pair, map(escaped, pair)):
                yield Spelling(real, dummy)
                in_hex = real.hex(" ").encode(), dummy.hex(" ").encode()
                yield Spelling(*in_hex)
                yield Spelling(in_hex[0].upper(), in_hex[1].upper())
