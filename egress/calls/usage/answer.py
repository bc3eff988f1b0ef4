"""Reads a copy of an answer's body, be it JSON or a stream of events, packed or not."""

from egress.calls.event_stream import MAX_EVENT_BYTES, Event, EventStream, EventTooLarge
from egress.calls.usage.reports import Report, documents_in
from egress.compression import CompressionError, Decompressor

MAX_EVENTS = 1_000_000
"""Of one answer. An event holds at least a token, and no model writes so many."""
MAX_UNPACKED = 2**30
"""Of one answer, since it is unpacked on the event loop."""


class _Unreadable(Exception):
    pass


class AnswerReader:
    """Nothing here raises: an answer that cannot be read still goes to the client."""

    def __init__(self, report: Report, encoding: str) -> None:
        self._report = report
        self.is_readable = True
        self._events: EventStream | None = None
        self._held = bytearray()
        self._count = self._size = 0
        try:
            self._decompressor = Decompressor(encoding)
        except CompressionError:
            self.is_readable = False

    def feed(self, chunk: bytes) -> None:
        if not self.is_readable:
            return
        try:
            for piece in self._decompressor.feed(chunk):
                self._take(piece)
        except (CompressionError, EventTooLarge, _Unreadable):
            self.is_readable, self._events, self._held = False, None, bytearray()

    def finish(self) -> None:
        """At its end, or where it was cut."""
        if self._events:
            self._read_event(self._events.finish())
        elif self._held:
            self._report.has_ended |= self._read(bytes(self._held))
            if not (self._report.tokens or self._report.failed):
                self._report.written = len(self._held)
        self._events, self._held = None, bytearray()

    def _take(self, piece: bytes) -> None:
        self._size += len(piece)
        if not (self._events or self._held):
            # By its content, since not every server labels a stream.
            piece = piece.lstrip()
            if piece and piece[0] not in b"{[":
                self._events = EventStream()
        if not self._events:
            self._held += piece
        events = self._events.feed(piece) if self._events else []
        self._count += len(events)
        too_long = self._count > MAX_EVENTS or self._size > MAX_UNPACKED
        if too_long or len(self._held) > MAX_EVENT_BYTES:
            raise _Unreadable
        for event in events:
            self._read_event(event)

    def _read_event(self, event: Event) -> None:
        if event.data is None:
            # What is neither JSON nor events, such as audio, is all the model's work.
            is_framing = event.raw.lstrip().startswith((b":", b"event:", b"id:", b"retry:"))
            if not (is_framing or self._report.is_final):
                self._report.add_written(len(event.raw.strip()))
        elif event.data == b"[DONE]":
            self._report.has_ended = True
        else:
            self._read(event.data)

    def _read(self, data: bytes) -> bool:
        """Whether it is whole JSON."""
        documents = documents_in(data)
        # Half an event after the last figures, as at a cut, takes nothing from them.
        if documents is None and not self._report.is_final:
            self._report.add_written(len(data))
        for document in documents or ():
            self._report.read(document)
        return documents is not None
