"""A mirrored folder, at either end. Every path is reached name by name, and never by a link."""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from egress.in_container import mirror_wire as wire
from egress.in_container.mirror_wire import DRAFT, FILE, FOLDER, LINK, NOTHING, Entry

Owner = tuple[int, int] | None

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_LATEST = 2**63 - 1


def file_entry(info: os.stat_result) -> Entry:
    mtime = max(-_LATEST, min(info.st_mtime_ns, _LATEST))
    return Entry(FILE, info.st_mode & 0o777, info.st_size, mtime, info.st_ino, info.st_ctime_ns)


def tick(ctime: int) -> float:
    """Seconds after which a new change gets another time. Some file systems keep no fractions."""
    return 0.02 if ctime % 10**9 else 2


def parents(path: bytes) -> Iterator[bytes]:
    """Nearest first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def new_file(name: bytes, folder: int) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)


def finish_file(file: int, mode: int, mtime: int, owner: Owner) -> None:
    os.fchmod(file, mode)
    os.utime(file, ns=(mtime, mtime))
    if owner:
        os.fchown(file, *owner)


@dataclass
class _Open:
    name: bytes
    descriptor: int
    mode: int | None = None
    """To give back, if its owner had shut it."""
    is_writable: bool = False


class Tree:
    """Keeps the folders on the way to the latest path open, so paths are best taken in order."""

    def __init__(self, root: str | os.PathLike[str], owner: Owner = None) -> None:
        self.owner = owner
        self._way = [_open_folder(os.fsencode(os.path.realpath(root)), None)]
        self._at: bytes | None = b""

    def close(self) -> None:
        self._leave(0)

    def folder(self, path: bytes, *, to_write: bool = False) -> int:
        """Open until another is asked for."""
        if path != self._at:
            self._at, names, shared = None, path.split(b"/") if path else [], 0
            for name, held in zip(names, self._way[1:], strict=False):
                if name != held.name:
                    break
                shared += 1
            self._leave(shared + 1)
            for name in names[shared:]:
                self._way.append(_open_folder(name, self._way[-1].descriptor))
            self._at = path
        held = self._way[-1]
        if to_write and not held.is_writable:
            _allow(held, 0o700)
            held.is_writable = True
        return held.descriptor

    def parent(self, path: bytes, *, to_write: bool = False) -> tuple[int, bytes]:
        folder, _, name = path.rpartition(b"/")
        return self.folder(folder, to_write=to_write), name

    def entry(self, path: bytes) -> Entry:
        try:
            return _entry(*self.parent(path))
        except FileNotFoundError:
            return NOTHING

    def scan(self) -> dict[bytes, Entry]:
        """Shallow paths first, so that it is deep folders that are left out of too long a list."""
        found: dict[bytes, Entry] = {}
        pending, room = deque([b""]), wire.MAX_LISTED_BYTES
        while pending:
            folder = pending.popleft()
            try:
                listed = self._list(folder, wire.MAX_ENTRIES - len(found))
                size = sum(len(path) + len(entry.target) for path, entry in listed.items())
                if size > room:
                    raise _too_many()
            except OSError as error:
                if not folder:
                    raise
                unreadable = Entry(wire.UNREADABLE, target=wire.reason(error))
                found[folder] = Entry(wire.TOO_MANY) if error.errno == errno.E2BIG else unreadable
                continue
            room -= size
            found |= listed
            pending += [path for path, entry in listed.items() if entry.kind == FOLDER]
        return found

    @contextmanager
    def reading(self, path: bytes) -> Iterator[tuple[int, Entry]]:
        folder, name = self.parent(path)
        try:
            file = os.open(name, _FILE, dir_fd=folder)
        except PermissionError:
            file, mode = _open_shut(name, folder, _FILE, 0o400)
            os.fchmod(file, mode)
        try:
            if not stat.S_ISREG((info := os.fstat(file)).st_mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            yield file, file_entry(info)
        finally:
            os.close(file)

    def remove(self, path: bytes, entry: Entry) -> None:
        """A folder only if it is empty."""
        folder, name = self.parent(path, to_write=True)
        (os.rmdir if entry.kind == FOLDER else os.unlink)(name, dir_fd=folder)

    def make_folder(self, path: bytes, mode: int) -> None:
        folder, name = self.parent(path, to_write=True)
        os.mkdir(name, mode | 0o700, dir_fd=folder)
        self.set_folder_mode(path, mode)
        if self.owner:
            os.fchown(self.folder(path), *self.owner)

    def set_folder_mode(self, path: bytes, mode: int) -> None:
        """`mode` lets the owner in. A group that the folder hands down is still handed down."""
        folder = self.folder(path)
        os.fchmod(folder, os.fstat(folder).st_mode & stat.S_ISGID | mode)
        self._way[-1].mode = None

    def make_link(self, name: bytes, folder: int, target: bytes) -> None:
        os.symlink(target, name, dir_fd=folder)
        if self.owner:
            os.chown(name, *self.owner, dir_fd=folder, follow_symlinks=False)

    def _list(self, path: bytes, most: int) -> dict[bytes, Entry]:
        folder, prefix = self.folder(path), path + b"/" * bool(path)
        is_too_deep, listed = prefix.count(b"/") >= wire.MAX_DEPTH, dict[bytes, Entry]()
        with os.scandir(folder) as entries:
            for each in entries:
                name = os.fsencode(each.name)
                if name == DRAFT:  # Of a transfer that was killed.
                    with suppress(OSError):
                        os.unlink(name, dir_fd=self.folder(path, to_write=True))
                    continue
                if len(listed) >= most:
                    raise _too_many()
                try:
                    entry = _entry(folder, name)
                except FileNotFoundError:
                    continue
                if entry.kind != wire.SPECIAL and is_too_deep:
                    entry = Entry(wire.TOO_DEEP)
                elif len(name) > min(wire.MAX_NAME_BYTES, wire.MAX_PATH_BYTES - len(prefix)):
                    entry = Entry(wire.TOO_LONG)
                listed[prefix + name] = entry
        return listed

    def _leave(self, kept: int) -> None:
        while len(self._way) > kept:
            held = self._way.pop()
            if held.mode is not None:
                with suppress(OSError):
                    os.fchmod(held.descriptor, held.mode)
            os.close(held.descriptor)


def _too_many() -> OSError:
    return OSError(errno.E2BIG, "The workspace holds too many files")


def _entry(folder: int, name: bytes) -> Entry:
    info = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if stat.S_ISREG(info.st_mode):
        return file_entry(info)
    if stat.S_ISDIR(info.st_mode):
        return Entry(FOLDER, info.st_mode & 0o777)
    if stat.S_ISLNK(info.st_mode):
        return Entry(LINK, target=os.readlink(name, dir_fd=folder))
    return Entry(wire.SPECIAL)


def _open_folder(name: bytes, parent: int | None) -> _Open:
    try:
        held = _Open(name, os.open(name, _FOLDER, dir_fd=parent))
    except PermissionError:
        return _Open(name, *_open_shut(name, parent, _FOLDER, 0o500))
    _allow(held, 0o500)
    return held


def _allow(held: _Open, rights: int) -> None:
    info = os.fstat(held.descriptor)
    if info.st_mode & rights != rights and info.st_uid == os.geteuid():
        with suppress(OSError):
            os.fchmod(held.descriptor, stat.S_IMODE(info.st_mode) | rights)
            held.mode = stat.S_IMODE(info.st_mode) if held.mode is None else held.mode


def _open_shut(name: bytes, folder: int | None, flags: int, rights: int) -> tuple[int, int]:
    """Opens what its owner has shut, and gives the mode that it had."""
    mode = stat.S_IMODE(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode)
    try:
        os.chmod(name, mode | rights, dir_fd=folder, follow_symlinks=False)
    except (NotImplementedError, ValueError):  # How Python says that it has become a link.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES)) from None
    return os.open(name, flags, dir_fd=folder), mode
