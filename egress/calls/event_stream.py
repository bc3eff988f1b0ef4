"""Splits a stream of server-sent events (HTML Standard, section 9.2) as it arrives."""

import re

from msgspec import Struct

MAX_EVENT_BYTES = 16 * 2**20
"""Of one event, which is held until it is whole."""

_BLANK_LINE = re.compile(rb"(?:\n[\n\r]|\r\r)(?:(?<=\r)\n)?")
"""The last byte of one line's end, and then another line's end."""
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventTooLarge(Exception):
    """The stream cannot be read any further."""


class Event(Struct, frozen=True, gc=False):
    raw: bytes
    """As it came, with the blank line that ends it."""
    data: bytes | None
    """Its `data` lines, joined. None if it has none, as with a comment."""
    name: bytes = b""
    """Its `event` field."""


class EventStream:
    """Every event's `raw` in turn, and then `rest`, are exactly the bytes that were fed."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._held = bytearray()
        self._at_the_start = True

    @property
    def rest(self) -> bytes:
        """What no blank line has ended yet. At the stream's end, a client should drop it."""
        return bytes(self._held)

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes. Raises EventTooLarge."""
        held, events, start = self._held, [], 0
        searched = max(len(held) - 1, 0)
        held += chunk
        for blank in _BLANK_LINE.finditer(held, searched):
            if blank.end() - start > self._limit:
                raise EventTooLarge
            events.append(self._event(bytes(held[start : blank.end()])))
            start = blank.end()
        del held[:start]
        if len(held) > self._limit:
            raise EventTooLarge
        return events

    def finish(self) -> Event:
        """`rest` as an event, since some clients do take one that no blank line ends."""
        raw, self._held = self.rest, bytearray()
        return self._event(raw)

    def _event(self, raw: bytes) -> Event:
        text = raw.removeprefix(_BYTE_ORDER_MARK) if self._at_the_start else raw
        self._at_the_start = False
        data, name = [], b""
        for line in text.splitlines():
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.removeprefix(b" ")
        return Event(raw, b"\n".join(data) if data else None, name)
