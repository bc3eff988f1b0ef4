"""Two guards that stand behind others, so that no real client can be made to reach them."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from mitmproxy import connection
from mitmproxy.test import taddons

from egress.addons.stock import Egress
from egress.gateway.addon_client import AddonClient
from egress.gateway.wire import ClientGone


@pytest.mark.parametrize(
    ("peer", "beyond_loopback", "arrives"),
    [("192.0.2.1", False, []), ("192.0.2.1", True, [b"GET"]), ("127.0.0.1", False, [b"GET"])],
)
def test_a_stranger_accepted_before_the_move_to_loopback_reaches_no_gateway(
    peer, beyond_loopback, arrives
):
    """The peer's address is only a value here. The one socket is the stand-in gateway's."""
    received = []

    async def gateway(reader, writer):
        received.append(await reader.read())
        writer.close()

    async def connect():
        client = connection.Client(peername=(peer, 1), sockname=("127.0.0.1", 2))
        near = SimpleNamespace(reader=asyncio.StreamReader(), writer=Mock())
        near.reader.feed_data(b"GET")
        near.reader.feed_eof()
        handler = Mock(client=client, transports={client: near}, handle_hook=AsyncMock())
        async with await asyncio.start_server(gateway, "127.0.0.1", 0) as server:
            with taddons.context():
                addon = Egress()
                addon._proxy = SimpleNamespace(port=server.sockets[0].getsockname()[1])
                addon._beyond_loopback = beyond_loopback
                await addon.hand_over(handler)

    asyncio.run(connect())
    assert received == arrives


@pytest.mark.parametrize("passed", [False, True])
def test_only_a_request_that_the_scripts_passed_is_dialled(passed):
    client = Mock(dial=AsyncMock())
    scripted = AddonClient(client, Mock())
    scripted.passed = passed
    with suppress(ClientGone):
        asyncio.run(scripted.dial(Mock(), b"GET", b"/", (), False))
    assert client.dial.called is passed
