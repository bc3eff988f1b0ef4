"""Keeps the bodies of the hosts in `audit.capture`.

They are taken on the workload's side, before a credential is put in and after one is taken out.
What is secret there is masked. The host stores each part under its hash, which the log then holds.
"""

import asyncio
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress

from egress.audit.named_secrets import mask_body, mask_header
from egress.compression import READABLE, CompressionError, Decompressor, codings_in
from egress.gateway.messages import Keep, Notice
from egress.gateway.side_work import off_loop
from egress.gateway.wire import Response
from egress.leaks.inspector import Inspector
from egress.policy.headers import Headers, header
from egress.policy.hosts import pattern_covers
from egress.policy.model import HostPattern
from egress.policy.request import Request
from egress.records import MASK, Capture

MAX_BODY_BYTES = 2 * 2**20
MAX_RUN_BYTES = 256 * 2**20
MAX_HELD_BYTES = 64 * 2**20
"""Of the exchanges that are under way."""
MAX_BACKLOG_BYTES = 16 * 2**20
"""Of what the host has yet to take. The log's own lines must always find room behind it."""
_MARGIN = 64 * 2**10
"""So much more is masked than is kept: a cut through a secret would leave half of it unknown."""


class Captures:
    def __init__(
        self, hosts: tuple[HostPattern, ...], inspector: Inspector, notify: Callable[[Notice], None]
    ) -> None:
        self._hosts, self.inspector, self._notify = hosts, inspector, notify
        self._stored: set[str] = set()
        self._left = MAX_RUN_BYTES
        self.held = 0
        self.backlog: Callable[[], int] = int

    def begin(self, request: Request, body: bytes) -> "Capturing | None":
        """`body` is as much as has come, as it is before any credential is put in."""
        if not any(pattern_covers(pattern, request.host) for pattern in self._hosts):
            return None
        capturing = Capturing(self, request)
        capturing.up.add(body)
        return capturing

    def store(self, data: bytes) -> str | None:
        """Its hash. None if there is no room for it."""
        digest = hashlib.sha256(data).hexdigest()
        if digest not in self._stored:
            if len(data) > self._left or self.backlog() > MAX_BACKLOG_BYTES:
                return None
            self._left -= max(len(data), 4096)  # The least that a file takes.
            self._stored.add(digest)
            self._notify(Keep(data))
        return digest


class _Body:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._data = bytearray()
        self._is_cut = False
        self._masked: tuple[bytes, bool] | None = None

    def add(self, part: bytes) -> None:
        self._masked = None
        room = min(MAX_BODY_BYTES + _MARGIN - len(self._data), MAX_HELD_BYTES - self._captures.held)
        taken = b"" if self._is_cut else part[: max(room, 0)]
        self._data += taken
        self._captures.held += len(taken)
        self._is_cut |= len(taken) < len(part)

    def masked(self, headers: Headers) -> tuple[bytes, bool]:
        """Without its Content-Encoding, and whether something is missing."""
        self._masked = self._masked or self._mask(headers)
        return self._masked

    def _mask(self, headers: Headers) -> tuple[bytes, bool]:
        data, is_cut = _decoded(bytes(self._data), headers)
        is_cut |= self._is_cut
        if is_cut and len(data) <= _MARGIN:
            return b"", True
        kind = (header(headers, b"content-type") or b"").decode("latin-1")
        data = mask_body(self._captures.inspector.mask_body(data), kind)
        end = min(MAX_BODY_BYTES, max(len(data) - _MARGIN, 0) if is_cut else len(data))
        return data[:end], is_cut or end < len(data) or data == MASK.encode()

    def release(self) -> None:
        self._captures.held -= len(self._data)
        self._data, self._masked = bytearray(), None


class Capturing:
    """One exchange. Of a WebSocket, each body is the messages of one direction, a line each."""

    def __init__(self, captures: Captures, request: Request) -> None:
        self._captures, self._request = captures, request
        self.up, self.down = _Body(captures), _Body(captures)
        self.response: Response | None = None

    async def mask(self) -> None:
        """Does the slow part of `kept` beforehand, where it stalls no other connection.

        A client that has had all of its answer may hang up meanwhile, which changes no outcome.
        """
        with suppress(Exception, asyncio.CancelledError):
            await off_loop(MAX_BODY_BYTES, self._bodies)

    def _heads(self) -> dict[str, Headers]:
        answered = self.response.headers if self.response else ()
        return {"request": self._request.headers, "response": answered}

    def _bodies(self) -> list[tuple[bytes, bool]]:
        return list(map(_Body.masked, (self.up, self.down), self._heads().values()))

    def kept(self) -> Capture:
        captures, hashes, cut, heads = self._captures, {}, [], self._heads()
        for part, (data, is_cut) in zip(heads, self._bodies(), strict=True):
            hashes[part] = captures.store(data) if data else None
            cut += [part] if is_cut or (data and not hashes[part]) else []
        shown = {part: list(map(self._shown, headers)) for part, headers in heads.items()}
        return Capture(**hashes, headers=captures.store(json.dumps(shown).encode()), cut=tuple(cut))

    def release(self) -> None:
        self.up.release()
        self.down.release()

    def _shown(self, pair: tuple[bytes, bytes]) -> tuple[str, str]:
        name, value = (self._captures.inspector.mask(each.decode("latin-1")) for each in pair)
        return name, mask_header(name, value)


def _decoded(data: bytes, headers: Headers) -> tuple[bytes, bool]:
    """What cannot be unpacked cannot be masked either, so it is not kept."""
    codings = codings_in((header(headers, b"content-encoding") or b"").decode("latin-1"))
    if not (codings and data):
        return data, False
    if not READABLE.issuperset(codings):
        return MASK.encode(), False
    unpacked = bytearray()
    with suppress(CompressionError):
        decompressor = Decompressor(",".join(codings))
        for piece in decompressor.feed(data):
            unpacked += piece
            if len(unpacked) > MAX_BODY_BYTES + _MARGIN:
                return bytes(unpacked), True
        decompressor.finish()
        return bytes(unpacked), False
    return bytes(unpacked), True
