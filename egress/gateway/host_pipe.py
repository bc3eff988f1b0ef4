"""The gateway's end of its pipe to the host. Once the Launch is read, nothing here waits."""

import asyncio
import os
from collections.abc import Callable

from msgspec import DecodeError

from egress.credentials.secret import Secret
from egress.gateway.encryption import LineCipher
from egress.gateway.messages import Beat, Command, Notice, beat_seconds, decode, encode

_READ_BYTES = 2**16


class HostPipe:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._unsent = bytearray()
        self._all_sent = asyncio.Event()
        self._all_sent.set()
        self._cipher: LineCipher | None = None
        self._listening = False
        self._silent_for = 0.0
        self.silence_seconds = 0.0
        """How long the host may say nothing, once beats are expected."""

    @property
    def unsent(self) -> int:
        """The bytes for which the pipe has had no room."""
        return len(self._unsent)

    def first_line(self) -> bytes | None:
        """Waits for it. None if the input ends first."""
        while data := os.read(self._incoming, _READ_BYTES):
            self._received += data
            if b"\n" in data:
                line, _, self._received = self._received.partition(b"\n")
                os.set_blocking(self._incoming, False)
                os.set_blocking(self._outgoing, False)
                return bytes(line)
        return None

    def encrypt_with(self, key: Secret) -> None:
        self._cipher = LineCipher(key)

    def listen(self, obey: Callable[[Command], None], on_end: Callable[[], None]) -> None:
        self._obey, self._on_end = obey, on_end
        self._listening = True
        self._loop.add_reader(self._incoming, self._read)
        self._loop.call_soon(self._take_lines)

    def expect_beats(self, silence_seconds: float, on_silence: Callable[[], None]) -> None:
        self.silence_seconds = silence_seconds
        self._beat(beat_seconds(silence_seconds), on_silence)

    def send(self, notice: Notice) -> None:
        line = encode(notice)
        self._unsent += self._cipher.encrypt(line) if self._cipher else line
        if self._all_sent.is_set():
            self._write()

    async def drain(self) -> None:
        await self._all_sent.wait()

    def _beat(self, seconds: float, on_silence: Callable[[], None]) -> None:
        """Counts its own beats and not the time, so that a pause of this process is no silence."""
        if not self._listening:
            return
        if self._silent_for >= self.silence_seconds:
            on_silence()
            self._end()
            return
        self._silent_for += seconds
        if not self._unsent:
            self.send(Beat())
        self._loop.call_later(seconds, self._beat, seconds, on_silence)

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._outgoing, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The host is gone, and the end of its commands ends the run.
        if self._unsent and self._all_sent.is_set():
            self._all_sent.clear()
            self._loop.add_writer(self._outgoing, self._write)
        elif not (self._unsent or self._all_sent.is_set()):
            self._all_sent.set()
            self._loop.remove_writer(self._outgoing)

    def _read(self) -> None:
        try:
            data = os.read(self._incoming, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._silent_for = 0
        self._received += data
        if not data or b"\n" in data:
            self._take_lines()
        if not data:
            self._end()

    def _take_lines(self) -> None:
        *lines, self._received = self._received.split(b"\n")
        for line in lines:
            if not self._listening:
                return
            try:
                # Each in a callback of its own, so that a fault in one loses no other.
                self._loop.call_soon(self._obey, decode(bytes(line), Command))
            except DecodeError:
                self._end()

    def _end(self) -> None:
        if self._listening:
            self._listening = False
            self._loop.remove_reader(self._incoming)
            self._loop.call_soon(self._on_end)
