"""The log's one writer. structlog's processors mask, stamp and chain each record."""

import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any, get_args

import msgspec
import structlog
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from egress.audit.folder import UNWRITABLE
from egress.audit.keys import sign
from egress.audit.masking import Masking
from egress.audit.repeats import Repeats
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.records import (
    FIRST_PREV,
    FORMAT_VERSION,
    SIGNATURE_MARK,
    AttemptRecord,
    CheckpointRecord,
    EndRecord,
    Record,
    SignedRecord,
    fields_of,
)

SIZE_LIMIT = 10**9
_KEPT_FOR_THE_END = 8 * 10**6
"""Room for the last counts and the `end` record, so that a full log can still be sealed."""
_SIGNED_EVENTS = frozenset(kind().event for kind in get_args(SignedRecord))
_encode = msgspec.json.Encoder().encode


class LogUnwritable(EgressError):
    """The record is not in the log, so what it describes must not happen."""


class AuditLog:
    """A run's log. Safe across threads. Each method raises LogUnwritable if it cannot be kept."""

    def __init__(
        self,
        path: Path,
        *,
        run: str,
        task: str | None,
        key: Secret,
        mask: Callable[[str], str],
        limit: int = SIZE_LIMIT,
    ) -> None:
        self._run, self._task = run, task
        self._key = Ed25519PrivateKey.from_private_bytes(key.reveal())
        self._fd = _open_new(path)
        self._seq, self._prev = 0, FIRST_PREV
        self._kept = min(_KEPT_FOR_THE_END, limit // 4)
        self._bytes_left = limit - self._kept
        self._unsigned = False
        self._broken: str | None = None
        self._syncing: threading.Thread | None = None
        self._lock = threading.Lock()
        self._ticked = time.monotonic()
        self._masking = Masking(mask)
        # Each passes a record's fields through its processors, and the result to `_write_line`.
        chaining: list[Any] = [self._stamp, self._render]
        self._append = structlog.BoundLogger(self, [self._masking, *chaining], {})._write_line
        append_masked = structlog.BoundLogger(self, chaining, {})._write_line
        self._repeats = Repeats(lambda fields: append_masked(**fields))

    def write(self, record: Record) -> None:
        """The record is in the file when this returns."""
        with self._lock:
            self._append(**fields_of(record))

    def write_repeatable(self, record: AttemptRecord) -> None:
        """For refusals and DNS. In a flood, those without findings are counted until a tick."""
        with self._lock:
            self._repeats.add(self._masking(None, "", fields_of(record)))

    def tick(self) -> None:
        """To be called every second: writes the counts, and signs what is new."""
        with self._lock:
            self._check()
            self._sign()

    def checkpoint(self) -> None:
        """Signs everything and closes the log unsealed, for a run whose end nobody saw."""
        with self._closing():
            self._sign()

    def seal(self, end: EndRecord) -> None:
        with self._closing():
            self._repeats.flush(0)
            self._append(**fields_of(end))

    @property
    def sealed(self) -> bool:
        """Whether it has been closed, either way."""
        return self._fd < 0

    @contextmanager
    def _closing(self) -> Iterator[None]:
        with self._lock:
            try:
                self._check()
                self._bytes_left += self._kept
                yield
            finally:
                if not self.sealed:
                    self._sync_after(self._syncing)
                    os.close(self._fd)
                    self._fd = -1
                    self._broken = self._broken or "The audit log has been sealed."

    def _sign(self) -> None:
        now = time.monotonic()
        self._repeats.flush(now - self._ticked)
        self._ticked = now
        if self._unsigned:
            self._append(**fields_of(CheckpointRecord()))
            # On a thread, since no request should wait for the disk.
            previous = self._syncing
            self._syncing = threading.Thread(target=self._sync_after, args=(previous,), daemon=True)
            self._syncing.start()

    def _stamp(self, _: object, __: str, record: MutableMapping[str, Any]) -> dict[str, Any]:
        return {
            "v": FORMAT_VERSION,
            "seq": self._seq,
            "time": datetime.now(UTC).isoformat(timespec="microseconds")[:-6] + "Z",
            "run": self._run,
            "task": self._task,
            "event": record["event"],
            "prev": self._prev,
            **record,
        }

    def _render(self, _: object, __: str, record: MutableMapping[str, Any]) -> Any:
        line = _encode(record)
        if not line.isascii() or b"\x7f" in line:
            # In plain ASCII the file is safe to `cat`, and every tool splits it at the same places.
            line = json.dumps(json.loads(line), separators=(",", ":")).encode()
        signed = record["event"] in _SIGNED_EVENTS
        if signed:
            line = line[:-1] + SIGNATURE_MARK + sign(self._key, line).encode() + b'"}'
        return (line, signed), {}

    def _write_line(self, line: bytes, signed: bool) -> None:
        if self._broken:
            raise LogUnwritable(self._broken)
        if len(line) >= self._bytes_left:
            self._bytes_left = 0  # Or smaller records would still get in, and their requests out.
            raise LogUnwritable("The audit log has reached its size limit, so nothing more passes.")
        rest = line + b"\n"
        try:
            while rest:
                rest = rest[os.write(self._fd, rest) :]
        except OSError as error:
            # Anything written after half a line would turn "cut short" into "altered".
            raise LogUnwritable(self._break(error.strerror)) from None
        self._seq += 1
        self._prev = sha256(line).hexdigest()
        self._bytes_left -= len(line) + 1
        self._unsigned = not signed

    def _check(self) -> None:
        if not self._broken and os.fstat(self._fd).st_nlink == 0:
            self._break("it has been deleted")
        if self._broken:
            raise LogUnwritable(self._broken)

    def _sync_after(self, previous: threading.Thread | None) -> None:
        if previous:
            previous.join()
        try:
            os.fsync(self._fd)
        except OSError as error:
            self._break(error.strerror)

    def _break(self, cause: str | None) -> str:
        self._broken = f"{UNWRITABLE}: {cause}."
        return self._broken


def _open_new(path: Path) -> int:
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise LogUnwritable(f"{UNWRITABLE}: {error.strerror}.") from None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        taken = False
    except OSError as error:
        taken = isinstance(error, BlockingIOError)  # Some network file systems have no locks.
    if taken or os.fstat(fd).st_size:
        os.close(fd)
        raise LogUnwritable(
            "The run folder has another run's log. Give --run-dir a new or empty one."
        )
    return fd
