"""The engine's end of a mirror of the workspace. The host decides; this lists, reads and writes.

usage: python -m egress.in_container.mirror FOLDER [UID:GID]

With UID:GID it runs as root, with CHOWN, DAC_OVERRIDE and FOWNER, and gives what it writes to that
owner. Without, it runs as the owner of the files, and needs no capability.
"""

import errno
import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from io import BufferedIOBase, RawIOBase
from typing import IO

from egress.in_container import mirror_wire as wire
from egress.in_container.mirror_tree import Owner, Tree, finish_file, new_file, tick
from egress.in_container.mirror_wire import DRAFT, FILE, FOLDER, Damaged, Entry, Frame, Wire

Stream = IO[bytes] | BufferedIOBase | RawIOBase

_MARK = "user.egress.mirror"
_AT_EMPTY_PATH, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = 0x1000, 0x800, 256, 80


def serve(
    folder: str | os.PathLike[str], reader: Stream, writer: Stream, owner: Owner = None
) -> bool:
    """One push or pull. Returns once the host has all or has gone, and says which."""
    read: Callable[[int], bytes] = getattr(reader, "read1", reader.read)
    pieces = iter(lambda: read(wire.PIECE), b"")

    def write(data: bytes) -> None:
        while data:
            data = data[writer.write(data) or 0 :]
        writer.flush()

    host = Wire(pieces, write)
    try:
        with closing(Tree(folder, owner)) as tree:
            _Server(tree, host).run()
    except (Damaged, OSError) as error:
        with suppress(Damaged, OSError):
            host.send(Frame.BROKEN, str(error).encode(errors="replace"))
            for _ in pieces:  # The host may be writing still, and reads only after that.
                pass
        return False
    return True


class _Server:
    def __init__(self, tree: Tree, host: Wire) -> None:
        self._tree, self._host = tree, host
        self._unlinked: set[int] = set()

    def run(self) -> None:
        while True:
            turns = (Frame.LIST, Frame.HASH, Frame.SEND, Frame.CHANGE, Frame.BYE)
            frame, data = self._host.receive(*turns)
            if frame == Frame.BYE:
                return
            if frame == Frame.LIST:
                self._list(data)
            elif frame == Frame.CHANGE:
                self._change(is_new=bool(data))
            else:
                asked = [wire.unpack(data) for _, data in self._host.until_end(Frame.ENTRY)]
                for path, entry in asked:
                    self._read(path, entry, only_hash=frame == Frame.HASH)
            # Shut folders are shut again before the host can let the workload go on.
            self._tree.folder(b"")
            self._host.send(Frame.END)

    def _list(self, digests: bytes) -> None:
        self._host.receive(Frame.END)
        size = wire.GROUP_DIGEST
        if not (known := [digests[at : at + size] for at in range(0, len(digests), size)]):
            raise Damaged("the host named no groups")
        root, now = self._tree.folder(b"", to_write=True), time.time_ns()
        identity = wire.IDENTITY.pack(_mark(root), os.fstat(root).st_ino, _birth(root), now)
        found = self._tree.scan()
        same = bytes(map(bytes.__eq__, known, wire.group_digests(found, len(known))))
        self._host.send(Frame.FOLDER, identity + same)
        for path, entry in found.items():
            if not same[wire.group_of(path, len(known))]:
                self._host.send(Frame.ENTRY, wire.pack(path, entry))

    def _read(self, path: bytes, listed: Entry, *, only_hash: bool) -> None:
        try:
            with self._tree.reading(path) as (file, entry):
                if entry.size > listed.size:
                    raise OSError(errno.EBUSY, "It changed while it was being read")
                digest = wire.digest_of(file, entry.size) if only_hash else None
                self._host.send(Frame.ENTRY, wire.pack(path, entry))
                if digest:
                    self._host.send(Frame.SUM, digest)
                else:
                    with suppress(OSError):
                        self._host.send_content(file, entry.size)
        except OSError as error:
            self._host.send(Frame.FAILED, wire.reason(error))

    def _change(self, *, is_new: bool) -> None:
        """Each step names what the host believes to be there, and fails if something else is."""
        if is_new and self._tree.owner:
            os.fchown(self._tree.folder(b""), *self._tree.owner)
        answers, latest = [], 0
        for frame, data in self._host.until_end(Frame.REMOVE, Frame.PUT):
            path, before = wire.unpack(data)
            try:
                if frame == Frame.REMOVE:
                    self._expect(path, before)
                    self._tree.remove(path, before)
                else:
                    self._put(path, before, wire.unpack(self._host.receive(Frame.ENTRY)[1])[1])
                entry = self._tree.entry(path)
                answers.append((Frame.ENTRY, wire.pack(path, entry)))
                latest = max(latest, entry.ctime)
            except OSError as error:
                why = b"" if error.errno in (errno.EEXIST, errno.ENOTEMPTY) else wire.reason(error)
                answers.append((Frame.FAILED, why))
        if latest:  # So that no change of the workload's can keep a stamp that the host is given.
            time.sleep(tick(latest))
        for answer in answers:
            self._host.send(*answer)

    def _put(self, path: bytes, before: Entry, entry: Entry) -> None:
        if entry.kind == FOLDER:
            self._expect(path, before)
            make = self._tree.set_folder_mode if before.kind == FOLDER else self._tree.make_folder
            make(path, entry.mode)
            return
        try:
            folder, name = self._tree.parent(path, to_write=True)
            file = new_file(DRAFT, folder) if entry.kind == FILE else None
        except OSError:
            if entry.kind == FILE:
                self._host.receive_content(None, entry.size)
            raise
        try:
            if file is None:
                self._tree.make_link(DRAFT, folder, entry.target)
            else:
                self._host.receive_content(file, entry.size)
                finish_file(file, entry.mode, entry.mtime, self._tree.owner)
            self._expect(path, before)
            os.rename(DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(DRAFT, dir_fd=folder)
            raise
        finally:
            if file is not None:
                os.close(file)

    def _expect(self, path: bytes, before: Entry) -> None:
        now = self._tree.entry(path)
        if now.inode in self._unlinked:  # Losing one of its names has changed a file's stamp.
            now = now._replace(ctime=before.ctime)
        if now != before:
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
        self._unlinked.add(now.inode)


def _mark(root: int) -> bytes:
    """Random, and on the folder itself: it outlasts every file, but not the volume."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(root, _MARK, os.urandom(16), os.XATTR_CREATE)
        with suppress(OSError):
            return os.getxattr(root, _MARK)
    return b""


def _birth(root: int) -> int:
    """When the folder was made, which no workload can change. 0 if that is not recorded."""
    with suppress(ImportError, AttributeError):
        import ctypes

        found = ctypes.create_string_buffer(_STATX_SIZE)
        failed = ctypes.CDLL(None).statx(root, b"", _AT_EMPTY_PATH, _STATX_BTIME, found)
        if not failed and struct.unpack_from("I", found)[0] & _STATX_BTIME:
            seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
            return int(seconds * 10**9 + nanoseconds) % 2**63
    return 0


def main(folder: str, user: str | None = None) -> None:
    uid, _, gid = (user or "").partition(":")
    owner = (int(uid), int(gid)) if user else None
    sys.exit(0 if serve(folder, sys.stdin.buffer, sys.stdout.buffer, owner) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
