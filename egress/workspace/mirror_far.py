"""The host's questions to the far end of a mirror. Every answer is checked and bounded."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from egress.in_container import mirror_wire as wire
from egress.in_container.mirror_tree import Tree
from egress.in_container.mirror_wire import FILE, FOLDER, Damaged, Entry, Frame, Wire

_PATHS_IN_A_GROUP = 16
_MAX_GROUPS = wire.PIECE // wire.GROUP_DIGEST
_MAX_REASON = 80


class Identity(NamedTuple):
    """Of a far folder. The mark and the birth are zeros where its file system has none."""

    mark: bytes
    inode: int
    birth: int


class Listing(NamedTuple):
    identity: Identity
    time: int
    """By the far clock, before anything was read."""
    entries: dict[bytes, Entry]


class Step(NamedTuple):
    path: bytes
    before: Entry
    after: Entry


def plain(reason: bytes | str | None) -> str:
    """The far end's word for an error, safe to print."""
    return re.sub(r"[^A-Za-z /-]", "", os.fsdecode(reason or "")[:_MAX_REASON])


class Far:
    def __init__(self, connection: Wire) -> None:
        self._wire = connection

    def listing(self, known: Mapping[bytes, Entry]) -> Listing:
        groups = min(len(known) // _PATHS_IN_A_GROUP + 1, _MAX_GROUPS)
        self._wire.send(Frame.LIST, b"".join(wire.group_digests(known, groups)))
        self._wire.send(Frame.END)
        head = self._wire.receive(Frame.FOLDER)[1]
        if len(same := head[wire.IDENTITY.size :]) != groups:
            raise Damaged("the list of files has no valid start")
        mark, inode, birth, time = wire.IDENTITY.unpack_from(head)
        found = {path: entry for path, entry in known.items() if same[wire.group_of(path, groups)]}
        size = sum(len(path) + len(entry.target) for path, entry in found.items())
        for _, data in self._wire.until_end(Frame.ENTRY):
            path, entry = wire.unpack(data)
            if path in found or entry.kind == wire.ABSENT:
                raise Damaged("the list of files contradicts itself")
            found[path] = entry
            size += len(path) + len(entry.target) * (entry.kind != wire.UNREADABLE)
            if entry.kind == wire.UNREADABLE:
                found[path] = Entry(entry.kind, target=entry.target[:_MAX_REASON])
            if len(found) > wire.MAX_ENTRIES or size > wire.MAX_LISTED_BYTES:
                raise Damaged("the list of files is too long")
        for folder in {path.rpartition(b"/")[0] for path in found} - {b""}:
            if found.get(folder, wire.NOTHING).kind != FOLDER:
                raise Damaged("a file is listed in something that is no folder")
        return Listing(Identity(mark, inode, birth), time, found)

    def hashes(self, files: Mapping[bytes, Entry]) -> dict[bytes, tuple[Entry, bytes]]:
        """Of those that can be read, each with its entry as it was just before that."""
        return {
            path: (answer, self._wire.receive(Frame.SUM)[1][:32])
            for path, answer in self._ask(Frame.HASH, files)
            if isinstance(answer, Entry)
        }

    def files(self, files: Mapping[bytes, Entry]) -> Iterator[tuple[bytes, Entry | str]]:
        """Each with its entry, after which `content` must be called, or with why it has none."""
        return self._ask(Frame.SEND, files)

    def content(self, file: int, size: int) -> bytes:
        return self._wire.receive_content(file, size)

    def change(
        self, steps: list[Step], copy: Tree, *, is_new: bool
    ) -> list[tuple[Step, Entry | str, bytes]]:
        """For each step: what is there now or why it failed, and the digest of what was sent.

        The reason is empty if the far side was not as the step expected.
        """
        self._wire.send(Frame.CHANGE, b"new" * is_new)
        sent = [self._send(step, copy) for step in steps]
        self._wire.send(Frame.END)
        done = [(step, self._answer(step.path, step.after), digest) for step, digest in sent]
        self._wire.receive(Frame.END)
        return done

    def close(self) -> None:
        """The far end stays until it hears this: the end of a finished program's output is lost."""
        with suppress(Damaged):
            self._wire.send(Frame.BYE)

    def _send(self, step: Step, copy: Tree) -> tuple[Step, bytes]:
        path, before, after = step
        if after.kind == wire.ABSENT:
            self._wire.send(Frame.REMOVE, wire.pack(path, before))
            return step, b""
        self._wire.send(Frame.PUT, wire.pack(path, before))
        if after.kind != FILE:
            self._wire.send(Frame.ENTRY, wire.pack(path, after))
            return step, b""
        with copy.reading(path) as (file, after):
            self._wire.send(Frame.ENTRY, wire.pack(path, after))
            return Step(path, before, after), self._wire.send_content(file, after.size)

    def _ask(
        self, question: Frame, files: Mapping[bytes, Entry]
    ) -> Iterator[tuple[bytes, Entry | str]]:
        if not files:
            return
        self._wire.send(question)
        for path in (paths := sorted(files)):
            self._wire.send(Frame.ENTRY, wire.pack(path, files[path]))
        self._wire.send(Frame.END)
        for path in paths:
            yield path, self._answer(path, files[path])
        self._wire.receive(Frame.END)

    def _answer(self, path: bytes, expected: Entry) -> Entry | str:
        frame, data = self._wire.receive(Frame.ENTRY, Frame.FAILED)
        if frame == Frame.FAILED:
            return plain(data)
        named, entry = wire.unpack(data)
        if named != path or entry.kind != expected.kind or entry.size > expected.size:
            raise Damaged("an answer is not to what was asked")
        return entry
