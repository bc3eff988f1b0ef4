"""The workload's files, read and written by a process of its own container, with its rights."""

import errno
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import msgspec

from egress.backends.kubernetes.pod_link import PodLink
from egress.backends.kubernetes.workload.process import PodProcess
from egress.errors import EgressError
from egress.in_container.pod import layout
from egress.sandbox.commands import STDOUT, FileError
from egress.sandbox.recorded_commands import file_error

LARGEST_GATHERED = 100 * 10**6
"""Room for cargo itself, which alone knows its default registry."""
LARGEST_ANSWER = 6 * LARGEST_GATHERED + 2**24
"""As JSON, a byte may take six."""
LONGEST_REASON = 200
MEASURE_SECONDS = 300


class PodFiles:
    def __init__(self, link: PodLink) -> None:
        self._link = link

    def read(self, path: str, limit: int) -> bytes:
        return self._ask(["read", path, str(limit)], limit)

    def write(
        self, path: str, content: bytes, mode: int | None, opened: Callable[[], None]
    ) -> None:
        """Calls `opened` once the file is open, and before it is changed."""
        task = ["write", path, *([] if mode is None else [str(mode)])]
        with PodProcess(self._link, {"task": task}).followed(None) as process:
            errors, is_open = bytearray(), False
            for stream, piece in process:
                if stream != STDOUT:
                    errors += piece[: LONGEST_REASON - len(errors)]
                elif not is_open:
                    is_open = True
                    opened()
                    with suppress(OSError):  # It has failed, and says why.
                        process.write(b"\n")
                        process.write(content)
                    process.end_input()
            status = process.wait().status
        _check(status, errors)
        if not process.end or process.end.taken != 1 + len(content):
            raise FileError("only a part of it arrived")

    def gather(self, path: str) -> dict[str, bytes]:
        """The file, or the files below a folder; {} if there is none."""
        return _contents(self._ask(["gather", path, str(LARGEST_GATHERED)], LARGEST_ANSWER))

    def measure(self, places: list[str], since: int, left_out: list[str]) -> tuple[int, list[str]]:
        """As in_container/pod/written.py does."""
        task = ["measure", json.dumps([places, since, left_out])]
        answer = self._ask(task, LARGEST_ANSWER, MEASURE_SECONDS)
        return _parsed(answer, tuple[int, list[str]])

    def place(self, files: Mapping[str, bytes]) -> None:
        """By their paths in the pod's volume, where the workload can only read them."""
        for name, content in files.items():
            self._link.ask("place", files={name: content.decode("latin-1")})

    def _ask(self, task: list[str], limit: int, timeout: float | None = None) -> bytes:
        output, errors = bytearray(), bytearray()
        with PodProcess(self._link, {"task": task}).followed(timeout) as process:
            for stream, piece in process:
                if stream != STDOUT:
                    errors += piece[: LONGEST_REASON - len(errors)]
                elif len(output) + len(piece) > limit:
                    raise file_error(errno.EFBIG, limit)
                else:
                    output += piece
            status = process.wait().status
        _check(status, errors, limit)
        return bytes(output)


class PodImage:
    """The image's files and variables, from its container before any command has run there."""

    def __init__(self, files: PodFiles, env: Mapping[str, str], hidden: Collection[str]) -> None:
        self._files, self.env, self._hidden = files, env, hidden
        surveyed = f"{layout.RUNTIME_IN_WORKLOAD}/{layout.ORIGINALS}"
        self.originals = _contents(files.read(surveyed, LARGEST_GATHERED))
        """Its files at the paths that mounts have `hidden`."""

    def read(self, path: str) -> dict[str, bytes]:
        if path in self._hidden:
            return {path: self.originals[path]} if path in self.originals else {}
        return self._files.gather(path)

    def has(self, path: str) -> bool:
        try:
            self._files.read(path, 0)
        except FileError as error:
            return error.errno in (errno.EISDIR, errno.EFBIG, errno.ENXIO)
        return True

    def resolve(self, path: str) -> str | None:
        """The container's runtime follows links when it mounts, so none is followed here."""
        return path if self.has(path) else None

    def remembered[T](self, kind: str, key: str, type: type[T], find: Callable[[], T]) -> T:
        return find()


def _check(status: int, errors: bytearray, limit: int = 0) -> None:
    if (said := errors.strip()).isdigit() and len(said) < 5:
        raise file_error(int(said), limit)
    if status:
        raise FileError(f"the transfer ended with status {status}")


def _contents(answer: bytes) -> dict[str, bytes]:
    found = _parsed(answer, dict[str, str])
    return {path: text.encode("latin-1", "replace") for path, text in found.items()}


def _parsed[T](answer: bytes, type: type[T]) -> T:
    try:
        # Through json, which takes a file's name that is not UTF-8.
        return msgspec.convert(json.loads(answer), type)
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise EgressError("the workload's pod gave an answer that cannot be read.") from None
