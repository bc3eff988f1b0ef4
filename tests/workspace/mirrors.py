"""A far end for a mirror, in a thread or a process, with a pipe that can be cut or damaged."""

import os
import socket
import stat
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from egress.in_container.mirror import serve
from egress.workspace.changes import Store
from egress.workspace.mirror import Mirror


class Pipe:
    """`fault` is a direction, a count of bytes, and whether to cut there or to change a byte."""

    def __init__(self, folder):
        self.folder, self.fault = folder, None

    @contextmanager
    def __call__(self):
        self.bytes, self.turns, self.has_struck = {"up": 0, "down": 0}, 0, False
        self._direction = None
        near, far = socket.socketpair()
        near.settimeout(120)

        def run():
            with far, far.makefile("rb") as reader, far.makefile("wb", buffering=0) as writer:
                self.has_ended_well = serve(self.folder, reader, writer)

        def passing(direction, data):
            self.turns += direction != self._direction
            start, self._direction = self.bytes[direction], direction
            self.bytes[direction] += len(data)
            way, at, is_cut = self.fault or (None, 0, False)
            if way != direction or not 0 <= (at := at - start) < len(data):
                return data, False
            self.has_struck = True
            rest = b"" if is_cut else bytes([data[at] ^ 0x40]) + data[at + 1 :]
            return data[:at] + rest, is_cut

        def pieces():
            is_cut = False
            while not is_cut and (data := near.recv(2**16)):
                data, is_cut = passing("up", data)
                yield data

        def write(data):
            data, is_cut = passing("down", data)
            near.sendall(data)
            if is_cut:
                near.shutdown(socket.SHUT_RDWR)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield pieces(), write
        finally:
            with suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)
            near.close()
            thread.join()


class Pair:
    """A copy and its far folder. Each push and pull has a new Mirror, as in another process."""

    def __init__(self, top, store=None, limit=2**30):
        self.store = store or Store(SimpleNamespace(path=top))
        self.copy, self.far, self.limit = self.store.copy, top / "far", limit
        self.copy.mkdir(parents=True, exist_ok=True)
        self.far.mkdir()
        self.pipe = Pipe(self.far)

    def push(self):
        Mirror(self.store, self.pipe, self.limit).push()

    def pull(self, final=False):
        Mirror(self.store, self.pipe, self.limit).pull(final=final)


def tree(root):
    """Each path's kind, mode and content, and a file's time."""
    found = {}
    for folder, folders, files in root.walk():
        for path in (folder / name for name in folders + files):
            info = path.lstat()
            if stat.S_ISREG(info.st_mode):
                state = ("file", info.st_mode & 0o7777, path.read_bytes(), info.st_mtime_ns)
            elif stat.S_ISLNK(info.st_mode):
                state = ("link", 0, os.readlink(path))  # noqa: PTH115 - as written
            else:
                state = ("folder" if path.is_dir() else "special", info.st_mode & 0o7777, None)
            found[str(path.relative_to(root))] = state
    return found
