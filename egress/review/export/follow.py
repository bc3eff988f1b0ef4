"""The entries of live runs as they come, and of runs that start later."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path

from egress.audit.folder import RunFolder
from egress.audit.reader import Lines, end_record, is_live, parsed, start_record
from egress.review.entries import Entry, Joiner

POLL_SECONDS = 0.1
LOOK_SECONDS = 0.5
"""Between two looks for new runs."""
SETTLE_SECONDS = 3
_BATCH = 1000


class _Followed:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._file = folder, folder.log.open("rb")
        self._lines, self._joiner = Lines(self._file), Joiner()
        self.has_ended = False

    def news(self) -> Iterator[list[Entry]]:
        # Asked first: what a run wrote before it ended is then all there.
        self.has_ended = not is_live(self._folder.log)
        for lines in batched(self._lines, _BATCH):
            yield list(self._joiner.feed(parsed(lines)))
        if self.has_ended:
            yield self.close()

    def close(self) -> list[Entry]:
        """The attempts that have no outcome so far."""
        self._file.close()
        return self._joiner.finish()


def follow_runs(
    first: Iterable[RunFolder],
    later: Callable[[], Iterable[RunFolder]] | None,
    ended: Callable[[RunFolder], None],
) -> Iterator[list[Entry]]:
    """Batches, and an empty one whenever all is quiet. `later` gives the new runs.

    Without `later`, it ends with the last of the first runs.
    """
    waiting, open_logs, looked = list(first), dict[RunFolder, _Followed](), time.monotonic()
    while waiting or open_logs or later:
        # One by one, so that a thousand ended runs do not take a thousand descriptors.
        for folder in [*open_logs, *waiting]:
            with suppress(FileNotFoundError):
                followed = open_logs.pop(folder, None) or _Followed(folder)
                yield from filter(None, followed.news())
                if followed.has_ended:
                    ended(folder)
                else:
                    open_logs[folder] = followed
        waiting = []
        yield []
        try:
            time.sleep(POLL_SECONDS if open_logs or later else 0)
        except KeyboardInterrupt:
            yield from (followed.close() for followed in open_logs.values())
            raise
        if later and time.monotonic() - looked > LOOK_SECONDS:
            waiting, looked = list(later()), time.monotonic()


class NewRuns:
    """Gives each run that `listed` names, as soon as its log has begun.

    A run that is being copied in waits until it is whole, or has stopped changing. One that was not
    whole is given again if its log grows.
    """

    def __init__(self, listed: Callable[[], Iterable[RunFolder]]) -> None:
        self._listed = listed
        self._seen: dict[RunFolder, list[tuple[int, int] | None]] = {}
        self._changed: dict[RunFolder, float] = {}
        """When, of those that have not been given since."""
        self._given: dict[str, float] = {}
        """How much of each run's log."""
        self._is_first = True

    def __call__(self) -> list[RunFolder]:
        found = {}
        for folder in self._listed():
            # A --run-dir may be emptied and given to another run.
            parts = (folder.log, folder.policy, folder.captures, folder.changes)
            if self._seen.get(folder) != (stamps := list(map(_stamp, parts))):
                self._seen[folder], self._changed[folder] = stamps, time.monotonic()
            with suppress(OSError):
                if folder in self._changed and (began := self._take(folder)) is not None:
                    found[folder] = began
        self._is_first = False
        return sorted(found, key=found.__getitem__)

    def again(self, folder: RunFolder) -> None:
        """It did not verify, perhaps because a part has yet to come."""
        with suppress(OSError):
            self._given.pop(start_record(folder.log).run, None)

    def _take(self, folder: RunFolder) -> str | None:
        """The time of its start, if it is to be given now."""
        start, size = start_record(folder.log), folder.log.stat().st_size
        if not start.run or size <= self._given.get(start.run, 0):
            del self._changed[folder]
            return None
        if is_live(folder.log) or (end_record(folder.log) and folder.policy.exists()):
            self._given[start.run] = math.inf
        elif self._is_first or time.monotonic() - self._changed[folder] >= SETTLE_SECONDS:
            self._given[start.run] = size
        else:
            return None
        del self._changed[folder]
        return start.time


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        info = path.stat()
    except OSError:
        return None
    return info.st_ino, info.st_mtime_ns
