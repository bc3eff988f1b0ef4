"""The host's end of the channel to a gateway, in a container or in a child process."""

import getpass
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Protocol

from msgspec import Struct

from egress.errors import EgressError
from egress.gateway.messages import (
    Answer,
    Choice,
    Finish,
    Halted,
    Launch,
    Note,
    Noted,
    Notice,
    Paused,
    Question,
    Ready,
    Save,
    Saved,
    Wanted,
    Withdrawn,
    decode,
    encode,
)
from egress.launch.kinds.provider import Provider
from egress.launch.prepare import Prepared
from egress.launch.renewal import keep_fresh
from egress.records import HostRecord, RunOutcome
from egress.threads import in_background

START_SECONDS = 180
SEAL_SECONDS = 30


class Asker(Protocol):
    """Puts the gateway's questions, which come one at a time, to a person. Neither call waits."""

    def ask(self, question: Question, answer: Callable[[Choice], None]) -> None: ...

    def withdraw(self, question: int, answered: Choice | None = None) -> None: ...


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


class GatewayClient:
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
        self._numbers = itertools.count(1)
        self._noted: dict[int, Noted] = {}
        self._news = threading.Condition()
        self._ready: Ready | None = None
        self._answered = threading.Event()
        self._finishing = threading.Event()
        self._gone = threading.Event()
        self._renewals: dict[str, Callable[[Paused | Wanted], None]] = {}
        self.halted: Halted | None = None

    def start(self, launch: Launch) -> Ready:
        in_background(self._listen)
        self._send(launch)
        self._answered.wait(START_SECONDS)
        if self._ready is None:
            why = self.halted.message if self.halted else "it did not answer"
            raise EgressError(f"the gateway could not start: {why}")
        for provider in self._prepared.providers:
            if provider.binding.token_url:
                self._renew_tokens(provider)
            elif provider.due:
                in_background(keep_fresh, provider, self._send, self._finishing)
        return self._ready

    def record(self, record: HostRecord) -> int:
        """Returns once the record is in the log, with the id that it has there."""
        number = next(self._numbers)
        self._send(Note(number, record))
        with self._news:
            self._news.wait_for(lambda: number in self._noted or self._gone.is_set())
            noted = self._noted.pop(number, None)
        if noted is None or noted.id is None:
            raise EgressError("the log takes no more records, so nothing more is done.")
        return noted.id

    def finish(self, outcome: RunOutcome, status: int | None, message: str | None = None) -> None:
        """Returns once the gateway has sealed the log and gone."""
        self._finishing.set()
        if not self._gone.is_set():
            self._send(Finish(outcome, status, message))
            self._gone.wait(SEAL_SECONDS)
        for provider in self._prepared.providers:
            provider.finish()

    def _renew_tokens(self, provider: Provider) -> None:
        from egress.launch.token_renewal import TokenRenewal  # Most runs need not load it.

        renewal = TokenRenewal(provider, self._send, self._finishing)
        self._renewals[provider.binding.name] = renewal.hear
        renewal.start()

    def _send(self, message: Struct) -> None:
        try:
            line = encode(message)
        except UnicodeEncodeError as error:
            raise EgressError(
                f"an argument, a path or a setting has bytes that are not UTF-8 "
                f"({error.object[error.start : error.end]!a}). Rename it, or put it in a script"
            ) from None
        # A dead gateway is noticed, and reported, where its output ends.
        with self._writing, suppress(OSError, ValueError):
            self._write(line)

    def _listen(self) -> None:
        # However the channel broke, the gateway can no longer be trusted to run.
        with suppress(Exception):
            for line in self._reader:
                match notice := decode(line, Notice):
                    case Ready():
                        self._ready = notice
                        self._answered.set()
                    case Question() if self._asker:
                        self._asker.ask(notice, partial(self._answer, notice.id))
                    case Withdrawn() if self._asker:
                        self._asker.withdraw(notice.question, notice.answered)
                    case Noted():
                        with self._news:
                            self._noted[notice.number] = notice
                            self._news.notify_all()
                    case Save():
                        self._save(notice)
                    case Paused() | Wanted() if hear := self._renewals.get(notice.name):
                        hear(notice)
                    case Halted():
                        self._halt(notice)
        with self._news:
            self._gone.set()
            self._news.notify_all()
        if not self._finishing.is_set():
            self._halt(Halted("failed", "the gateway died, and with it every way out"))
            self._finishing.set()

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
