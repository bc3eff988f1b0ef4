"""A WebSocket's messages count against the budget. tests/e2e has their scanning and scrubbing."""

import asyncio
from dataclasses import dataclass, field

import pytest

from egress.gateway.wire import Close, Message, Response
from tests.gateway.conftest import FarSide

UPGRADE = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))


@dataclass
class Socket:
    """Gives its messages and closes; with None for them it waits for the other side's close."""

    messages: list | None = None
    sent: list = field(default_factory=list)
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    async def receive(self):
        if self.messages is None:
            await self.closed.wait()
        return Message(self.messages.pop(0), text=True) if self.messages else Close(1000)

    async def send(self, message):
        self.sent.append(message.data)
        if isinstance(message, Close):
            self.closed.set()

    def close(self, code, reason=""):
        self.code = code


@pytest.mark.parametrize(
    ("message", "count", "cut"),
    [(b"some words", 80, False), (b"some words", 101, True), (b"", 800, False), (b"", 1001, True)],
)
def test_even_empty_messages_use_up_the_budget(rig, monkeypatch, message, count, cut):
    async def agree(_):
        return Response(101, b"", UPGRADE, False)

    gateway = rig({"allow": [{"host": "api.test", "max_upload": "1000B"}]})
    client = gateway.client("api.test", headers=UPGRADE)
    near, far = Socket([message] * count), Socket()
    client.websocket = lambda: near
    monkeypatch.setattr(FarSide, "response", agree)
    monkeypatch.setattr(FarSide, "websocket", lambda _: far, raising=False)
    gateway.run(gateway.gateway.serve(client))
    assert (len(far.sent) < count, near.code) == (cut, 1008 if cut else 1000)
    assert gateway.records("response")[0]["reason"] == ("budget-exceeded" if cut else None)
