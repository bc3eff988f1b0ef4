"""The two sides of a connection that the policy has relayed unread."""

from collections.abc import Callable
from functools import partial

from egress.gateway.wire import ClientGone, Confirmation, Target

from .channel import Channel
from .dial import Dialler, failure
from .tls import describe


class Pipe:
    def __init__(self, channel: Channel, error: Callable[[str], Exception]) -> None:
        self._channel = channel
        self._error = error
        self._ended = False

    async def read(self) -> bytes:
        try:
            return await self._channel.read()
        except OSError as error:
            raise self._error(describe(error)) from None

    async def write(self, data: bytes) -> None:
        await self._channel.drain()
        if self._ended or self._channel.socket.lost:
            raise self._error("the connection is closed")
        self._channel.write(data)

    def end(self) -> None:
        self._ended = True
        self._channel.end()

    def abort(self) -> None:
        self._ended = True
        self._channel.close()


class ClientPipe(Pipe):
    def __init__(self, channel: Channel, dialler: Dialler) -> None:
        super().__init__(channel, ClientGone)
        self._dialler = dialler
        self._origins: list[Pipe] = []

    def hold_until(self, confirmation: Confirmation) -> None:
        self._channel.socket.hold_until(confirmation)

    async def dial(self, target: Target) -> Pipe:
        self._origins.append(Pipe(await self._dialler.connect(target), partial(failure, target)))
        return self._origins[-1]

    def finish(self) -> None:
        for pipe in (self, *self._origins):
            pipe.abort()
