"""The log's one writer. structlog's processors mask, stamp and chain each record."""

import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import structlog

from egress.audit.chain import Chain, LogUnwritable
from egress.audit.masking import Masking
from egress.audit.repeats import Repeats
from egress.credentials.secret import Secret
from egress.records import AttemptRecord, CheckpointRecord, EndRecord, Record, optional_fields

__all__ = ["SIZE_LIMIT", "AuditLog", "LogUnwritable"]

SIZE_LIMIT = 10**9
_KEPT_FOR_THE_END = 8 * 10**6


class AuditLog:
    """Safe across threads. Every method raises LogUnwritable when the log cannot be kept."""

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
        self._kept = min(_KEPT_FOR_THE_END, limit // 4)
        self._chain = chain = Chain(path, run=run, task=task, key=key, room=limit - self._kept)
        self._masking = Masking(mask)
        self._append = _pipeline(chain, self._masking, chain.stamp, chain.render)
        self._append_masked = _pipeline(chain, chain.stamp, chain.render)
        self._repeats = Repeats(lambda fields: self._append_masked(**fields))
        self._lock = threading.Lock()
        self._ticked = time.monotonic()

    def write(self, record: Record) -> None:
        """The record is in the file when this returns."""
        with self._lock:
            self._append(**_fields(record))

    def write_repeatable(self, record: AttemptRecord) -> None:
        """For refusals and DNS. In a flood, those without findings are counted until a tick."""
        with self._lock:
            self._repeats.add(self._masking(None, "", _fields(record)))

    def tick(self) -> None:
        """To be called every second: writes the counts, and signs what is new."""
        with self._lock:
            self._sign()

    def checkpoint(self) -> None:
        """Signs everything and closes the log unsealed, for a run whose end nobody saw."""
        with self._lock:
            try:
                self._chain.room += self._kept
                self._sign()
            finally:
                self._chain.close()

    @property
    def sealed(self) -> bool:
        """Whether it has been closed, either way."""
        return self._chain.closed

    def seal(self, end: EndRecord) -> None:
        with self._lock:
            try:
                self._chain.check()
                self._chain.room += self._kept
                self._repeats.flush(0)
                self._append(**_fields(end))
            finally:
                self._chain.close()

    def _sign(self) -> None:
        self._chain.check()
        now = time.monotonic()
        self._repeats.flush(now - self._ticked)
        self._ticked = now
        if self._chain.unsigned:
            self._append(**_fields(CheckpointRecord()))
            self._chain.sync()


def _fields(record: Record) -> dict[str, Any]:
    """What its line says, apart from what the chain adds."""
    always, optional = _layout(type(record))
    fields = {name: getattr(record, name) for name in always}
    for name, default in optional:
        # A refusal's words always come with a `fix`, which is null if nothing would allow it.
        if (value := getattr(record, name)) != default or (name == "fix" and "message" in fields):
            fields[name] = value
    return fields


@cache
def _layout(kind: type[Record]) -> tuple[list[str], list[tuple[str, object]]]:
    """The fields that are always written, and the optional ones with their defaults."""
    own = [name for name in kind.__struct_fields__ if name not in Record.__struct_fields__]
    optional, blank = optional_fields(kind), kind()
    return (
        ["event", *(name for name in own if name not in optional)],
        [(name, getattr(blank, name)) for name in own if name in optional],
    )


def _pipeline(chain: Chain, *processors: Any) -> Callable[..., None]:
    logger = structlog.BoundLogger(chain, processors, {})
    append: Callable[..., None] = logger.append
    return append
