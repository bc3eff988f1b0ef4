"""Keeps a collector up to date with a live run, and with earlier runs that it has missed."""

import threading
import time

from egress.audit.folder import RunFolder
from egress.audit.reader import is_live
from egress.launch.kinds.tokens.client import HostClient
from egress.launch.otlp.collector import Collector, NotTaken, Rejected
from egress.launch.otlp.cursor import Cursor
from egress.notices import say

POLL_SECONDS = 0.25
MAX_RETRY_SECONDS = 30
LAST_SECONDS = 3
"""At a run's end, it waits so long for each answer of the collector."""
MAX_LAST_SECONDS = 60
RESUME = "The next run with this collector sends the rest, and so does `egress export --resend`"


class Feed:
    def __init__(self, run: str, folder: RunFolder, url: str, client: HostClient) -> None:
        self._collector = Collector(url, client, say)
        self._own = Cursor.new(run, folder, url)
        self._ending, self._given_up = threading.Event(), threading.Event()
        self._batches = 0
        self._trouble: str | None = "it is slow to answer"
        """Why the run's own log is not all sent."""
        self._has_backlog = True
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Once the log is closed. It waits only for as long as the collector keeps taking lines."""
        self._ending.set()
        batches, deadline = -1, time.monotonic() + MAX_LAST_SECONDS
        while self._thread.is_alive() and batches < self._batches and time.monotonic() < deadline:
            batches = self._batches
            self._thread.join(LAST_SECONDS)
        self._given_up.set()
        if self._trouble:
            say(f"{self._collector.url} lacks some of the log: {self._trouble}. {RESUME}")

    def _work(self) -> None:
        failures, is_last = 0, False
        try:
            while not is_last:
                is_last, wait = self._ending.is_set(), POLL_SECONDS
                try:
                    if self._sent(self._own) and is_last:
                        self._trouble = None
                    self._catch_up()
                    failures = 0
                except NotTaken as error:
                    self._trouble = self._trouble and str(error)
                    failures += 1
                    wait = min(max(error.retry_after, 2 ** min(failures, 9) / 4), MAX_RETRY_SECONDS)
                self._ending.wait(wait)
        finally:
            self._own.close(done=not self._trouble)

    def _sent(self, cursor: Cursor) -> bool:
        for _ in self._collector.send(cursor):
            self._batches += 1
            if self._given_up.is_set():
                return False
        return True

    def _catch_up(self) -> None:
        """Only with this same collector, since the headers are meant for no other."""
        for cursor in Cursor.abandoned() if self._has_backlog else ():
            done = False
            try:
                if cursor.url == self._collector.url and not self._given_up.is_set():
                    done = not is_live(cursor.folder.log) and self._sent(cursor)
            except Rejected:
                pass  # It stays for `egress export --resend`, which tells of it.
            finally:
                cursor.close(done=done)
        self._has_backlog = False
