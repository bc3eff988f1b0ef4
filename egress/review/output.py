"""Where a report, an export or a learned policy is written: whole, or not at all."""

import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from egress.audit.folder import RunFolder
from egress.errors import EgressError


@contextmanager
def output(
    path: Path | None, runs: Iterable[RunFolder], mode: Literal["w", "a"] = "w"
) -> Iterator[TextIO]:
    """Standard output for None or `-`. Never a file that is evidence.

    If anything fails, the file is left as it was.
    """
    if path is None or str(path) == "-":
        yield sys.stdout
        return
    refuse_evidence(path, runs)
    try:
        if _is_stream(path):
            with path.open("a", encoding="utf-8", newline="") as file:
                yield file
        elif mode == "w" and _can_be_replaced(path.resolve()):
            yield from _replacing(path.resolve())
        else:
            yield from _in_place(path, append=mode == "a")
    except BrokenPipeError:
        pass  # The reader left, as `head` does.
    except OSError as error:
        raise EgressError(
            f"Cannot write {path}: {error.strerror}. Mend that, or name another file."
        ) from None


def refuse_evidence(path: Path, runs: Iterable[RunFolder]) -> None:
    # The folder that it is in may be a run that is not among those being read.
    around = map(RunFolder, path.resolve().parents[:2])
    for folder in (*runs, *around) if path.exists() else ():
        files = [folder.log, folder.policy, folder.ca, folder.env, folder.changes]
        files.append(folder.captures / path.name)
        if folder.log.exists() and any(file.exists() and path.samefile(file) for file in files):
            raise EgressError(f"{path} is part of a run's evidence. Write to another file.")


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or an open descriptor, whatever file that leads to."""
    is_descriptor = str(path.absolute().parent) in ("/dev", "/dev/fd", "/proc/self/fd")
    return path.exists() and (is_descriptor or not path.is_file())


def _can_be_replaced(path: Path) -> bool:
    """Not a file that is shared, mounted by itself or read-only, or whose folder is."""
    if not path.exists():
        return True
    own, folder = path.stat(), path.parent.stat()
    alone = own.st_nlink == 1 and own.st_dev == folder.st_dev and own.st_uid == os.geteuid()
    return alone and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _replacing(path: Path) -> Iterator[TextIO]:
    draft = path.with_name(f".egress-{os.urandom(6).hex()}")
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


def _in_place(path: Path, *, append: bool) -> Iterator[TextIO]:
    """What makes the file longer is written first, since only that needs room."""
    text = io.StringIO(newline="")
    yield text
    data = text.getvalue().encode()
    size = path.stat().st_size if path.exists() else 0
    overwritten = 0 if append else size
    file = path.open("ab")
    try:
        with file:
            file.write(data[overwritten:])
    except OSError:
        os.truncate(path, size)
        raise
    if not append:
        with path.open("r+b") as rewritten:
            rewritten.write(data[:overwritten])
            rewritten.truncate(len(data))
