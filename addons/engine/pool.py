"""Connections to origins, kept for the next request with the very same Target."""

import asyncio
import time
from enum import Enum, auto
from typing import NamedTuple

from egress.gateway.wire import Target
from egress.policy.headers import Headers, header

from .channel import Channel, Signal
from .dial import Dialler, ProtocolRejected
from .guard import Guard
from .limits import FRESH_SECONDS, IDLE_SECONDS, MAX_IDLE_ORIGINS
from .repairs.http1 import Http1Client
from .repairs.http2 import Http2Client
from .session import Session
from .tls import TlsChannel


class Use(Enum):
    """A client on HTTP/2 may need it end to end, as gRPC does. For the rest HTTP/1 is cheaper."""

    HTTP1 = auto()
    HTTP2 = auto()
    WEBSOCKET = auto()


# Our own lists: what a client offered never goes upstream.
_OFFERS = {Use.HTTP1: ("http/1.1",), Use.HTTP2: ("h2", "http/1.1"), Use.WEBSOCKET: ("http/1.1",)}

# These log the connection in, not the request (RFC 4559 section 6).
_CONNECTION_LOGINS = (b"ntlm", b"negotiate", b"kerberos")


class PoolKey(NamedTuple):
    target: Target
    use: Use
    owner: "ClientPool | None"
    """The one client that may use the connection, since it has logged in on it."""


class OriginSession(Session):
    layer: Http1Client | Http2Client

    def __init__(self, channel: Channel, pool: "Pool", key: PoolKey) -> None:
        self.key = key
        self.used = False
        self.spoke = False
        """Whether anything has come since the last request was sent."""
        self._pool = pool
        http2 = isinstance(channel, TlsChannel) and channel.http2
        super().__init__(channel, Http2Client() if http2 else Http1Client())

    def take_in(self, data: bytes) -> None:
        self.spoke = True
        super().take_in(data)

    def release(self, stream_id: int) -> None:
        super().release(stream_id)
        if self.exchanges or self.closed:
            return
        if self.key.owner and self.key.owner.closed:
            self.close("its client has left")
        else:
            self._pool.keep(self)


class Pool:
    def __init__(self, dialler: Dialler, guard: Guard) -> None:
        self.dialler = dialler
        self._guard = guard
        self._sessions: dict[PoolKey, list[OriginSession]] = {}
        self._idle: dict[OriginSession, float] = {}
        """Since when, the oldest first."""
        self._opening: dict[PoolKey, Signal] = {}
        self._sweep: asyncio.TimerHandle | None = None

    async def take(self, key: PoolKey, repeatable: bool) -> OriginSession:
        """A connection with room for a request, which the caller must send before it waits."""
        if session := self._find(key, repeatable):
            return session
        if key.use is not Use.HTTP2:
            return await self.open(key)
        # A burst of streams shares the first one's connection, if that turns out to be HTTP/2.
        if opening := self._opening.get(key):
            await opening.wait()
            return self._find(key, repeatable) or await self.open(key)
        self._opening[key] = Signal()
        try:
            return await self.open(key)
        finally:
            self._opening.pop(key).notify()

    def _find(self, key: PoolKey, repeatable: bool) -> OriginSession | None:
        for session in reversed(self._sessions.get(key, ())):
            if session.closed or not session.layer.has_room:
                continue
            if not session.http2:
                if session.exchanges or not session.socket.quiet:
                    continue
                stale = time.monotonic() - self._idle[session] > FRESH_SECONDS
                # A login goes on only on the connection that it began on.
                if stale and not (repeatable or key.owner):
                    continue
            self._idle.pop(session, None)
            return session
        return None

    async def open(self, key: PoolKey) -> OriginSession:
        target, use, _ = key
        tunnel = use is Use.WEBSOCKET
        try:
            channel = await self.dialler.connect(target, protocols=_OFFERS[use], tunnel=tunnel)
        except ProtocolRejected:
            if use is not Use.HTTP1:
                raise
            channel = await self.dialler.connect(target, protocols=("h2",))
        session = OriginSession(channel, self, key)
        self._sessions.setdefault(session.key, []).append(session)
        self._guard.spawn(self._run(session), channel.socket.reset)
        return session

    async def _run(self, session: OriginSession) -> None:
        try:
            await session.run()
        finally:
            self._idle.pop(session, None)
            self._sessions[session.key].remove(session)
            if not self._sessions[session.key]:
                del self._sessions[session.key]

    def keep(self, session: OriginSession) -> None:
        self._idle[session] = time.monotonic()
        if len(self._idle) > MAX_IDLE_ORIGINS:
            self._drop(next(iter(self._idle)))
        if not self._sweep:
            self._sweep = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._drop_old)

    def _drop_old(self) -> None:
        self._sweep = None
        for session, since in list(self._idle.items()):
            if (left := since + IDLE_SECONDS - time.monotonic()) > 0:
                self._sweep = asyncio.get_running_loop().call_later(left, self._drop_old)
                return
            self._drop(session)

    def drop_idle_of(self, owner: "ClientPool") -> None:
        for session in [each for each in self._idle if each.key.owner is owner]:
            self._drop(session)

    def _drop(self, session: OriginSession) -> None:
        del self._idle[session]
        session.close("it was idle")


class ClientPool:
    """The pool as one connection of the workload's sees it: what it logs in on is its alone."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._logged_in: set[Target] = set()
        self.closed = False

    async def take(
        self, target: Target, use: Use, headers: Headers, *, repeatable: bool, fresh: bool
    ) -> OriginSession:
        if (header(headers, b"authorization") or b"").lower().startswith(_CONNECTION_LOGINS):
            self._logged_in.add(target)
        key = PoolKey(target, use, self if target in self._logged_in else None)
        return await (self._pool.open(key) if fresh else self._pool.take(key, repeatable))

    def close(self) -> None:
        self.closed = True
        if self._logged_in:
            self._pool.drop_idle_of(self)
