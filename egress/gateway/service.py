"""The gateway as a program: its life from the host's Launch to the sealed log."""

import asyncio
import os
import resource
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from egress.audit.log_file import LogFile, LogUnwritable
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.gateway.gateway import Gateway
from egress.gateway.host_pipe import HostPipe
from egress.gateway.messages import (
    Answer,
    Appended,
    Call,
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
    Patience,
    Pause,
    Ready,
    Refresh,
    Renewed,
    Replied,
    Saved,
    Unwritable,
    connection_lost,
    decode,
)
from egress.gateway.piped_log import PipedLog
from egress.gateway.run_state import as_refusal
from egress.gateway.standard_streams import take_streams
from egress.gateway.status import status_of
from egress.policy.decision import Refused
from egress.records import EndRecord, ExecRecord, ExitRecord, HostRecord
from egress.unix_sockets import socket_address

TICK_SECONDS = 1
LAST_WORDS_SECONDS = 5
"""How long a host that may be gone has to take what is still unsent."""
REFUSALS_SECONDS = 0.01
"""When the log fails, the requests that waited for it are told why before the rest are cut."""

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


async def serve(start_engine: Callable[[Gateway], Awaitable[Ready]]) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the credentials.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the host's, which then sends Finish.
    pipe = HostPipe(*take_streams())
    if (line := pipe.first_line()) is None:
        return 1
    try:
        service = _Service(decode(line, Launch), pipe)
    except Exception as error:
        pipe.send(Halted("failed", _explain(error)))
        return 1
    del line
    return await service.live(start_engine)


class _Service:
    def __init__(self, launch: Launch, pipe: HostPipe) -> None:
        if launch.output_key:
            pipe.encrypt_with(launch.output_key)
        self._pipe = pipe
        self._piped_log = PipedLog(pipe)
        output = self._piped_log if launch.log_fd is None else LogFile(launch.log_fd)
        self._gateway = Gateway(launch, self._notify, output)
        self._run = self._gateway.run
        self._run.captures.backlog = lambda: pipe.unsent
        self._loop = asyncio.get_running_loop()
        self._finish: asyncio.Future[Finish | None] = self._loop.create_future()
        self._sockets: dict[Path, asyncio.AbstractServer] = {}
        self._unfinished: set[int] = set()
        """The ids of the `exec` records that have no `exit` yet."""

    async def live(self, start_engine: Callable[[Gateway], Awaitable[Ready]]) -> int:
        launch = self._gateway.launch
        # A child process gets the signal along with its host. A container gets it from elsewhere.
        stopped = Finish("failed", message="the gateway was stopped from outside the run")
        on_sigterm = stopped if launch.log_fd is None else Finish("exited")
        self._loop.add_signal_handler(signal.SIGTERM, self._end, on_sigterm)
        self._pipe.listen(self._obey, self._host_gone)
        if seconds := launch.silence_seconds:
            self._pipe.expect_beats(seconds, self._host_silent)
        try:
            if launch.network and launch.network.tripwire_socket:
                await self._listen(Path(launch.network.tripwire_socket), self._take_packets)
            if launch.addons_socket and (addons := self._gateway.addons):
                await self._listen(Path(launch.addons_socket), addons.accept)
            self._notify(await start_engine(self._gateway))
        except Exception as error:
            self._run.halt("failed", _explain(error))
            self._end(Finish("failed"))
        while not (await asyncio.wait([self._finish], timeout=TICK_SECONDS))[0]:
            self._tick()
        status = await self._close(self._finish.result())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pipe.drain(), LAST_WORDS_SECONDS)
        if self._run.underway:
            os._exit(status)  # A scan's thread cannot be stopped, and Python would wait for it.
        return status

    def _notify(self, notice: Notice) -> None:
        self._piped_log.flush()
        self._pipe.send(notice)

    def _host_silent(self) -> None:
        """A host that was only suspended reads this when it goes on."""
        self._tick()
        self._notify(connection_lost(self._pipe.silence_seconds, "host"))

    def _host_gone(self) -> None:
        self._piped_log.fail("The host has gone, so nothing more passes.")
        self._end(None)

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
            self._notify(Halted("failed", str(error)))
            return 1
        # Some engines drop the end of a program's output if it exits before that has been read.
        confirmation = run.confirmation()
        return 1 if confirmation and await confirmation else 0

    def _obey(self, command: Command) -> None:
        match command:
            case Appended():
                self._piped_log.confirm()
            case Unwritable():
                self._piped_log.fail(command.message)
                self._loop.call_later(REFUSALS_SECONDS, self._run.halt, "failed", command.message)
            case Patience():
                self._pipe.silence_seconds = command.seconds
            case Call():
                self._notify(Replied(command.number, self._reply_to(command.control)))
            case Finish():
                self._end(command)
            case Answer():
                self._gateway.grants.answer(command)
            case Saved():
                self._run.token_saver.saved(command)
            case Note():
                self._notify(Noted(command.number, self._record(command.record)))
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

    def _reply_to(self, message: Control) -> ControlReply:
        grants = self._gateway.grants
        try:
            match message:
                case Grant():
                    return ControlReply(note=grants.apply(message))
                case Answer():
                    grants.answer_from_elsewhere(message)
                case GetStatus():
                    return ControlReply(status=status_of(self._run, grants))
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


def _explain(error: Exception) -> str:
    if isinstance(error, EgressError | OSError):
        return str(error)
    return as_refusal(error).message
