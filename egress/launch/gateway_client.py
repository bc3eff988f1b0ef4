"""The host's end of the channel to a gateway, in a container or in a child process."""

import itertools
import queue
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Protocol

from msgspec import Struct

from egress.audit.log_file import LogUnwritable
from egress.audit.writer import with_changes
from egress.errors import EgressError
from egress.gateway import control
from egress.gateway.encryption import Altered, LineCipher
from egress.gateway.messages import (
    Answer,
    Append,
    Appended,
    Beat,
    Call,
    Choice,
    Control,
    ControlReply,
    Finish,
    Halted,
    Keep,
    Launch,
    Note,
    Noted,
    Notice,
    Patience,
    Paused,
    Question,
    Ready,
    Replied,
    Save,
    Saved,
    Unwritable,
    Wanted,
    Withdrawn,
    beat_seconds,
    connection_lost,
    decode,
    encode,
)
from egress.launch.control_server import ControlServer
from egress.launch.host_log import HostLog
from egress.launch.kinds.provider import Provider
from egress.launch.prepare import Prepared
from egress.launch.renewal import keep_fresh
from egress.launch.whereabouts import user_name
from egress.records import HostRecord, RunOutcome
from egress.threads import in_background

START_SECONDS = 180
SEAL_SECONDS = 30
TICK_SECONDS = 1
REPLY_SECONDS = 2 * control.ANSWER_SECONDS
"""By then a caller on the control socket has given up, and has said why."""

_APPENDED = encode(Appended())
_DIED = Halted("failed", "the gateway died, and with it every way out")
ALTERED = Halted("failed", "the gateway's output was changed on its way, or a part of it was lost")


class Asker(Protocol):
    """Puts the gateway's questions, which come one at a time, to a person. Neither call waits."""

    def ask(self, question: Question, answer: Callable[[Choice], None]) -> None: ...

    def withdraw(self, question: int, answered: Choice | None = None) -> None: ...


def _wait(event: threading.Event, seconds: int) -> None:
    """A second at a time, so that a suspension of this process does not use the time up."""
    for _ in range(seconds):
        if event.wait(1):
            return


class GatewayClient:
    """Talks to the gateway, and keeps the run folder's log and control socket for it."""

    def __init__(
        self,
        reader: Iterable[bytes],
        write: Callable[[bytes], object],
        prepared: Prepared,
        on_halt: Callable[[Halted], None],
        asker: Asker | None = None,
    ) -> None:
        """`reader` gives the gateway's standard output, line by line."""
        self._reader = reader
        self._write = write
        self._prepared = prepared
        self._on_halt = on_halt
        self._asker = asker
        self._writing = threading.Lock()
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._numbers = itertools.count(1)
        self._replies: dict[int, Noted | Replied | None] = {}
        """By their numbers, for those who still wait."""
        self._log = HostLog(prepared.folder)
        self._log_failed = False
        self._control: ControlServer | None = None
        self._silent_ticks = 0
        self._closing = threading.Lock()
        self._news = threading.Condition()
        self._ready: Ready | None = None
        self._answered = threading.Event()
        self._finishing = threading.Event()
        self._gone = threading.Event()
        self._renewals: dict[str, Callable[[Paused | Wanted], None]] = {}
        self._closers: list[Callable[[], None]] = []
        """For once the log is closed."""
        self.halted: Halted | None = None
        self.lost = False
        """The connection went silent, so whatever else uses it may hang too."""

    def start(self, launch: Launch) -> Ready:
        self._send(launch)
        self._control = ControlServer(self._prepared.folder.path, self._pass_on)
        self._control.start()
        in_background(self._listen, launch.output_key and LineCipher(launch.output_key))
        in_background(self._keep_sending, launch.silence_seconds)
        in_background(self._keep_ticking, launch.silence_seconds)
        _wait(self._answered, START_SECONDS)
        if self._ready is None:
            why = self.halted.message if self.halted else "it did not answer"
            raise EgressError(f"the gateway could not start: {why}")
        for provider in self._prepared.providers:
            if provider.binding.token_url:
                self._renew_tokens(provider)
            elif provider.due:
                in_background(keep_fresh, provider, self._send, self._finishing)
        for url in self._prepared.policy.audit.otlp:
            self._feed(url)
        return self._ready

    def record(self, record: HostRecord) -> int:
        """Returns once the record is in the log, with the id that it has there."""
        noted = self._request(partial(Note, record=record))
        if not isinstance(noted, Noted) or noted.id is None:
            raise EgressError("the log takes no more records, so nothing more is done.")
        return noted.id

    def allow_silence(self, seconds: float) -> None:
        """Ours, from now on. It returns once that is written, so we may then be suspended."""
        self._write_now(encode(Patience(seconds)))

    def finish(
        self,
        outcome: RunOutcome,
        status: int | None,
        message: str | None = None,
        *,
        has_changes: bool = False,
    ) -> None:
        """Returns once the gateway has sealed the log and gone.

        With `has_changes`, the `end` record waits for `seal`, which must then be called.
        """
        with self._closing:
            self._log.holds_end = has_changes and not self._gone.is_set()
        self._finishing.set()
        if self._control and not self._gone.is_set():
            self._send(Finish(outcome, status, message))
            _wait(self._gone, SEAL_SECONDS)
        self._close(None)
        for provider in self._prepared.providers:
            provider.finish()
        if not has_changes:
            self.seal(None)

    def seal(self, changes_sha256: str | None) -> None:
        """After `finish`. The gateway has gone, so the host signs with the run's key."""

        def amended(end: bytes) -> bytes:
            key = self._prepared.signing_key
            return with_changes(end, changes_sha256, key) if changes_sha256 else end

        self._use_log(partial(self._log.release_end, amended))
        self._close_log()
        while self._closers:
            self._closers.pop()()

    def _renew_tokens(self, provider: Provider) -> None:
        from egress.launch.token_renewal import TokenRenewal  # Most runs need not load it.

        renewal = TokenRenewal(provider, self._send, self._finishing)
        self._renewals[provider.binding.name] = renewal.hear
        renewal.start()

    def _feed(self, url: str) -> None:
        from egress.launch.kinds.tokens.client import HostClient  # Most runs need not load these.
        from egress.launch.otlp.feed import Feed

        prepared = self._prepared
        client = HostClient(prepared.policy, prepared.trusted_pem, prepared.secrets)
        self._closers.append(Feed(prepared.run, prepared.folder, url, client).close)

    def _pass_on(self, message: Control) -> ControlReply | None:
        replied = self._request(partial(Call, control=message), REPLY_SECONDS)
        return replied.reply if isinstance(replied, Replied) else None

    def _request(
        self, numbered: Callable[[int], Struct], seconds: float | None = None
    ) -> Noted | Replied | None:
        number = next(self._numbers)
        with self._news:
            self._replies[number] = None
            try:
                self._send(numbered(number))
                self._news.wait_for(lambda: self._replies[number] or self._gone.is_set(), seconds)
                return self._replies[number]
            finally:
                del self._replies[number]

    def _send(self, message: Struct) -> None:
        """Never waits, since a write to a connection that has gone silent may never return."""
        try:
            line = encode(message)
        except UnicodeEncodeError as error:
            raise EgressError(
                f"an argument, a path or a setting has bytes that are not UTF-8 "
                f"({error.object[error.start : error.end]!a}). Rename it, or put it in a script"
            ) from None
        if not self._gone.is_set():
            self._unsent.put(line)

    def _keep_sending(self, silence_seconds: float | None) -> None:
        seconds = beat_seconds(silence_seconds) if silence_seconds else None
        while True:
            try:
                line = self._unsent.get(timeout=seconds)
            except queue.Empty:
                line = encode(Beat())
            if line is None:
                return
            self._write_now(line)

    def _write_now(self, line: bytes) -> None:
        # A dead gateway is noticed, and reported, where its output ends.
        with self._writing, suppress(OSError, ValueError):
            self._write(line)

    def _keep_ticking(self, silence_seconds: float | None) -> None:
        """Counts ticks and not the time, so that a pause of this process is no silence."""
        seconds = beat_seconds(silence_seconds) if silence_seconds else TICK_SECONDS
        while not self._gone.wait(seconds):
            self._use_log(self._log.tick)
            self._silent_ticks += 1
            # A gateway that is still starting sends no beats, and has START_SECONDS.
            if silence_seconds and self._ready and self._silent_ticks * seconds > silence_seconds:
                self.lost = True
                self._halt(connection_lost(silence_seconds, "gateway"))
                self._close(None)

    def _listen(self, cipher: LineCipher | None) -> None:
        # However the channel broke, the gateway can no longer be trusted to run.
        with suppress(Exception):
            for line in self._reader:
                if self._gone.is_set() or not line.endswith(b"\n"):
                    break
                self._silent_ticks = 0
                try:
                    self._hear(decode(cipher.decrypt(line) if cipher else line, Notice))
                except Altered:
                    self._halt(ALTERED)
                    break
        self._close(_DIED)

    def _hear(self, notice: Notice) -> None:
        match notice:
            case Append():
                if self._use_log(partial(self._log.append, notice.lines.encode("ascii"))):
                    self._write_now(_APPENDED)  # Requests wait for this, so it skips the queue.
            case Keep():
                self._use_log(partial(self._log.keep, notice.content))
            case Ready() if not self._log_failed:
                self._ready = notice
                self._answered.set()
            case Question() if self._asker:
                self._asker.ask(notice, partial(self._answer, notice.id))
            case Withdrawn() if self._asker:
                self._asker.withdraw(notice.question, notice.answered)
            case Noted() if self._log_failed:
                self._replied(Noted(notice.number, None))
            case Replied() if self._log_failed and self.halted and not notice.reply.status:
                ended = ControlReply(f"the run has ended: {self.halted.message}")
                self._replied(Replied(notice.number, ended))
            case Noted() | Replied():
                self._replied(notice)
            case Save():
                self._save(notice)
            case Paused() | Wanted() if hear := self._renewals.get(notice.name):
                hear(notice)
            case Halted():
                self._halt(notice)

    def _replied(self, reply: Noted | Replied) -> None:
        with self._news:
            if reply.number in self._replies:
                self._replies[reply.number] = reply
                self._news.notify_all()

    def _use_log(self, step: Callable[[], None]) -> bool:
        """False if the log has failed, now or before. That ends the run."""
        if not self._log_failed:
            try:
                step()
                return True
            except LogUnwritable as error:
                self._log_failed = True
                self._send(Unwritable(str(error)))
                self._halt(Halted("failed", str(error)))
        return False

    def _close(self, why: Halted | None) -> None:
        """Nothing more will be heard. `why` ends a run that was not finishing."""
        with self._closing:
            if self._gone.is_set():
                return
            if self._control:
                self._control.close()
            if not self._log.holds_end:
                self._close_log()
            if why and not self._finishing.is_set():
                self._halt(why)
            self._finishing.set()
            self._unsent.put(None)
            with self._news:
                self._gone.set()
                self._news.notify_all()

    def _close_log(self) -> None:
        try:
            self._log.close()
        except LogUnwritable as error:
            self._halt(Halted("failed", str(error)))

    def _save(self, save: Save) -> None:
        store, why = self._prepared.token_store, None
        assert store
        try:
            store.save(save.name, save.tokens)
        except OSError as error:
            why = error.strerror or "it failed"
        self._send(Saved(save.number, why))

    def _halt(self, halted: Halted) -> None:
        if self.halted is None:
            halted = Halted(halted.outcome, self._prepared.folder.located(halted.message))
            self.halted = halted
            self._answered.set()
            if self._ready:
                in_background(self._on_halt, halted)

    def _answer(self, question: int, choice: Choice) -> None:
        self._send(Answer(question, choice, user_name()))
