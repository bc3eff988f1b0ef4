"""What the gateway and the process that runs mitmproxy scripts say to each other.

The gateway listens on a Unix socket and the scripts' process dials it, so that process needs no
network and no folder that it can write. Its first connection stays silent, and ends only when one
side dies. The rest come in pairs, one pair for each request. On the first of a pair the request
goes to the scripts and comes back as they left it; on the second the response does. Two
connections let either direction wait for a slow reader without holding up the other.

Each way, a message is a head, any amount of Data, and an End. A WebSocket's frames follow the head.
"""

import asyncio
from contextlib import suppress

import msgspec
from msgspec import Struct

from egress.gateway.wire import Frame, Response
from egress.policy.headers import Headers
from egress.policy.request import RawRequest

MAX_PART = 16 * 2**20
"""Room for the longest WebSocket message that a script is given, and for what it adds."""
DATA_PART = 2**20
_LENGTH_BYTES = 4


class RequestHead(Struct, frozen=True, tag=True):
    request: RawRequest


class Data(Struct, frozen=True, tag=True):
    data: bytes


class End(Struct, frozen=True, tag=True):
    trailers: Headers = ()


class Stopped(Struct, frozen=True, tag=True):
    """In place of the next part: a script raised, killed the flow, or answered it."""

    message: str
    source: str | None = None
    """The script's `file:line`."""
    failed: bool = True
    answered: bool = False
    """The script's own response follows, on the other connection."""


Part = RequestHead | Response | Data | End | Stopped | Frame

BROKEN = Stopped("the addons' process did not pass it on")
_decode = msgspec.msgpack.Decoder(Part).decode


class AddonPipe:
    """One connection. It never raises: once it is broken, sends are lost and reads give BROKEN."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._due: int | None = None

    async def receive(self) -> Part:
        """It may be cancelled without loss."""
        try:
            if self._due is None:
                self._due = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            if self._due > MAX_PART:
                return BROKEN
            data, self._due = await self._reader.readexactly(self._due), None
            part: Part = _decode(data)
        except (EOFError, OSError, msgspec.DecodeError):
            return BROKEN
        return part

    def post(self, part: Part) -> None:
        """Sends a small part without waiting."""
        data = msgspec.msgpack.encode(part)
        if not self._writer.is_closing():
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def send(self, part: Part) -> None:
        self.post(part)
        with suppress(OSError):
            await self._writer.drain()

    async def write(self, data: bytes) -> None:
        for at in range(0, len(data), DATA_PART):
            await self.send(Data(data[at : at + DATA_PART]))

    def close(self) -> None:
        self._writer.transport.abort()
