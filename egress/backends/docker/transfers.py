"""Reading and writing a live sandbox's files as its workload would, and on the record."""

import errno
import hashlib
import os
import posixpath
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from egress.backends.docker import helper
from egress.backends.docker.commands import Underway, await_status
from egress.backends.docker.single_container import SingleContainer
from egress.backends.docker.streams import STDOUT, Streams
from egress.errors import EgressError
from egress.records import FileRecord

WHY = {
    errno.ENOENT: "there is no file of that name",
    errno.ENOTDIR: "there is no file of that name, as a part of the path is not a folder",
    errno.EEXIST: "a part of the path is not a folder",
    errno.EISDIR: "it is a folder, and no file",
    errno.ENXIO: "it is a pipe, a socket or a device, and no file",
    errno.EACCES: "Permission denied to the workload's user",
}


class Transfers:
    def __init__(self, parts: SingleContainer, underway: Underway) -> None:
        self._parts, self._underway = parts, underway
        self._account = parts.workload.account

    def read(self, path: str, limit: int) -> bytes:
        path, content = self._absolute(path), bytearray()
        with self._transfer("read", path, limit) as (_, output):
            for piece in output:
                content += piece
        self._record("read", path, bytes(content))
        return bytes(content)

    def write(self, path: str, content: bytes, mode: int | None) -> None:
        path = self._absolute(path)
        with self._transfer("write", path, *([] if mode is None else [mode])) as (streams, output):
            if next(output, None):
                self._record("write", path, content)
                with suppress(OSError):  # It has failed, and says why.
                    streams.write(b"\n")
                    streams.write(content)
                streams.end_input()

    @contextmanager
    def _transfer(
        self, direction: str, path: str, *more: int
    ) -> Iterator[tuple[Streams, Iterator[bytes]]]:
        """Gives the program's streams and its standard output. Raises if the program fails."""
        engine, errors = self._parts.engine, bytearray()
        user = f"{self._account.uid}:{self._account.gid}"
        job, streams = helper.launch(
            engine, self._parts.helper.id, "transfer", user, direction, path, *more
        )

        def standard_output() -> Iterator[bytes]:
            for stream, piece in streams:
                if stream == STDOUT:
                    yield piece
                else:
                    errors.extend(piece)

        with closing(streams), self._underway.holding(streams):
            yield streams, (output := standard_output())
            for _ in output:
                pass
            status = await_status(engine, job, self._underway)
        if status:
            why = _why(errors.decode(errors="replace").strip(), status, *more)
            self._record(direction, path, None, why)
            raise EgressError(f"cannot {direction} {path} in the sandbox: {why}.")

    def _record(
        self, direction: str, path: str, content: bytes | None, error: str | None = None
    ) -> None:
        record = FileRecord(
            path=path,
            direction=direction,
            sha256=None if content is None else hashlib.sha256(content).hexdigest(),
            size=None if content is None else len(content),
            user=self._account.name,
            error=error,
        )
        self._parts.record(record)

    def _absolute(self, path: str) -> str:
        """`..` is left for the kernel, as a link may come before it."""
        if "\0" in (path := os.fspath(path)):
            raise EgressError(f"{path!r} is no path: it has a NUL character.")
        return posixpath.join(self._parts.workload.folder, path)


def _why(said: str, status: int, limit: int = 0) -> str:
    if not said.isdigit():
        return said.rpartition("\n")[2] or f"the transfer ended with status {status}"
    if int(said) == errno.EFBIG and limit:
        return f"it is larger than {limit:,} bytes, the most that is read"
    return WHY.get(int(said)) or os.strerror(int(said))
