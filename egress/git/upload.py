"""The bodies of git's requests. Each is parsed and written anew, never passed on as it came."""

import re
import zlib
from abc import abstractmethod
from collections.abc import Iterator

from egress.git.pack import PIECE
from egress.git.wire import AGENT, MAX_REF, Packets, malformed, packet, ref_too_long, unreadable
from egress.leaks.inspector import HOLD_PACKED
from egress.policy.headers import header
from egress.policy.parts import PartEnd, Upload
from egress.policy.request import Request

MAX_GUNZIPPED = 32 * 2**20
"""git gzips only short requests, never a pack, so more is a compression bomb."""

# All that a fetch needs to say: gitprotocol-pack(5), -capabilities(5) and -v2(5).
_FLAG = (
    rb"multi_ack(_detailed)?|no-done|side-band(-64k)?|thin-pack|ofs-delta|no-progress|include-tag"
    rb"|shallow|deepen-(since|not|relative)|filter|allow-(tip|reachable)-sha1-in-want"
    rb"|object-format=sha(1|256)"
)
_CAPABILITY = re.compile(_FLAG)
_FETCH_LINE = re.compile(
    _FLAG + rb"|command=(ls-refs|fetch|object-info|bundle-uri)"
    rb"|done|peel|symrefs|unborn|size|sideband-all|wait-for-done|packfile-uris https?(,https?)?"
    rb"|(want|have|shallow|oid) ([0-9a-f]{40}|[0-9a-f]{64})|deepen(-since)? \d{1,20}"
    rb"|filter [^\x00-\x20\x7f]{0,%d}"
    % MAX_REF
    + rb"|(ref-prefix|want-ref|deepen-not) (?P<ref>[^\x00-\x20\x7f]*)"
)


class HeldBack(Upload):
    """A server acts once it has the last byte, so the end waits for the scanner's last word."""

    def __init__(self) -> None:
        self._out = bytearray()

    def release(self) -> bytes:
        ready = bytes(self._out[:-HOLD_PACKED])
        del self._out[:-HOLD_PACKED]
        return ready

    def finish(self) -> bytes:
        rest, self._out = bytes(self._out), bytearray()
        return rest


class GitUpload(HeldBack):
    def __init__(self, request: Request) -> None:
        super().__init__()
        encoding = (header(request.headers, b"content-encoding") or b"identity").lower()
        self._readable = encoding in (b"identity", b"gzip", b"x-gzip")
        self._gzip = zlib.decompressobj(31) if encoding.endswith(b"gzip") else None
        self._gunzipped = 0
        self._packets = Packets()

    def feed(self, chunk: bytes) -> Iterator[bytes | PartEnd]:
        for data in self._decoded(chunk):
            yield from self._read(data)

    def finish(self) -> bytes:
        if self._gzip and not self._gzip.eof:
            raise unreadable("its gzip data is cut short")
        if self._packets.rest():
            raise malformed("it ends in the middle of a packet")
        return super().finish()

    @abstractmethod
    def _read(self, data: bytes) -> Iterator[bytes | PartEnd]:
        """Gives the content to scan, and adds to `_out` what may be sent."""

    def _decoded(self, chunk: bytes) -> Iterator[bytes]:
        if not self._readable:
            raise unreadable("its Content-Encoding is not gzip")
        if not self._gzip:
            yield from (chunk[at : at + PIECE] for at in range(0, len(chunk), PIECE))
            return
        while True:
            try:
                data = self._gzip.decompress(chunk, PIECE)
            except zlib.error:
                raise unreadable("its gzip data is corrupt") from None
            self._gunzipped += len(data)
            if self._gunzipped > MAX_GUNZIPPED:
                raise unreadable(f"its gzip data unpacks to over {MAX_GUNZIPPED >> 20} MiB")
            yield data
            if self._gzip.unused_data:
                raise unreadable("data follows its gzip data")
            chunk = self._gzip.unconsumed_tail
            if self._gzip.eof or (not chunk and len(data) < PIECE):
                return


class FetchUpload(GitUpload):
    """A request to git-upload-pack, in any version of the protocol."""

    names_a_long_ref = False

    def _read(self, data: bytes) -> Iterator[bytes]:
        self._packets.add(data)
        lines = []
        while (line := self._packets.take()) is not None:
            if isinstance(line, int):
                self._out += b"%04x" % line
                continue
            lines.append(line if line.endswith(b"\n") else line + b"\n")
            if kept := self._needed(line):
                self._out += packet(kept)
        yield b"".join(lines)

    def _needed(self, line: bytes) -> bytes:
        """Any other line would be free text, to a repository that may be there for reading only."""
        if line.startswith(b"agent="):
            return b"agent=" + AGENT + b"\n"
        text, capabilities = line.removesuffix(b"\n"), []
        if text.startswith(b"want "):
            # Before version 2, the capabilities follow the first want.
            words = text.split()
            text, capabilities = b" ".join(words[:2]), [*filter(_CAPABILITY.fullmatch, words[2:])]
        if not (known := _FETCH_LINE.fullmatch(text)):
            return b""
        if len(known["ref"] or b"") > MAX_REF:
            self.names_a_long_ref = True
            raise ref_too_long(known["ref"])
        return b" ".join([text, *capabilities]) + b"\n"
