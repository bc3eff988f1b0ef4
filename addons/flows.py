"""Shows each request that the gateway hands over to a mitmproxy's addons, as an ordinary flow.

mitmproxy's own proxy core takes no part: it goes on when a hook raises, and it has no bound on
what it holds. The hooks are called from here, and a part goes back only once they have passed it.
"""

import asyncio
import gc
import logging
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal

from mitmproxy import connection, ctx, exceptions, flow, hooks, http, websocket
from mitmproxy.addonmanager import traverse
from mitmproxy.net.http.status_codes import RESPONSES
from mitmproxy.proxy.layers.http import HttpErrorHook
from mitmproxy.proxy.layers.websocket import WebsocketEndHook, WebSocketMessageInjected
from mitmproxy.utils.human import parse_size
from msgspec import structs
from wsproto.frame_protocol import CloseReason, Opcode

from egress.gateway.addon_pipe import BROKEN, AddonPipe, Data, End, Part, RequestHead, Stopped
from egress.gateway.body_memory import BodyMemory
from egress.gateway.side_work import both
from egress.gateway.wire import Close, Message, Ping, Response
from egress.policy.headers import Headers, header
from egress.policy.hosts import bracketed
from egress.policy.normalise import normalise
from egress.policy.request import RawRequest
from egress.unix_sockets import socket_address

MAX_HELD = 8 * 2**20
"""Of one body, or of one WebSocket's messages. The gateway scans as much in one piece."""
HOLD_SECONDS = 2.0
"""A body of unknown length that is still open after this long is a stream."""
DOWNLOAD_SECONDS = 10.0
"""The longest that a response is held: pip gives up on a server that is silent for fifteen."""
STREAMS = ("text/event-stream", "application/grpc")
MAX_GARBAGE = 64 * 2**20
"""mitmproxy leaves each flow in a cycle, and Python's collector counts objects, not bytes."""
SPARE_PAIRS = 16
"""Dialled ahead, so that a request does not wait for a dial."""
RESUME_SECONDS = 0.05
"""How often an intercepted flow is looked at. mitmproxy gives no sign when one is killed."""
MESSAGE_OVERHEAD = 1024
"""What a kept message counts for beyond its content, so that empty ones are bounded too."""
SCRIPT_PACKAGE = "__mitmproxy_script__"  # As mitmproxy names its scripts' modules.
CALLED = {
    *("load", "configure", "running", "update", "done", "add_log"),
    *("requestheaders", "request", "responseheaders", "response", "error"),
    *("websocket_start", "websocket_message", "websocket_end"),
}

Side = Literal["request", "response"]


async def serve_flows(path: Path) -> bool:
    """Until the gateway goes. If this fails, the gateway sees it and stops the run."""
    spare, flows, garbage = asyncio.Semaphore(SPARE_PAIRS), set(), 0
    # One for each side: a flow keeps its request's body while it waits for room for its response.
    memory: dict[Side, BodyMemory] = {"request": BodyMemory(), "response": BodyMemory()}

    async def dial() -> AddonPipe:
        with socket_address(path) as address:
            return AddonPipe(*await asyncio.open_unix_connection(address, limit=2**18))

    async def serve(up: AddonPipe, down: AddonPipe) -> None:
        nonlocal garbage
        with closing(up), closing(down):
            head = await up.receive()
            spare.release()
            if isinstance(head, RequestHead):
                kept = await FlowDriver(head.request, up, down, memory).run()
                garbage += kept
        if garbage > MAX_GARBAGE:
            garbage = 0
            gc.collect()

    async def keep_dialling() -> bool:
        while await spare.acquire():
            flows.add(task := asyncio.create_task(serve(await dial(), await dial())))
            task.add_done_callback(flows.discard)
        return True

    async def watch(lifeline: AddonPipe) -> bool:
        return bool(await lifeline.receive())

    with suppress(ConnectionError, FileNotFoundError), closing(await dial()) as lifeline:
        await both(watch(lifeline), keep_dialling())
    return True


def warn_of_idle_hooks(scripts: Iterable[object], *also_called: str) -> None:
    for addon in traverse(scripts):
        for name in sorted(hooks.all_hooks.keys() - {*CALLED, *also_called}):
            if callable(function := getattr(addon, name, None)):
                logging.warning(
                    f"{_place(function)}: the hook {name} is never called, since connections are "
                    "the gateway's. Only the HTTP and WebSocket hooks are."
                )


class Stop(Exception):
    def __init__(self, stopped: Stopped) -> None:
        self.stopped = stopped


class FlowDriver:
    """One flow, from its request's head until the gateway closes both pipes."""

    def __init__(
        self, raw: RawRequest, up: AddonPipe, down: AddonPipe, memory: dict[Side, BodyMemory]
    ) -> None:
        self._raw = raw
        self._memory = memory
        self._charged: dict[Side, int] = dict.fromkeys(memory, 0)
        self._pipes: dict[Side, AddonPipe] = {"request": up, "response": down}
        target, now = normalise(raw)[0], time.time()
        self._target = raw.tls, target.host, target.port
        http2 = raw.authority and header(raw.headers, b"host") is None
        self._version = b"HTTP/2.0" if http2 else b"HTTP/1.1"
        local, sni = ("127.0.0.1", 0), raw.sni.decode("latin-1") if raw.sni else None
        self.flow = http.HTTPFlow(
            connection.Client(
                peername=local, sockname=local, tls=raw.tls, sni=sni, timestamp_start=now
            ),
            connection.Server(address=(target.host, target.port), tls=raw.tls),
            live=True,
        )
        self.flow.client_conn.timestamp_tls_setup = now if raw.tls else None
        self.flow.request = http.Request(
            target.host, target.port, raw.method, b"https" if raw.tls else b"http",
            raw.authority or b"", raw.target, self._version, raw.headers, None, None, now, None,
        )  # fmt: skip
        self._stopped: Stopped | None = None
        self._decider: str | None = None
        """The hook that last killed the flow or replaced its response."""
        self._complete = False
        self._one_message = asyncio.Lock()
        self._kept = 0

    async def run(self) -> int:
        """Gives the size of the bodies and messages that the flow holds."""
        proxyserver, it = ctx.master.addons.get("proxyserver"), self.flow
        try:
            # That is where `inject.websocket` looks for the flow's connection.
            with proxyserver.register_connection(it.client_conn.id, self):
                await both(self._direction("request"), self._direction("response"))
        finally:
            it.live = it.intercepted = False
            for side in self._memory:
                self._give_back(side)
            if not (self._complete or it.error):
                it.error = flow.Error((self._stopped or Stopped("it was broken off")).message)
            if it.websocket:
                it.websocket.timestamp_end = time.time()
                it.websocket.close_code = it.websocket.close_code or CloseReason.ABNORMAL_CLOSURE
                await ctx.master.addons.trigger_event(WebsocketEndHook(it))
            elif it.error:
                await ctx.master.addons.trigger_event(HttpErrorHook(it))
            await ctx.master.addons.trigger_event(hooks.UpdateHook([it]))
        return self._kept

    async def _direction(self, side: Side) -> bool:
        """Returns once the gateway is done with the request."""
        pipe = self._pipes[side]
        try:
            await (self._request() if side == "request" else self._response())
        except Exception as error:
            stopped = error.stopped if isinstance(error, Stop) else _failure(error, None, side)
            if stopped is BROKEN:
                return True
            self._stopped = stopped
            pipe.post(stopped)
        while await pipe.receive() is not BROKEN:
            pass
        return True

    async def _request(self) -> None:
        await self._hook("requestheaders")
        if not await self._pass_message("request", self._raw.has_body):
            await self._answer()
            return
        while True:  # What is left of a body that a script replaced is dropped here.
            await self._pass_frames("request")

    async def _response(self) -> None:
        head, it = await self._receive("response"), self.flow
        assert isinstance(head, Response)
        phrase = head.phrase or RESPONSES.get(head.status, "").encode()
        it.response = http.Response(
            self._version, head.status, phrase, head.headers, None, None, time.time(), None
        )
        await self._hook("responseheaders")
        if head.status == 101:
            await self._websocket()
        else:
            await self._pass_message("response", head.has_body)
        self._complete = True

    async def _answer(self) -> None:
        """A script has answered, so nothing leaves. The gateway records that first."""
        self._pipes["request"].post(self._verdict("answered it", answered=True))
        try:
            await self._hook("responseheaders")
            await self._pass_message("response", has_body=True, arrives=False)
            self._complete = True
        except Stop as stop:
            self._pipes["response"].post(stop.stopped)
            raise

    async def _pass_message(self, side: Side, has_body: bool, arrives: bool = True) -> bool:
        """Sends a head and a body back. False, with nothing sent, if a script answered instead.

        A body that cannot be held has its hook called first, with no content. Otherwise a workload
        could get past a script's check of the URL or the headers by padding or dripping its body.
        """
        pipe, message, held = self._pipes[side], self._message(side), []
        asked_to_stream = has_body and message.stream and message.raw_content is None
        arrived = None
        if not asked_to_stream:
            if arrives and message.raw_content is None:
                held = await self._hold(side, has_body)
                arrived = message.raw_content
            await self._hook(side)
        if side == "request" and self.flow.response:
            return False
        message = self._message(side)
        if (content := message.raw_content) is not None or not arrives:
            if content != arrived and "content-length" in message.headers:
                message.headers["content-length"] = str(len(content or b""))
            pipe.post(self._head(side, has_body or bool(content)))
            await pipe.write(content or b"")
        else:
            if side == "response" and callable(message.stream):
                message.headers.pop("content-length", None)
            pipe.post(self._head(side, True))
            await self._stream(side, held)
            if asked_to_stream:
                answer = self.flow.response
                await self._hook(side)
                if self._decider and self.flow.response is not answer:
                    raise Stop(self._verdict("answered it in mid-stream"))
        message.timestamp_end = time.time()
        pipe.post(End(_fields(message.trailers)))
        return True

    async def _hold(self, side: Side, has_body: bool) -> list[bytes]:
        """Sets the message's content if all of it comes. Otherwise gives what has come so far."""
        message, held, size = self._message(side), list[bytes](), 0
        limit = parse_size(ctx.options.stream_large_bodies) or MAX_HELD
        length = message.headers.get("content-length", "")
        known = length.isascii() and length.isdigit()
        bodiless = not has_body or (side == "response" and self._raw.method == b"HEAD")
        endless = not known and message.headers.get("content-type", "").lower().startswith(STREAMS)
        unread = side == "response" and not _functions("response")
        seconds = DOWNLOAD_SECONDS if side == "response" else None
        if bodiless or not (endless or unread or (known and int(length) > limit)):
            with suppress(TimeoutError):
                async with (
                    asyncio.timeout(seconds),
                    asyncio.timeout(None if known else HOLD_SECONDS) as dripping,
                ):
                    while size <= limit:
                        if (data := await self._read(side)) is None:
                            message.raw_content, message.timestamp_end = b"".join(held), time.time()
                            return []
                        held.append(data)
                        size += len(data)
                        self._kept += len(data)
                        await self._charge(side, size, int(length) if known else limit, dripping)
        message.stream = True
        return held

    async def _charge(self, side: Side, size: int, whole: int, clock: asyncio.Timeout) -> None:
        """Waits for room for `size` bytes of a body, with `clock` stopped: the sender is not slow.

        Past MAX_HELD nothing counts, or a body under `stream_large_bodies` might never fit.
        """
        size, whole = min(size, MAX_HELD), min(max(size, whole), MAX_HELD)
        deadline, began = clock.when(), asyncio.get_running_loop().time()
        clock.reschedule(None)
        await self._memory[side].take(self._target[1:], size - self._charged[side], whole - size)
        self._charged[side] = size
        clock.reschedule(deadline and deadline + asyncio.get_running_loop().time() - began)

    def _give_back(self, side: Side) -> None:
        if size := self._charged[side]:
            self._charged[side] = 0
            self._memory[side].give_back(self._target[1:], size)

    async def _stream(self, side: Side, held: list[bytes]) -> None:
        message, pipe = self._message(side), self._pipes[side]
        while True:
            if not held:
                self._give_back(side)
            data = held.pop(0) if held else await self._read(side)
            pieces = [data or b""]
            if callable(callback := message.stream):
                try:
                    # As in mitmproxy, an empty piece tells the callback of the end.
                    made = callback(data or b"")
                    pieces = [made] if isinstance(made, bytes) else [b"" + each for each in made]
                except (Exception, SystemExit) as error:
                    raise Stop(_failure(error, callback, f"the {side}'s stream")) from None
            for piece in pieces:
                await pipe.write(piece)
            if data is None:
                return

    async def _read(self, side: Side) -> bytes | None:
        """The next piece of a body, or None at its end."""
        if isinstance(part := await self._receive(side), Data):
            return part.data
        assert isinstance(part, End)
        if part.trailers:
            self._message(side).trailers = http.Headers(part.trailers)
        return None

    async def _receive(self, side: Side) -> Part:
        if isinstance(part := await self._pipes[side].receive(), Stopped):
            raise Stop(part)
        self._check_not_stopped()
        return part

    def _message(self, side: Side) -> http.Message:
        message: http.Message = getattr(self.flow, side)
        return message

    def _head(self, side: Side, has_body: bool) -> RequestHead | Response:
        if side == "response":
            response = self.flow.response
            assert response
            status, phrase = int(response.status_code), bytes(response.data.reason)
            return Response(status, phrase, _fields(response.headers), has_body)
        request, raw = self.flow.request, self._raw
        if (tls := request.scheme == "https", request.host, request.port) != self._target:
            # How the client named its host no longer counts.
            tunnel = f"{bracketed(request.host)}:{request.port}".encode()
            raw = structs.replace(raw, tls=tls, tunnel=tunnel, sni=None, dialled_port=None)
        changed = structs.replace(
            raw,
            method=request.data.method,
            target=request.data.path,
            authority=request.data.authority or None,
            headers=_fields(request.headers),
            has_body=has_body,
        )
        return RequestHead(changed)

    async def _websocket(self) -> None:
        it, pipe = self.flow, self._pipes["response"]
        assert it.response
        it.response.raw_content, it.response.timestamp_end = b"", time.time()
        it.websocket = websocket.WebSocketData()
        await self._hook("response")
        pipe.post(self._head("response", False))
        if it.response.status_code == 101:
            async with self._one_message:  # The client's first may come while an async hook waits.
                await self._hook("websocket_start")
            await self._pass_frames("response")
        else:
            await pipe.write(it.response.raw_content or b"")
        pipe.post(End())

    async def _pass_frames(self, side: Side) -> None:
        """The engine hands a long message on in parts. Past MAX_HELD, each piece is shown alone."""
        first, content = True, bytearray()
        while isinstance(frame := await self._receive(side), Message | Ping | Close):
            socket = self.flow.websocket
            assert socket
            if isinstance(frame, Close) and socket.close_code is None:
                socket.close_code, socket.closed_by_client = frame.code, side == "request"
                socket.close_reason = frame.data.decode(errors="replace")
            if not isinstance(frame, Message):
                await self._pipes[side].send(frame)
                continue
            content += frame.data
            if frame.final or len(content) >= MAX_HELD:
                kind = Opcode.TEXT if frame.text else Opcode.BINARY
                shown = websocket.WebSocketMessage(kind, side == "request", bytes(content))
                await self._pass_shown(shown, frame.final, whole=first and frame.final)
                first, content = frame.final, bytearray()

    async def _pass_shown(
        self, message: websocket.WebSocketMessage, final: bool = True, whole: bool = True
    ) -> None:
        assert self.flow.websocket
        messages = self.flow.websocket.messages
        # A script takes the last of the list for its message.
        async with self._one_message:
            while messages and self._kept > MAX_HELD:
                self._kept -= len(messages.pop(0).content) + MESSAGE_OVERHEAD
            messages.append(message)
            await self._hook("websocket_message")
            self._kept += len(message.content) + MESSAGE_OVERHEAD
        if not (message.dropped and whole):
            content = b"" if message.dropped else b"" + message.content
            pipe = self._pipes["request" if message.from_client else "response"]
            await pipe.send(Message(content, message.is_text, final))

    async def server_event(self, event: WebSocketMessageInjected) -> None:
        """mitmproxy calls this for `inject.websocket`."""
        event.message.injected = True
        try:
            await self._pass_shown(event.message)
        except Stop as stop:
            self._pipes["response"].post(stop.stopped)

    async def _hook(self, hook: str) -> None:
        """Every addon hears of it, so that a viewer still shows a flow on which a script raised."""
        it, failure = self.flow, None
        for function in _functions(hook):
            before = it.response, it.error
            try:
                if asyncio.iscoroutine(result := function(it)) or asyncio.isfuture(result):
                    await result
            except exceptions.AddonHalt:
                break
            except (Exception, SystemExit) as error:
                failure = failure or _failure(error, function, hook)
            if it.response is not before[0] or it.error is not before[1]:
                self._decider = _place(function)
        await ctx.master.addons.trigger_event(hooks.UpdateHook([it]))
        if failure:
            raise Stop(failure)
        while it.intercepted:
            await asyncio.sleep(RESUME_SECONDS)
        self._check_not_stopped()

    def _check_not_stopped(self) -> None:
        if self._stopped or self.flow.error:
            raise Stop(self._stopped or self._verdict("killed it"))

    def _verdict(self, what: str, answered: bool = False) -> Stopped:
        who = f"the addon {Path(self._decider).name}" if self._decider else "mitmproxy's user"
        return Stopped(f"{who} {what}", self._decider, failed=False, answered=answered)


def _functions(hook: str) -> list[Callable[..., Any]]:
    found = (getattr(addon, hook, None) for addon in traverse(ctx.master.addons.chain))
    return [function for function in found if callable(function)]


def _fields(headers: http.Headers | None) -> Headers:
    return tuple(headers.fields) if headers else ()


def _place(function: Callable[..., Any]) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else type(function).__name__


def _failure(error: BaseException, function: Callable[..., Any] | None, where: str) -> Stopped:
    """The error's text could quote a secret, so the log and the workload get only its place."""
    logging.error(f"An addon failed in {where}, so its request is refused.", exc_info=error)
    if function is None:
        return Stopped(f"the addons left a {where} that cannot be sent ({type(error).__name__})")
    place = line_in_script(error) or _place(function)
    return Stopped(f"the addon {Path(place).name} raised {type(error).__name__} in {where}", place)


def line_in_script(error: BaseException) -> str | None:
    """The innermost `file:line` of its traceback that is a script's, and no library's."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").startswith(SCRIPT_PACKAGE):
            return f"{frame.f_code.co_filename}:{line}"
    return None
