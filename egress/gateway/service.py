"""The gateway as a program: its life from the host's Launch to the sealed log."""

import asyncio
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import DecodeError, structs

from egress.audit.writer import LogUnwritable
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.gateway.control import CONTROL_SOCKET
from egress.gateway.gateway import Gateway
from egress.gateway.messages import (
    Answer,
    Command,
    Control,
    ControlReply,
    Finish,
    GetStatus,
    Grant,
    Halted,
    Launch,
    Note,
    Noted,
    Notice,
    Packet,
    Pause,
    Ready,
    Refresh,
    Renewed,
    Saved,
    decode,
    encode,
)
from egress.gateway.run_state import as_refusal
from egress.gateway.status import status_of
from egress.policy.decision import Refused
from egress.records import EndRecord, ExecRecord, ExitRecord, HostRecord
from egress.unix_sockets import socket_address

TICK_SECONDS = 1
CONTROL_SECONDS = 10
"""A caller of the control socket that is stuck keeps its connection no longer than this."""

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


async def serve(start_engine: Callable[[Gateway], Awaitable[Ready]]) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the credentials.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the host's, which then sends Finish.
    commands = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    if not (line := commands.readline()).endswith(b"\n"):
        return 1
    try:
        service = _Service(Gateway(decode(line, Launch), _notify))
    except Exception as error:
        _notify(Halted("failed", _explain(error)))
        return 1
    return await service.live(start_engine, commands)


class _Service:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._run = gateway.run
        self._loop = asyncio.get_running_loop()
        self._finish: asyncio.Future[Finish | None] = self._loop.create_future()
        self._sockets: dict[Path, asyncio.AbstractServer] = {}
        self._unfinished: set[int] = set()
        """The ids of the `exec` records that have no `exit` yet."""

    async def live(
        self, start_engine: Callable[[Gateway], Awaitable[Ready]], commands: BinaryIO
    ) -> int:
        launch = self._gateway.launch
        self._loop.add_signal_handler(signal.SIGTERM, self._end, Finish("exited"))
        threading.Thread(target=self._read_commands, args=(commands,), daemon=True).start()
        try:
            await self._listen(Path(launch.run_dir, CONTROL_SOCKET), self._take_control)
            if launch.network and launch.network.tripwire_socket:
                await self._listen(Path(launch.network.tripwire_socket), self._take_packets)
            if launch.addons_socket and (addons := self._gateway.addons):
                await self._listen(Path(launch.addons_socket), addons.accept)
            _notify(await start_engine(self._gateway))
        except Exception as error:
            self._run.halt("failed", _explain(error))
            self._end(Finish("failed"))
        while not (await asyncio.wait([self._finish], timeout=TICK_SECONDS))[0]:
            self._tick()
        status = await self._close(self._finish.result())
        if self._run.underway:
            os._exit(status)  # A scan's thread cannot be stopped, and Python would wait for it.
        return status

    def _end(self, finish: Finish | None) -> None:
        if not self._finish.done():
            self._finish.set_result(finish)

    def _tick(self) -> None:
        try:
            self._run.log.tick()
        except LogUnwritable as error:
            self._run.halt("failed", str(error))

    async def _close(self, finish: Finish | None) -> int:
        run = self._run
        # The tripwire's last reports may be on their way.
        await asyncio.sleep(0.01)
        halted = run.halted
        await self._gateway.wind_down()
        for path, server in self._sockets.items():
            server.close()
            with suppress(OSError):
                path.unlink()
        if finish is None:
            with suppress(LogUnwritable):
                run.log.checkpoint()
            return 1
        with suppress(Refused):
            for number in sorted(self._unfinished):
                run.record(ExitRecord(id=number, error="the sandbox ended first"))
        cause = halted or finish
        end = EndRecord(
            outcome=cause.outcome,
            status=finish.status,
            totals=run.totals,
            message=cause.message,
            usage=run.ledger.settled if run.ledger.settled.calls else None,
        )
        try:
            run.log.seal(end)
        except LogUnwritable as error:
            _notify(Halted("failed", str(error)))
            return 1
        return 0

    def _read_commands(self, commands: BinaryIO) -> None:
        # The loop may have closed, once the log is sealed.
        with suppress(RuntimeError):
            with suppress(OSError, DecodeError):
                for line in commands:
                    self._loop.call_soon_threadsafe(self._obey, decode(line, Command))
            self._loop.call_soon_threadsafe(self._end, None)

    def _obey(self, command: Command) -> None:
        match command:
            case Finish():
                self._end(command)
            case Answer():
                self._gateway.grants.answer(command)
            case Saved():
                self._run.token_saver.saved(command)
            case Note():
                _notify(Noted(command.number, self._record(command.record)))
            case Refresh():
                self._refresh(command.secrets)
            case Pause():
                self._run.renewals.pause(command.name)
            case Renewed() if not self._finish.done():
                self._refresh(command.secrets)
                with suppress(Refused):
                    if command.record:
                        self._run.record(command.record)
                self._run.renewals.take(command)

    def _refresh(self, secrets: dict[str, Secret]) -> None:
        try:
            for name, secret in secrets.items():
                self._run.vault.refresh(name, secret)
            self._run.inspector.refresh()
        except Exception as error:
            self._run.halt("failed", _explain(error))

    def _record(self, record: HostRecord) -> int | None:
        """Gives its id, once it is written."""
        if self._finish.done():
            return None
        if not isinstance(record, ExitRecord):
            record = structs.replace(record, id=next(self._run.ids))
        try:
            self._run.record(record)
        except Refused:
            return None
        if isinstance(record, ExecRecord):
            self._unfinished.add(record.id)
        elif isinstance(record, ExitRecord):
            self._unfinished.discard(record.id)
        return record.id

    async def _listen(self, path: Path, handler: Handler) -> None:
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(path) as address:
            listener.bind(address)
        self._sockets[path] = await asyncio.start_unix_server(handler, sock=listener)

    async def _take_control(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            async with asyncio.timeout(CONTROL_SECONDS):
                writer.write(encode(self._reply_to(await reader.readline())))
                writer.close()
                await writer.wait_closed()
        except (OSError, ValueError, RuntimeError, asyncio.CancelledError):
            writer.transport.abort()

    def _reply_to(self, line: bytes) -> ControlReply:
        grants = self._gateway.grants
        try:
            match message := decode(line, Control):
                case Grant():
                    return ControlReply(note=grants.apply(message))
                case Answer():
                    grants.answer_from_elsewhere(message)
                case GetStatus():
                    return ControlReply(status=status_of(self._run, grants))
        except DecodeError:
            return ControlReply("the run was started by another version of Egress. Use that one.")
        except Exception as error:
            return ControlReply(_explain(error))
        return ControlReply()

    async def _take_packets(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        why = "the tripwire died, so attempts could go unrecorded"
        try:
            async for line in reader:
                if self._run.log.sealed:
                    break
                self._gateway.tripped(decode(line, Packet))
        except asyncio.CancelledError:
            return
        except Exception as error:
            why += f": {_explain(error)}"
        if not self._finish.done():
            self._run.halt("failed", why)
        writer.close()


def _notify(notice: Notice) -> None:
    # If the host is gone, the end of its commands ends the run.
    with suppress(OSError):
        sys.stdout.buffer.write(encode(notice))
        sys.stdout.buffer.flush()


def _explain(error: Exception) -> str:
    if isinstance(error, EgressError | LogUnwritable | OSError):
        return str(error)
    return as_refusal(error).message
