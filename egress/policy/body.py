"""Rules on what a request asks for: the one interface between a body format and the gateway.

Nothing here does I/O. `egress/gateway/calls.py` is the step of a request's path that uses it.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import Struct

from egress.compression import CompressionError, Decompressor
from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.headers import Headers, header
from egress.policy.parts import Download, OwnRequest, Reply
from egress.policy.request import Request
from egress.records import Call

MAX_CALL_BYTES = 64 * 2**20
"""Of a body or a message that is decided on, packed or not. The model APIs take 20 to 50 MB."""
MAX_JSON_PARTS = 1_000_000
"""Lists, objects and commas outside text. Each costs a hundred times its one byte in memory."""
MAX_NAME = 200
"""Of a model's, a tool's or a field's name. A name goes into the log and into refusals."""

_UTF8 = (b"=utf-8", b"=utf8", b"=us-ascii")


def unreadable(why: str) -> Refused:
    """`why` completes "this rule decides on the body, and"."""
    return refuse(Reason.UNINSPECTABLE, f"this rule decides on the body, and {why}.")


def too_large() -> Refused:
    return unreadable(f"it is larger than {MAX_CALL_BYTES // 2**20} MiB")


class Sent:
    """A request with its whole body, or one whole message of a WebSocket. Each is read once."""

    def __init__(self, request: Request, body: bytes, *, is_message: bool = False) -> None:
        self.request = request
        self.body = body
        """As it came."""
        self.is_message = is_message
        self.calls: tuple[Call, ...] = ()
        """What the checks so far have found that it asks for."""

    @cached_property
    def data(self) -> bytes:
        """With its Content-Encoding undone. Raises Refused."""
        encoding = header(self.request.headers, b"content-encoding")
        if self.is_message or not encoding:
            return self.body
        pieces, size = [], 0
        try:
            decompressor = Decompressor(encoding.decode("latin-1"))
            for piece in decompressor.feed(self.body):
                if (size := size + len(piece)) > MAX_CALL_BYTES:
                    raise too_large()
                pieces.append(piece)
            decompressor.finish()
        except CompressionError as error:
            raise unreadable(str(error)) from None
        return b"".join(pieces)

    @property
    def utf8(self) -> bytes:
        """`data`, unless a server would be told to read it in another charset. Raises Refused."""
        kind = b"" if self.is_message else header(self.request.headers, b"content-type") or b""
        for charset in b"".join(kind.lower().split()).split(b"charset")[1:]:
            if charset.split(b";")[0].replace(b'"', b"") not in _UTF8:
                raise unreadable("its Content-Type names a charset other than UTF-8")
        return self.data

    @cached_property
    def json(self) -> Any:
        """Shared by all checks, so none may change it. Raises Refused."""
        return read_json(self.utf8)


def read_json(data: bytes) -> Any:
    """Only JSON that every server reads alike. Raises Refused."""
    # At its densest, as in `[],[],`, JSON has two parts in three bytes.
    if 2 * len(data) > 3 * MAX_JSON_PARTS and _has_too_many_parts(data):
        raise unreadable(f"its JSON has more than {MAX_JSON_PARTS:,} parts")
    import jiter  # Most runs read no body.

    # It is three times as fast. What it refuses is read again: to tell why, and since a text
    # that a client has cut in the middle of an emoji is honest.
    with suppress(ValueError):
        return jiter.from_json(data, catch_duplicate_keys=True, cache_mode="keys")
    try:
        return json.loads(data.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise unreadable("its JSON is nested too deeply") from None
    except ValueError:
        raise unreadable("it is not JSON in UTF-8") from None


def _has_too_many_parts(data: bytes) -> bool:
    if sum(map(data.count, (b"[", b"{", b","))) <= MAX_JSON_PARTS:
        return False
    bare = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if bare.count(b'"') > 4 * MAX_JSON_PARTS:
        return True
    outside_text = b"".join(bare.split(b'"')[::2])
    return sum(map(outside_text.count, (b"[", b"{", b","))) > MAX_JSON_PARTS


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise unreadable("its JSON repeats a key, so it could be read in two ways")
    return found


def member(found: Mapping[str, Any], name: str) -> Any:
    """The value of a key that a decision hangs on, or None. Raises Refused.

    Go's, C#'s and other servers take `Name` for `name`, and C's end a key at a NUL.
    """
    folded = name.casefold()
    for key in found:
        if key != name and key.partition("\0")[0].casefold() == folded:
            raise unreadable(f"its JSON spells the key {name} in another way")
    return found.get(name)


class Ask(Struct, frozen=True):
    """A call that may be made only if a person approves it."""

    place: int
    """Among the body's messages."""
    call: Call
    arguments: Any
    refusal: Decision
    """What stands without an approval."""


class Verdict(Struct, frozen=True, kw_only=True):
    """What one check makes of what is sent."""

    calls: tuple[Call, ...] = ()
    """What it asks for, for the log. A refused call comes first."""
    refusal: Decision | None = None
    body: bytes | None = None
    """What is to leave in its place, not packed. The check must pass that as it is."""
    lookup: OwnRequest | None = None
    """With a refusal: the gateway makes this request after a clean scan, and then asks again."""
    asks: tuple[Ask, ...] = ()
    """A check gives these with no refusal. `decide_on_body` adds one, which only they can lift."""
    notice: str | None = None
    """With a `body`: what the user is told of the change."""


class BodyCheck(ABC):
    """One body format under its rules, for one request. It is asked again if a scan redacts."""

    @property
    def is_slow(self) -> bool:
        """Its next decision may take long whatever the body's size, as it loads a library."""
        return False

    ceiling: str | None = None
    """The file of the ceiling whose rules these are."""

    @abstractmethod
    def decide(self, sent: Sent) -> Verdict:
        """For every request, even one with no body, and each message. May raise Refused."""

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        """As `Route.incoming`."""
        return headers, None

    def incoming_message(self) -> Callable[[bytes], bytes] | None:
        """What changes each whole message that a WebSocket's origin sends."""
        return None

    def refusal(self, decision: Decision) -> Reply | None:
        """Any refusal of this request, in the protocol's own form."""
        return None

    def last_message(self, decision: Decision) -> bytes | None:
        """What tells a WebSocket's client of a refused message, before it is closed."""
        return None
