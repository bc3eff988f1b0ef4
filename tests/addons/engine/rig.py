"""The engine on a thread, behind a gateway that passes everything and remembers what it was told.

The engine's promises are tested apart from any policy; tests/e2e has the two together.
"""

import asyncio
import threading
import time
from collections import namedtuple
from contextlib import suppress
from types import SimpleNamespace

import uvloop

from egress.addons.engine.listeners import Listeners
from egress.gateway.side_work import both
from egress.gateway.wire import ClientGone, Close, Response, Target, UpstreamFailure
from egress.policy.headers import header, without
from tests.addons.engine.peers import ORIGIN_CA, TIMEOUT, H2Peer, Peer

TurnedAway = namedtuple("TurnedAway", "protocol name port reason message payload")


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def settled(count):
    """The value at which a count stops growing."""
    last = None
    while last != (last := count()) or not last:
        time.sleep(0.4)
    return last


async def answer(client, status, body=b""):
    client.respond(Response(status, b"", ((b"Content-Length", b"%d" % len(body)),), bool(body)))
    await client.write(body)
    client.end()


class PassingGateway:
    def __init__(self, **launch):
        defaults = {"listen_host": "127.0.0.1", "listen_port": 0, "trusted_pem": ORIGIN_CA.pem}
        unset = {"network": None, "proxy_password": None, "authority": None}
        start = SimpleNamespace(name=None)
        self.launch = SimpleNamespace(run="test", start=start, **defaults | unset | launch)
        self.ports = frozenset()
        self.target = self.unconfirmed = None
        self.relayed = {}
        self.names = {}
        self.requests, self.relays, self.questions, self.turned = [], [], [], []
        self.cancelled = 0
        self.failures = []

    def admits(self, address):
        return True

    def confirmation(self):
        return self.unconfirmed

    def name_at(self, address, port):
        return self.names.get(address)

    def relay_protocol(self, name, port):
        return self.relayed.get(name)

    def turned_away(self, protocol, name, port, reason, message, payload=b""):
        self.turned.append(TurnedAway(protocol, name, port, reason, message, payload))

    async def left_idle(self, protocol, name, port, message, payload, saw_certificate):
        self.turned_away(protocol, name, port, None, message, payload)

    def dns(self, name, type):
        self.questions.append((name, type))
        return self.launch.listen_host if type == "A" else None

    async def serve(self, client):
        self.requests.append(client.request)
        try:
            await self.carry(client)
        except UpstreamFailure as failure:
            self.failures.append(failure)
            if not client.responded:
                await answer(client, failure.status, str(failure).encode())
        except (ClientGone, asyncio.CancelledError):
            self.cancelled += 1

    async def carry(self, client):
        request = client.request
        headers = ((b"Host", self.target.host.encode()), *without(request.headers, {b"host"}))
        origin = await client.dial(
            self.target, request.method, request.target, headers, request.has_body
        )

        async def up():
            with suppress(UpstreamFailure):
                while part := await client.read():
                    await origin.write(part)
                origin.end(client.trailers)

        async def down():
            while (response := await origin.response()).interim:
                client.inform(response)
            client.respond(response)
            if response.status == 101:
                near, far = client.websocket(), origin.websocket()
                await both(_messages(near, far), _messages(far, near))
            else:
                while part := await origin.read():
                    await client.write(part)
                client.end(origin.trailers)
            return True

        await (down() if header(headers, b"upgrade") else both(up(), down()))

    async def relay(self, client, name, port, sni):
        self.relays.append((name, port, sni))
        with suppress(ClientGone, UpstreamFailure):
            origin = await client.dial(self.target)
            await both(_bytes(client, origin), _bytes(origin, client))


async def _messages(source, sink):
    while not isinstance(frame := await source.receive(), Close):
        await sink.send(frame)
    sink.close(frame.code, frame.data.decode())
    source.close(frame.code)
    return True


async def _bytes(source, sink):
    while data := await source.read():
        await sink.write(data)
    sink.end()


class Rig:
    def __init__(self, gateway):
        self.gateway = gateway
        self.peers = []
        self.loop = uvloop.new_event_loop()
        self.engine = Listeners(gateway)
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def start(self):
        self.ready = asyncio.run_coroutine_threadsafe(self.engine.start(), self.loop).result()
        return self

    def stop(self):
        for peer in self.peers:
            peer.close()
        asyncio.run_coroutine_threadsafe(self._wind_down(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _wind_down(self):
        self.engine.close()
        await asyncio.sleep(0.01)  # Connections that were just accepted get their start.
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def route_to(self, origin, host="origin.test", via=None):
        self.gateway.target = Target(host, origin.port, origin.tls, "127.0.0.1", via)
        return origin

    def plain(self, address=None):
        self.peers.append(Peer.connect(address or ("127.0.0.1", self.ready.port)))
        return self.peers[-1]

    def tunnel(self, target="origin.test:443"):
        peer = self.plain()
        peer.send(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        assert peer.head().startswith(b"HTTP/1.1 200 ")
        return peer

    def https(self, host="origin.test", alpn=("http/1.1",)):
        return self.tunnel(f"{host}:443").secure(self.ready.ca_pem, host, alpn)

    def http2(self, **settings):
        return H2Peer(self.https(alpn=("h2",)), client=True, **settings)
