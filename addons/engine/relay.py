"""The two sides of a connection that the policy has relayed unread."""

from egress.gateway.wire import ClientGone, Target

from .channel import Channel
from .dial import Dialler, failure
from .tls import describe


class Pipe:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._ended = False

    def error(self, fault: str) -> Exception:
        raise NotImplementedError

    async def read(self) -> bytes:
        try:
            return await self._channel.read()
        except OSError as error:
            raise self.error(describe(error)) from None

    async def write(self, data: bytes) -> None:
        await self._channel.drain()
        if self._ended or self._channel.socket.lost:
            raise self.error("the connection is closed")
        self._channel.write(data)

    def end(self) -> None:
        self._ended = True
        self._channel.end()

    def abort(self) -> None:
        self._ended = True
        self._channel.close()


class OriginPipe(Pipe):
    def __init__(self, channel: Channel, target: Target) -> None:
        super().__init__(channel)
        self._target = target

    def error(self, fault: str) -> Exception:
        return failure(self._target, fault)


class ClientPipe(Pipe):
    def __init__(self, channel: Channel, dialler: Dialler) -> None:
        super().__init__(channel)
        self._dialler = dialler
        self._origins: list[OriginPipe] = []

    def error(self, fault: str) -> Exception:
        return ClientGone(fault)

    async def dial(self, target: Target) -> OriginPipe:
        self._origins.append(OriginPipe(await self._dialler.connect(target), target))
        return self._origins[-1]

    def finish(self) -> None:
        for pipe in (self, *self._origins):
            pipe.abort()
