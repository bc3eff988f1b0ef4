"""Keeps the notes about versions hidden from an index until they may explain a failure.

Nearly every index of a locked build has versions hidden, and the build does not miss them. A client
that does miss one only says that it found nothing, and downloads nothing more.
"""

import re
import threading
from collections.abc import Callable

from egress.records import (
    AttemptRecord,
    DecisionRecord,
    EndRecord,
    PackageRecord,
    Record,
    ResponseRecord,
)
from egress.registries import ecosystem_of

QUIET_SECONDS = 8
"""With no download for this long after reading an index, a client has probably given up."""
_SHOWN_AFTER_FAILURE = 8
_SHOWN_ON_SUSPICION = 3
_NAMES_A_LINE = 12
_REMEMBERED = 4096
_NOTICE = re.compile(r"hidden from the index of (\S+):")

_Package = tuple[str, str]


class HiddenVersions:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._lock = threading.Lock()
        self._notes: dict[_Package, str] = {}
        """Of the packages that were not downloaded after their index was read, oldest first."""
        self._suspects: dict[_Package, None] = {}
        """Those after which nothing of their ecosystem was downloaded."""
        self._downloaded: set[_Package] = set()
        self._timer: threading.Timer | None = None
        self._activity = 0
        self._failed = False

    def see(self, record: Record, request: AttemptRecord | None) -> bool:
        """Whether the record's notice is one that is kept here."""
        with self._lock:
            if isinstance(record, EndRecord):
                self._failed = bool(record.status)
            elif isinstance(record, PackageRecord):
                self._note_download(_package(record.ecosystem, record.name))
            elif isinstance(record, ResponseRecord) and (
                match := _NOTICE.match(record.notice or "")
            ):
                rule = request.rule if isinstance(request, DecisionRecord) else None
                ecosystem = (rule or "").removeprefix("registries.")
                self._keep(_package(ecosystem, match[1]), match.string)
                return True
            return False

    def close(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if self._failed:
                self._tell_of(list(self._notes), _SHOWN_AFTER_FAILURE)
            # A script may have gone on after an install that failed.
            elif len(suspects := self._never_downloaded()) <= _SHOWN_ON_SUSPICION:
                self._tell_of(suspects, _SHOWN_ON_SUSPICION)
            self._suspects.clear()

    def _keep(self, package: _Package, note: str) -> None:
        self._notes.pop(package, None)
        self._notes[package], self._suspects[package] = note, None
        if len(self._notes) > _REMEMBERED:
            self._forget(next(iter(self._notes)))
        self._activity += 1
        if not self._timer:
            self._wait()

    def _note_download(self, package: _Package) -> None:
        if len(self._downloaded) < _REMEMBERED:
            self._downloaded.add(package)
        self._forget(package)
        for other in [each for each in self._suspects if each[0] == package[0]]:
            del self._suspects[other]
            if ecosystem_of(package[0]).resolves_before_downloading:
                del self._notes[other]

    def _forget(self, package: _Package) -> None:
        self._notes.pop(package, None)
        self._suspects.pop(package, None)

    def _never_downloaded(self) -> list[_Package]:
        return [package for package in self._suspects if package not in self._downloaded]

    def _wait(self) -> None:
        """A shell or an agent goes on after a failed install, and its user wants to know then."""
        self._timer = threading.Timer(QUIET_SECONDS, self._waited, (self._activity,))
        self._timer.daemon = True
        self._timer.start()

    def _waited(self, activity: int) -> None:
        with self._lock:
            self._timer = None
            if activity == self._activity:
                self._tell_of(list(self._suspects), _SHOWN_ON_SUSPICION)
            elif self._suspects:
                self._wait()

    def _tell_of(self, packages: list[_Package], shown: int) -> None:
        """A resolver stops soon after the package that it cannot get, so the last matter most."""
        names = [name for _, name in packages[:-shown]]
        for at in range(0, len(names), _NAMES_A_LINE):
            some = ", ".join(names[at : at + _NAMES_A_LINE])
            self._tell(f"the policy hides versions of {some}")
        for package in packages[-shown:]:
            self._tell(self._notes[package])
        for package in packages:
            self._forget(package)


def _package(ecosystem: str, name: str) -> _Package:
    """A crate's index is named in lower case, and its file is not."""
    return ecosystem, name.lower()
