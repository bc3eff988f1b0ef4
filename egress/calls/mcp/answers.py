"""What a server sends back, without the tools that the rules refuse."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from egress.calls.event_stream import MAX_EVENT_BYTES, Event, EventStream, EventTooLarge
from egress.policy.decision import Reason, Refused, refuse
from egress.policy.parts import Download

MAX_UNSENT_BYTES = 2**20
"""Of the gateway's own errors that wait for a client to read its stream."""

IsHidden = Callable[[str], bool]

_ONLY_COMMENTS = re.compile(rb"(?:(?::[^\r\n]*+)?[\r\n])++")
_LONGEST_COMMENT = 4096
"""Of those that pass before their event is whole. It keeps the cost of looking linear."""


class _Tool(Struct):
    name: str


def without_tools(data: bytes, is_hidden: IsHidden) -> bytes:
    """A message or a batch. If it lists no hidden tool, or cannot be read, it is unchanged.

    A list is known by its shape, since it may come on a stream whose request asked for nothing.
    """
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        if not data.lstrip().startswith(b"["):
            return _message_without_tools(data, is_hidden)
        batch = [bytes(each) for each in msgspec.json.decode(data, type=list[Raw])]
        shown = [_message_without_tools(each, is_hidden) for each in batch]
        if shown != batch:
            return b"[%s]" % b",".join(shown)
    return data


def _message_without_tools(data: bytes, is_hidden: IsHidden) -> bytes:
    """`Raw` keeps every other value as the server wrote it."""
    with suppress(KeyError, msgspec.ValidationError):
        message = msgspec.json.decode(data, type=dict[str, Raw])
        result = msgspec.json.decode(message["result"], type=dict[str, Raw])
        tools = msgspec.json.decode(result["tools"], type=list[Raw])
        shown = [tool for tool in tools if not _names_one(tool, is_hidden)]
        if len(shown) < len(tools):
            return msgspec.json.encode(message | {"result": result | {"tools": shown}})
    return data


def _names_one(tool: Raw, is_hidden: IsHidden) -> bool:
    try:
        return is_hidden(msgspec.json.decode(tool, type=_Tool).name)
    except (ValueError, msgspec.DecodeError):
        return False


class JsonAnswer(Download):
    """Holds the answer to a `tools/list` whole."""

    rewrites = may_issue = True

    def __init__(self, is_hidden: IsHidden) -> None:
        self._is_hidden = is_hidden
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        self._held += chunk
        if len(self._held) > MAX_EVENT_BYTES:
            raise _too_large()
        return b""

    def finish(self) -> Iterable[bytes]:
        yield without_tools(bytes(self._held), self._is_hidden)


class StreamedAnswer(Download):
    """Passes each event on once it is whole, and can put the gateway's own between two."""

    rewrites = live = may_issue = True

    def __init__(
        self, is_hidden: IsHidden, on_endpoint: Callable[["StreamedAnswer", str], None]
    ) -> None:
        self._is_hidden = is_hidden
        self._on_endpoint = on_endpoint
        self._events = EventStream()
        self._held_size = 0
        self._unsent = b""
        self._wake: Callable[[], None] = lambda: None

    def wake_by(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def add(self, message: bytes) -> bool:
        """Sends one line of JSON as if the server had. False if too much is waiting already."""
        if len(self._unsent) + len(message) > MAX_UNSENT_BYTES:
            return False
        self._unsent += b"event: message\ndata: %s\n\n" % message
        self._wake()
        return True

    def feed(self, chunk: bytes) -> bytes:
        try:
            events = self._events.feed(chunk)
        except EventTooLarge:
            raise _too_large() from None
        self._held_size += len(chunk) - sum(len(event.raw) for event in events)
        # A comment that keeps the connection alive need not be followed by a blank line.
        if self._held_size <= _LONGEST_COMMENT and _ONLY_COMMENTS.fullmatch(self._events.rest):
            events.append(self._events.finish())
            self._held_size = 0
        own, self._unsent = self._unsent, b""
        return own + b"".join(map(self._shown, events))

    def finish(self) -> Iterable[bytes]:
        yield self.feed(b"") + self._shown(self._events.finish())

    def _shown(self, event: Event) -> bytes:
        if not event.data:
            return event.raw
        if event.name == b"endpoint":
            self._on_endpoint(self, event.data.decode(errors="replace"))
        data = without_tools(event.data, self._is_hidden)
        return event.raw if data == event.data else _with_data(event, data)


def _with_data(event: Event, data: bytes) -> bytes:
    """Its other lines stay, since a client resumes a stream by the `id`."""
    lines, unwritten = [], b"".join(b"data: %s\n" % line for line in data.split(b"\n"))
    for line in event.raw.removeprefix(b"\xef\xbb\xbf").splitlines():
        if line.partition(b":")[0] == b"data":
            lines.append(unwritten)
            unwritten = b""
        else:
            lines.append(line + b"\n")
    return b"".join(lines)


def _too_large() -> Refused:
    size = f"{MAX_EVENT_BYTES // 2**20} MiB"
    message = f"a message from the MCP server is larger than {size}, so it cannot be read for tools"
    return refuse(Reason.UNINSPECTABLE, message)
