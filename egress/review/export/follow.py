"""The entries of live runs as they come, and of runs that start later."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import batched

from egress.audit.folder import RunFolder
from egress.audit.reader import Lines, is_live, parsed, start_record
from egress.review.entries import Entry, Joiner

POLL_SECONDS = 0.1
LOOK_SECONDS = 0.5
"""Between two looks for new runs."""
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
            self._file.close()
            yield self._joiner.finish()


def follow_runs(
    first: Iterable[RunFolder],
    later: Callable[[], Iterable[RunFolder]] | None,
    ended: Callable[[RunFolder], None],
) -> Iterator[list[Entry]]:
    """Batches, and an empty one whenever all is quiet. `later` gives each new run once.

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
        time.sleep(POLL_SECONDS if open_logs or later else 0)
        if later and time.monotonic() - looked > LOOK_SECONDS:
            waiting, looked = list(later()), time.monotonic()


class NewRuns:
    """Gives each run that `listed` names once, as soon as its log has begun."""

    def __init__(self, listed: Callable[[], Iterable[RunFolder]]) -> None:
        self._listed = listed
        self._seen: dict[RunFolder, tuple[int, int]] = {}
        self._runs: set[str] = set()

    def __call__(self) -> list[RunFolder]:
        found = {}
        for folder in self._listed():
            with suppress(OSError):
                # A --run-dir may be emptied and given to another run.
                info = folder.log.stat()
                if self._seen.get(folder) != (stamp := (info.st_ino, info.st_mtime_ns)):
                    self._seen[folder] = stamp
                    if (start := start_record(folder.log)).run and start.run not in self._runs:
                        self._runs.add(start.run)
                        found[folder] = start.time
        return sorted(found, key=found.__getitem__)
