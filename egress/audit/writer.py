"""The log's one author. structlog's processors mask, stamp and chain each record."""

import json
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Protocol, get_args

import msgspec
import structlog
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from egress.audit.keys import sign
from egress.audit.log_file import SEALED, LogUnwritable
from egress.audit.masking import Masking
from egress.audit.repeats import Repeats
from egress.credentials.secret import Secret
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


def with_changes(end: bytes, sha256: str, key: Secret) -> bytes:
    """An `end` record's line, signed again with the hash of the workspace's changes in it."""
    line = end.rpartition(SIGNATURE_MARK)[0] + b',"changes_sha256":"%s"}' % sha256.encode()
    return _signed(line, Ed25519PrivateKey.from_private_bytes(key.reveal()))


def _signed(line: bytes, key: Ed25519PrivateKey) -> bytes:
    return line[:-1] + SIGNATURE_MARK + sign(key, line).encode() + b'"}'


class LogOutput(Protocol):
    """Where the lines go: into the file, or to a host that has the file."""

    def append(self, lines: bytes) -> None:
        """Raises LogUnwritable."""

    def check(self) -> None:
        """Raises LogUnwritable if what was appended is not being kept."""

    def sync(self) -> None: ...

    def close(self) -> None: ...


class AuditLog:
    """A run's log. Safe across threads. Each method raises LogUnwritable if it cannot be kept."""

    def __init__(
        self,
        output: LogOutput,
        *,
        run: str,
        task: str | None,
        key: Secret,
        mask: Callable[[str], str],
        limit: int = SIZE_LIMIT,
    ) -> None:
        self._run, self._task = run, task
        self._key = Ed25519PrivateKey.from_private_bytes(key.reveal())
        self._output = output
        self._seq, self._prev = 0, FIRST_PREV
        self._kept = min(_KEPT_FOR_THE_END, limit // 4)
        self._bytes_left = limit - self._kept
        self._unsigned = False
        self.sealed = False
        """Whether it has been closed, either way."""
        self._lock = threading.Lock()
        self._ticked = time.monotonic()
        self._masking = Masking(mask)
        # Each passes a record's fields through its processors, and the result to `_write_line`.
        chaining: list[Any] = [self._stamp, self._render]
        self._append = structlog.BoundLogger(self, [self._masking, *chaining], {})._write_line
        append_masked = structlog.BoundLogger(self, chaining, {})._write_line
        self._repeats = Repeats(lambda fields: append_masked(**fields))

    def write(self, record: Record) -> None:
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

    @contextmanager
    def _closing(self) -> Iterator[None]:
        with self._lock:
            try:
                self._check()
                self._bytes_left += self._kept
                yield
            finally:
                if not self.sealed:
                    self.sealed = True
                    self._output.close()

    def _sign(self) -> None:
        now = time.monotonic()
        self._repeats.flush(now - self._ticked)
        self._ticked = now
        if self._unsigned:
            self._append(**fields_of(CheckpointRecord()))
            self._output.sync()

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
        return (_signed(line, self._key) if signed else line, signed), {}

    def _write_line(self, line: bytes, signed: bool) -> None:
        if self.sealed:
            raise LogUnwritable(SEALED)
        if len(line) >= self._bytes_left:
            self._bytes_left = 0  # Or smaller records would still get in, and their requests out.
            raise LogUnwritable("The audit log has reached its size limit, so nothing more passes.")
        self._output.append(line + b"\n")
        self._seq += 1
        self._prev = sha256(line).hexdigest()
        self._bytes_left -= len(line) + 1
        self._unsigned = not signed

    def _check(self) -> None:
        if self.sealed:
            raise LogUnwritable(SEALED)
        self._output.check()
