"""The text that hosts have lately sent. It is searched only when a request holds a token."""

import re
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256

import msgspec

from egress.compression import CompressionError, Decompressor, codings_in

MOST_KEPT = 32 * 2**20
"""Of all responses together. The oldest are dropped first."""
MOST_OF_ONE = 8 * 2**20
MOST_READ_AT_ONCE = 256 * 2**10
"""A response up to this size is also read as it ends, for the logins that it issues."""

_CONTEXT = 256 * 2**10
_OVERHEAD = 800
_DEEPEST = 8
_EVENT = re.compile(rb"^(?:data: ?)?(\{.*\})\r?$", re.MULTILINE)


class Transcript:
    """One response's body as it was sent, or a WebSocket's messages a line each."""

    def __init__(
        self, store: "Transcripts", host: str, encoding: str, read: Callable[[bytes], None] | None
    ) -> None:
        """Raises CompressionError for an encoding that cannot be read."""
        self.host = host
        self._store = store
        self._read = read
        self._codings = ", ".join(codings_in(encoding))
        self._decoder = Decompressor(self._codings) if self._codings else None
        self._unread = bytearray()
        self._context = b""
        self._size = 0
        self._ended = False
        self.key = object()
        """Answers that are the same, as those to polling are, come to share one."""

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        with self._store.lock:
            if self._decoder and len(self._unread) > MOST_OF_ONE:
                return
            self._unread += chunk
            if not self._decoder and len(self._unread) > MOST_OF_ONE:
                del self._unread[: MOST_OF_ONE // 2]
            self._store.keep(self, len(self._unread) + len(self._context) + _OVERHEAD)

    def end(self) -> None:
        with self._store.lock:
            self._ended = True
            whole = len(self._unread) == self._size <= MOST_READ_AT_ONCE
            body = bytes(self._unread) if whole else b""
            if body:
                # Neither a decoder's memory nor the request is kept with it.
                self._decoder = None
                self._store.rekey(self, (self.host, self._codings, sha256(body).digest()))
        read, self._read = self._read, None
        if read and body:
            read(_unpacked(Decompressor(self._codings), body, MOST_READ_AT_ONCE))

    def take(self) -> bytes:
        """What is new, after enough of the old for a token that began there."""
        new = bytes(self._unread)
        if self._codings:
            new = _unpacked(self._decoder or Decompressor(self._codings), new, MOST_OF_ONE)
        text = self._context + new
        self.forget()
        self._context = b"" if self._ended else text[-_CONTEXT:]
        return text

    def forget(self) -> None:
        self._unread, self._context = bytearray(), b""


class Transcripts:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._kept: OrderedDict[object, tuple[Transcript, int]] = OrderedDict()
        self._total = 0

    def keep(self, transcript: Transcript, size: int) -> None:
        self._drop(transcript.key)
        self._kept[transcript.key] = transcript, size
        self._total += size
        while self._total > MOST_KEPT:
            oldest, _ = next(iter(self._kept.values()))
            self._drop(oldest.key)
            oldest.forget()

    def rekey(self, transcript: Transcript, key: object) -> None:
        size = self._drop(transcript.key)
        transcript.key = key
        self.keep(transcript, size)

    def _drop(self, key: object) -> int:
        _, size = self._kept.pop(key, (None, 0))
        self._total -= size
        return size

    def unread(self, wanted: Callable[[str, int], bool]) -> Iterator[tuple[str, bytes]]:
        """Each host with a text of its, once. `wanted` is given a host and a size."""
        with self.lock:
            chosen = [each for each, size in self._kept.values() if wanted(each.host, size)]
        for transcript in chosen:
            with self.lock:
                self._drop(transcript.key)
                text = transcript.take()
            yield transcript.host, text
            if joined := _joined_deltas(text):
                yield transcript.host, joined


def _unpacked(decoder: Decompressor, data: bytes, most: int) -> bytes:
    text = bytearray()
    with suppress(CompressionError):
        for part in decoder.feed(data):
            text += part
            if len(text) > most:
                break
    return bytes(text)


def _joined_deltas(text: bytes) -> bytes:
    """A model streams its text a few characters to an event, each time in the same field."""
    fields: defaultdict[tuple[object, ...], list[str]] = defaultdict(list)
    for event in _EVENT.finditer(text):
        with suppress(ValueError, RecursionError):
            _gather(msgspec.json.decode(event[1]), (), fields)
    if text.startswith(b"[{"):  # Gemini's stream, without `alt=sse`, is one array of its events.
        with suppress(ValueError, RecursionError):
            _gather(msgspec.json.decode(text), (), fields)
    texts = ("".join(parts) for parts in fields.values() if len(parts) > 1)
    return "\n\n".join(texts).encode(errors="replace")


def _gather(
    value: object, path: tuple[object, ...], fields: defaultdict[tuple[object, ...], list[str]]
) -> None:
    if isinstance(value, str):
        fields[path].append(value)
    elif isinstance(value, list) and len(path) < _DEEPEST:
        for each in value:
            _gather(each, path, fields)
    elif isinstance(value, dict) and len(path) < _DEEPEST:
        # Blocks of one answer are told apart by a number, and kinds of event by a type.
        marks = (value.get(name) for name in ("index", "type", "item_id"))
        block = tuple(mark for mark in marks if isinstance(mark, int | str))
        for name, each in value.items():
            _gather(each, (*path, (block, name)), fields)
