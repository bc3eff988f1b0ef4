"""Reading a tree that someone else filled, without following a link or opening a device."""

import errno
import fcntl
import hashlib
import os
import shutil
import stat
import subprocess
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from egress.workspace.changes import IN_GIT, STAGE, FileState

CHUNK = 2**20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def open_file(path: str | Path, dir_fd: int | None = None) -> BinaryIO:
    """Only a regular file: opening a pipe would otherwise wait for ever."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return os.fdopen(descriptor, "rb")


@contextmanager
def parent_of(root: Path, path: str) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and the name in it. A link on the way is an OSError."""
    *folders, name = path.split("/")
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            below = os.open(folder, _FOLDER, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = below
        yield descriptor, name
    finally:
        os.close(descriptor)


def open_below(root: Path, path: str) -> BinaryIO:
    with parent_of(root, path) as (folder, name):
        return open_file(name, folder)


def read_text(path: Path) -> str:
    """The start of a file of settings. Empty unless it is a regular file that can be read."""
    with suppress(OSError), open_file(path) as file:
        return os.fsdecode(file.read(CHUNK))
    return ""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A lock, so that no command takes another's unfinished work for that of a dead one."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def is_mount_point(folder: Path) -> bool:
    """Also a bind mount, which has its parent's device and still refuses a rename."""
    absent = os.urandom(16).hex()
    try:
        (folder / absent).rename(folder.parent / absent)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return True
    return os.path.ismount(folder)


def files_below(root: Path) -> Iterator[str]:
    """The paths, from `root`, of the regular files that can be listed."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(OSError), os.scandir(root / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                elif entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name


def walk(root: Path) -> tuple[dict[str, os.stat_result], list[str]]:
    """Every path below `root`, and the folders that cannot be listed. Nothing may be writing."""
    found: dict[str, os.stat_result] = {}
    pending, unreadable = [""], []
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(root / prefix) as entries:
                listed = {prefix + each.name: each.stat(follow_symlinks=False) for each in entries}
        except OSError:
            if not prefix:
                raise
            unreadable.append(prefix.rstrip("/"))
            continue
        found |= listed
        pending += [f"{path}/" for path, info in listed.items() if stat.S_ISDIR(info.st_mode)]
    return found, unreadable


def state_at(root: Path, path: str) -> FileState | None:
    """None if nothing is there, or only by way of a link."""
    try:
        with parent_of(root, path) as (folder, name):
            info = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(info.st_mode):
                return FileState("link", target=os.readlink(name, dir_fd=folder))
            if stat.S_ISDIR(info.st_mode):
                return FileState("folder", permissions(info))
            if not stat.S_ISREG(info.st_mode):
                return FileState("special")
            with open_file(name, folder) as file:
                return FileState("file", permissions(info), *transfer(file, None))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def transfer(source: BinaryIO, target: BinaryIO | None) -> tuple[int, str]:
    """Reads to the end, copying if there is a target, and gives the size and the SHA-256."""
    digest, size = hashlib.sha256(), 0
    while chunk := source.read(CHUNK):
        digest.update(chunk)
        size += len(chunk)
        if target:
            target.write(chunk)
    return size, digest.hexdigest()


def permissions(info: os.stat_result) -> int:
    """Never setuid, setgid or sticky, and always within the owner's reach."""
    return info.st_mode & 0o777 | (0o700 if stat.S_ISDIR(info.st_mode) else 0o400)


def ancestors(path: str) -> Iterator[str]:
    """Nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def folded(path: str) -> str:
    """As macOS and Windows compare names, so that `.GIT` is not a way into `.git`."""
    if not path.isascii():
        path = unicodedata.normalize("NFC", path)
        path = "".join(each for each in path if unicodedata.category(each) != "Cf")
    return path.casefold()


def in_git(path: str) -> str | None:
    """What follows the first `.git` in a path, folded; None if it has none."""
    _, found, rest = f"/{folded(path)}/".partition("/.git/")
    return rest.rstrip("/") if found else None


def never_written(path: str) -> str | None:
    """Why `apply` writes nothing at this path, whatever a list of changes says."""
    if in_git(path) is not None:
        return IN_GIT
    return "`apply` itself uses that name" if STAGE in folded(path).split("/") else None


def remove(path: Path) -> bool:
    """Removes a file or a tree, however deep and whatever its modes. Says whether it is gone."""
    if path.is_symlink() or not path.is_dir():
        with suppress(OSError):
            path.unlink()
        return not os.path.lexists(path)
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        if path.exists():
            # Neither follows the links that it meets on the way down.
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, path.absolute()], capture_output=True, check=False)
    return not path.exists()
